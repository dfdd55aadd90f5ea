"""Turns a function that makes an asset into a Dagster asset, partitioned by city."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import dagster as dg

from poi_dagster.assets.building import ADVISORY_CHECKS, RECIPES, CheckFailed, Recipe, build
from poi_dagster.assets.schemas import SCHEMAS
from poi_dagster.built.city import BuiltCity
from poi_dagster.errors import PoiError
from poi_dagster.planning.graph import lineage
from poi_dagster.planning.plan import Plan
from poi_dagster.planning.store import Manifest
from poi_dagster.progress import log
from poi_dagster.resources.services import Services

CITIES = dg.DynamicPartitionsDefinition(name="city")
CITY_ASSET = "city"
RESOURCE_KEYS = {resource.name for resource in fields(Services)}
_LINEAGE = lineage()


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


def city_asset(
    group: str,
    *kinds: str,
    key: str | None = None,
    checks: tuple[str, ...] = (),
    description: str | None = None,
) -> Callable[[Recipe], dg.AssetsDefinition]:
    """The function's name is the asset's key, and its docstring the description. `planning.graph` has its inputs."""

    def define(recipe: Recipe) -> dg.AssetsDefinition:
        name = key or recipe.__name__
        schema = SCHEMAS.get(name.partition("/")[0])
        RECIPES[name] = recipe

        @dg.asset(
            key=asset_key(name),
            description=description or recipe.__doc__,
            group_name=group,
            kinds=set(kinds),
            deps=[asset_key(parent) for parent in _LINEAGE[name] or [CITY_ASSET]],
            partitions_def=CITIES,
            metadata={"dagster/column_schema": schema.shown} if schema else None,
            check_specs=[
                dg.AssetCheckSpec(c, asset=asset_key(name))
                for c in (*checks, *(["schema"] if schema else []))
            ],
            required_resource_keys=RESOURCE_KEYS,
        )
        def materialize(
            context: dg.AssetExecutionContext,
        ) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
            with plain_failures(), logging_to(context.log):
                try:
                    manifest, built = _build_live(context, name)
                except CheckFailed as failure:
                    yield from _check_results(context.partition_key, failure.failed)
                    raise
            yield dg.MaterializeResult(
                metadata=_metadata(manifest, built),
                data_version=dg.DataVersion(manifest.fingerprint),
                check_results=_check_results(context.partition_key, manifest.checks),
            )

        return materialize

    return define


def _build_live(context: dg.AssetExecutionContext, key: str) -> tuple[Manifest, bool]:
    services = Services(**{name: getattr(context.resources, name) for name in RESOURCE_KEYS})
    home, city = services.storage.home(), context.partition_key
    with home.lock(city, "build"):
        plan = Plan.live(home, city)
        if (method := key.partition("predictions/")[2]) and method not in plan.possible_methods:
            raise PoiError(
                f"{plan.settings.trained_on} has no {method} model that can score {city}; leave it out."
            )
        if not plan.has(key):
            log.info("Building %s", key)
        result = build(BuiltCity(plan, services), key)
        if key == "latest_texts":
            plan.serve_refresh()
        elif key in ("leaderboard", "report") or (key.startswith("metrics/") and plan.covers_served):
            plan.serve()
    return result


@contextmanager
def plain_failures() -> Iterator[None]:
    """A cause that the user can mend fails the step with its one line."""
    try:
        yield
    except PoiError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    except Exception as error:
        # Libraries wrap this error in their own types, and keep its words.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
            raise dg.Failure(
                "The disk is full; free some space and run again: nothing finished was lost."
            ) from error
        raise


@contextmanager
def logging_to(run_log: logging.Logger) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_log.info(record.getMessage())

    handler = Forward()
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _check_results(city: str, checks: dict[str, list[str]]) -> list[dg.AssetCheckResult]:
    return [
        dg.AssetCheckResult(
            check_name=name,
            passed=not faults,
            severity=dg.AssetCheckSeverity.WARN if name in ADVISORY_CHECKS else dg.AssetCheckSeverity.ERROR,
            metadata={"city": city, "at_fault": dg.MetadataValue.json(faults[:100])},
        )
        for name, faults in checks.items()
    ]


def _metadata(manifest: Manifest, built: bool) -> dict[str, Any]:
    facts = {
        name: dg.MetadataValue.json(v) if isinstance(v, dict | list) else v
        for name, v in manifest.facts.items()
    }
    if "rows" in facts:
        facts["dagster/partition_row_count"] = facts.pop("rows")
    previews = {name: dg.MetadataValue.md(text) for name, text in manifest.previews.items()}
    notes = {"notes": dg.MetadataValue.json(manifest.notes)} if manifest.notes else {}
    return (
        {"status": "built" if built else "already current", "seconds": round(manifest.seconds, 2)}
        | facts
        | previews
        | notes
    )
