"""Makes a Dagster asset of each declared one, with the edges, resources and code version of its declaration."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from poi_dagster.common.progress import log
from poi_dagster.orchestration.columns import column_faults, shown_schema
from poi_dagster.orchestration.metadata import (
    artifact_metadata,
    city_metadata,
    city_version,
    release_metadata,
)
from poi_dagster.orchestration.preflight import check_before_step
from poi_dagster.project import Project
from poi_dagster.resources.failures import plain_failures
from poi_dagster.resources.store import SNAPSHOT_TAG, CityStore
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import Builder, Built, CheckFailed
from poi_dagster.store.declarations import Asset
from poi_dagster.store.plan import Plan
from poi_dagster.store.pruning import keep_within_budget
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import offer

CITIES = dg.DynamicPartitionsDefinition(name="city")
CITY, RELEASE, STORE = "city", "release", "store"


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


def dagster_assets(project: Project) -> list[dg.AssetsDefinition]:
    return [city, *map(dagster_asset, project.graph.values()), release]


def dagster_asset(asset: Asset) -> dg.AssetsDefinition:
    key, input_keys = asset_key(asset.key), {name.replace("/", "__"): name for name in asset.possible_inputs}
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
            )
        },
        ins={name: dg.AssetIn(asset_key(upstream)) for name, upstream in input_keys.items()},
        deps=[] if input_keys else [CITY],
        partitions_def=CITIES,
        check_specs=[dg.AssetCheckSpec(name, asset=key) for name in checks],
        required_resource_keys={STORE, *asset.resources},
        # So that an asset which a city does not need can leave its checks unanswered.
        can_subset=bool(checks),
    )
    def step(context: dg.AssetExecutionContext, **loaded: Artifact | None) -> Iterator[Any]:
        store: CityStore = getattr(context.resources, STORE)
        with plain_failures(context.run), logging_to(context.log):
            plan = store.plan(context.partition_key)
            result = None
            if store.project.is_needed(plan, asset.key):
                # A command has made these checks before its first run.
                if SNAPSHOT_TAG not in context.run.tags:
                    _check_ahead(store.project, plan, asset.key, context.job_def)
                services = {name: getattr(context.resources, name) for name in asset.resources}
                inputs = {input_keys[name]: artifact for name, artifact in loaded.items()}
                try:
                    result = Builder(plan, services, column_faults).build(asset.key, inputs)
                except CheckFailed as failure:
                    yield from _check_results(asset, plan.city, failure.failed)
                    raise
        if result is None:
            yield dg.Output(None, "result", {"status": "not built: this city's settings make no use of it"})
            return
        status = "built" if isinstance(result, Built) else "already current"
        metadata = artifact_metadata(result.ref, result.manifest, plan.city, status)
        yield dg.Output(result, "result", metadata, dg.DataVersion(result.ref.fingerprint))
        yield from _check_results(asset, plan.city, result.manifest.checks)

    return step


@dg.asset(key=CITY, group_name="data", kinds={"yaml"}, partitions_def=CITIES, required_resource_keys={STORE})
def city(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """A city's settings, and which of its assets are current. The job `configure_city` changes the settings."""
    store: CityStore = getattr(context.resources, STORE)
    with plain_failures(context.run), logging_to(context.log):
        plan = store.plan(context.partition_key)
        return dg.MaterializeResult(
            metadata=city_metadata(store.project, plan), data_version=dg.DataVersion(city_version(plan))
        )


@dg.asset(
    key=RELEASE, group_name="serving", deps=["report"], partitions_def=CITIES, required_resource_keys={STORE}
)
def release(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """What is served: a pinned set of fingerprints. A new one goes into service only if no method would be lost."""
    store: CityStore = getattr(context.resources, STORE)
    with plain_failures(context.run), logging_to(context.log):
        plan = store.plan(context.partition_key)
        lost = offer(plan, store.run_id, store.cause)[1]
        served = Releases(plan.home, plan.city).require()
        keep_within_budget(plan.graph, plan.home, plan.city)
    metadata = release_metadata(plan.city, served)
    if lost:
        metadata["held_back"] = (
            f"Release {served.number} stays in service, since this run's results lack {', '.join(lost)}. "
            "To serve them all the same, launch the job build_city with `drop_the_rest`."
        )
        context.log.warning(metadata["held_back"])
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(str(served.number)))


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


def _check_ahead(project: Project, plan: Plan, key: str, job: dg.JobDefinition) -> None:
    # A plan remembers what it finds, and a look at assets that are yet to be built must not be remembered.
    ahead = Plan(plan.graph, plan.home, plan.city, plan.snapshot)
    selected = (name.to_user_string() for name in job.asset_layer.executable_asset_keys)
    check_before_step(
        ahead, key, (name for name in selected if name in plan.graph and project.is_needed(ahead, name))
    )


def _check_results(asset: Asset, city: str, checks: dict[str, list[str]]) -> list[dg.AssetCheckResult]:
    return [
        dg.AssetCheckResult(
            asset_key=asset_key(asset.key),
            check_name=name,
            passed=not faults,
            severity=dg.AssetCheckSeverity.WARN if name in asset.warnings else dg.AssetCheckSeverity.ERROR,
            metadata={"city": city, "at_fault": dg.MetadataValue.json(faults[:100])},
        )
        for name, faults in checks.items()
    ]
