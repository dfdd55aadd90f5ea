"""The options of `@dg.asset` that our assets have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from poi_dagster.assets.checks import CHECKS
from poi_dagster.resources.asset_graph import CITIES, STORE
from poi_dagster.resources.store import PERSONAL
from poi_dagster.store.artifacts import TABLE

COLUMN_SCHEMA = "dagster/column_schema"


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
    owner = next((column for column in ("user_id", "query_id") if column in columns), None)
    described = {
        PERSONAL: {**({TABLE: owner} if owner else {}), **personal},
        CHECKS: [*checks, "schema"] if columns else list(checks),
        COLUMN_SCHEMA: columns and dg.TableSchema([dg.TableColumn(*column) for column in columns.items()]),
    }
    return {
        "key": key_of(name),
        "ins": {parameter: dg.AssetIn(key_of(asset)) for parameter, asset in ins.items()},
        "partitions_def": CITIES,
        "io_manager_key": STORE,
        # A city's run skips the assets that the city has no use for.
        "output_required": False,
        "metadata": {**metadata, **{name: value for name, value in described.items() if value}},
    }
