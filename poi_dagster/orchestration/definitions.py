"""Puts the Dagster project together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg

from poi_dagster.assets.checks import checks_of
from poi_dagster.assets.collecting import asset_graph
from poi_dagster.errors import PoiError
from poi_dagster.methods.method import Method
from poi_dagster.methods.registry import Methods, all_methods
from poi_dagster.orchestration.jobs import jobs_for
from poi_dagster.orchestration.schedules import schedules_for
from poi_dagster.orchestration.sensors import sensors_for
from poi_dagster.orchestration.webhook import webhook_sensors
from poi_dagster.resources import SERVICES
from poi_dagster.resources.asset_graph import STORE, AssetGraph
from poi_dagster.resources.store import store_for
from poi_dagster.store.datasets import Dataset, read_datasets
from poi_dagster.store.home import Home

PREFIX_VARIABLE = "POI_KEY_PREFIX"


def build_definitions(
    resources: Mapping[str, Any] | None = None,
    *,
    datasets: str | Path | None = None,
    methods: Sequence[Method | str] = (),
    key_prefix: str | Sequence[str] | None = None,
    executor: dg.ExecutorDefinition | None = None,
) -> dg.Definitions:
    """The assets, resources, jobs, schedules and sensors, to load as they are or to merge with your own.

    Args:
        resources: Any of `llm`, `vectors`, `trainer` and `evidence`, in place of the default. Others are passed on.
        datasets: A datasets.yaml. By default the one that POI_DATASETS names, if any.
        methods: Your own, beside those of POI_METHODS. If any is a name, the package's others are left out.
        key_prefix: Goes before each asset's key and each job's name. By default POI_KEY_PREFIX, if that is set.
        executor: For all runs of the code location. Without it, our jobs run in one process and your own are as
            they were.
    """
    declared = read_datasets(datasets)
    graph = graph_of(declared, methods, key_prefix)
    checks = dg.Definitions(asset_checks=[checks_of(graph)])
    return dg.Definitions.merge(definitions_of(graph, declared, resources or {}, executor), checks)


def graph_of(
    datasets: Mapping[str, Dataset],
    methods: Sequence[Method | str] = (),
    key_prefix: str | Sequence[str] | None = None,
) -> AssetGraph:
    prefix = key_prefix or os.environ.get(PREFIX_VARIABLE, "")
    chosen = _chosen(methods)
    for dataset in datasets.values():
        for city in dict.fromkeys(
            [dataset.name] * bool(dataset.city_column or not dataset.cities) + [*dataset.cities]
        ):
            dataset.choices(Home(), city)  # A mistake in its settings fails the load, and not a run at night.
        named = {name for one in (dataset, *dataset.cities.values()) for name in one.methods or ()}
        named |= {daily.method} if (daily := dataset.recommendations) and daily.method else set()
        if unknown := sorted(named - set(chosen)):
            raise PoiError(
                f"{dataset.file}, {dataset.name}: '{unknown[0]}' is not a method; choose from {', '.join(chosen)}."
            )
    return asset_graph(
        chosen, datasets, list(filter(None, prefix.split("/") if isinstance(prefix, str) else prefix))
    )


def definitions_of(
    graph: AssetGraph,
    datasets: Mapping[str, Dataset],
    resources: Mapping[str, Any],
    executor: dg.ExecutorDefinition | None,
) -> dg.Definitions:
    """All but the checks, which Dagster would add to any selection that a command makes."""
    ours = {f"poi_{name}": resources.get(name) or default() for name, default in SERVICES.items()}
    # A process for each step would import PyTorch forty times, and one city's steps would fight over the cores.
    jobs = jobs_for(graph, datasets, executor or dg.in_process_executor)
    return dg.Definitions(
        assets=graph.assets,
        resources={
            STORE: store_for(graph),
            **ours,
            **{k: one for k, one in resources.items() if k not in SERVICES},
        },
        jobs=list(jobs.values()),
        schedules=schedules_for(graph, datasets, jobs),
        sensors=[*sensors_for(graph, datasets, jobs), *webhook_sensors(graph, jobs)],
        executor=executor,
    )


def _chosen(given: Sequence[Method | str]) -> Methods:
    own, names = (
        [one for one in given if isinstance(one, Method)],
        [one for one in given if isinstance(one, str)],
    )
    methods = all_methods(own)
    if unknown := [name for name in names if name not in methods]:
        raise PoiError(f"'{unknown[0]}' is not a method; choose from {', '.join(methods)}.")
    kept = {*names, *(one.name for one in own), *["ranker"] * ("fused" in names)}
    named = {name: replace(method, is_default=True) for name, method in methods.items() if name in kept}
    return named if names else methods
