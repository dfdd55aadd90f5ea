"""How much each past visit of the user resembles the visit that is being predicted."""

import numpy as np

from poi_dagster.checkins.visits import DAY, HOUR
from poi_dagster.ranking.kernels.shared import (
    Floats,
    Ints,
    Moment,
    Places,
    bell,
    compiled,
    day_of,
    hours_apart,
    is_weekend,
    km,
    log_minutes,
)

# The first CATEGORY_KERNELS are also totalled by category.
KERNELS = (
    *("visits", "recent_50", "hour", "hour_day_type", "after_category", "gap", "today", "ends_day"),
    *("day_1", "day_7", "day_30", "recent_3", "recent_12", "recent_200", "hour_close", "hour_recent"),
    *(
        "weekday",
        "weekday_hour",
        "day_type",
        "after",
        "after_recent",
        "after_hour",
        "after_gap",
        "after_pair",
    ),
    *(
        "gap_hour",
        "soon_after",
        "before",
        "after_nearby",
        "ends_trajectory",
        "same_context",
        "days",
        "all_alike",
    ),
    *(
        "minute",
        "after_same_gap",
        "same_lag",
        "same_lag_before",
        "same_interval",
        "in_trajectory",
        "opens_day",
    ),
    *("after_earlier", "same_day_so_far"),
)
CATEGORY_KERNELS = 8
KERNEL_COUNT = len(KERNELS)
RECENT_50, HOUR_FIT, RECENT_200, ALL_ALIKE, AT_RHYTHM = (
    KERNELS.index(name) for name in ("recent_50", "hour", "recent_200", "all_alike", "minute")
)


@compiled
def visit_weights(moment: Moment, places: Places, slot: Ints) -> Floats:
    """One row per visit, one column per name in `KERNELS`.

    With no target time, a visit is compared by the check-in before it, which is what we know of the target.
    """
    place, time, local = moment.place, moment.time, moment.local
    count = len(place)
    weights = np.zeros((count, KERNEL_COUNT), np.float32)
    last = place[-1]
    shift = 0 if moment.time_given else 1
    gap_now = log_minutes(moment.now - time[max(count - 1 - shift, 0)])
    today = day_of(moment.local_now)
    latest_at_last = -1
    for j in range(count):
        compared = max(j - shift, 0)
        age, back = (moment.now - time[j]) / DAY, count - 1 - j
        apart = hours_apart(local[compared], moment.local_now)
        hour, recent = bell(apart, 3.0), np.exp(-back / 50)
        weekday = 1.0 * ((day_of(local[compared]) - today) % 7 == 0)
        day_type = 1.0 * (is_weekend(local[compared]) == is_weekend(moment.local_now))
        gap = bell(log_minutes(time[compared] - time[compared - 1]) - gap_now, 1.2) if compared else 0.0
        follows = j > 0 and time[j] - time[j - 1] < 3 * DAY
        after = 1.0 * (follows and place[j - 1] == last)
        nearby = bell(km(places.points, place[j - 1], last), 1.0) if follows else 0.0
        pause = time[j + 1] - time[j] if back else 0
        context, new_day = 0.0, 1.0
        for i in range(max(j - 4, 0), j):
            if time[j] - time[i] < 16 * HOUR:
                for step in range(1, min(4, count) + 1):
                    context += (place[i] == place[-step]) / (step * (j - i))
                if place[i] == place[j]:
                    new_day = 0.0
        soon = latest_at_last >= 0 and time[j] - time[latest_at_last] < 12 * HOUR
        for_categories = (
            1.0,
            recent,
            hour,
            hour * day_type,
            1.0 * (follows and places.category[place[j - 1]] == places.category[last]),
            gap,
            1.0 * (day_of(local[j]) == today),
            1.0 * (pause > 6 * HOUR),
        )
        others = (
            np.exp(-age),
            np.exp(-age / 7),
            np.exp(-age / 30),
            np.exp(-back / 3),
            np.exp(-back / 12),
            np.exp(-back / 200),
            bell(apart, 0.8),
            hour * recent,
            weekday,
            weekday * hour,
            day_type,
            after,
            after * recent,
            after * hour,
            after * gap,
            after * (j > 1 and place[j - 2] == place[-2]),
            gap * hour,
            1.0 / (j - latest_at_last) if soon else 0.0,
            1.0 * (back > 0 and place[j + 1] == last and pause < DAY),
            nearby * gap,
            1.0 * (pause > DAY),
            context,
            new_day,
            (0.1 + hour) * (0.1 + gap) * (0.1 + nearby) * (0.5 + day_type) * (0.2 + recent),
        )
        for k in range(AT_RHYTHM):
            weights[j, k] = for_categories[k] if k < CATEGORY_KERNELS else others[k - CATEGORY_KERNELS]
        if place[j] == last:
            latest_at_last = j
    _rhythm_weights(moment, slot, weights)
    return weights


@compiled
def _rhythm_weights(moment: Moment, slot: Ints, weights: Floats) -> None:
    """Kernels on the time between visits, and on what else the day held. `slot` numbers places from 1."""
    place, time, local, now = moment.place, moment.time, moment.local, moment.now
    count = len(place)
    before = max(count - 2, 0)
    final, latest = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)
    for j in range(count):
        final[slot[place[j]]] = time[j]
    start = count
    while start and (time[start] if start < count else now) - time[start - 1] <= DAY:
        start -= 1
    lag_now, lag_before = log_minutes(now - time[-1]), log_minutes(now - time[before])
    shared = visits_that_day = 0
    for j in range(count):
        at, at_last, at_before = slot[place[j]], latest[1], latest[slot[place[before]]]
        opens_day = j == 0 or day_of(local[j]) != day_of(local[j - 1])
        if opens_day:
            shared = visits_that_day = 0
        lag = log_minutes(time[j] - at_last) - lag_now if at_last else 99.0
        interval = log_minutes(time[j] - latest[at]) - log_minutes(now - final[at]) if latest[at] else 99.0
        values = (
            bell(hours_apart(local[j], moment.local_now), 0.25),
            bell(lag, 0.35) if j and place[j - 1] == place[-1] else 0.0,
            bell(lag, 0.6),
            bell(log_minutes(time[j] - at_before) - lag_before, 0.5) if at_before else 0.0,
            bell(interval, 0.4),
            1.0 * (j >= start),
            1.0 * opens_day,
            1.0 * (j > 0 and place[j - 1] != place[-1] and now - final[slot[place[j - 1]]] < 6 * HOUR),
            shared**2 / (visits_that_day + 1) * bell(hours_apart(local[j], moment.local_now), 4.0),
        )
        for k in range(len(values)):
            weights[j, AT_RHYTHM + k] = values[k]
        latest[at] = time[j]
        visits_that_day += 1
        shared += now - final[at] < 16 * HOUR
