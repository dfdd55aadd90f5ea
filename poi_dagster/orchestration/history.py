"""Keeps Dagster's history true to the store."""

import dagster as dg

from poi_dagster.orchestration.metadata import artifact_metadata, release_metadata
from poi_dagster.orchestration.steps import CITIES, RELEASE, asset_key
from poi_dagster.resources.store import SNAPSHOT_TAG
from poi_dagster.store.home import Home
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Releases
from poi_dagster.store.snapshots import Snapshots

DATA_VERSION = "dagster/data_version"
UNFINISHED = [
    getattr(dg.DagsterRunStatus, name) for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]


def close_dead_runs(instance: dg.DagsterInstance, home: Home, city: str) -> None:
    """Marks as failed the runs whose process was killed, and removes the snapshots of runs that have ended."""
    snapshots = Snapshots(home, city)
    for run_id in snapshots.runs():
        own = instance.get_runs(dg.RunsFilter(run_ids=[run_id]))
        if snapshots.has_died(run_id):
            started = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, tags={SNAPSHOT_TAG: run_id}))
            for run in (*started, *(run for run in own if not run.is_finished)):
                instance.report_run_failed(
                    run, "Its process was killed. The next run goes on from what it finished."
                )
            snapshots.remove(run_id)
        elif own and own[0].is_finished:
            snapshots.remove(run_id)


def show_current(instance: dg.DagsterInstance, plan: Plan) -> None:
    """An earlier version can become current with no run, as when a file is restored. This tells Dagster."""
    for key in plan.graph:
        if (artifact := plan.find(key)) and not plan.is_borrowed(key):
            metadata = artifact_metadata(
                artifact.ref, artifact.manifest, plan.city, "current, from the store"
            )
            _show(instance, plan.city, key, artifact.ref.fingerprint, metadata)
    if "received_checkins" not in plan.needs(["checkins"]):
        # Or else the UI would warn that `checkins` lacks an input.
        _show(instance, plan.city, "received_checkins", "none", {"status": "none have been received"})
    show_release(instance, plan.home, plan.city)


def show_release(instance: dg.DagsterInstance, home: Home, city: str) -> None:
    if release := Releases(home, city).served_or_latest():
        _show(instance, city, RELEASE, str(release.number), release_metadata(city, release), release.methods)


def forget_city(instance: dg.DagsterInstance, city: str, keep_partition: bool) -> None:
    """Deletes the city's runs, with their logs and previews."""
    for run in instance.get_runs(dg.RunsFilter(tags={"dagster/partition": city})):
        instance.delete_run(run.run_id)
    if not keep_partition:
        instance.delete_dynamic_partition(str(CITIES.name), city)


def _show(
    instance: dg.DagsterInstance,
    city: str,
    key: str,
    version: str,
    metadata: dict,
    methods: list[str] | None = None,
) -> None:
    records = instance.fetch_materializations(
        dg.AssetRecordsFilter(asset_key(key), asset_partitions=[city]), 1
    ).records
    shown = records[0].asset_materialization if records else None
    same = shown and (shown.tags or {}).get(DATA_VERSION) == version
    # A release keeps its number while the run that made it adds methods.
    if not (shown and same and (methods is None or shown.metadata["methods"].value == ", ".join(methods))):
        instance.report_runless_asset_event(
            dg.AssetMaterialization(
                asset_key(key), partition=city, metadata=metadata, tags={DATA_VERSION: version}
            )
        )
