"""When the next check-in comes. Nothing is trained, so this serves any method in any city.

Each of the user's past gaps is one possible future, and counts more the more its start resembles the present.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.privacy import MIN_PEOPLE
from poi_dagster.checkins.query import Places, Query
from poi_dagster.checkins.time_interval import SAME_OUTING, Floats, interval
from poi_dagster.checkins.visits import DAY, DAY_TURNS, HOUR, hour_of, weekday_of

OWN_GAPS, CROWD_GAPS, GUESSED_TIMES = 300, 200, 12
CROWD_WEIGHT = 0.5
"""The crowd's gaps together count as much as this many own gaps that fit the present well."""
EXPECTED = 0.45
"""Gaps have a long tail, so on validation an estimate a little before the median was nearer more often."""
LEAST_SHARE, LEAST_SECONDS = 0.02, 15 * 60
"""The interval reaches this share of the wait to either side of the shared time, and this much further after it."""
PLACE_VISITS, VISITORS_WEIGHT = 100, 4
"""A place's hours come from the newcomers among its latest visits. They count as this many of the user's own."""
_LONGER = np.geomspace(0.05, 8, 12)
"""Further waits, as multiples of the wait so far, for someone who has been away longer than usual."""
_NEARBY_HOURS = np.exp(-0.5 * (((np.arange(24)[:, None] - np.arange(24) + 12) % 24 - 12) / 1.2) ** 2) / 3
"""Spreads a visit over the hours around it."""


class Times(NamedTuple):
    """When the next check-in comes, in epoch seconds."""

    earliest: int
    latest: int
    """The ends of the 80% interval, wherever the check-in is."""
    shared: int
    """The estimate, wherever the check-in is."""
    expected: list[int]
    """For each place, the estimate if the check-in is there. It lies in the interval."""


@dataclass(frozen=True, slots=True)
class Forecast:
    """A distribution over the time of the next check-in."""

    times: Floats
    """Epoch seconds, rising."""
    weights: Floats
    trips: Places
    """[2, time]: where the gap behind each time began and ended, or -1."""
    is_own: NDArray[np.bool_]

    def quantiles(self, levels: ArrayLike) -> NDArray[np.int64]:
        found = np.interp(np.asarray(levels, float), _levels(self.weights), self.times)
        return found.round().astype(np.int64)


def times_of(query: Query, places: Places) -> Times:
    """For a query that has a history, and no time given."""
    possible, (earliest, latest) = forecast(query), interval(query)
    shared = max(int(possible.quantiles(EXPECTED)), query.as_of + 1)
    margin = int(LEAST_SHARE * (shared - query.as_of))
    earliest, latest = min(earliest, shared - margin), max(latest, shared + margin + LEAST_SECONDS)
    # The trips that resemble one to the place say about how soon. Of the times near that, its usual hours pick one.
    levels = _levels(possible.weights * _trip_likeness(query, possible, places))
    hours = hour_of(possible.times.astype(np.int64) + query.local_now - query.as_of)
    fit = np.exp(-0.5 * ((levels - EXPECTED) / 0.1) ** 2) * _usual_hours(query, places)[:, hours]
    is_inside = (earliest <= possible.times) & (possible.times <= latest)
    expected = possible.times[np.argmax(fit * is_inside, axis=1)].clip(earliest, latest)
    return Times(earliest, latest, shared, expected.round().astype(np.int64).tolist())


def forecast(query: Query) -> Forecast:
    """Given that nothing has happened between the last check-in and `query.as_of`."""
    history, waited = query.history[-OWN_GAPS - 1 :], query.waited
    start, start_clock = query.as_of - waited, query.local_now - waited
    crowd = query.crowd.latest(CROWD_GAPS, query.crowd_until)
    has_gap, nowhere = crowd["origin"] >= 0, np.full(len(_LONGER), -1, np.int32)
    crowd_gaps = 60 * np.expm1(crowd["gap"][has_gap], dtype=np.float64)
    crowd_clocks = HOUR * crowd["hour"][has_gap].astype(np.float64)
    usual_clocks = np.resize(history.local[::-1] if len(history) else [12 * HOUR], len(_LONGER))
    gaps = np.concatenate(
        [np.diff(history.time), crowd_gaps, waited + np.clip(waited, HOUR, 30 * DAY) * _LONGER]
    )
    clocks = np.concatenate([history.local[1:], crowd_clocks, usual_clocks])
    origins = np.concatenate([history.place[:-1], crowd["origin"][has_gap], nowhere])
    ends = np.concatenate([history.place[1:], crowd["place"][has_gap], nowhere])
    weights = np.concatenate(
        [
            _likeness(query),
            np.full(len(crowd_gaps), CROWD_WEIGHT / max(len(crowd_gaps), 1)),
            np.full(len(_LONGER), (0.1 if waited else 0.001) / len(_LONGER)),
        ]
    )
    # A gap within an outing keeps its length. A longer one keeps the time of day at which it ended.
    aligned = gaps + clock_difference(clocks, start_clock + gaps)
    too_soon = (aligned < HOUR) | ((aligned <= waited) & (gaps > waited))
    gaps = np.where(gaps < SAME_OUTING, gaps, aligned + DAY * too_soon)
    possible = np.flatnonzero(gaps >= waited + 1)
    order = possible[np.argsort(gaps[possible], kind="stable")]
    trips = np.array([origins[order], ends[order]])
    return Forecast(start + gaps[order], weights[order], trips, order < len(history) - 1)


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
    hours_apart = clock_difference(local, local[-1]) / HOUR
    likeness = (
        (0.1 + np.exp(-0.5 * (hours_apart / 2) ** 2))
        * (0.3 + 0.3 * (category == category[-1]) + (place == place[-1]))
        * (0.6 + 0.4 * ((day >= 5) == (day[-1] >= 5)) + 0.5 * (day == day[-1]))
        * (0.5 + np.exp(-np.abs(pause - pause[-1])))
        * (0.1 + 0.5 ** (np.arange(len(place))[::-1] / 40))
    )
    return likeness[:-1]


def _trip_likeness(query: Query, possible: Forecast, places: Places) -> Floats:
    """[place, time]: how much each past trip resembles one to the place, in its length and in where it ended."""
    points, (origins, ends) = query.catalog.points, possible.trips
    past = np.log(0.1 + distance_km(points[origins], points[ends]))
    coming = np.log(0.1 + distance_km(points[places], points[query.history.place[-1]]))
    alike = np.where(ends >= 0, np.exp(-1.5 * np.abs(past - coming[:, None])), 0.3)
    # A user has made few trips of any one kind, so the crowd's count for more here.
    return (0.02 + alike) * (0.3 + (ends == places[:, None])) * np.where(possible.is_own, 1, 3)


def _usual_hours(query: Query, places: Places) -> Floats:
    """[place, hour]: when the user, and other people, come to each place."""
    history, by_place = query.history[-OWN_GAPS:], query.crowd.arrays.by_place
    position = query.crowd.visit_counts(places, query.crowd_until)[:, None] - 1 - np.arange(PLACE_VISITS)
    which, back = np.nonzero(position >= 0)
    rows = by_place.starts[places[which]] + position[which, back]
    is_first = by_place.rows["is_first_visit"][rows]
    others = _by_hour(which[is_first], by_place.rows["hour"][rows[is_first]].astype(np.int64), len(places))
    people = others.sum(axis=1, keepdims=True)
    others = others * (people >= MIN_PEOPLE) * VISITORS_WEIGHT / np.maximum(people, VISITORS_WEIGHT)
    which, visit = np.nonzero(history.place == places[:, None])
    return 0.02 + (others + _by_hour(which, hour_of(history.local[visit]), len(places))) @ _NEARBY_HOURS


def _by_hour(which: NDArray[np.intp], hours: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    return np.bincount(24 * which + hours, minlength=24 * count).reshape(count, 24)


def _levels(weights: Floats) -> Floats:
    """The chance that the check-in comes by each of the times that have these weights."""
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return np.cumsum(shares, axis=-1) - shares / 2


def clock_difference(clocks: ArrayLike, others: ArrayLike) -> Floats:
    """Seconds from one time of day to another, the short way round."""
    return (np.subtract(clocks, others) + DAY / 2) % DAY - DAY / 2
