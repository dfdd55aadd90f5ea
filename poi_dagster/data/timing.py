"""When the next check-in comes. Nothing is trained, so this serves any method in any city.

Each of the user's past gaps is one possible future, and counts more the more its start resembles the present.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.groups import Rows
from poi_dagster.data.query import Places, Query
from poi_dagster.data.time_interval import interval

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
    from poi_dagster.data.timing_loops import fill_expected, quantile

    futures, (earliest, latest) = _futures(query), interval(query)
    shared = max(round(quantile(futures, EXPECTED)), query.as_of + 1)
    margin = int(LEAST_SHARE * (shared - query.as_of))
    earliest, latest = min(earliest, shared - margin), max(latest, shared + margin + LEAST_SECONDS)
    # The trips that resemble one to the place say about how soon. Of the times near that, its usual hours pick one.
    history, expected = query.history.latest(OWN_GAPS), np.empty(len(places), np.int64)
    fill_expected(
        (futures, EXPECTED, earliest, latest),
        (history.place, history.local, query.local_now - query.as_of),
        (*query.crowd.arrays.by_place[:3], query.crowd_until),
        query.catalog.points,
        places,
        np.empty(24 + len(futures)),
        expected,
    )
    return Times(earliest, latest, shared, expected.tolist())


def at_likely_times(query: Query) -> list[Query]:
    """The same query with the target's time given, once for each of several equally likely times."""
    from poi_dagster.data.timing_loops import quantile

    futures, offset = _futures(query), query.local_now - query.as_of
    times = [round(quantile(futures, (n + 0.5) / GUESSED_TIMES)) for n in range(GUESSED_TIMES)]
    return [
        replace(query, as_of=time, local_now=time + offset, time_given=True, guessed_from=query)
        for time in times
    ]


def chance_not_before(query: Query, clocks: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each moment of the wall clock, that the next check-in comes then or later."""
    if query.time_given or not clocks.size:
        return (clocks <= query.local_now).astype(float)
    futures = _futures(query)
    before = np.append(0, futures["weight"].cumsum())
    return 1 - before[futures["time"].searchsorted(clocks - query.local_now + query.as_of)] / before[-1]


def _futures(query: Query) -> Rows:
    """Of type `FUTURE`, soonest first, given that nothing has happened between the last check-in and `as_of`."""
    from poi_dagster.data.timing_loops import FUTURE, LONGER, fill_futures

    history, catalog = query.history.latest(OWN_GAPS + 1), query.catalog
    crowd = query.crowd.latest(CROWD_GAPS, query.crowd_until)
    futures = np.empty(len(history) + len(crowd) + len(LONGER), FUTURE)
    columns = history.place, history.time, history.local, catalog.category_codes, catalog.points
    count = fill_futures(*columns, crowd, query.as_of, query.local_now, futures)
    return futures.take(futures["time"][:count].argsort(kind="stable"))
