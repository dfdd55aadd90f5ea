"""What a run of a city covers, for commands, schedules and sensors alike."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import dagster as dg

from poi_dagster.common.progress import left_to_rules
from poi_dagster.methods.registry import usual_methods
from poi_dagster.resources.asset_graph import SUMMARIES, AssetGraph
from poi_dagster.resources.failures import COMMAND_TAG
from poi_dagster.resources.metadata import FINGERPRINT
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.current import Current
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Release, Releases

PARTITION_TAG = "dagster/partition"
_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


def assets_for(
    graph: AssetGraph, instance: dg.DagsterInstance, now: Current, methods: Sequence[str]
) -> list[str]:
    """Of these methods, from the sources to the release."""
    names = graph.for_methods(methods)
    served = Releases(now.home, now.city).served_or_latest()
    # `fused` draws on the others, so it follows them, unless that would train a ranker which was not asked for.
    has_fused = served and "fused" in served.methods and "fused" in usual_methods(graph.methods, now)
    if has_fused and ("ranker_model" in names or now.has("ranker_model")):
        names = graph.for_methods([*methods, "fused"])
    # A user's asset need not be `stored`, and would then train again each time that it is selected.
    own = {
        key.to_user_string() for method in graph.methods.values() for one in method.assets for key in one.keys
    }
    stale = graph.stale(now, names) if own.intersection(names) else []
    done = [
        name
        for name in own.intersection(names)
        if name not in stale and _is_latest(graph, instance, now, name)
    ]
    dataset = now.settings.dataset and f"datasets/{now.settings.dataset.name}"
    return [
        name for name in names if name not in done and (not name.startswith("datasets/") or name == dataset)
    ]


def is_stale(graph: AssetGraph, now: Current) -> bool:
    """Whether a run would give other results than one that is served, held or rolled back. Those decisions stand."""
    releases = Releases(now.home, now.city)
    rolled_back = [release for release in releases.newer() if release.methods and not release.held]
    if any(_is_current(release, now, release.methods) for release in rolled_back):
        return False
    methods = usual_methods(graph.methods, now) if now.can_train else []
    offered = filter(None, [releases.served_or_latest(), *releases.newer()])
    if not any(set(one.methods) == set(methods) and _is_current(one, now, methods) for one in offered):
        return True
    return any(left_to_rules(one.facts) for one in now.with_inputs(f"metrics/{m}" for m in methods).values())


def _is_current(release: Release, now: Current, methods: Sequence[str]) -> bool:
    keys = [*(f"metrics/{method}" for method in methods), "checkins", "events"]
    return all((found := now.find(key)) and found.ref == release.artifacts.get(key) for key in keys)


def after_failure(graph: AssetGraph, selected: Sequence[str], failed_steps: Iterable[str]) -> list[str]:
    """Dagster skips all that is below a failed step. These are the assets that can be built without it."""
    failed = {asset_of(graph, step) for step in failed_steps}
    left = graph.without(selected, failed)
    is_shared = failed.intersection([*graph.needed_for(["splits", "events"]), *SUMMARIES])
    if not failed or is_shared or not set(SUMMARIES) <= set(left):
        return []
    return [
        name for name in left if name in (*SUMMARIES, "fused_model", "predictions/fused", "metrics/fused")
    ]


def asset_of(graph: AssetGraph, step: str) -> str:
    return step.partition(".")[0].removeprefix(graph.prefixed("")).replace("__", "/")


def is_running(instance: dg.DagsterInstance, job: str, city: str) -> bool:
    """A run that has not got under way within a day is taken to be lost."""
    recent = datetime.now(UTC) - timedelta(days=1)
    records = instance.get_run_records(
        dg.RunsFilter(job_name=job, statuses=_UNFINISHED, tags={PARTITION_TAG: city})
    )
    return any(one.dagster_run.status == _Status.STARTED or one.create_timestamp > recent for one in records)


def close_killed_runs(instance: dg.DagsterInstance, home: Home, city: str) -> bool:
    """A lock dies with its process, so one that was left behind is a killed run's. Says whether any still lives."""
    holders = home.holders(city)
    for lock, holder in {lock: holder for lock, (holder, lives) in holders.items() if not lives}.items():
        for record in instance.get_run_records(
            dg.RunsFilter(statuses=_UNFINISHED, tags={PARTITION_TAG: city})
        ):
            if holder in ((run := record.dagster_run).run_id, run.tags.get(COMMAND_TAG)):
                instance.report_run_failed(
                    run,
                    "Its process was killed, or its machine lost. The next run goes on from what it finished.",
                )
        home.clear_holder(lock)
    return any(lives for _, lives in holders.values())


def latest_event(
    graph: AssetGraph, instance: dg.DagsterInstance, city: str, name: str
) -> dg.EventLogRecord | None:
    return next(
        iter(instance.fetch_materializations(dg.AssetRecordsFilter(graph.key(name), [city]), 1).records), None
    )


def _is_latest(graph: AssetGraph, instance: dg.DagsterInstance, now: Current, name: str) -> bool:
    event = (record := latest_event(graph, instance, now.city, name)) and record.asset_materialization
    shown, current = event and event.metadata.get(FINGERPRINT), now.output(name)
    return bool(shown and isinstance(current, Artifact) and shown.value == current.ref.fingerprint)
