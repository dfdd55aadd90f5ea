"""The sensors. The one that can cost money starts switched off."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from poi_dagster.common.files import digest
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.runs import (
    PARTITION_TAG,
    after_failure,
    close_killed_runs,
    is_running,
    latest_event,
)
from poi_dagster.resources.asset_graph import CITIES, STORE, AssetGraph
from poi_dagster.resources.failures import COMMAND_TAG, is_interruption
from poi_dagster.resources.metadata import VERSION, metadata_of
from poi_dagster.resources.store import CONTINUES_TAG
from poi_dagster.store.current import Current
from poi_dagster.store.datasets import Dataset, follow, read_again, take_in
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.releases import Releases
from poi_dagster.store.sources import CITY, RELEASE, Snapshot, is_snapshot

SECONDS_BETWEEN_SCANS, SECONDS_BETWEEN_ERASURES = 15 * 60, 5 * 60
_ON = dg.DefaultSensorStatus.RUNNING


def sensors_for(
    graph: AssetGraph, datasets: Mapping[str, Dataset], jobs: Mapping[str, Any]
) -> list[dg.SensorDefinition]:

    @dg.sensor(default_status=_ON)
    def watch_cities(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Keeps a partition for each city, reports a source or a setting that has changed, and closes killed runs."""
        home, instance, seen = open_home(), context.instance, json.loads(context.cursor or "{}")
        declared = read_again(datasets.values())
        cities = home.registered()
        for dataset in declared:
            try:
                # A table is read once, so that its cities can be launched before its schedule's first tick.
                cities += [c for c in dataset.known_cities(home) or take_in(home, dataset) if c not in cities]
            except PoiError as error:
                context.log.warning(f"{dataset.name}: {error}")
        instance.add_dynamic_partitions(str(CITIES.name), cities)
        events: list[dg.AssetMaterialization] = []
        # While a run is at work, its own events say how the city stands.
        for city in (city for city in cities if not close_killed_runs(instance, home, city)):
            snapshots = dict(_snapshots(graph, home, city, declared))
            latest = latest_event(graph, instance, city, CITY)
            state = digest([[snapshot.version for snapshot in snapshots.values()], latest and latest.run_id])
            if latest and state != seen.get(city):
                events += _changes(graph, instance, city, snapshots)
            seen[city] = state
        return dg.SensorResult(
            asset_events=events, cursor=json.dumps({city: seen.get(city) for city in cities})
        )

    @dg.sensor(job=jobs["refresh"])
    def refresh_changed_cities(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        """Refreshes a served city when one of its sources has changed."""
        home, asked = open_home(), json.loads(context.cursor or "{}")
        context.instance.add_dynamic_partitions(str(CITIES.name), home.registered())
        for city in home.registered():
            try:
                state = (
                    None if is_running(context.instance, jobs["refresh"].name, city) else _news(home, city)
                )
            except PoiError as error:
                context.log.warning(f"{city}: {error}")
                continue
            # A change is asked for once, so a file that cannot be read does not fail on every tick.
            if state and asked.get(city) != state:
                yield dg.RunRequest(partition_key=city)
            asked[city] = asked.get(city) if state is None else state
        context.update_cursor(json.dumps(asked))

    @dg.run_failure_sensor(request_job=jobs["retrain"], default_status=_ON)
    def report_after_failure(context: dg.RunFailureSensorContext) -> dg.RunRequest | None:
        """Builds `fused`, the report and the release without a method that failed."""
        run, failures = context.dagster_run, context.get_step_failure_events()
        is_whole = not run.asset_selection and run.job_name in (jobs["retrain"].name, jobs["build_city"].name)
        selected = [
            n
            for n in graph.for_methods(graph.methods)
            if is_whole or graph.key(n) in (run.asset_selection or ())
        ]
        names = after_failure(graph, selected, [str(event.step_key) for event in failures])
        # A command follows up its own runs.
        if not names or COMMAND_TAG in run.tags or any(map(is_interruption, failures)):
            return None
        config: Any = run.run_config
        hold = config.get("ops", {}).get(graph.prefixed(RELEASE), {}).get("config", {}).get("hold", False)
        return dg.RunRequest(
            run_key=run.run_id,
            partition_key=run.tags[PARTITION_TAG],
            asset_selection=list(map(graph.key, names)),
            asset_check_keys=[],
            run_config={
                "ops": {graph.prefixed(RELEASE): {"config": {"hold": hold}}},
                "resources": {STORE: config.get("resources", {}).get(STORE, {})},
            },
            tags={CONTINUES_TAG: ",".join(filter(None, [run.run_id, run.tags.get(CONTINUES_TAG)]))},
        )

    @dg.sensor(
        job=jobs["erase_forgotten"], default_status=_ON, minimum_interval_seconds=SECONDS_BETWEEN_ERASURES
    )
    def finish_erasures(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        """Erases the files of users who were forgotten through a service that cannot, such as a read-only one."""
        home, before, pending = open_home(), json.loads(context.cursor or "{}"), {}
        for city in home.registered():
            try:
                pending[city] = sorted(map(digest, Forgotten.read(home, city).pending))
            except PoiError as error:
                context.log.warning(f"{city}: {error}")
                continue
            # Whoever forgot them has had a tick's time to do it.
            is_left = set(pending[city]).intersection(before.get(city, ()))
            if is_left and not is_running(context.instance, jobs["erase_forgotten"].name, city):
                context.instance.add_dynamic_partitions(str(CITIES.name), [city])
                yield dg.RunRequest(partition_key=city)
        context.update_cursor(json.dumps(pending))

    return [watch_cities, refresh_changed_cities, report_after_failure, finish_erasures]


def _snapshots(
    graph: AssetGraph, home: Home, city: str, datasets: list[Dataset]
) -> Iterator[tuple[str, Snapshot]]:
    """The city's settings and sources as they are now. No database is scanned that a run has scanned."""
    try:
        now = Current.of(home, city, follow(home, city, datasets), scan_after=math.inf)
    except PoiError as error:
        yield CITY, _problem(error)
        return
    for name in (name for name in graph.specs if is_snapshot(name) and name != RELEASE):
        try:
            if isinstance(snapshot := now.output(name), Snapshot):
                yield name, snapshot
        except PoiError as error:
            yield name, _problem(error)


def _problem(error: PoiError) -> Snapshot:
    return Snapshot(digest(str(error)), {"problem": str(error)})


def _changes(
    graph: AssetGraph, instance: dg.DagsterInstance, city: str, snapshots: Mapping[str, Snapshot]
) -> Iterator[dg.AssetMaterialization]:
    """Dagster then marks what reads them as unsynced, by its own lineage."""
    for name, snapshot in snapshots.items():
        if not (record := latest_event(graph, instance, city, name)) or not (
            event := record.asset_materialization
        ):
            continue
        # A city that receives check-ins or feedback all day needs only one event to say that there are more.
        is_said = name in ("sources/received", "sources/feedback") and not record.run_id
        if (shown := event.metadata.get(VERSION)) and shown.value != snapshot.version and not is_said:
            metadata = (
                metadata_of(snapshot)
                if "problem" not in snapshot.value
                else snapshot.value | {VERSION: snapshot.version}
            )
            yield dg.AssetMaterialization(
                graph.key(name), None, metadata, city, {"dagster/data_version": snapshot.version}
            )


def _news(home: Home, city: str) -> str:
    """Names the sources' state if no release has it, served, held or rolled back. Otherwise it is empty."""
    releases = Releases(home, city)
    if not (served := releases.served_or_latest()):
        return ""
    now, latest = Current.of(home, city, scan_after=SECONDS_BETWEEN_SCANS), releases.all()[-1]
    found = {key: now.find(key) for key in ("checkins", "events")}
    if any(
        all(one and one.ref == release.newest(key) for key, one in found.items())
        for release in (served, latest)
    ):
        return ""
    sources = [now.version(f"sources/{name}") for name in ("checkins", "events", "received", "corrections")]
    return digest([sources, latest.number])
