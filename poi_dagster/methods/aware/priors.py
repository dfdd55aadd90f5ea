"""AWARE's three behavioural priors (section 3.2), from a query's own history."""

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import HOUR, Visits, weekday_of
from poi_dagster.methods.baselines.counting import habit_weights, tally

LATELY, LATELY_WEIGHT = 8 * HOUR, 0.1
"""People seldom go back to a place within hours, so one visited that lately counts for less."""


def frequent_places(history: Visits) -> list[tuple[int, int]]:
    """Places with their visit counts, ties to the most recent (Eq. 2)."""
    return _ranked(history.place)


def transitions(history: Visits) -> list[tuple[int, int]]:
    """Where the user went from their latest place before, with counts (Eq. 3)."""
    return _ranked(history.place[1:][history.place[:-1] == history.place[-1]]) if len(history) else []


def same_weekday(query: Query, count: int, before: int) -> Visits:
    """Of the latest `count` check-ins on the target's weekday, those that come before number `before`."""
    rows = np.flatnonzero(weekday_of(query.history.local) == weekday_of(query.local_now))[::-1][:count][::-1]
    return query.history[rows[rows < before]]


def same_hour(query: Query, count: int, before: int) -> NDArray[np.intp]:
    """The numbers of the `count` check-ins before number `before` that best suit the target's time of day, in order."""
    history = query.history
    lately = np.isin(history.place, history.place[history.time > query.as_of - LATELY])
    weights = habit_weights(history, query.local_now) * np.where(lately, LATELY_WEIGHT, 1)
    return np.sort(np.argsort(-weights[:before], kind="stable")[:count])


def _ranked(places: np.ndarray) -> list[tuple[int, int]]:
    distinct, counts = tally(places)
    return [(int(distinct[i]), int(counts[i])) for i in np.argsort(-counts, kind="stable")]
