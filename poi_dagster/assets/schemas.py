"""The columns of the tables, as dagster-pandas checks them and as the UI shows them."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

import dagster as dg
import pandas as pd
from dagster_pandas import PandasColumn
from dagster_pandas.constraints import ConstraintViolationException
from dagster_pandas.validation import validate_constraints

PLACE = {
    "category": "text",
    "latitude": "latitude",
    "longitude": "longitude",
    "name": "text",
    "address": "text",
}
CHECKIN = {"user_id": "text", "poi_id": "text", "time": "UTC time", "local_time": "wall clock", **PLACE}
QUERY = {"split": "split", "query_id": "integer"}
TARGET = {**QUERY, "user_id": "text", "time": "UTC time", "true_poi_id": "text"}
TEXT = {"user_id": "text", "as_of": "UTC time", "text": "text", "writer": "text"}
ESTIMATE = {"value": "number", "ci_low": "optional", "ci_high": "optional", "n": "integer"}
METRIC = {
    "method": "text",
    "question": "text",
    "split": "split",
    "slice": "text",
    "metric": "text",
    **ESTIMATE,
}
PREDICTION = {"method": "text", "question": "text", **TARGET, "rank": "integer", "poi_id": "text"}
CANDIDATES = {**QUERY, "stage": "text", "rank": "integer", "poi_id": "text"}

_KINDS: dict[str, Callable[[str], PandasColumn]] = {
    "text": partial(PandasColumn.string_column, non_nullable=True),
    "unique text": partial(PandasColumn.string_column, non_nullable=True, unique=True),
    "integer": partial(PandasColumn.integer_column, non_nullable=True),
    "number": partial(PandasColumn.numeric_column, non_nullable=True),
    "flag": partial(PandasColumn.boolean_column, non_nullable=True),
    "UTC time": partial(PandasColumn.datetime_column, non_nullable=True, tz="UTC"),
    "wall clock": partial(PandasColumn.datetime_column, non_nullable=True),
    "latitude": partial(PandasColumn.numeric_column, min_value=-90, max_value=90, non_nullable=True),
    "longitude": partial(PandasColumn.numeric_column, min_value=-180, max_value=180, non_nullable=True),
    "split": partial(PandasColumn.categorical_column, categories={"train", "current", "validation", "test"}),
    "list": partial(PandasColumn.exists, non_nullable=True),
    "optional": PandasColumn.exists,
}


def column_faults(kinds: Mapping[str, str], table: pd.DataFrame) -> list[str]:
    """The names of the columns that are not of their kind. No value is given, since it may be a person's."""
    faults = []
    for name, kind in kinds.items():
        column = table.filter([name])
        # The library checks a split row by row.
        column = column.drop_duplicates() if kind == "split" else column
        try:
            with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
                validate_constraints(column, [_KINDS[kind](name)])
        except ConstraintViolationException:
            faults.append(f"{name} is not {kind}")
    return faults
