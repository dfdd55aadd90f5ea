"""The options of `@dg.asset` that our assets have in common."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from poi_dagster.resources.asset_graph import CITIES, STORE
from poi_dagster.resources.store import PERSONAL
from poi_dagster.store.artifacts import TABLE

COLUMN_SCHEMA = "dagster/column_schema"
CHECKS = {
    "schema": "Each column is there, and holds values of its kind.",
    "published_counts": "A benchmark city's counts are within 5% of the published ones. It only warns.",
    "unique_ids": "No two places have the same semantic id.",
    "word_budget": "No text is longer than `aware.hotspots.words`.",
    "no_leak": "Nothing here was made from a check-in that came after its query.",
    "nothing_held": "No newer results are held back from service. It only warns.",
}
WARNINGS = ("published_counts", "nothing_held")
"""Any other check that fails keeps its asset from being stored."""


def key_of(name: str) -> dg.AssetKey:
    return dg.AssetKey(name.split("/"))


def by_city(
    name: str,
    *,
    settings: str | None = None,
    ins: Mapping[str, str] = {},
    columns: Mapping[str, str] = {},
    checks: Sequence[str] = (),
    personal: Mapping[str, str] = {},
    metadata: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """For an asset that has a partition for each city, and is kept in the store.

    Args:
        settings: The section that its parameter `settings` gets.
        ins: The asset of each other parameter that is not named after its own.
        columns: The kind of each column of its table; `schemas.py` lists the kinds.
        personal: What `poi forget` must erase. For each Parquet file that is about people, the column that says
            whose a row is, or `EVERY_ROW`. The table need not be listed if `columns` has `user_id` or `query_id`.
    """
    ins = {**ins, **({"settings": f"settings/{settings}"} if settings else {})}
    owners = [column for column in ("user_id", "query_id") if column in columns]
    described = (
        {PERSONAL: owned}
        if (owned := {**dict.fromkeys([TABLE] * bool(owners), *owners[:1]), **personal})
        else {}
    )
    schema = dg.TableSchema([dg.TableColumn(column, kind) for column, kind in columns.items()])
    return {
        "key": key_of(name),
        "ins": {parameter: dg.AssetIn(key_of(asset)) for parameter, asset in ins.items()},
        "partitions_def": CITIES,
        "io_manager_key": STORE,
        # A city's run skips the assets that the city has no use for.
        "output_required": False,
        "check_specs": check_specs(name, [*checks, *["schema"] * bool(columns)]),
        "metadata": {**metadata, **described, **({COLUMN_SCHEMA: schema} if columns else {})},
    }


def check_specs(name: str, checks: Sequence[str]) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(check, asset=key_of(name), description=CHECKS[check], partitions_def=CITIES)
            for check in checks
        ]


def check_result(name: str, faults: list[str]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=name,
        passed=not faults,
        severity=dg.AssetCheckSeverity.WARN if name in WARNINGS else dg.AssetCheckSeverity.ERROR,
        metadata={"at_fault": dg.MetadataValue.json(faults[:100])} if faults else {},
    )
