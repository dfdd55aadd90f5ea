"""Runs a method over held-out queries, and audits it for leaks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.catalog_table import extended
from poi_dagster.checkins.query import Query, Ranking, Recommender
from poi_dagster.checkins.timeline import Examples, Timeline
from poi_dagster.progress import tracked

RANKS = 20


def rank_all(recommender: Recommender, queries: Sequence[Query], what: str, k: int = RANKS) -> list[Ranking]:
    size = recommender.batch_size
    batches = (
        recommender.recommend(queries[start : start + size], k) for start in range(0, len(queries), size)
    )
    return list(tracked((ranking for batch in batches for ranking in batch), len(queries), what))


def prediction_table(method: str, examples: Examples, rankings: Sequence[Ranking]) -> pd.DataFrame:
    lengths = [len(ranking.poi_ids) for ranking in rankings]
    ids = np.repeat(examples.ids, lengths)
    targets = examples.timeline.rows.iloc[ids].reset_index(drop=True)
    columns = {
        "split": targets["split"],
        "query_id": ids,
        "user_id": targets["user_id"],
        "time": targets["time"],
    }
    return pd.DataFrame({"method": method, **columns, "true_poi_id": targets["poi_id"]}).assign(
        rank=[rank for length in lengths for rank in range(1, length + 1)],
        poi_id=[poi_id for ranking in rankings for poi_id in ranking.poi_ids],
        score=[score for ranking in rankings for score in ranking.scores],
    )


def leaking_queries(recommender: Recommender, examples: Examples) -> list[int]:
    """The ids of those whose ranking changes once all that they may not see is gone."""
    leaking = []
    for query, row in zip(examples, examples.ids.tolist(), strict=True):
        (whole,), (alone,) = (
            recommender.recommend([asked]) for asked in (query, isolated(examples.timeline, row))
        )
        if whole.poi_ids != alone.poi_ids or not np.allclose(whole.scores, alone.scores, atol=1e-4):
            leaking.append(row)
    return leaking


def isolated(timeline: Timeline, row: int) -> Query:
    """A held-out query, rebuilt in a city that holds only what it may see and a false answer.

    The rules are written out again here, so that a fault in `Timeline` shows as a difference.
    """
    rows, target = timeline.rows, timeline.rows.iloc[row]
    own = (rows["user_id"] == target["user_id"]) & (rows.index < row)
    now = target["time"] if timeline.time_given else rows.loc[own, "time"].max()
    others = rows["time"] < now
    if not timeline.sees_all:
        own &= (rows["split"] == "train") | (rows["trajectory_id"] == target["trajectory_id"])
    if not (timeline.sees_all and timeline.time_given):
        others &= rows["split"] == "train"
    seen, fitted = rows[own | others], timeline.catalog.table.head(timeline.catalog.fitted_count)
    decoy = rows.iloc[[row]].assign(
        poi_id=fitted["poi_id"].iloc[int(fitted["poi_id"].iloc[0] == target["poi_id"]) % len(fitted)]
    )
    if not timeline.time_given:
        decoy = decoy.assign(
            time=decoy["time"] + pd.Timedelta(hours=7), local_time=decoy["local_time"] + pd.Timedelta(hours=7)
        )
    city = Timeline(
        pd.concat([seen, decoy], ignore_index=True),
        Catalog(extended(fitted, seen)),
        "temporal" if timeline.time_given else "last30",
        "all" if timeline.sees_all else "train",
    )
    return city.query(len(seen), int(decoy["time"].iloc[0].timestamp()) + 1)
