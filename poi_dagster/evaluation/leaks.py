"""Audits a method for leaks, by asking it again in a city that holds only what the query may see."""

import numpy as np
import pandas as pd

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import extended
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.recommender import Ranking, Recommender
from poi_dagster.data.timeline import Examples, History, Timeline
from poi_dagster.errors import PoiError

REPEATS = 3
"""Before a difference is called a leak, the method must give its first answer this many times more."""


def leaking_queries(recommender: Recommender, examples: Examples) -> list[int]:
    """The ids of those whose ranking changes once all that they may not see is gone."""

    def leaks(query: Query, row: int) -> bool:
        rebuilt = isolated(examples.timeline, row, query.question)
        (whole,), (alone,) = (recommender.recommend([asked]) for asked in (query, rebuilt))
        if _are_alike(whole, alone):
            return False
        if not all(_are_alike(whole, recommender.recommend([query])[0]) for _ in range(REPEATS)):
            raise PoiError(
                "The method answers the same query differently each time. Switch dropout off with model.eval(), "
                "and seed any random draw from the query."
            )
        return True

    each = zip(examples, examples.rows.tolist(), examples.ids.tolist(), strict=True)
    return [query_id for query, row, query_id in each if len(query.history) and leaks(query, row)]


def _are_alike(one: Ranking, other: Ranking) -> bool:
    return one.poi_ids == other.poi_ids and np.allclose(one.scores, other.scores, atol=1e-4)


def isolated(timeline: Timeline, row: int, question: Question) -> Query:
    """A held-out query with a false answer, and with a false time unless the time is given.

    The rules are written out again here, so that a fault in `Timeline` shows as a difference.
    """
    rows, target, protocol = timeline.rows, timeline.rows.iloc[row], timeline.protocol
    time_given = question == Question.AT_TIME
    earlier = rows["time"] < target["time"] if protocol == "temporal" else rows.index < row
    own = (rows["user_id"] == target["user_id"]) & earlier
    if not timeline.sees_all:
        own &= (rows["split"] == "train") | (rows["trajectory_id"] == target["trajectory_id"])
    others = rows["time"] < (target["time"] if time_given else rows.loc[own, "time"].max())
    if not timeline.sees_all or protocol == "last30":
        others &= rows["split"] == "train"
    known = timeline.catalog.table.query("fitted or listed")
    decoy = rows.iloc[[row]].assign(
        poi_id=known["poi_id"].iloc[int(known["poi_id"].iloc[0] == target["poi_id"]) % len(known)]
    )
    if not time_given:
        decoy[["time", "local_time"]] += pd.Timedelta(hours=7)
    seen = pd.concat([rows[own | others], decoy], ignore_index=True)
    if events := timeline.events:
        now = target["local_time"] if time_given else rows.loc[own, "local_time"].iloc[-1]
        events = Calendar(events.table[events.table["published"] <= now])
    history: History = "all" if timeline.sees_all else "train"
    city = Timeline(seen, Catalog(extended(known, seen)), protocol, history, events)
    return city.query(len(seen) - 1, int(decoy["time"].iloc[0].timestamp()) + 1, question)
