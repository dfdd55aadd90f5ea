"""Makes a Dagster asset of each declared one, with the edges, resources and code version of its declaration."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dagster as dg

from poi_dagster.common.progress import log
from poi_dagster.orchestration.columns import column_faults, shown_schema
from poi_dagster.orchestration.history import CITIES, CITY, UNNEEDED, artifact_shown, asset_key, check_result
from poi_dagster.orchestration.preflight import check_before_step
from poi_dagster.project import Project, open_home
from poi_dagster.resources.failures import COMMAND_TAG, plain_failures
from poi_dagster.resources.store import STORE, CityStore, selected_keys
from poi_dagster.store.building import Built, CheckFailed, build
from poi_dagster.store.declarations import Asset, sources_of
from poi_dagster.store.home import Home


def dagster_assets(project: Project) -> list[dg.AssetsDefinition | dg.AssetSpec]:
    about = "A city's settings, and which of its assets are current. The job `configure_city` changes the settings."
    outside = {CITY: about} | {f"sources/{source.name}": source.about for source in sources_of(project.graph)}
    return [
        *(
            dg.AssetSpec(
                asset_key(key),
                deps=[CITY] * (key != CITY),
                description=about,
                group_name="sources",
                partitions_def=CITIES,
            )
            for key, about in outside.items()
        ),
        *(_dagster_asset(asset, position) for position, asset in enumerate(project.graph.values())),
    ]


def check_specs(key: str, names: Iterable[str]) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [dg.AssetCheckSpec(name, asset=asset_key(key), partitions_def=CITIES) for name in names]


def found_by_checks(
    context: dg.AssetExecutionContext, checks_of: Callable[[Home, str], dict[str, list[str]]]
) -> dict[str, list[str]]:
    """Checks run when an asset is built, so a run of checks alone repeats what they found, in its city or in all."""
    home, found = open_home(), dict[str, list[str]]()
    for city in [context.partition_key] if context.has_partition_key else home.registered():
        for name, faults in checks_of(home, city).items():
            found.setdefault(name, []).extend(f"{city}: {fault}" for fault in faults)
    return found


def _stored_checks(key: str, home: Home, city: str) -> dict[str, list[str]]:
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
        def results(found: dict[str, list[str]]) -> Iterator[dg.AssetCheckResult]:
            for name in found.keys() & {check.name for check in context.selected_asset_check_keys}:
                yield check_result(asset.key, name, found[name], name in asset.warnings)

        store: CityStore = getattr(context.resources, STORE)
        if key not in context.selected_asset_keys:
            yield from results(found_by_checks(context, partial(_stored_checks, asset.key)))
            return
        with plain_failures(context.run), logging_to(context.log):
            plan = store.plan(context.partition_key)
            if reason := store.project.why_unneeded(plan, asset.key):
                yield dg.Output(None, "result", {"status": f"not built: {reason}"}, dg.DataVersion(UNNEEDED))
                return
            # A command has made these checks before its run.
            if COMMAND_TAG not in context.run.tags:
                check_before_step(
                    plan, asset.key, store.project.needed(plan, selected_keys(store.project, context.run))
                )
            services = {name: getattr(context.resources, name) for name in asset.resources}
            try:
                result = build(plan, asset.key, services, column_faults)
            except CheckFailed as failure:
                yield from results(failure.failed)
                raise
            for note in result.manifest.notes:
                log.info("  %s", note)
        shown = artifact_shown(result.ref, result.manifest, plan.city)
        metadata = {"status": "built" if isinstance(result, Built) else "already current"} | shown.metadata
        yield dg.Output(result, "result", metadata, dg.DataVersion(shown.version))
        yield from results(shown.checks)

    return step


@contextmanager
def logging_to(run_log: logging.Logger) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_log.log(max(record.levelno, logging.INFO), record.getMessage())

    handler = Forward()
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
