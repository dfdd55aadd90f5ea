"""Features that are the same for all of a query's candidates."""

from typing import Any

import numpy as np

from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.features.arrays import CatalogArrays, Habits, Ints, QueryArrays, rows_before
from poi_dagster.features.declaring import FeatureGroup
from poi_dagster.features.maths import day_of, hour_of, is_weekend, km, ln, log_minutes

OF_QUERY = FeatureGroup()


@OF_QUERY.computes
def user(query: QueryArrays, position: Ints, own: int, habits: Habits, out: Any) -> None:
    """`own` is how many places the user has been to. "Lately" fades by 3% a check-in."""
    place, count = query.place, len(query.place)
    exploring = repeating = weight = today = quick = quick_here = here = 0.0
    for j in range(count):
        weight = 0.97 * weight + 1
        exploring = 0.97 * exploring + (habits.visits[position[place[j]]].first == j)
        repeating = 0.97 * repeating + (j > 0 and place[j] == place[j - 1])
        today += day_of(query.local[j]) == day_of(query.local_now)
        is_quick = j > 0 and query.time[j] - query.time[j - 1] < 3 * HOUR
        quick = 0.97 * quick + is_quick
        if j > 0 and place[j - 1] == place[-1]:
            quick_here, here = 0.9 * quick_here + is_quick, 0.9 * here + 1
    out.history = ln(1.0 * count)
    """Log check-ins in the history."""
    out.variety = own / count
    """Distinct places per check-in."""
    out.exploring = exploring / weight
    """Share of check-ins lately that were at a new place."""
    out.repeating = repeating / weight
    """Share of check-ins lately that were at the same place as the one before."""
    out.visits_today = ln(1 + today)
    """Log check-ins today."""
    out.last_visits = ln(1.0 * habits.totals[1].visits)
    """Log visits by the user to the last place."""
    out.quick_follows = quick / weight
    """Share of check-ins lately that came within 3 hours of the one before."""
    out.quick_follows_here = (quick_here + quick / weight) / (here + 1)
    """That share, among the check-ins that came straight after the last place."""


@OF_QUERY.computes
def moment(query: QueryArrays, catalog: CatalogArrays, crowd: CrowdArrays, favourite: int, out: Any) -> None:
    """`favourite` is the user's likeliest place."""
    last, second_last = query.place[-1], max(len(query.place) - 2, 0)
    angle = 2 * np.pi * hour_of(query.local_now) / 24
    out.time_given = query.time_given
    """1 if the target is known to come now."""
    out.gap_now = log_minutes(query.now - query.time[-1])
    """Log minutes since the last check-in."""
    out.gap_before = log_minutes(query.time[-1] - query.time[second_last])
    """Log minutes between the last two check-ins."""
    out.hour_sin = np.sin(angle)
    """Sine of the time of day."""
    out.hour_cos = np.cos(angle)
    """Cosine of the time of day."""
    out.weekend = is_weekend(day_of(query.local_now))
    """1 at a weekend."""
    out.staleness = ln(1 + (query.now - query.until) / DAY)
    """Log days since the crowd was last seen."""
    out.last_trips = ln(1.0 + len(rows_before(crowd.by_origin, last, query.until)))
    """Log trips by everyone from the last place."""
    out.km_last_hop = ln(0.03 + km(catalog.points, last, query.place[second_last]))
    """Log km between the last two check-ins."""
    out.km_last_favourite = ln(0.03 + km(catalog.points, last, favourite))
    """Log km from the last check-in to the user's likeliest place."""
