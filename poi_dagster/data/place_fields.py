"""What a row may say about its place."""

import pandas as pd

PLACE_FIELDS = ["name", "category", "address", "latitude", "longitude"]
ONLY_MARKED = "only_marked"
"""A column of the list: the place was hidden or closed by a correction, which does not make it a listed one."""


def with_details_of(listed: pd.DataFrame | None, rows: pd.DataFrame) -> pd.DataFrame:
    """What the list, which is indexed by id, says of a place beats what the rows say."""
    if listed is None:
        return rows
    known = listed.reindex(rows["poi_id"]).set_index(rows.index)
    beaten = {name: known[name].where(known[name].notna(), rows[name]) for name in PLACE_FIELDS}
    return rows.assign(**beaten).astype(rows.dtypes.to_dict())


def commonest(rows: pd.DataFrame, fields: list[str]) -> pd.DataFrame:
    """Each place's commonest value of each field, ties to the first seen. A position stays a pair."""
    result = pd.DataFrame(index=pd.Index(rows["poi_id"].unique(), name="poi_id"))
    position = [name for name in fields if name in ("latitude", "longitude")]
    for group in [*([name] for name in fields if name not in position), position]:
        counts = (
            rows.groupby(["poi_id", *group], sort=False).size().sort_values(ascending=False, kind="stable")
        )
        result = result.join(counts.reset_index().drop_duplicates("poi_id").set_index("poi_id")[group])
    return result
