"""Makes a Dagster asset of each declared one, with the edges, resources and code version of its declaration."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import dagster as dg

from poi_dagster.common.progress import log
from poi_dagster.orchestration.columns import column_faults, shown_schema
from poi_dagster.orchestration.history import CITIES, CITY, UNNEEDED, asset_key, check_fields
from poi_dagster.orchestration.metadata import Faults, artifact_shown
from poi_dagster.orchestration.preflight import check_before_step
from poi_dagster.project import current_project, open_home
from poi_dagster.resources.failures import COMMAND_TAG, reported
from poi_dagster.resources.store import SIDE_RUN_TAG, STORE, CityStore, selected_keys
from poi_dagster.store.building import Built, CheckFailed, build
from poi_dagster.store.declarations import Asset, sources_of
from poi_dagster.store.home import Home


def dagster_assets() -> Iterator[dg.AssetsDefinition | dg.AssetSpec]:
    graph, spec = current_project().graph, partial(dg.AssetSpec, group_name="sources", partitions_def=CITIES)
    about = "A city's settings, and which of its assets are current. The job `configure_city` changes the settings."
    yield spec(CITY, description=about)
    for source in sources_of(graph):
        yield spec(["sources", source.name], deps=[CITY], description=source.about)
    for position, asset in enumerate(graph.values()):
        yield _dagster_asset(asset, position)


def check_specs(key: str, names: Iterable[str]) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [dg.AssetCheckSpec(name, asset=asset_key(key), partitions_def=CITIES) for name in names]


def check_results(context: Any, found: Faults, warnings: Collection[str]) -> Iterator[dg.AssetCheckResult]:
    for check in context.selected_asset_check_keys:
        if check.name in found:
            yield dg.AssetCheckResult(**check_fields(check.asset_key, check.name, found, warnings))


def last_found(context: dg.AssetExecutionContext, checks_of: Callable[[Home, str], Faults]) -> Faults:
    """Checks run when an asset is built, so a run of checks alone repeats what they found, in its city or in all."""
    home, found = open_home(), Faults()
    for city in [context.partition_key] if context.has_partition_key else home.registered():
        for name, faults in checks_of(home, city).items():
            found.setdefault(name, []).extend(f"{city}: {fault}" for fault in faults)
    return found


def _stored_checks(key: str, home: Home, city: str) -> Faults:
    return stored.manifest.checks if (stored := home.store.newest(city, key)) else {}


def _dagster_asset(asset: Asset, position: int) -> dg.AssetsDefinition:
    key = asset_key(asset.key)
    checks = [*asset.checks, *asset.warnings, *(["schema"] if asset.columns else [])]

    @dg.multi_asset(
        name=key.to_python_identifier(),
        outs={
            "result": dg.AssetOut(
                key=key,
                io_manager_key=STORE,
                description=asset.description,
                group_name=asset.group,
                code_version=asset.code_version,
                kinds=set(asset.kinds),
                metadata={"dagster/column_schema": shown_schema(asset.columns)} if asset.columns else None,
                dagster_type=Any,
                is_required=False,
            )
        },
        # Not as `ins`, which Dagster cannot load in a run of checks alone, since that has no partition.
        deps=list(map(asset_key, asset.upstream)),
        partitions_def=CITIES,
        check_specs=check_specs(asset.key, checks),
        required_resource_keys={STORE, *asset.resources},
        # One method after another, the cheapest first.
        op_tags={"dagster/priority": -position},
        can_subset=bool(checks),
    )
    def step(context: dg.AssetExecutionContext) -> Iterator[Any]:
        results = partial(check_results, context, warnings=asset.warnings)
        if key not in context.selected_asset_keys:
            yield from results(last_found(context, partial(_stored_checks, asset.key)))
            return
        with reported(context.run, context.log):
            store: CityStore = getattr(context.resources, STORE)
            project, plan = current_project(), store.plan(context.partition_key)
            if reason := project.why_unneeded(plan, asset.key):
                yield dg.Output(None, "result", {"status": f"not built: {reason}"}, dg.DataVersion(UNNEEDED))
                return
            # A command has made these checks before its run.
            if COMMAND_TAG not in context.run.tags:
                check_before_step(plan, asset.key, project.needed(plan, selected_keys(context.run)))
            services = {name: getattr(context.resources, name) for name in asset.resources}
            try:
                result = build(plan, asset.key, services, column_faults)
            except CheckFailed as failure:
                yield from results(failure.failed)
                raise
            if isinstance(result, Built):
                # The run may be stopped before it is stored, and must not keep its lock then.
                store.held.push(result.stack)
            # The run that it is beside will come to this asset too, and say these.
            for note in () if SIDE_RUN_TAG in context.run.tags else result.manifest.notes:
                log.info("  %s", note)
        shown = artifact_shown(result.ref, result.manifest, plan.city)
        metadata = {"status": "built" if isinstance(result, Built) else "already current"} | shown.metadata
        yield dg.Output(result, "result", metadata, dg.DataVersion(shown.version))
        yield from results(shown.checks)

    return step
