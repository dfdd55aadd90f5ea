"""How much a method's lists differ from each other, and how little known their places are."""

import numpy as np
import pandas as pd

from poi_dagster.data.timeline import Timeline
from poi_dagster.evaluation.bootstrap import Bootstrap, Estimate

LENGTH = 10
"""This much of each list counts."""
VARIETY = ["coverage", "top_share", "novelty"]
"""The number of places that are in any list; the largest share of the lists that one place is in; and the mean of
-log2 of the share of the train split's users who had been to a listed place."""


def surprises(timeline: Timeline) -> pd.Series:
    """Each place's novelty in bits, by its id."""
    train = timeline.rows.loc[timeline.rows["split"] == "train", ["user_id", "poi_id"]].drop_duplicates()
    people = train["poi_id"].value_counts().reindex(timeline.catalog.poi_ids, fill_value=0)
    return ((1 + train["user_id"].nunique()) / (1 + people)).transform(np.log2)


def variety_parts(lists: pd.DataFrame, query_ids: pd.Series, surprise: pd.Series) -> pd.DataFrame:
    """Each of these queries' part in the figures. The lists that hold a place share the credit for covering it."""
    rows = lists[(lists["rank"] <= LENGTH) & lists["query_id"].isin(query_ids)]
    holders = rows.groupby("poi_id")["rank"].transform("size")
    parts = rows.assign(
        coverage=1 / holders, top_share=holders / len(query_ids), novelty=rows["poi_id"].map(surprise)
    )
    by_query = parts.groupby("query_id").agg({"coverage": "sum", "top_share": "max", "novelty": "mean"})
    return by_query.reindex(query_ids).set_axis(query_ids.index).astype(float)


def variety_estimates(bootstrap: Bootstrap, outcomes: pd.DataFrame) -> dict[str, Estimate]:
    """For all the queries of a split. Only novelty has an interval: a resample repeats lists, and so covers less."""
    return {
        "coverage": Estimate(round(outcomes["coverage"].sum()), np.nan, np.nan),
        "top_share": Estimate(outcomes["top_share"].max(), np.nan, np.nan),
        "novelty": bootstrap.mean(outcomes["novelty"]),
    }
