"""When the next check-in comes. Nothing is trained, so this serves any method in any city.

Each of the user's past gaps is one possible future, and counts more the more its start resembles the present.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import DAY, DAY_TURNS, HOUR, weekday_of

OWN_GAPS, CROWD_GAPS, GUESSED_TIMES = 300, 200, 12
CROWD_WEIGHT = 0.5
"""The crowd's gaps together count as much as this many own gaps that fit the present well."""
SAME_OUTING = 3 * HOUR
"""A shorter gap keeps its length. A longer one keeps the time of day at which it ended."""
_LONGER = np.geomspace(0.05, 8, 12)
"""Further waits, as multiples of the wait so far, for someone who has been away longer than usual."""
Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Forecast:
    """A distribution over the time of the next check-in."""

    times: Floats
    """Epoch seconds, rising."""
    levels: Floats
    """The chance that the check-in comes by each of them."""

    def quantiles(self, levels: ArrayLike) -> NDArray[np.int64]:
        return np.interp(np.asarray(levels, float), self.levels, self.times).round().astype(np.int64)

    def level_of(self, time: int) -> float:
        return float(np.interp(time, self.times, self.levels, left=0, right=1))


def forecast(query: Query) -> Forecast:
    """Given that nothing has happened between the last check-in and `query.as_of`."""
    history, waited = query.history[-OWN_GAPS - 1 :], query.waited
    start, start_clock = query.as_of - waited, query.local_now - waited
    crowd_gaps, crowd_clocks = query.crowd.latest_gaps(CROWD_GAPS, query.crowd_until)
    usual_clocks = np.resize(history.local[::-1] if len(history) else [12 * HOUR], len(_LONGER))
    gaps = np.concatenate(
        [np.diff(history.time), crowd_gaps, waited + np.clip(waited, HOUR, 30 * DAY) * _LONGER]
    )
    clocks = np.concatenate([history.local[1:], crowd_clocks, usual_clocks])
    weights = np.concatenate(
        [
            _likeness(query),
            np.full(len(crowd_gaps), CROWD_WEIGHT / max(len(crowd_gaps), 1)),
            np.full(len(_LONGER), (0.1 if waited else 0.001) / len(_LONGER)),
        ]
    )
    aligned = gaps + _clock_difference(clocks, start_clock + gaps)
    too_soon = (aligned < HOUR) | ((aligned <= waited) & (gaps > waited))
    gaps = np.where(gaps < SAME_OUTING, gaps, aligned + DAY * too_soon)
    possible = np.flatnonzero(gaps >= waited + 1)
    order = possible[np.argsort(gaps[possible], kind="stable")]
    weights = weights[order] / weights[order].sum()
    return Forecast(start + gaps[order], np.cumsum(weights) - weights / 2)


def at_likely_times(query: Query) -> list[Query]:
    """The same query with the target's time given, once for each of several equally likely times."""
    times = forecast(query).quantiles((np.arange(GUESSED_TIMES) + 0.5) / GUESSED_TIMES).tolist()
    offset = query.local_now - query.as_of
    return [
        replace(query, as_of=time, local_now=time + offset, time_given=True, guessed_from=query)
        for time in times
    ]


def _likeness(query: Query) -> Floats:
    """For each past gap, how much the check-in that began it resembles the latest one."""
    history = query.history[-OWN_GAPS - 1 :]
    if len(history) < 2:
        return np.empty(0)
    place, local = history.place, history.local
    category, day = query.catalog.category_codes[place], weekday_of(local - DAY_TURNS)
    pause = np.log1p(np.diff(history.time, prepend=history.time[0] - DAY) / 60)
    hours_apart = _clock_difference(local, local[-1]) / HOUR
    likeness = (
        (0.1 + np.exp(-0.5 * (hours_apart / 2) ** 2))
        * (0.3 + 0.3 * (category == category[-1]) + (place == place[-1]))
        * (0.6 + 0.4 * ((day >= 5) == (day[-1] >= 5)) + 0.5 * (day == day[-1]))
        * (0.5 + np.exp(-np.abs(pause - pause[-1])))
        * (0.1 + 0.5 ** (np.arange(len(place))[::-1] / 40))
    )
    return likeness[:-1]


def _clock_difference(clocks: ArrayLike, others: ArrayLike) -> Floats:
    """Seconds from one time of day to another, the short way round."""
    return (np.subtract(clocks, others) + DAY / 2) % DAY - DAY / 2
