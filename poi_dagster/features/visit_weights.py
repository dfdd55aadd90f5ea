"""How much each past visit of the user resembles the visit that is being predicted, in many ways.

Each weight is summed over a place's visits, and `table` makes features of the sums. `j` is a visit's index
in the history, and "here" is the place of the last check-in.
"""

from typing import Any

import numpy as np

from poi_dagster.common.compiling import compiled
from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.features.arrays import HISTORY, CatalogArrays, Habits, Ints, QueryArrays, Records
from poi_dagster.features.declaring import FeatureGroup
from poi_dagster.features.maths import bell, day_of, hour_of, hours_apart, is_weekend, km, log_ratio

WEIGHTS = FeatureGroup()
_FADE_3, _FADE_12, _FADE_50, _FADE_200 = np.exp(-np.arange(HISTORY) / np.array([[3], [12], [50], [200]]))
"""Indexed by how many check-ins ago a visit was."""
_UNLIKE = 99.0
"""Stands in for the log ratio to a duration that does not exist."""


@compiled
def sum_weights(query: QueryArrays, catalog: CatalogArrays, position: Ints, own: int, habits: Habits) -> None:
    """Fills `habits` for the user's `own` places, whose pool positions are in `position`."""
    place, time, totals, visits = query.place, query.time, habits.total_values, habits.visits
    for at in range(own + 1):
        visits[at].first, visits[at].previous, visits[at].hour_miss = -1, -1, 12
        for k in range(totals.shape[1]):
            totals[at, k] = 0
    trajectory_start = 0
    for j in range(len(place)):
        seen = visits[position[place[j]]]
        seen.first, seen.final = j if seen.first < 0 else seen.first, j
        seen.hour_miss = min(seen.hour_miss, hours_apart(hour_of(query.local[j]), hour_of(query.local_now)))
        if (time[j + 1] if j + 1 < len(place) else query.now) - time[j] > DAY:
            trajectory_start = j + 1
    out, earlier_that_day, also_today = habits.weights[0], 0, 0
    for j in range(len(place)):
        at = position[place[j]]
        if j == 0 or day_of(query.local[j]) != day_of(query.local[j - 1]):
            earlier_that_day = also_today = 0
        _recency(query, j, out)
        _resemblance(query, catalog, j, out)
        _sequence(query, j, visits[1].previous, out)
        _intervals(query, position, visits, j, out)
        _day(query, j, j >= trajectory_start, earlier_that_day, also_today, out)
        _unknown_time(query, catalog, j, out)
        for k in range(totals.shape[1]):
            totals[at, k] += habits.weight_values[k]
        visits[at].previous = j
        earlier_that_day += 1
        also_today += query.now - time[visits[at].final] < 16 * HOUR
    for at in range(1, own + 1):
        for k in range(totals.shape[1]):
            totals[0, k] += totals[at, k]


@WEIGHTS.computes
def _recency(query: QueryArrays, j: int, out: Any) -> None:
    back, age = len(query.place) - 1 - j, np.float32((query.now - query.time[j]) / DAY)
    out.visits = 1
    """every visit alike"""
    out.recent_3 = _FADE_3[back]
    """fading over 3 check-ins"""
    out.recent_12 = _FADE_12[back]
    """fading over 12 check-ins"""
    out.recent_50 = _FADE_50[back]
    """fading over 50 check-ins"""
    out.recent_200 = _FADE_200[back]
    """fading over 200 check-ins"""
    out.day_1 = np.exp(-min(age, np.float32(30)))
    """fading over a day"""
    out.day_7 = np.exp(age * np.float32(-1 / 7))
    """fading over a week"""
    out.day_30 = np.exp(age * np.float32(-1 / 30))
    """fading over a month"""


@WEIGHTS.computes
def _resemblance(query: QueryArrays, catalog: CatalogArrays, j: int, out: Any) -> None:
    """With no target time, a visit is compared by the check-in before it, which is what we know of the target."""
    place, time, local = query.place, query.time, query.local
    count, last, shift = len(place), place[-1], 0 if query.time_given else 1
    compared, recent = max(j - shift, 0), _FADE_50[count - 1 - j]
    known_clock = query.local_now if query.time_given else local[-1]
    day, today = day_of(local[compared]), day_of(known_clock)
    apart = hours_apart(hour_of(local[compared]), hour_of(known_clock))
    gap_now = (query.now if query.time_given else time[-1]) - time[max(count - 1 - shift, 0)]
    follows = j > 0 and time[j] - time[j - 1] < 3 * DAY
    nearby = bell(km(catalog.points, place[j - 1], last), 1.0) if follows else 0.0
    out.hour = bell(apart, 3.0)
    """within about 3 hours of this time of day"""
    out.hour_close = bell(apart, 0.8)
    """within about an hour of this time of day"""
    out.hour_recent = out.hour * recent
    """recent, and at about this time of day"""
    out.weekday = (day - today) % 7 == 0
    """on this day of the week"""
    out.weekday_hour = out.weekday * out.hour
    """on this day of the week, at about this time"""
    out.day_type = is_weekend(day) == is_weekend(today)
    """on a working day if this is one, else at a weekend"""
    out.hour_day_type = out.hour * out.day_type
    """on this type of day, at about this time"""
    out.gap = bell(log_ratio(time[compared] - time[compared - 1], gap_now), 1.2) if compared else 0.0
    """after a gap like this one"""
    out.gap_hour = out.gap * out.hour
    """after a gap like this one, at about this time of day"""
    out.after = follows and place[j - 1] == last
    """straight from here, within 3 days"""
    out.after_recent = out.after * recent
    """recent, and straight from here"""
    out.after_hour = out.after * out.hour
    """straight from here, at about this time of day"""
    out.after_gap = out.after * out.gap
    """straight from here, after a gap like this one"""
    out.after_pair = out.after * (j > 1 and place[j - 2] == place[count - 2])
    """after the same two places as now"""
    out.after_category = follows and catalog.category[place[j - 1]] == catalog.category[last]
    """straight from a place of the same category as here"""
    out.after_nearby = nearby * out.gap
    """from within about a km of here, after a gap like this one"""
    out.all_alike = (
        (0.1 + out.hour) * (0.1 + out.gap) * (0.1 + nearby) * (0.5 + out.day_type) * (0.2 + recent)
    )
    """alike in time of day, gap, origin and type of day at once, and recent"""


@WEIGHTS.computes
def _sequence(query: QueryArrays, j: int, previous_here: int, out: Any) -> None:
    place, time, count = query.place, query.time, len(query.place)
    pause = time[j + 1] - time[j] if j + 1 < count else 0
    context, is_repeat = 0.0, False
    for i in range(max(j - 4, 0), j):
        if time[j] - time[i] < 16 * HOUR:
            is_repeat |= place[i] == place[j]
            for step in range(1, min(4, count) + 1):
                if place[i] == place[count - step]:
                    context += 1 / (step * (j - i))
    soon = previous_here >= 0 and time[j] - time[previous_here] < 12 * HOUR
    out.soon_after = 1 / (j - previous_here) if soon else 0.0
    """within 12 hours of being here, divided by the steps between"""
    out.before = j + 1 < count and place[j + 1] == place[-1] and pause < DAY
    """followed within a day by a visit here"""
    out.same_context = context
    """by how well the four check-ins before it match the last four"""
    out.days = not is_repeat
    """not a repeat of one of the four check-ins before it, within 16 hours"""
    out.ends_day = pause > 6 * HOUR
    """followed by a break of over 6 hours"""
    out.ends_trajectory = pause > DAY
    """followed by a break of over a day"""


@WEIGHTS.computes
def _intervals(query: QueryArrays, position: Ints, visits: Records, j: int, out: Any) -> None:
    place, time, now = query.place, query.time, query.now
    second_last, seen = max(len(place) - 2, 0), visits[position[place[j]]]
    here, there = visits[1].previous, visits[position[place[second_last]]].previous
    lag = log_ratio(time[j] - time[here], now - time[-1]) if here >= 0 else _UNLIKE
    second_lag = log_ratio(time[j] - time[there], now - time[second_last]) if there >= 0 else _UNLIKE
    interval = _UNLIKE
    if seen.previous >= 0:
        interval = log_ratio(time[j] - time[seen.previous], now - time[seen.final])
    origin = position[place[j - 1]] if j else 0
    out.after_same_gap = bell(lag, 0.35) if origin == 1 else 0.0
    """straight from here, after almost exactly as long as now"""
    out.same_lag = bell(lag, 0.6)
    """as long after being here as now is"""
    out.same_lag_before = bell(second_lag, 0.5)
    """as long after being at the place before last as now is"""
    out.same_interval = bell(interval, 0.4)
    """as long after the place's visit before as now is after its latest"""
    out.after_earlier = origin > 1 and now - time[visits[origin].final] < 6 * HOUR
    """straight from another place where the user has been in the last 6 hours"""


@WEIGHTS.computes
def _day(query: QueryArrays, j: int, in_trajectory: bool, earlier: int, also_today: int, out: Any) -> None:
    """Of the `earlier` check-ins of the visit's day, `also_today` were at places visited in the last 16 hours."""
    apart = hours_apart(hour_of(query.local[j]), hour_of(query.local_now))
    out.minute = bell(apart, 0.25)
    """within about 15 minutes of the clock now"""
    out.today = day_of(query.local[j]) == day_of(query.local_now)
    """made today"""
    out.in_trajectory = in_trajectory
    """made since the last break of over a day"""
    out.opens_day = earlier == 0
    """the first of its day"""
    out.same_day_so_far = also_today**2 / (earlier + 1) * bell(apart, 4.0)
    """at about this time, on a day that had held the same places as today"""


@WEIGHTS.computes
def _unknown_time(query: QueryArrays, catalog: CatalogArrays, j: int, out: Any) -> None:
    """For a target that comes at some unknown time after now."""
    place, time, local = query.place, query.time, query.local
    back, before = len(place) - 1 - j, max(j - 1, 0)
    gap, recent, weekend = time[j] - time[before], _FADE_50[back], is_weekend(day_of(local[j]))
    is_longer, is_break = gap > query.now - time[-1], gap > 6 * HOUR
    to_clock, to_week = (local[j] - query.local_now) % DAY, (local[j] - query.local_now) % (7 * DAY)
    # The day on which this visit's time of day next comes round.
    day_fit = 0.2 + (weekend == is_weekend(day_of(query.local_now + to_clock)))
    same_category = j > 0 and catalog.category[place[before]] == catalog.category[place[-1]]
    out.outwaited = is_longer * recent
    """recent, and after a gap longer than the wait so far"""
    out.after_outwaited = is_longer * (j > 0 and place[before] == place[-1]) * _FADE_200[back]
    """straight from here, after a gap longer than the wait so far"""
    out.spans_now = (0 < to_clock <= gap) * day_fit * recent
    """recent, and after a gap that spanned this time of day"""
    out.coming_hours = bell(to_clock / HOUR, 4.0) * day_fit * recent
    """recent, and at a time of day that comes in the next few hours"""
    out.coming_week = bell(to_week / HOUR, 24.0) * _FADE_200[back]
    """at a time of the week that comes in the next day or so"""
    out.after_break = is_break * _FADE_12[back]
    """very recent, and after a break of over 6 hours"""
    apart = hours_apart(hour_of(local[before]), hour_of(local[-1]))
    out.after_category_hour = same_category * bell(apart, 3.0) * recent
    """recent, and from a check-in like the last in category and time of day"""
    out.opens_next_day = (is_break and weekend == is_weekend(day_of(query.local_now) + 1)) * recent
    """recent, after a break, and on the type of day that tomorrow is"""
