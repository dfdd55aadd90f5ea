"""The jobs. Each selects only our assets, and does its work in the run that is launched."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg
import yaml

from poi_dagster.assets.city import changes_config, save_changes
from poi_dagster.orchestration.erasure import erase_pending
from poi_dagster.resources.asset_graph import CITIES, STORE, AssetGraph
from poi_dagster.resources.failures import reported
from poi_dagster.store.datasets import Dataset
from poi_dagster.store.opening import open_home
from poi_dagster.store.sources import CITY, LIVE_METRICS, RECEIVED_FEEDBACK, RECOMMENDATIONS, RELEASE

LIGHT_METHODS = ("frequent", "habit", "ranker")


def jobs_for(
    graph: AssetGraph, datasets: Mapping[str, Dataset], executor: dg.ExecutorDefinition
) -> dict[str, Any]:
    """By name, without the prefix."""
    release, everything = graph.prefixed(RELEASE), graph.for_methods(graph.methods)
    refreshed = [*graph.needed_for(["events"]), "latest_texts", "refreshed_release"]
    ablations = [name for name in graph.specs if name.startswith("ablations/")]
    launchpad = {
        "ops": {
            graph.prefixed(CITY): {"config": {"checkins": None}},
            release: {"config": {"hold": False, "may_drop": True}},
        },
        "resources": {
            STORE: {
                "config": {"methods": [m for m in graph.methods if m in LIGHT_METHODS] or list(graph.methods)}
            }
        },
    }

    def job(name: str, assets: Iterable[str], description: str, config: Any = None) -> Any:
        selection = dg.AssetSelection.assets(*map(graph.key, assets)).without_checks()
        return dg.define_asset_job(
            graph.prefixed(name), selection, config, description, executor_def=executor
        )

    jobs = {
        "build_city": job(
            "build_city",
            everything,
            "Adds or changes a city, and builds and serves the methods you choose.",
            launchpad,
        ),
        "retrain": job(
            "retrain",
            everything,
            "Builds a city's default methods, and its release. What is stored is skipped.",
        ),
        "refresh": job(
            "refresh",
            refreshed,
            "Serves new check-ins and events, with their texts. Split, ids and weights stay.",
        ),
        "promote": job(
            "promote",
            [RELEASE],
            "Serves a release that is held back, or an earlier one.",
            {"ops": {release: {"config": {"number": None}}}},
        ),
        "recommend": job(
            "recommend",
            graph.beside_release(RECOMMENDATIONS),
            "Writes each active user's list, from the release in service.",
        ),
        "monitor": job(
            "monitor",
            graph.beside_release(LIVE_METRICS, RECEIVED_FEEDBACK),
            "Scores the release in service on new check-ins, checks its accuracy, source and age, and stores feedback.",
        ),
        "configure_city": _configure_city(graph, datasets),
        "erase_forgotten": _erase_forgotten(graph),
    }
    if ablations:
        about = "Makes the papers' ablation tables, and trains each variant that they lack."
        jobs["ablate"] = job("ablate", graph.needed_for(ablations), about)
    return jobs


def _configure_city(graph: AssetGraph, datasets: Mapping[str, Dataset]) -> dg.JobDefinition:
    name = dg.Field(str, "mycity", description="Lower-case letters, digits, - and _.")

    @dg.op(name=graph.prefixed("save_city"), config_schema={"city": name, **changes_config()})
    def save_city(context: dg.OpExecutionContext) -> None:
        city = context.op_config["city"]
        with reported(context.run, context.log):
            save_changes(home := open_home(), city, context.op_config, list(datasets.values()))
            context.log.info(f"{city} now has:\n{yaml.safe_dump(home.choices(city))}")
        context.instance.add_dynamic_partitions(str(CITIES.name), [city])

    return dg.GraphDefinition(graph.prefixed("configure_city"), node_defs=[save_city]).to_job(
        description="Registers a city, or changes its sources or settings, once its data can be read with them.",
        config={"ops": {save_city.name: {"config": {"city": "mycity", "checkins": None, "settings": {}}}}},
        executor_def=dg.in_process_executor,
    )


def _erase_forgotten(graph: AssetGraph) -> dg.JobDefinition:
    @dg.op(name=graph.prefixed("erase_files"))
    def erase_files(context: dg.OpExecutionContext) -> None:
        with reported(context.run, context.log):
            erase_pending(open_home(), context.partition_key)

    return dg.GraphDefinition(graph.prefixed("erase_forgotten"), node_defs=[erase_files]).to_job(
        description="Takes the users whom a city has forgotten out of its files, where the service could not.",
        partitions_def=CITIES,
        executor_def=dg.in_process_executor,
    )
