"""The columns of each table, as dagster-pandas checks them and as the UI shows them."""

import warnings
from collections.abc import Callable
from functools import partial

import dagster as dg
from dagster_pandas import PandasColumn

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


class Schema:
    def __init__(self, **kinds: str) -> None:
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            self.columns = [_KINDS[kind](name) for name, kind in kinds.items()]
        self.shown = dg.TableSchema([dg.TableColumn(name, kind) for name, kind in kinds.items()])


_PLACE = {
    "category": "text",
    "latitude": "latitude",
    "longitude": "longitude",
    "name": "text",
    "address": "text",
}
_CHECKIN = {"user_id": "text", "poi_id": "text", "time": "UTC time", "local_time": "wall clock", **_PLACE}
_QUERY = {"split": "split", "query_id": "integer"}
_TEXT = {"user_id": "text", "as_of": "UTC time", "text": "text", "writer": "text"}
_CANDIDATES = Schema(**_QUERY, stage="text", rank="integer", poi_id="text")
_ESTIMATE = {"value": "number", "ci_low": "optional", "ci_high": "optional", "n": "integer"}
SCHEMAS = {
    "checkins": Schema(**_CHECKIN),
    "events": Schema(title="text", venue="text", start="wall clock", end="wall clock", published="optional"),
    "trajectories": Schema(**_CHECKIN, trajectory_id="text", split="split", is_target="flag"),
    "queries": Schema(**_QUERY, user_id="text", time="UTC time", true_poi_id="text", seen_until="integer"),
    "poi_catalog": Schema(poi_id="unique text", **_PLACE, area="text", country="text", fitted="flag"),
    "semantic_ids": Schema(poi_id="unique text", semantic_id="text", tokens="list"),
    "hotspot_texts": Schema(**_TEXT, period="text", history_end="UTC time", sources="text"),
    "initial_candidates": _CANDIDATES,
    "rrf_samples": Schema(
        query_id="integer", horizon="text", text="text", writer="text", places="list", alignment="number"
    ),
    "user_profiles": Schema(**_QUERY, **_TEXT),
    "mobility_patterns": Schema(**_QUERY, **_TEXT),
    "candidate_sets": _CANDIDATES,
    "predictions": Schema(
        method="text",
        **_QUERY,
        user_id="text",
        time="UTC time",
        true_poi_id="text",
        rank="integer",
        poi_id="text",
        score="number",
        question="text",
        probability="number",
    ),
    "timing": Schema(split="split", metric="text", **_ESTIMATE),
    "metrics": Schema(
        method="text", question="text", split="split", slice="text", metric="text", **_ESTIMATE
    ),
    "leaderboard": Schema(method="text", question="text", split="split", metric="text", **_ESTIMATE),
    "ablations": Schema(
        variant="text", status="text", metric="optional", value="optional", difference="optional"
    ),
}
