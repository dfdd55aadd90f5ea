"""Each active user's list at once, as a table. It has the places and probabilities of `Answers`, and no reasons."""

import time
from itertools import chain

import numpy as np
import pandas as pd

from poi_dagster.common.progress import tracked
from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.visits import DAY
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.queries import operator_queries
from poi_dagster.serving.sides import Sides

USERS_AT_A_TIME = 4096


def active_lists(
    live: LiveCity, k: int, active_days: float | None, method: str | None = None
) -> pd.DataFrame:
    """One row per user and rank, for the question `next`."""
    made, present, sides = pd.Timestamp.now("UTC"), live.present, Sides(method)
    # A clock that is ahead must not make the others inactive.
    since = min(present.crowd.end, time.time()) - active_days * DAY if active_days else -np.inf
    latest = {user_id: present.checkins(user_id).time[-1] for user_id in present.user_ids}
    # In order of time, in which the crowd is quickest to read.
    users = sorted((user_id for user_id in latest if latest[user_id] >= since), key=latest.__getitem__)
    starts = range(0, len(users) or 1, USERS_AT_A_TIME)
    parts = [
        _rows(side.live, operator_queries(side.live, own, None, None, {}), side.method, k)
        for start in tracked(starts, len(starts), "batches of users")
        for side, own in sides.split(live, users[start : start + USERS_AT_A_TIME])
    ]
    rows = pd.concat(parts, ignore_index=True)
    rows.insert(0, "city", live.city.city)
    return rows.assign(time=made.floor("s").as_unit("ns"))


def _rows(live: LiveCity, queries: list[Query], method: str | None, k: int) -> pd.DataFrame:
    method = method or live.answers.best[Question.NEXT]
    answers = live.answers.ranked(live.present, queries, method, k) if queries else []
    lengths = np.array([len(one.places) for one in answers], np.int64)
    places = np.fromiter(chain.from_iterable(one.places for one in answers), np.int64)
    chances = chain.from_iterable(one.chances[: len(one.places)] for one in answers)
    return pd.DataFrame(
        {
            "user_id": np.array([query.user_id for query in queries], object).repeat(lengths),
            "rank": np.arange(1, len(places) + 1) - (lengths.cumsum() - lengths).repeat(lengths),
            "poi_id": live.present.catalog.shown_ids[places],
            "probability": np.fromiter(chances, np.float64),
            "method": method,
            "release": live.city.release.number,
        }
    )
