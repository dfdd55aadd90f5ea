"""A data set whose check-ins come from another project's asset."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pandas as pd

from poi_dagster.assets.options import key_of
from poi_dagster.data.readers.databases import frame_digest
from poi_dagster.errors import PoiError
from poi_dagster.resources.asset_graph import CITIES
from poi_dagster.resources.failures import reported
from poi_dagster.store.datasets import Dataset, read_datasets, take_in
from poi_dagster.store.opening import open_home


def dataset_asset(dataset: Dataset) -> dg.AssetsDefinition:
    @dg.asset(
        key=key_of(f"datasets/{dataset.name}"),
        ins={
            "upstream": dg.AssetIn(key_of(str(dataset.upstream)), metadata={"allow_missing_partitions": True})
        },
        group_name="sources",
        kinds={"pandas"},
        description=f"Gives each city of {dataset.name} a partition, and a copy of its rows of {dataset.upstream}.",
    )
    def rows_by_city(context: dg.AssetExecutionContext, upstream: Any) -> dg.MaterializeResult:
        with reported(context.run, context.log):
            rows = joined(dataset, upstream)
            cities = take_in(open_home(), read_datasets(dataset.file)[dataset.name], rows)
        context.instance.add_dynamic_partitions(str(CITIES.name), cities)
        metadata: dict[str, Any] = {"cities": ", ".join(cities), "dagster/row_count": len(rows)}
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(frame_digest(rows)))

    return rows_by_city


def joined(dataset: Dataset, upstream: Any) -> pd.DataFrame:
    """An IO manager gives a partitioned asset as one DataFrame, or as one for each partition."""
    parts = [upstream[key] for key in sorted(upstream)] if isinstance(upstream, Mapping) else [upstream]
    if not parts or not all(isinstance(part, pd.DataFrame) for part in parts):
        raise PoiError(
            f"{dataset.upstream} has given no pandas DataFrame of check-ins yet; materialize it first."
        )
    return pd.concat(parts) if parts[1:] else parts[0]
