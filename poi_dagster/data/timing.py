"""When the next check-in comes. Nothing is trained, so this serves any method in any city.

Each of the user's past gaps is one possible future, and counts more the more its start resembles the present.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.groups import Rows
from poi_dagster.data.query import Places, Query
from poi_dagster.data.query_batch import QueryBatch
from poi_dagster.data.time_interval import intervals

GUESSED_TIMES = 12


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
    (times,) = times_of_each(QueryBatch([query], [places]))
    assert times
    return times


def times_of_each(batch: QueryBatch) -> list[Times | None]:
    """None for a query that has no history, or whose time is given."""
    from poi_dagster.data.timing_loops import fill_times, room_for_futures

    if batch.rows["time_given"].all():
        return [None] * len(batch.rows)
    crowd, catalog = batch.crowd.arrays, batch.crowd.catalog
    times, expected = np.zeros((len(batch.rows), 3), np.int64), np.zeros(len(batch.places), np.int64)
    times[:, :2] = intervals(batch)
    fill_times(
        (batch.histories, batch.rows, batch.places),
        (tuple(crowd.everyone), tuple(crowd.by_place)),
        (catalog.category_codes, catalog.points),
        room_for_futures(),
        times,
        expected,
    )
    return [
        Times._make([*shared, own]) if len(query.history) and not query.time_given else None
        for query, shared, own in zip(
            batch.queries, times.tolist(), batch.by_query(expected.tolist()), strict=True
        )
    ]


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
    from poi_dagster.data.timing_loops import CROWD_GAPS, fill_futures, room_for_futures

    history, catalog, room = query.history, query.catalog, room_for_futures()
    columns = history.place, history.time, history.local, catalog.category_codes, catalog.points
    crowd = query.crowd.latest(CROWD_GAPS, query.crowd_until)
    return room[0][: fill_futures(*columns, crowd, query.as_of, query.local_now, room)]
