"""The one wrapper around an asset's function. It skips work that is already stored."""

import inspect
import uuid
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import dagster as dg

from poi_dagster.assets.checks import WARNINGS, report_checks
from poi_dagster.assets.options import COLUMN_SCHEMA
from poi_dagster.assets.schemas import column_faults
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.samples import masked_sample
from poi_dagster.lm.readiness import METHOD_OF
from poi_dagster.methods.costs.preflight import check_machine, unreachable_models
from poi_dagster.methods.registry import default_methods, possible_methods
from poi_dagster.resources import SERVICES
from poi_dagster.resources.failures import COMMAND_TAG, reported
from poi_dagster.resources.metadata import metadata_of
from poi_dagster.resources.store import store_of
from poi_dagster.store.building import AssetOutput, Build, CheckFailed, stored_or_built
from poi_dagster.store.current import EXTERNAL, Current
from poi_dagster.store.pruning import remove_older_versions
from poi_dagster.store.resuming import record_failure, record_start
from poi_dagster.store.sources import RELEASE


def stored(function: Callable[..., AssetOutput]) -> Callable[..., Iterator[Any]]:
    """Goes under `@dg.asset`. The function's first parameter is a `Build`, and the others are Dagster's to give.

    It is called only if the store has nothing from the same code version and the same data versions of its inputs.
    """
    return _step(function, is_anew=False)


def stored_anew(function: Callable[..., AssetOutput]) -> Callable[..., Iterator[Any]]:
    """Like `stored`, for an asset that changes all day. Each run calls it, and the last two versions are kept."""
    return _step(function, is_anew=True)


def _step(function: Callable[..., AssetOutput], is_anew: bool) -> Callable[..., Iterator[Any]]:
    @wraps(function)
    def step(context: Any, **arguments: Any) -> Iterator[Any]:
        yield from _materialize(context, partial(function, **arguments), is_anew)

    _, *parameters = inspect.signature(function).parameters.values()
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    step.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    return step


def selected(context: Any) -> list[str]:
    """Our assets that the run covers."""
    graph = store_of(context).graph
    keys = context.run.asset_selection or context.job_def.asset_layer.selected_asset_keys
    return [name for name, spec in graph.specs.items() if spec.key in keys]


def services_of(context: Any) -> dict[str, Any]:
    """The resources of ours that the step has asked for, by their names less `poi_`."""
    keys = {name: f"poi_{name}" for name in (*SERVICES, "store")}
    return {
        n: getattr(context.resources, k)
        for n, k in keys.items()
        if k in context.op_def.required_resource_keys
    }


def _materialize(context: Any, function: Callable[[Build], AssetOutput], is_anew: bool) -> Iterator[Any]:
    store, city = store_of(context), context.partition_key
    name = str(store.graph.name(context.asset_key))
    with reported(context.run, context.log):
        if reason := _why_skipped(context, name):
            context.log.info(f"{name} is skipped, since {reason}.")
            return
        build = store.build(city, name, services_of(context))
        build.recipe.warnings = WARNINGS
        if is_anew:
            build.recipe.input_versions[f"{EXTERNAL}run"] = uuid.uuid4().hex
        if store.instance and not store.instance.is_ephemeral:
            build.on_checkpoints = lambda: record_start(store.current(city), build.recipe)
        try:
            artifact, is_new = stored_or_built(build, partial(_checked, context, function))
        except Exception as error:
            if not is_anew:  # Its run trains nothing.
                record_failure(store.home, city, context.run.run_id)
            report_checks(
                context, context.asset_key, city, error.failed if isinstance(error, CheckFailed) else {}
            )
            yield from context.consume_events()
            raise
        if is_anew:
            remove_older_versions(store.home, city, name)
        for note in artifact.manifest.notes:
            log.info("  %s", note)
    metadata = {"status": "built" if is_new else "already stored", **metadata_of(artifact)}
    yield dg.Output(artifact, metadata=metadata, data_version=dg.DataVersion(artifact.version))
    report_checks(context, context.asset_key, city, artifact.manifest.checks)


def _why_skipped(context: Any, name: str) -> str | None:
    """Dagster has one graph for all cities, so a run may come to an asset that its city has no use for."""
    store, graph = store_of(context), store_of(context).graph
    if name not in graph.for_methods(graph.methods):
        return (
            "it has a job of its own, and this run makes a release" if RELEASE in selected(context) else None
        )
    if name in graph.for_methods([]):
        return None
    current = store.current(context.partition_key)
    if name == "trajectories" and not current.can_train:
        return "the city has too few check-ins to train on"
    methods = _methods_built(context, current)
    return None if name in graph.for_methods(methods) else f"{current.city} builds only {', '.join(methods)}"


def _methods_built(context: Any, current: Current) -> list[str]:
    """Those that the city can have, less any that the run's config leaves out."""
    named, methods = store_of(context).methods, store_of(context).graph.methods
    # To select every method's results is to name none. A command has chosen its methods already.
    is_all = {"leaderboard", *(f"metrics/{method}" for method in methods)} <= set(selected(context))
    if is_all and not named and COMMAND_TAG not in context.run.tags:
        return default_methods(methods, current)
    return [method for method in possible_methods(methods, current) if not named or method in named]


def _checked(context: Any, function: Callable[[Build], AssetOutput], build: Build) -> AssetOutput:
    store, name = store_of(context), build.recipe.key
    # A command has looked at the machine before its run.
    if name in METHOD_OF and COMMAND_TAG not in context.run.tags:
        _check_ahead(context, build)
    output = function(build)
    if output.table is not None and (schema := store.graph.specs[name].metadata.get(COLUMN_SCHEMA)):
        output.checks["schema"] = column_faults({c.name: c.type for c in schema.columns}, output.table)
        if "user_id" in output.table and "sample" not in output.previews and "text" not in output.table:
            output.previews["sample"] = masked_sample(output.table)
    return output


def _check_ahead(context: Any, build: Build) -> None:
    """Fails now if the machine will not do for the run, or if a model of this asset's method cannot be had."""
    store, names = store_of(context), selected(context)
    current = store.current(build.city)
    methods = _methods_built(context, current)
    stale = [name for name in store.graph.for_methods(methods) if name in names and not current.output(name)]
    check_machine(store.home.path, current.settings, stale)
    own = store.graph.for_methods([METHOD_OF[build.recipe.key]])
    for cause in unreachable_models(current.settings, [name for name in stale if name in own]).values():
        raise PoiError(cause)
