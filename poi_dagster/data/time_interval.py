"""The 80% interval for the time of the next check-in. It calibrates itself, so nothing is fitted or stored.

A user's own gaps between check-ins give a first distribution of the next gap. Each day, that is tried on the gaps
that the crowd has lately ended, and is corrected by where in their users' distributions those really fell.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.crowd import Crowd
from poi_dagster.data.groups import Rows
from poi_dagster.data.query_batch import QueryBatch
from poi_dagster.data.visits import DAY, SAME_OUTING

LEVELS = (0.1, 0.91)
"""A little more than 80% apart, since the gaps that have ended are shorter than those that have begun."""
OWN_GAPS = 30
TRIED_GAPS, MOST_BY_ONE, EVEN_GAPS = 400, 30, 20
"""How many of the crowd's gaps are tried, and how many of one person's. Some that fall evenly steady a small city."""
LATELY, LONGEST_SPAN, MOST_STRETCH = 7 * DAY, 112 * DAY, 4.0
KEPT_DAYS = 2000
_AHEAD = np.geomspace(1, 365 * DAY, 128)
"""The seconds from now at which the distribution is read."""
Floats = NDArray[np.float64]


class Correction(NamedTuple):
    """What the crowd has lately done."""

    levels: Floats
    """Where its gaps fell in their users' first distributions, rising from 0 to 1."""
    stretch: float
    """How many times as quiet the city has become, and at least 1. This shows long before the longer gaps end."""


def intervals(batch: QueryBatch) -> NDArray[np.int64]:
    """Each query's two ends, given that nothing has happened between its last check-in and `as_of`.

    They are in epoch seconds. A query with no history has none.
    """
    from poi_dagster.data.time_interval_loops import fill_seconds_ahead

    levels, stretches = zip(*(_correction(batch.crowd, q.crowd_until) for q in batch.queries), strict=True)
    found, ahead = (np.concatenate(levels), np.cumsum([0, *map(len, levels)])), np.zeros((len(levels), 2))
    scratch = np.empty((6, len(_AHEAD)))
    fill_seconds_ahead(batch.histories, batch.rows, OWN_GAPS + 1, _AHEAD, found, LEVELS, scratch, ahead)
    ahead[:, 1] = np.minimum(ahead[:, 1] * stretches, _AHEAD[-1])
    return batch.rows["now"][:, None] + ahead.round().astype(np.int64)


def _correction(crowd: Crowd, until: int) -> Correction:
    """As of the midnight before `until`, so that one serves all the queries of a day."""
    midnight = until // DAY * DAY
    if (correction := crowd.daily.get(midnight)) is None:
        if len(crowd.daily) >= KEPT_DAYS:
            crowd.daily.clear()
        tried = _latest_gaps(crowd, midnight)
        correction = Correction(_levels_found(crowd, tried), _stretch(crowd, midnight, tried))
        crowd.daily[midnight] = correction
    return correction


def _levels_found(crowd: Crowd, tried: Rows) -> Floats:
    from poi_dagster.data.time_interval_loops import fill_levels_found

    by_user, found = crowd.arrays.by_user, np.empty(len(tried))
    starts, counts = by_user.starts[tried["user"]], crowd.own_counts(tried["user"], tried["time"]).clip(1)
    ends, counts = starts + counts, counts.clip(max=OWN_GAPS + 1)
    fill_levels_found(by_user.rows, ends, counts, tried, np.empty((6, OWN_GAPS + 1)), found)
    return np.sort(np.append(found, np.linspace(0, 1, EVEN_GAPS)))


def _latest_gaps(crowd: Crowd, until: int) -> Rows:
    """An even sample of the rows that ended a gap in the last week, or in more if that has few."""
    rows = crowd.latest(max(TRIED_GAPS, crowd.count(until) - crowd.count(until - LATELY)), until)
    rows = rows[rows["origin"] >= 0]
    shares = np.minimum(1, MOST_BY_ONE / np.bincount(rows["user"])[rows["user"]])
    steps = np.cumsum(shares) // max(1, shares.sum() / TRIED_GAPS)
    return rows[np.diff(steps, prepend=0) > 0]


def _stretch(crowd: Crowd, until: int, tried: Rows) -> float:
    """Compares the last week with the span in which the tried gaps ran, long ones included.

    It counts outings, of which one device can make only a few a day.
    """
    if not len(tried):
        return 1.0
    long_gap = 60 * np.expm1(np.quantile(tried["gap"], 0.9))
    tried_span = int(np.clip(until - tried["time"][0] + 3 * long_gap, LATELY, LONGEST_SPAN))
    gaps = crowd.latest(crowd.count(until), until)["gap"]
    usual, lately = (
        (5 + np.count_nonzero(gaps[crowd.count(until - span) :] > np.log1p(SAME_OUTING / 60))) / span
        for span in (tried_span, LATELY)
    )
    return float(np.clip(usual / lately, 1, MOST_STRETCH))
