"""Tells the webhook at POI_WEBHOOK_URL of a failed run, a held release, and a check of `live_metrics` that warns.

A body holds names of cities, jobs and steps, and figures of whole cities. An error's text may quote a check-in, so it
is never sent.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

import dagster as dg
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from poi_dagster.errors import PoiError
from poi_dagster.orchestration.runs import PARTITION_TAG, asset_of
from poi_dagster.resources.asset_graph import AssetGraph
from poi_dagster.resources.store import CITY_TAG
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.releases import Releases
from poi_dagster.store.sources import LIVE_METRICS

URL_VARIABLE = "POI_WEBHOOK_URL"
TRIES, TIMEOUT_SECONDS, PAUSE_SECONDS = 3, 3, 0.5
"""A tick has a minute, for up to five runs."""
Body = dict[str, Any]


def webhook_sensors(graph: AssetGraph, jobs: Mapping[str, Any]) -> list[dg.SensorDefinition]:
    """They start switched on if there is a webhook."""
    status = (
        dg.DefaultSensorStatus.RUNNING if os.environ.get(URL_VARIABLE) else dg.DefaultSensorStatus.STOPPED
    )

    # The runs of `poi run` belong to no code location.
    @dg.run_failure_sensor(monitor_all_code_locations=True, default_status=status)
    def webhook_on_failure(context: dg.RunFailureSensorContext) -> None:
        """Calls POI_WEBHOOK_URL when a run of this project fails."""
        run, steps = context.dagster_run, (str(event.step_key) for event in context.get_step_failure_events())
        is_ours = run.job_name in (job.name for job in jobs.values()) or CITY_TAG in run.tags
        if is_ours or any(map(graph.name, run.asset_selection or ())):
            city, failed = run.tags.get(PARTITION_TAG), sorted({asset_of(graph, step) for step in steps})
            text = (
                f"{city or 'poi-dagster'}: a run of {run.job_name} failed"
                + f" at {', '.join(failed)}" * bool(failed)
            )
            about = {"city": city, "job": run.job_name, "run_id": run.run_id, "steps": failed}
            post({"event": "run_failed", "text": f"{text}.", **about})

    @dg.sensor(default_status=status)
    def webhook_on_warning(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Calls POI_WEBHOOK_URL once when a release is held back, and when a check of `live_metrics` starts to warn."""
        home, before, told = open_home(), json.loads(context.cursor or "{}"), {}
        faults = []
        for city in home.registered():
            told[city] = before.get(city, [])
            try:
                warnings = _warnings(home, city)
                told[city] = [name for name in told[city] if name in warnings]
                for name in (name for name in warnings if name not in told[city]):
                    post(warnings[name])
                    told[city].append(name)
            except PoiError as error:  # What was not sent is tried again at the next tick.
                context.log.error("%s", error)
                faults.append(str(error))
        context.update_cursor(json.dumps(told))
        return dg.SkipReason(" ".join(faults) or "The webhook has been told of every warning.")

    return [webhook_on_failure, webhook_on_warning]


def _warnings(home: Home, city: str) -> dict[str, Body]:
    """Those that stand now, each under a name that lasts as long as it does."""
    found = {}
    for release in (release for release in Releases(home, city).newer() if release.held):
        text = f"{city}: release {release.number} is held back, since its results {'; they '.join(release.held)}."
        about = {"city": city, "release": release.number}
        found[f"held {release.number}"] = {"event": "release_held", "text": text, **about}
    if latest := home.store.newest(city, LIVE_METRICS):
        for check, faults in latest.manifest.checks.items():
            if faults:
                about = {"city": city, "release": latest.facts["release"], "check": check}
                found[check] = {"event": "check_warned", "text": f"{city}: {' '.join(faults)}", **about}
    return found


def post(body: Body) -> None:
    import httpx  # slow to import

    if not (url := os.environ.get(URL_VARIABLE)):
        raise PoiError(f"{URL_VARIABLE} is not set; set it for the code location, or switch this sensor off.")
    retrying = Retrying(
        retry=retry_if_exception_type(httpx.HTTPError),
        stop=stop_after_attempt(TRIES),
        wait=wait_exponential(PAUSE_SECONDS),
        reraise=True,
    )
    try:
        retrying(lambda: httpx.post(url, json=body, timeout=TIMEOUT_SECONDS).raise_for_status())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The address is a secret, and the library's message quotes it.
        cause = (
            error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        )
    else:
        return
    raise PoiError(f"The webhook at {URL_VARIABLE} failed ({cause}), so it was not told: {body['text']}")
