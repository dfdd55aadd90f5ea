"""Each data set's schedules. A tick launches one run for each of its cities that has work to do."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import dagster as dg
import pandas as pd

from poi_dagster.assets.datasets import joined
from poi_dagster.assets.options import key_of
from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import DamagedRecord, PoiError
from poi_dagster.methods.registry import usual_methods
from poi_dagster.orchestration.runs import assets_for, close_killed_runs, is_running, is_stale
from poi_dagster.resources.asset_graph import CITIES, AssetGraph
from poi_dagster.resources.failures import forwarding
from poi_dagster.settings.schema import BUILT_IN_CITIES
from poi_dagster.settings.source import data_set_of
from poi_dagster.store.current import Current
from poi_dagster.store.datasets import (
    WEEKLY,
    Dataset,
    Monitoring,
    Recommendations,
    Schedule,
    dataset_of,
    follow,
    read_datasets,
    take_in,
)
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.record import SERVED
from poi_dagster.store.sources import LIVE_METRICS, RECEIVED_FEEDBACK, RECOMMENDATIONS

OWN_CITIES = "own"
SLOT_TAG = "poi/slot"
"""The instance runs one run at a time for each value. A data set has as many values as it may have runs at once."""
_DAILY: dict[str, tuple[list[str], str, Recommendations | Monitoring]] = {
    "recommend": ([RECOMMENDATIONS], "recommendations", Recommendations()),
    "monitor": ([LIVE_METRICS, RECEIVED_FEEDBACK], "monitoring", Monitoring()),
}
"""By job: its assets, its section of a data set, and that section's defaults."""
CitiesOf = Callable[[Home, dg.ScheduleEvaluationContext], list[str]]


def schedules_for(
    graph: AssetGraph, datasets: Mapping[str, Dataset], jobs: Mapping[str, Any]
) -> list[dg.ScheduleDefinition]:
    """Cities that no file declares are retrained by one for each built-in data set, and by one for the rest."""
    weekly, job = Schedule(cron=os.environ.get("POI_RETRAIN_CRON", WEEKLY)), jobs["retrain"]
    built_in = dict.fromkeys(map(data_set_of, BUILT_IN_CITIES))
    undeclared = [name for name in (*built_in, OWN_CITIES) if name not in datasets]
    schedules = [
        *(
            _schedule(graph, job, n, d.schedule or weekly, _declared(d), bool(d.schedule))
            for n, d in datasets.items()
        ),
        *(_schedule(graph, job, name, weekly, _undeclared(name), False) for name in undeclared),
    ]
    for kind in _DAILY:
        schedules += [_daily(graph, jobs[kind], kind, dataset) for dataset in datasets.values()]
        schedules += [] if OWN_CITIES in datasets else [_daily(graph, jobs[kind], kind, None)]
    return schedules


def _daily(graph: AssetGraph, job: Any, kind: str, declared: Dataset | None) -> dg.ScheduleDefinition:
    """With no data set, it is for all cities that are in none."""
    targets, section, default = _DAILY[kind]
    given, when = getattr(declared, section, None), (declared and declared.schedule) or Schedule()
    dataset = declared.name if declared else None
    name = dataset or OWN_CITIES
    assets = [
        n
        for n in graph.beside_release(*targets)
        if not n.startswith("datasets/") or n == f"datasets/{dataset}"
    ]

    @dg.schedule(
        name=f"{kind}_{name}",
        job=job,
        cron_schedule=(given or default).cron,
        execution_timezone=when.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING if given else dg.DefaultScheduleStatus.STOPPED,
        description=f"Builds {' and '.join(targets)} for each served city that is in {dataset or 'no data set'}.",
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        home, instance = open_home(), context.instance
        with forwarding(context.log):
            served = [
                c for c in home.registered() if dataset_of(home, c) == dataset and home.record(c).has(SERVED)
            ]
        instance.add_dynamic_partitions(str(CITIES.name), served)
        for city in served:
            close_killed_runs(instance, home, city)
        return [
            # Slots of their own, since a training may hold one for days.
            _run_request(graph, city, assets, f"{kind}-{name}-{number % when.max_concurrent_runs}")
            for number, city in enumerate(c for c in served if not is_running(instance, job.name, c))
        ] or dg.SkipReason("None of its cities is served, or each has a run already.")

    return schedule


def _schedule(
    graph: AssetGraph, job: Any, name: str, when: Schedule, cities_of: CitiesOf, is_on: bool
) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"retrain_{name}",
        job=job,
        cron_schedule=when.cron,
        execution_timezone=when.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING if is_on else dg.DefaultScheduleStatus.STOPPED,
        description=f"Rebuilds each city of '{name}' that is stale, {when.max_concurrent_runs} at a time.",
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        home, instance = open_home(), context.instance
        with forwarding(context.log), read_once():
            cities = cities_of(home, context)
            instance.add_dynamic_partitions(str(CITIES.name), cities)
            work = {
                city: names
                for city in cities
                if (names := _stale_assets(graph, instance, home, job.name, city))
            }
        if len(work) > when.max_concurrent_runs and SLOT_TAG not in str(instance.get_settings("concurrency")):
            context.log.warning(
                f"This instance has no limit on the tag {SLOT_TAG}; docs/datasets.md has the lines."
            )
        return [
            _run_request(graph, city, names, f"{name}-{number % when.max_concurrent_runs}")
            for number, (city, names) in enumerate(work.items())
        ] or dg.SkipReason(f"None of its {len(cities)} cities is stale.")

    return schedule


def _run_request(graph: AssetGraph, city: str, assets: list[str], slot: str) -> dg.RunRequest:
    return dg.RunRequest(
        run_key=city,
        partition_key=city,
        asset_selection=list(map(graph.key, assets)),
        asset_check_keys=[],
        tags={SLOT_TAG: slot},
    )


def _stale_assets(
    graph: AssetGraph, instance: dg.DagsterInstance, home: Home, job: str, city: str
) -> list[str]:
    close_killed_runs(instance, home, city)
    if is_running(instance, job, city):
        return []
    try:
        now = Current.of(home, city, follow(home, city), code_versions=graph.code_versions)
        return (
            assets_for(graph, instance, now, usual_methods(graph.methods, now))
            if is_stale(graph, now)
            else []
        )
    except PoiError as error:
        # Its run meets the fault too, and shows it on the city's own partition.
        log.warning("%s: %s", city, error)
        return [name for name in graph.needed_for(["events"]) if not name.startswith("datasets/")]


def _declared(dataset: Dataset) -> CitiesOf:
    def cities(home: Home, context: dg.ScheduleEvaluationContext) -> list[str]:
        now = read_datasets(dataset.file).get(dataset.name, dataset)
        return take_in(home, now, _upstream_rows(now, context) if now.upstream else None)

    return cities


def _undeclared(name: str) -> CitiesOf:
    def cities(home: Home, _: dg.ScheduleEvaluationContext) -> list[str]:
        return [c for c in home.registered() if not dataset_of(home, c) and _built_in(home, c) == name]

    return cities


def _built_in(home: Home, city: str) -> str:
    try:
        return data_set_of(home.choices(city).get("source", {}).get("built_in") or OWN_CITIES)
    except DamagedRecord:  # Its run then shows the fault.
        return OWN_CITIES


def _upstream_rows(dataset: Dataset, context: dg.ScheduleEvaluationContext) -> pd.DataFrame:
    """All that has been materialized of the asset, through its own IO manager."""
    key, instance, repository = key_of(str(dataset.upstream)), context.instance, context.repository_def
    with repository.get_asset_value_loader(instance) as loader:
        if repository.asset_graph.get(key).partitions_def is None:
            return joined(dataset, loader.load_asset_value(key, python_type=pd.DataFrame))
        days = instance.get_materialized_partitions(key)
        return joined(
            dataset,
            {day: loader.load_asset_value(key, python_type=pd.DataFrame, partition_key=day) for day in days},
        )
