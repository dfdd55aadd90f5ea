"""How much each past visit of the user resembles the visit that is being predicted."""

import numpy as np

from poi_dagster.checkins.visits import DAY, HOUR
from poi_dagster.ranking.kernels.shared import (
    Floats,
    Moment,
    Places,
    Scratch,
    bell,
    compiled,
    day_of,
    hour_of,
    hours_apart,
    is_weekend,
    km,
    ln,
    put,
)

# The first CATEGORY_KERNELS are also totalled by category.
KERNELS = (
    *("visits", "recent_50", "hour", "hour_day_type", "after_category", "gap", "today", "ends_day"),
    *("day_1", "day_7", "day_30", "recent_3", "recent_12", "recent_200", "hour_close", "hour_recent"),
    *("weekday", "weekday_hour", "day_type", "after", "after_recent", "after_hour", "after_gap"),
    *("after_pair", "gap_hour", "soon_after", "before", "after_nearby", "ends_trajectory", "same_context"),
    *("days", "all_alike", "minute", "after_same_gap", "same_lag", "same_lag_before", "same_interval"),
    *("in_trajectory", "opens_day", "after_earlier", "same_day_so_far"),
    *("outwaited", "after_outwaited", "spans_now", "coming_hours", "coming_week", "after_break"),
    *("after_category_hour", "opens_next_day"),
)
CATEGORY_KERNELS, KERNEL_COUNT = 8, len(KERNELS)
RECENT_50, HOUR_FIT, RECENT_200, ALL_ALIKE, AT_RHYTHM, AT_AHEAD = (
    KERNELS.index(name) for name in ("recent_50", "hour", "recent_200", "all_alike", "minute", "outwaited")
)
FIRST, FINAL, LATEST = range(3)
"""The columns of `Scratch.visits`."""
HISTORY = 1000
"""Features read this many of the latest check-ins."""
_FADE = np.exp(-np.arange(HISTORY)[:, None] / np.array([3, 12, 50, 200]))


@compiled
def sum_kernels(moment: Moment, places: Places, scratch: Scratch, weights: Floats) -> None:
    """Fills `sums` and `visits`. `weights` is room for one visit's kernels."""
    place, sums, visits = moment.place, scratch.sums, scratch.visits
    for number in range(scratch.pool[0] + 1):
        visits[number, FIRST] = visits[number, LATEST] = -1
        for k in range(KERNEL_COUNT):
            sums[number, k] = 0
    for j in range(len(place)):
        number = scratch.slot[place[j]]
        visits[number, FINAL] = j
        if visits[number, FIRST] < 0:
            visits[number, FIRST] = j
    start = len(place)
    while (
        start and (moment.time[start] if start < len(place) else moment.now) - moment.time[start - 1] <= DAY
    ):
        start -= 1
    shared = visits_that_day = 0
    for j in range(len(place)):
        number = scratch.slot[place[j]]
        if j == 0 or day_of(moment.local[j]) != day_of(moment.local[j - 1]):
            shared = visits_that_day = 0
        _likeness(moment, places, j, visits[1, LATEST], weights)
        _rhythm(
            moment, scratch, j, j >= start, visits_that_day == 0, shared**2 / (visits_that_day + 1), weights
        )
        _ahead(moment, places, j, weights)
        for k in range(KERNEL_COUNT):
            sums[number, k] += weights[k]
        visits[number, LATEST] = j
        visits_that_day += 1
        shared += moment.now - moment.time[visits[number, FINAL]] < 16 * HOUR
    for number in range(1, scratch.pool[0] + 1):
        for k in range(KERNEL_COUNT):
            sums[0, k] += sums[number, k]


@compiled
def _likeness(moment: Moment, places: Places, j: int, latest_at_last: int, weights: Floats) -> None:
    """With no target time, a visit is compared by the check-in before it, which is what we know of the target."""
    place, time, local = moment.place, moment.time, moment.local
    count, last = len(place), place[-1]
    shift = 0 if moment.time_given else 1
    compared, back = max(j - shift, 0), count - 1 - j
    age, recent = np.float32((moment.now - time[j]) / DAY), _FADE[back, 2]
    known_clock = moment.local_now if moment.time_given else local[-1]
    day, today = day_of(local[compared]), day_of(known_clock)
    apart = hours_apart(hour_of(local[compared]), hour_of(known_clock))
    hour, weekday = bell(apart, 3.0), 1.0 * ((day - today) % 7 == 0)
    day_type = 1.0 * (is_weekend(day) == is_weekend(today))
    gap_now = (moment.now if moment.time_given else time[-1]) - time[max(count - 1 - shift, 0)]
    gap = bell(_log_ratio(time[compared] - time[compared - 1], gap_now), 1.2) if compared else 0.0
    follows = j > 0 and time[j] - time[j - 1] < 3 * DAY
    after = 1.0 * (follows and place[j - 1] == last)
    nearby = bell(km(places.points, place[j - 1], last), 1.0) if follows else 0.0
    pause = time[j + 1] - time[j] if back else 0
    context, new_day = 0.0, 1.0
    for i in range(max(j - 4, 0), j):
        if time[j] - time[i] < 16 * HOUR:
            for step in range(1, min(4, count) + 1):
                if place[i] == place[count - step]:
                    context += 1 / (step * (j - i))
            if place[i] == place[j]:
                new_day = 0.0
    soon = latest_at_last >= 0 and time[j] - time[latest_at_last] < 12 * HOUR
    for_categories = (
        1.0,
        recent,
        1.0 * hour,
        hour * day_type,
        1.0 * (follows and places.category[place[j - 1]] == places.category[last]),
        gap,
        1.0 * (day_of(local[j]) == day_of(moment.local_now)),
        1.0 * (pause > 6 * HOUR),
    )
    others = (
        1.0 * np.exp(-min(age, np.float32(30))),
        1.0 * np.exp(age * np.float32(-1 / 7)),
        1.0 * np.exp(age * np.float32(-1 / 30)),
        _FADE[back, 0],
        _FADE[back, 1],
        _FADE[back, 3],
        1.0 * bell(apart, 0.8),
        hour * recent,
        weekday,
        weekday * hour,
        day_type,
        after,
        after * recent,
        after * hour,
        after * gap,
        after * (j > 1 and place[j - 2] == place[count - 2]),
        gap * hour,
        1.0 / (j - latest_at_last) if soon else 0.0,
        1.0 * (back > 0 and place[j + 1] == last and pause < DAY),
        nearby * gap,
        1.0 * (pause > DAY),
        context,
        new_day,
        (0.1 + hour) * (0.1 + gap) * (0.1 + nearby) * (0.5 + day_type) * (0.2 + recent),
    )
    put(weights, 0, for_categories)
    put(weights, CATEGORY_KERNELS, others)


@compiled
def _rhythm(
    moment: Moment,
    scratch: Scratch,
    j: int,
    in_trajectory: bool,
    opens_day: bool,
    shared: float,
    weights: Floats,
) -> None:
    """Kernels on the time between visits, and on what else the day held."""
    place, time, now, visits = moment.place, moment.time, moment.now, scratch.visits
    second_last, here = max(len(place) - 2, 0), visits[scratch.slot[place[j]]]
    at_last, at_second_last = visits[1, LATEST], visits[scratch.slot[place[second_last]], LATEST]
    lag = _log_ratio(time[j] - time[at_last], now - time[-1]) if at_last >= 0 else 99.0
    second_lag = (
        _log_ratio(time[j] - time[at_second_last], now - time[second_last]) if at_second_last >= 0 else 99.0
    )
    interval = (
        _log_ratio(time[j] - time[here[LATEST]], now - time[here[FINAL]]) if here[LATEST] >= 0 else 99.0
    )
    apart = hours_apart(hour_of(moment.local[j]), hour_of(moment.local_now))
    origin = scratch.slot[place[j - 1]] if j else 0
    values = (
        1.0 * bell(apart, 0.25),
        bell(lag, 0.35) if origin == 1 else 0.0,
        1.0 * bell(lag, 0.6),
        1.0 * bell(second_lag, 0.5),
        1.0 * bell(interval, 0.4),
        1.0 * in_trajectory,
        1.0 * opens_day,
        1.0 * (origin > 1 and now - time[visits[origin, FINAL]] < 6 * HOUR),
        shared * bell(apart, 4.0),
    )
    put(weights, AT_RHYTHM, values)


@compiled
def _ahead(moment: Moment, places: Places, j: int, weights: Floats) -> None:
    """Kernels for a target that comes at some unknown time after now."""
    place, time, local = moment.place, moment.time, moment.local
    back, before = len(place) - 1 - j, max(j - 1, 0)
    gap, recent = time[j] - time[before], _FADE[back, 2]
    outwaited = 1.0 * (gap > moment.now - time[-1])
    to_clock, to_week = (local[j] - moment.local_now) % DAY, (local[j] - moment.local_now) % (7 * DAY)
    # The day on which this visit's time of day next comes round.
    same_day_type = is_weekend(day_of(local[j])) == is_weekend(day_of(moment.local_now + to_clock))
    day_fit, is_break = 0.2 + same_day_type, gap > 6 * HOUR
    same_category = j > 0 and places.category[place[before]] == places.category[place[-1]]
    apart = hours_apart(hour_of(local[before]), hour_of(local[-1]))
    tomorrow = is_weekend(day_of(local[j])) == is_weekend(day_of(moment.local_now) + 1)
    values = (
        outwaited * recent,
        outwaited * (j > 0 and place[before] == place[-1]) * _FADE[back, 3],
        (0 < to_clock <= gap) * day_fit * recent,
        bell(to_clock / HOUR, 4.0) * day_fit * recent,
        bell(to_week / HOUR, 24.0) * _FADE[back, 3],
        is_break * _FADE[back, 1],
        same_category * bell(apart, 3.0) * recent,
        1.0 * (is_break and tomorrow) * recent,
    )
    put(weights, AT_AHEAD, values)


@compiled
def _log_ratio(seconds: int, others: int) -> float:
    return ln((60 + seconds) / (60 + others))
