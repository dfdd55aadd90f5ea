"""Schedules and sensors. Those that can cost money or download data start switched off."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg
from filelock import Timeout

from poi_dagster.common.files import digest
from poi_dagster.errors import PoiError
from poi_dagster.orchestration import requests
from poi_dagster.orchestration.history import CITIES, RELEASE, show_city
from poi_dagster.orchestration.jobs import build, refresh
from poi_dagster.project import current_project, open_home
from poi_dagster.resources.failures import COMMAND_TAG, for_the_ui
from poi_dagster.resources.store import CITY_TAG, VERSIONS_TAG, close_killed_runs, runs_holding, selected_keys
from poi_dagster.settings.schema import BUILT_IN_CITIES
from poi_dagster.store.home import RUN_LOCKS
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Releases

OWN_CITIES, SECONDS_BETWEEN_SCANS = "own", 15 * 60
ON = dg.DefaultSensorStatus.RUNNING
WAITING = [getattr(dg.DagsterRunStatus, name) for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


def _plans(context: Any, scan_after: float = 0) -> Iterator[Plan]:
    """One city's fault is logged, and does not stop the others."""
    home = open_home()
    context.instance.add_dynamic_partitions(str(CITIES.name), home.cities())
    for city in home.cities():
        try:
            yield current_project().plan(home, city, scan_after=scan_after)
        except PoiError as error:
            context.log.warning(f"{city}: {for_the_ui(str(error))}")


def retraining(data_set: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"retrain_{data_set}",
        job=build,
        cron_schedule=os.environ.get("POI_RETRAIN_CRON", "0 3 * * 0"),
        description=f"Retrains what is stale in each city of the data set '{data_set}', for the methods that it has.",
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        for plan in _plans(context):
            if (plan.settings.source.built_in or OWN_CITIES) == data_set and not _was_rolled_back(plan):
                keys = current_project().assets_for(plan, current_project().usual_methods(plan))
                if plan.stale(keys) or any(map(plan.is_unfinished, keys)) or _awaits_release(plan):
                    yield requests.request(plan, [*keys, RELEASE], pinned=False)

    return schedule


def _was_rolled_back(plan: Plan) -> bool:
    """Whether a rollback took the very results out of service that the city's sources and settings still give."""
    now = {key: plan.ref(key) for key in plan.graph if key.startswith("metrics/")}
    return any(
        all(now.get(key) == ref for key, ref in release.artifacts.items() if key.startswith("metrics/"))
        for release in Releases(plan.home, plan.city).newer()
        if release.methods and not release.held
    )


def _awaits_release(plan: Plan) -> bool:
    """Whether its results are stored but have not been offered. A hold stands."""
    releases, results = Releases(plan.home, plan.city), plan.release().artifacts
    offered = filter(None, [releases.served_or_latest(), *releases.newer()])
    return all(release.artifacts != results for release in offered)


@dg.sensor(job=refresh, description="Refreshes a served city when one of its sources has changed.")
def refresh_changed_cities(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
    asked = json.loads(context.cursor or "{}")
    for plan in _plans(context, SECONDS_BETWEEN_SCANS):
        releases = Releases(plan.home, plan.city)
        if (served := releases.served_or_latest()) and not _is_refreshing(context.instance, plan.city):
            wanted = [plan.ref(key) for key in ("checkins", "events")[: 1 + bool(served.methods)]]
            latest = releases.all()[-1]
            # Sources that a held or rolled back release has are not new.
            is_new = all(wanted != [r.newest(ref.key) for ref in wanted] for r in (served, latest))
            # A change is asked for once, so a file that cannot be read does not fail on every tick.
            state = digest([plan.versions, plan.choices, latest.number])
            if is_new and asked.get(plan.city) != state:
                yield dg.RunRequest(partition_key=plan.city)
            asked[plan.city] = state
    context.update_cursor(json.dumps(asked))


def _is_refreshing(instance: dg.DagsterInstance, city: str) -> bool:
    """A run that has not got under way within a day is taken to be lost."""
    since, tags = datetime.now(UTC) - timedelta(days=1), {CITY_TAG: city}
    waiting = dg.RunsFilter(job_name="refresh", statuses=WAITING, tags=tags, created_after=since)
    return bool(instance.get_runs_count(waiting) or runs_holding(instance, city, "refresh"))


@dg.sensor(
    default_status=ON,
    description="Keeps a partition for each city, marks what is stale or current again, and closes killed runs.",
)
def watch_cities(context: dg.SensorEvaluationContext) -> None:
    home, instance, seen = open_home(), context.instance, json.loads(context.cursor or "{}")
    instance.add_dynamic_partitions(str(CITIES.name), home.cities())
    for city in home.cities():
        # While a run is at work, its own events say how the city stands.
        with suppress(Timeout):
            for lock in RUN_LOCKS:
                if runs_holding(instance, city, lock):
                    with home.lock(city, lock, wait=False):
                        close_killed_runs(instance, city, lock)
            seen[city] = show_city(instance, home, city, seen.get(city, ""))
    context.update_cursor(json.dumps({city: seen.get(city, "") for city in home.cities()}))


@dg.run_status_sensor(
    run_status=dg.DagsterRunStatus.SUCCESS,
    request_job=build,
    default_status=ON,
    minimum_interval_seconds=5,
    description="Starts the run that the job `build_city` asks for, and each variant's run for the job `ablate`.",
)
def continue_builds(context: dg.RunStatusSensorContext) -> Iterator[dg.RunRequest]:
    run, home, project = context.dagster_run, open_home(), current_project()
    if run.job_name == "build_city":
        asked = requests.config_in(run, "ops", "build_methods")
        plan = project.plan(home, asked["city"])
        keys = [*project.assets_for(plan, project.chosen_methods(plan, asked.get("methods"))), RELEASE]
        yield requests.request(plan, keys, pinned=False, hold=asked.get("hold", False), may_drop=True)
    elif COMMAND_TAG not in run.tags and VERSIONS_TAG in run.tags:
        methods = [run.tags[requests.ABLATION_TAG]] if requests.ABLATION_TAG in run.tags else []
        if run.job_name == "ablate":
            methods = [key.partition("/")[2] for key in selected_keys(run) if key.startswith("ablations/")]
        for method in methods:
            plan = project.plan(home, run.tags[CITY_TAG], versions=json.loads(run.tags[VERSIONS_TAG]))
            following = requests.for_ablation(plan, method, project.variants(plan, method))
            yield following or requests.for_ablation_table(plan, method)


@dg.run_failure_sensor(request_job=build, default_status=ON, description=requests.after_failure.__doc__)
def report_after_failure(context: dg.RunFailureSensorContext) -> dg.RunRequest | None:
    # A command follows up its own runs.
    run = context.dagster_run
    return None if COMMAND_TAG in run.tags else requests.after_failure(context.instance, run)


DATA_SETS = (*BUILT_IN_CITIES, OWN_CITIES)
SENSORS = [watch_cities, refresh_changed_cities, continue_builds, report_after_failure]
