"""AWARE's three behavioural priors (section 3.2), from a query's own history."""

from collections import Counter

import numpy as np

from poi_dagster.data.query import Query
from poi_dagster.data.visits import Visits, weekday_of


def frequent_places(history: Visits) -> list[tuple[int, int]]:
    """Places with their visit counts, ties to the most recent (Eq. 2)."""
    return _ranked(history.place)


def transitions(history: Visits) -> list[tuple[int, int]]:
    """Where the user went from their latest place before, with counts (Eq. 3)."""
    return _ranked(history.place[1:][history.place[:-1] == history.place[-1]]) if len(history) else []


def same_weekday(query: Query, count: int, before: int) -> Visits:
    """The periodic prior: of the latest `count` (βL) check-ins on the target's weekday, those before `before`."""
    rows = np.flatnonzero(weekday_of(query.history.local) == weekday_of(query.local_now))[::-1][:count][::-1]
    return query.history[rows[rows < before]]


def _ranked(places: np.ndarray) -> list[tuple[int, int]]:
    return Counter(places[::-1].tolist()).most_common()
