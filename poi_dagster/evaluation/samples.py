"""A few rows of a table, for Dagster's UI. Its history is kept for good, so they give away no person."""

import re

import pandas as pd

from poi_dagster.data.privacy import HOUSEHOLD_VISITORS, is_home, is_personal_id
from poi_dagster.evaluation.tables import markdown

ROWS = 5
_PLACE = ["poi_id", "name", "category", "address", "latitude", "longitude"]
_IMPERSONAL = {"split", "method", "question", "rank", "stage", "writer", "horizon", "score", "probability"}
_MASKED = "Letters are shown as x and digits as 0, and times are cut to the hour and positions to the degree."


def shows_a_user(title: str, markdown: str) -> bool:
    """Whether a preview may be of one person: a sample text or prompt or, from release 0.1, a table's first rows."""
    header = markdown.partition("\n")[0] if title == "preview" else ""
    return bool(re.search(r"sample_(texts|prompt)$", title) or re.search(r"(user|query|poi)\\?_id", header))


def masked_sample(table: pd.DataFrame) -> str:
    """Shows how each column is written, and nothing of whose row it is or where."""
    return f"{markdown(_masked(table.head(ROWS), ()))}\n\n{_MASKED}"


def checkin_sample(checkins: pd.DataFrame, listed: pd.DataFrame | None) -> str:
    """One check-in at each of the places that most people go to. Without any, the places are masked too."""
    private = listed.index[listed["private"]] if listed is not None else pd.Index([])
    if not (places := _crowded(checkins, private)):
        return masked_sample(checkins)
    rows = checkins[checkins["poi_id"].isin(places)].drop_duplicates("poi_id")
    return f"{markdown(_masked(rows, tuple(_PLACE)))}\n\nUsers are masked, and times are cut to the hour."


def place_sample(catalog: pd.DataFrame, checkins: pd.DataFrame) -> str:
    private = catalog.loc[catalog["private"], "poi_id"]
    rows = catalog[catalog["poi_id"].isin(_crowded(checkins, private))]
    return markdown(_masked(rows[_PLACE], tuple(_PLACE))) if len(rows) else masked_sample(catalog[_PLACE])


def _crowded(checkins: pd.DataFrame, private: pd.Index | pd.Series) -> list[str]:
    """The places with the most visitors, if those are more than a household and its guests."""
    visitors = checkins.groupby("poi_id")["user_id"].nunique().nlargest(10 * ROWS)
    homes = checkins.loc[is_home(checkins["category"]), "poi_id"]
    is_shown = (visitors >= HOUSEHOLD_VISITORS) & ~visitors.index.isin(private) & ~visitors.index.isin(homes)
    return [place for place in map(str, visitors.index[is_shown]) if not is_personal_id(place)][:ROWS]


def _masked(rows: pd.DataFrame, shown: tuple[str, ...]) -> pd.DataFrame:
    def cells(column: pd.Series) -> pd.Series:
        if pd.api.types.is_datetime64_any_dtype(column):
            return column.dt.floor("h").astype(str)
        if column.name in ("latitude", "longitude") and column.name not in shown:
            return column.map(lambda degrees: f"{int(degrees)}.…")
        if column.name in _IMPERSONAL or column.name in shown or column.dtype == bool:
            return column.map(lambda value: f"{value:.3f}" if isinstance(value, float) else str(value))
        return column.map(lambda value: re.sub(r"[^\W\d]", "x", re.sub(r"\d", "0", str(value)[:12])))

    return pd.DataFrame({name: cells(column) for name, column in rows.items()})
