"""Each paper's ablation table: the same assets under other settings, paired with the full method."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
import pandas as pd

from poi_dagster.assets.options import by_city
from poi_dagster.assets.storing import stored
from poi_dagster.common.progress import log
from poi_dagster.data.questions import questions_of
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import ablation_table, markdown
from poi_dagster.evaluation.variants import Variant
from poi_dagster.methods.method import Method
from poi_dagster.methods.scoring import OUTCOMES
from poi_dagster.methods.summaries import ablation_rows
from poi_dagster.resources import SERVICES
from poi_dagster.resources.asset_graph import CITIES, STORE, AssetGraph
from poi_dagster.resources.failures import QUIET, causes_of
from poi_dagster.resources.store import ArtifactStore, store_for
from poi_dagster.settings.schema import Choices, merged
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.current import Current
from poi_dagster.store.sources import CITY, City

_COLUMNS = {
    "variant": "text",
    "status": "text",
    "metric": "optional",
    "value": "optional",
    "difference": "optional",
}


def ablations_of(method: Method) -> dg.AssetsDefinition:
    @dg.asset(
        **by_city(f"ablations/{method.name}", ins={"full": f"metrics/{method.name}"}, columns=_COLUMNS),
        description=f"One row per variant of {method.name}, split and metric, with its paired difference from the "
        "full one. Its step trains each variant, so only the job `ablate` or a run without `release` builds it.",
        required_resource_keys={STORE, *(f"poi_{name}" for name in SERVICES)},
        group_name="results",
        kinds={"pandas"},
        code_version="3",
    )
    @stored
    def ablations(build: Build, full: Artifact, city: City) -> AssetOutput:
        store: ArtifactStore = build.services["store"]
        current = store.current(city.name, build.services)
        table = ablate(store.graph, current, method, variants_of(method, current))
        return AssetOutput(table, previews={"preview": markdown(ablation_table(table))})

    return ablations


def variants_of(method: Method, city: Current) -> list[Variant]:
    if city.settings.trained_on:
        raise PoiError(f"{city.city} has no models of its own to ablate; ablate {city.settings.trained_on}.")
    if method.variants is None:
        raise PoiError(f"{method.name} has no ablation table; give its Method `variants`.")
    return method.variants(city.settings)


def ablate(graph: AssetGraph, current: Current, method: Method, variants: Sequence[Variant]) -> pd.DataFrame:
    key, outcomes = f"metrics/{method.name}", {}

    def on_own_question(city: Current) -> pd.DataFrame:
        table = city.table(key, OUTCOMES)
        return table[table["question"] == questions_of(current.settings.protocol)[0]]

    for variant in (variant for variant in variants if not variant.why_not):
        log.info("Ablation: %s", variant.name)
        choices = merged(current.settings.model_dump(mode="json"), variant.changes)
        outcomes[variant.name] = on_own_question(build_variant(graph, current, choices, [key]))
    return ablation_rows(variants, outcomes, on_own_question(current))


def build_variant(graph: AssetGraph, current: Current, choices: Choices, names: Sequence[str]) -> Current:
    """Builds the assets from the same sources under other choices. They stay in the store until they are pruned.

    The run is in an instance of its own, so that the city's marks in the UI stay those of its own settings.
    """
    city, needed = current.city, graph.needed_for(names)
    kept = [name for name in needed if name.startswith("sources/") and name != "sources/trained_on"]
    given: Mapping[Any, Any] = {(city, name): current.output(name) for name in kept}
    selection = [graph.key(name) for name in needed if name not in kept and not name.startswith("datasets/")]
    services = {name: resource() for name, resource in SERVICES.items()} | dict(current.services)
    with (
        dg.DagsterInstance.ephemeral() as instance,
        warnings.catch_warnings(action="ignore", category=dg.BetaWarning),
    ):
        instance.add_dynamic_partitions(str(CITIES.name), [city])
        result = dg.materialize(
            [asset for asset in graph.assets if asset.partitions_def],
            run_config=QUIET | {"ops": {graph.prefixed(CITY): {"config": {"choices": choices}}}},
            instance=instance,
            resources={f"poi_{name}": one for name, one in services.items()}
            | {STORE: store_for(graph, given)},
            partition_key=city,
            selection=selection,
            raise_on_error=False,
        )
    for cause in causes_of(result.get_step_failure_events()).values():
        raise PoiError(cause)
    return Current.of(
        current.home,
        city,
        choices,
        given=lambda name: given.get((city, name)),
        code_versions=graph.code_versions,
    )
