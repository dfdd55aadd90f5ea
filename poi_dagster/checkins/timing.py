"""When the next check-in comes. Nothing is trained, so this serves any method in any city.

Each of the user's past gaps is one possible future, and counts more the more its start resembles the present.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from poi_dagster.checkins.groups import Rows
from poi_dagster.checkins.query import Places, Query
from poi_dagster.checkins.time_interval import Floats, interval

OWN_GAPS, CROWD_GAPS, GUESSED_TIMES = 300, 200, 12
EXPECTED = 0.45
"""Gaps have a long tail, so on validation an estimate a little before the median was nearer more often."""
LEAST_SHARE, LEAST_SECONDS = 0.02, 15 * 60
"""The interval reaches this share of the wait to either side of the shared time, and this much further after it."""


class Times(NamedTuple):
    """When the next check-in comes, in epoch seconds."""

    earliest: int
    latest: int
    """The ends of the 80% interval, wherever the check-in is."""
    shared: int
    """The estimate, wherever the check-in is."""
    expected: list[int]
    """For each place, the estimate if the check-in is there. It lies in the interval."""


def times_of(query: Query, places: Places) -> Times:
    """For a query that has a history, and no time given."""
    from poi_dagster.checkins.timing_loops import fill_expected, fill_usual_hours

    futures, (earliest, latest) = _futures(query), interval(query)
    shared = max(round(float(_quantiles(futures, EXPECTED))), query.as_of + 1)
    margin = int(LEAST_SHARE * (shared - query.as_of))
    earliest, latest = min(earliest, shared - margin), max(latest, shared + margin + LEAST_SECONDS)
    # The trips that resemble one to the place say about how soon. Of the times near that, its usual hours pick one.
    history, by_place, hours = (
        query.history[-OWN_GAPS:],
        query.crowd.arrays.by_place,
        np.full((len(places), 24), 0.02),
    )
    counts, expected = query.crowd.visit_counts(places, query.crowd_until), np.empty(len(places), np.int64)
    fill_usual_hours(places, history.place, history.local, by_place.rows, by_place.starts, counts, hours)
    here, offset, scratch = int(history.place[-1]), query.local_now - query.as_of, np.empty(len(futures))
    fill_expected(
        futures,
        places,
        here,
        query.catalog.points,
        hours,
        offset,
        EXPECTED,
        earliest,
        latest,
        scratch,
        expected,
    )
    return Times(earliest, latest, shared, expected.tolist())


def at_likely_times(query: Query) -> list[Query]:
    """The same query with the target's time given, once for each of several equally likely times."""
    times = _quantiles(_futures(query), (np.arange(GUESSED_TIMES) + 0.5) / GUESSED_TIMES)
    offset = query.local_now - query.as_of
    return [
        replace(query, as_of=time, local_now=time + offset, time_given=True, guessed_from=query)
        for time in map(round, times.tolist())
    ]


def _futures(query: Query) -> Rows:
    """Of type `FUTURE`, soonest first, given that nothing has happened between the last check-in and `as_of`."""
    from poi_dagster.checkins.timing_loops import FUTURE, LONGER, fill_futures

    history, catalog = query.history[-OWN_GAPS - 1 :], query.catalog
    crowd = query.crowd.latest(CROWD_GAPS, query.crowd_until)
    futures = np.empty(len(history) + len(crowd) + len(LONGER), FUTURE)
    columns = history.place, history.time, history.local, catalog.category_codes, catalog.points
    count = fill_futures(*columns, crowd, query.as_of, query.local_now, futures)
    return futures.take(futures["time"][:count].argsort(kind="stable"))


def _quantiles(futures: Rows, levels: ArrayLike) -> Floats:
    by_then = futures["weight"].cumsum()
    return np.interp(np.multiply(levels, by_then[-1]), by_then - futures["weight"] / 2, futures["time"])
