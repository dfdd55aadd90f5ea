"""Features of one candidate: the user's visits to it, where it lies, and the crowd's use of it."""

from typing import Any

import numpy as np

from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.features.arrays import (
    AT_HOUR,
    FAVOURITES,
    RECENT_200,
    CatalogArrays,
    Favourites,
    Habits,
    QueryArrays,
    Records,
)
from poi_dagster.features.declaring import FeatureGroup
from poi_dagster.features.maths import (
    bell,
    day_of,
    hour_of,
    hours_apart,
    is_weekend,
    km,
    km_to_column,
    ln,
    log_minutes,
)

OF_PLACE = FeatureGroup()
NEVER = 15.0
"""Stands in for the log of a time, in minutes, since something that never happened."""
CATEGORY_COUNTS = np.dtype(
    [
        ("places", np.float32),  # how many of the user's places are in the category
        ("trips", np.float32),  # how many of the latest trips from the last place's category went to it
        ("city", np.float32),  # its share of the city's latest check-ins
        ("city_at_hour", np.float32),  # and of those at the target's likely hours
    ]
)


@OF_PLACE.computes
def own_visits(query: QueryArrays, habits: Habits, at: int, out: Any) -> None:
    """`at` is the place's pool position, or 0 if it is new to the user."""
    time, visits = query.time, habits.visits[at]
    first, final = (visits.first, visits.final) if at else (0, 0)
    usual = (time[final] - time[first]) // max(np.int64(habits.totals[at].visits) - 1, 1)
    out.is_new = at == 0
    """1 if the user has not been there."""
    out.is_last = at == 1
    """1 for the place of the last check-in."""
    out.since_visit = log_minutes(query.now - time[final]) if at else NEVER
    """Log minutes since the user's latest visit."""
    out.visits_since = ln(1.0 * len(time) - final) if at else 7.0
    """Log check-ins since that visit."""
    out.places_since = ln(1.0 * at) if at else 6.0
    """Log distinct places since that visit."""
    out.since_first = log_minutes(query.now - time[first]) if at else NEVER
    """Log minutes since the user's first visit."""
    out.overdue = out.since_visit - log_minutes(usual) if first < final else 0.0
    """Log ratio of the time since the latest visit to the mean time between visits."""
    out.hour_miss = ln(1.0 + 4 * visits.hour_miss)
    """Log hours from the time of day now to that of the nearest visit."""


@OF_PLACE.computes
def distances(
    query: QueryArrays, catalog: CatalogArrays, totals: Records, favourites: Favourites, place: int, out: Any
) -> None:
    points, before_last = catalog.points, query.place[max(len(query.place) - 2, 0)]
    nearest, close, around, at_hour = np.float32(100), np.float32(0), np.float32(0), np.float32(0)
    least = np.float32(nearest).view(np.int32)
    for i in range(FAVOURITES):
        is_other = (favourites.places[i] != place) & (favourites.places[i] >= 0)
        apart, counts = km_to_column(points, place, favourites.points, i), np.float32(is_other)
        close += counts * favourites.totals[RECENT_200, i] * bell(apart, 0.3)
        around += counts * favourites.totals[RECENT_200, i] * bell(apart, 2.0)
        at_hour += counts * favourites.totals[AT_HOUR, i] * bell(apart, 0.8)
        # Numbers above 0 are in the order of their bits, and only a least integer is found with vectors.
        least = min(least, np.float32(apart if is_other else nearest).view(np.int32))
    distance, nearest = km(points, place, query.place[-1]), np.int32(least).view(np.float32)
    out.km_last = ln(0.03 + distance)
    """Log km from the last check-in."""
    out.km_before_last = ln(0.03 + km(points, place, before_last))
    """Log km from the check-in before the last."""
    out.km_favourite = ln(0.03 + km(points, place, favourites.places[0]))
    """Log km from the user's likeliest place."""
    out.speed = ln(1 + distance / ((query.now - query.time[-1]) / HOUR + 0.03))
    """Log km an hour that it takes to be there now."""
    out.km_own = ln(0.03 + nearest)
    """Log km from the nearest other place of the user's."""
    out.own_within_300m = ln(1e-3 + close / totals[0].recent_200)
    """Log share of the user's visits that were to other places within about 300 m."""
    out.own_within_2km = ln(1e-3 + around / totals[0].recent_200)
    """Log share of the user's visits that were to other places within about 2 km."""
    out.own_near_at_hour = ln(1e-3 + at_hour / (totals[0].hour + 0.02))
    """Log share of the user's visits at this time of day that were to other places within about 800 m."""


@OF_PLACE.computes
def category(is_same: bool, counts: Any, trips: int, out: Any) -> None:
    """`counts` is of type `CATEGORY_COUNTS`, and `trips` the sum of its trips over all categories."""
    out.same_category = is_same
    """1 if it has the last place's category."""
    out.category_trips = ln((counts.trips + 0.5) / (trips + 20))
    """Log share of the last 300 trips from the last place's category that went to its category."""
    out.category_places = ln(1.0 + counts.places)
    """Log number of the user's places in its category."""


@OF_PLACE.computes
def crowd_visits(query: QueryArrays, every: Records, place: int, out: Any) -> None:
    """`every` is the place's visits so far. All but the first four features read the last 40."""
    rows, gap_now = every[-40:], log_minutes(query.now - query.time[-1])
    hours = week = month = hour_fit = np.float32(0)
    day_fit = newcomers = gap_fit = repeats = 0
    # With no target time, the next check-in is most often an hour or two on.
    local_now = query.local_now + (0 if query.time_given else 2 * HOUR)
    hour, weekend, seen = hour_of(local_now), is_weekend(day_of(local_now)), len(rows)
    for row in rows:
        age, others = np.float32(query.until - row.time), np.float32(row.user != query.user)
        hours += others * bell(query.now - row.time, 3.0 * HOUR)
        week += others * bell(age, 7.0 * DAY)
        month += others * bell(age, 45.0 * DAY)
        hour_fit += bell(hours_apart(row.hour, hour), 2.5)
        day_fit += row.is_weekend == weekend
        newcomers += row.is_first_visit
        gap_fit += abs(row.gap - gap_now) <= 0.8
        repeats += row.origin == place
    out.crowd_visits = ln(1.0 + len(every))
    """Log visits by everyone."""
    out.crowd_visitors = ln(1.0 + (rows[-1].visitors if seen else 0))
    """Log number of people who have been there."""
    out.crowd_since = log_minutes(query.until - rows[-1].time) if seen else NEVER
    """Log minutes since anyone's latest visit."""
    out.crowd_age = log_minutes(query.until - every[0].time if seen else 0)
    """Log minutes since anyone's first visit."""
    out.crowd_hours = ln(1 + 4 * hours)
    """Log visits by others in the last few hours."""
    out.crowd_week = ln(1 + 4 * week)
    """Log visits by others in about the last week."""
    out.crowd_month = ln(1 + 4 * month)
    """Log visits by others in about the last month."""
    out.crowd_hour_fit = ln((hour_fit + 0.3) / (seen + 2))
    """Log share of its visits that came at about this time of day."""
    out.crowd_day_fit = ln((day_fit + 1) / (seen + 2))
    """Log share of its visits that came on this type of day."""
    out.crowd_newcomers = (newcomers + 0.5) / (seen + 1)
    """Share of its visits that were someone's first there."""
    out.crowd_gap_fit = ln((gap_fit + 0.4) / (seen + 2))
    """Log share of its visits that came after a gap like this one."""
    out.crowd_repeats = (repeats + 0.1) / (seen + 2)
    """Share of its visits that came straight after a check-in at the same place."""
