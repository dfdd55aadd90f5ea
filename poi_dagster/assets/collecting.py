"""Puts the assets of some methods and data sets together, under a key prefix."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, cast

import dagster as dg

from poi_dagster.assets import aware, comapoi, daily, data, language_models, ranker, release
from poi_dagster.assets.ablations import ablations_of
from poi_dagster.assets.baselines import sequential_model_of
from poi_dagster.assets.city import city_assets
from poi_dagster.assets.datasets import dataset_asset
from poi_dagster.assets.evaluation import fused_model_of, metrics_of, predictions_of, timing
from poi_dagster.assets.results import leaderboard_of, report
from poi_dagster.errors import PoiError
from poi_dagster.methods.baselines.sequential import SEQUENTIAL
from poi_dagster.methods.method import Method
from poi_dagster.methods.registry import Methods
from poi_dagster.resources.asset_graph import CITIES, STORE, AssetGraph
from poi_dagster.resources.store import PERSONAL
from poi_dagster.store.datasets import Dataset

_OF_METHODS = [*ranker.ASSETS, *language_models.ASSETS, *aware.ASSETS, *comapoi.ASSETS]


def asset_graph(methods: Methods, datasets: Mapping[str, Dataset], prefix: Sequence[str]) -> AssetGraph:
    assets = [city_assets(datasets), *data.ASSETS, timing, *_OF_METHODS]
    for method in methods.values():
        if method.load in (ours.load for ours in SEQUENTIAL):
            assets.append(sequential_model_of(method.name))
        assets += map(partial(_own_asset, method, list(assets)), method.assets)
        assets += [fused_model_of(methods)] * (method.name == "fused") + [
            predictions_of(method),
            metrics_of(method),
        ]
    assets += [leaderboard_of(methods), report, *release.ASSETS, *daily.ASSETS]
    assets += [ablations_of(method) for method in methods.values() if method.variants]
    assets = _without_unused(assets, methods)
    upstream = [dataset_asset(dataset) for dataset in datasets.values() if dataset.upstream]
    return AssetGraph(_prefixed([*upstream, *assets], list(prefix)), methods, prefix)


def _own_asset(method: Method, others: Sequence[dg.AssetsDefinition], asset: object) -> dg.AssetsDefinition:
    """Checks an asset of a user's method. An edit to the method's file makes it stale."""
    if not isinstance(asset, dg.AssetsDefinition) or len(asset.keys) != 1:
        raise PoiError(f"Each of {method.name}'s assets must be one `@dg.asset`; see docs/extending.md.")
    name = asset.key.to_user_string()
    if asset.partitions_def != CITIES or STORE not in asset.required_resource_keys:
        raise PoiError(
            f"{name} needs `partitions_def=CITIES` and `io_manager_key=STORE`, from poi_dagster.assets."
        )
    specs = {key: other.get_asset_spec(key) for other in others for key in other.keys}
    if asset.key in specs:
        raise PoiError(f"There are two assets called {name}; rename {method.name}'s.")
    for key in asset.dependency_keys:
        if key in specs and (specs[key].metadata.get(PERSONAL) or key.path[0] == "sources"):
            raise PoiError(
                f"{name} reads {key.to_user_string()}, which holds test answers; take `splits: Data`."
            )
    version = f"{asset.get_asset_spec().code_version}-{method.code_version}"
    return dg.map_asset_specs(lambda spec: spec.replace_attributes(code_version=version), [asset])[0]


def _without_unused(assets: list[dg.AssetsDefinition], methods: Methods) -> list[dg.AssetsDefinition]:
    graph = AssetGraph(assets, methods, ())
    used = set(map(graph.key, graph.for_methods(methods)))
    return [asset for asset in assets if asset not in _OF_METHODS or asset.key in used]


def _prefixed(assets: list[dg.AssetsDefinition], prefix: list[str]) -> list[dg.AssetsDefinition]:
    if not prefix:
        return assets
    module = ModuleType("assets")
    vars(module)["assets"] = assets
    prefixed = cast(list[dg.AssetsDefinition], dg.load_assets_from_modules([module], key_prefix=prefix))
    by_keys = {frozenset(one.keys): one for one in prefixed}
    renamed = []
    for original in assets:
        asset = by_keys[frozenset(key.with_prefix(prefix) for key in original.keys)]
        # Dagster prefixes an asset's key and not its op, whose name must also be unique in a code location.
        node, name = asset.node_def, "_".join([*prefix, asset.node_def.name])
        node = (
            node.copy(name=name)
            if isinstance(node, dg.GraphDefinition)
            else asset.op.with_replaced_properties(name)
        )
        attributes: dict[str, Any] = asset.get_attributes_dict() | {"node_def": node}
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            renamed.append(dg.AssetsDefinition(**attributes))
    return renamed
