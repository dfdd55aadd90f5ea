"""The feature vector of each candidate. No feature is an id, so a model carries over to other cities."""

import numpy as np

from poi_dagster.checkins.crowd import CrowdArrays
from poi_dagster.checkins.visits import DAY, HOUR
from poi_dagster.ranking.kernels.candidates import BARRED, SOURCES, gather, rate_promise
from poi_dagster.ranking.kernels.habits import (
    ALL_ALIKE,
    CATEGORY_KERNELS,
    FINAL,
    FIRST,
    HISTORY,
    HOUR_FIT,
    KERNEL_COUNT,
    KERNELS,
    RECENT_50,
    RECENT_200,
    sum_kernels,
)
from poi_dagster.ranking.kernels.shared import (
    Floats,
    Ints,
    Moment,
    Places,
    Scratch,
    before,
    bell,
    best_first,
    compiled,
    day_of,
    entry,
    hour_of,
    hours_apart,
    is_weekend,
    km,
    ln,
    log_minutes,
    numbered,
    put,
)

OWN = (
    *("is_new", "is_last", "since_visit", "visits_since", "places_since", "since_first", "overdue"),
    "hour_miss",
)
SPACE = (
    *("km_last", "km_before_last", "km_favourite", "speed", "km_own", "own_within_300m", "own_within_2km"),
    *("own_near_at_hour", "same_category", "category_trips", "category_places"),
)
CROWD = (
    *("crowd_visits", "crowd_visitors", "crowd_since", "crowd_age", "crowd_hours", "crowd_week"),
    *("crowd_month", "crowd_hour_fit", "crowd_day_fit", "crowd_newcomers", "crowd_gap_fit", "crowd_repeats"),
)
CONTEXT = (
    *("history", "variety", "exploring", "repeating", "gap_now", "gap_before", "hour_sin", "hour_cos"),
    *("weekend", "visits_today", "staleness", "last_visits", "last_trips", "km_last_hop"),
    *("km_last_favourite", "time_given", "quick_follows", "quick_follows_here"),
)
FEATURES = (
    *(f"{name}_sum" for name in KERNELS),
    *(f"{name}_share" for name in KERNELS),
    *(f"category_{name}" for name in KERNELS[:CATEGORY_KERNELS]),
    *SOURCES,
    *OWN,
    *SPACE,
    *CROWD,
    *CONTEXT,
)
FEATURE_COUNT, SOURCE_COUNT, AT_CATEGORY = len(FEATURES), len(SOURCES), 2 * KERNEL_COUNT
AT_SOURCES, AT_OWN, AT_SPACE, AT_CROWD, AT_CONTEXT = (
    FEATURES.index(group[0]) for group in (SOURCES, OWN, SPACE, CROWD, CONTEXT)
)
NEVER = 15.0
"""Stands in for the log of a time, in minutes, since something that never happened."""
CATEGORY_PLACES, CATEGORY_TRIPS = CATEGORY_KERNELS, CATEGORY_KERNELS + 1
"""The columns of `by_category` after the kernels."""


@entry
def describe(
    moment: Moment,
    places: Places,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_category: Floats,
    limits: tuple[int, int, int],
    chosen: Ints,
    features: Floats,
) -> int:
    """Fills `chosen` and `features`, which is zeros, and returns how many rows they have.

    `limits` are how many places `chosen` already starts with, and how many own and new ones to add.
    """
    slot, pool, sums, (count, own_limit, new_limit) = scratch.slot, scratch.pool, scratch.sums, limits
    for j in range(len(moment.place) - 1, -1, -1):
        numbered(moment.place[j], slot, pool)
    own = np.int64(pool[0])
    sum_kernels(moment, places, scratch, scratch.scores)
    for number in range(1, own + 1):
        liking = sums[number, RECENT_50] + 0.3 * sums[number, RECENT_200] + 3 * sums[number, ALL_ALIKE]
        scratch.scores[number] = liking
    favourites = best_first(scratch.scores, 1, own, scratch.order[: max(own_limit, 48)])
    gather(moment, places, crowd, favourites, scratch)
    if new_limit:
        rate_promise(moment, places, crowd, own + 1, scratch)
    new = best_first(scratch.scores, own + 1, pool[0], scratch.order[HISTORY:][:new_limit])
    given = chosen[:count]
    for numbers in (favourites[:own_limit], new):
        for number in numbers:
            if scratch.scores[number] == BARRED:
                break
            chosen[count] = pool[number]
            count += 1
            for place in given:
                if place == pool[number]:
                    count -= 1
                    break

    trips = before(crowd.by_origin_category, places.category[moment.place[-1]], moment.until)[-300:]
    for trip in trips:
        by_category[places.category[trip.place], CATEGORY_TRIPS] += 1
    for number in range(1, own + 1):
        totals = by_category[places.category[pool[number]]]
        totals[CATEGORY_PLACES] += 1
        for k in range(CATEGORY_KERNELS):
            totals[k] += sums[number, k]
    _context_features(moment, places, crowd, pool[favourites[0]], own, scratch, features[0])
    misses = scratch.scores
    for number in range(own + 1):
        misses[number] = 12
    for j in range(len(moment.place)):
        apart = hours_apart(hour_of(moment.local[j]), hour_of(moment.local_now))
        misses[slot[moment.place[j]]] = min(misses[slot[moment.place[j]]], apart)
    for i in range(count):
        place, row = chosen[i], features[i]
        number = slot[place] if slot[place] <= own else 0
        _habit_features(moment, number, misses[number], scratch, row)
        _space_features(moment, places, place, favourites, by_category, len(trips), scratch, row)
        _crowd_features(moment, crowd, place, row)
        for k in range(SOURCE_COUNT):
            if scratch.votes[slot[place], k]:
                row[AT_SOURCES + k] = ln(1 + 4 * scratch.votes[slot[place], k])
        for k in range(AT_CONTEXT, FEATURE_COUNT):
            row[k] = features[0, k]

    for number in range(1, pool[0] + 1):
        slot[pool[number]] = 0
        for k in range(SOURCE_COUNT):
            scratch.votes[number, k] = 0
    pool[0] = 0
    return count


@compiled
def _habit_features(moment: Moment, number: int, hour_miss: float, scratch: Scratch, row: Floats) -> None:
    """`number` is 0 for a place that is new to the user."""
    values = (1.0, 0.0, NEVER, 7.0, 6.0, NEVER, 0.0, 1.0 * ln(49.0))
    if number:
        sums, first, final = scratch.sums, scratch.visits[number, FIRST], scratch.visits[number, FINAL]
        for k in range(KERNEL_COUNT):
            if sums[number, k] > 1e-9:
                row[k] = ln(1 + 4 * sums[number, k])
                row[KERNEL_COUNT + k] = np.sqrt(sums[number, k] / (sums[0, k] + np.float32(0.02)))
        since = log_minutes(moment.now - moment.time[final])
        usual = (moment.time[final] - moment.time[first]) // max(np.int64(sums[number, 0]) - 1, 1)
        values = (
            0.0,
            1.0 * (number == 1),
            1.0 * since,
            1.0 * ln(1.0 * len(moment.place) - final),
            1.0 * ln(1.0 * number),
            1.0 * log_minutes(moment.now - moment.time[first]),
            since - log_minutes(usual) if first < final else 0.0,
            1.0 * ln(1 + 4 * hour_miss),
        )
    put(row, AT_OWN, values)


@compiled
def _space_features(
    moment: Moment,
    places: Places,
    place: int,
    favourites: Ints,
    by_category: Floats,
    trips: int,
    scratch: Scratch,
    row: Floats,
) -> None:
    """Distances, and habits at the level of the category."""
    points, sums, alike = places.points, scratch.sums, by_category[places.category[place]]
    last, before_last = moment.place[-1], moment.place[max(len(moment.place) - 2, 0)]
    nearest, close, around, at_hour = np.float32(100), np.float32(0), np.float32(0), np.float32(0)
    for number in favourites[:48]:
        if scratch.pool[number] != place:
            distance = km(points, place, scratch.pool[number])
            nearest = min(nearest, distance)
            close += sums[number, RECENT_200] * bell(distance, 0.3)
            around += sums[number, RECENT_200] * bell(distance, 2.0)
            at_hour += sums[number, HOUR_FIT] * bell(distance, 0.8)
    for k in range(CATEGORY_KERNELS):
        row[AT_CATEGORY + k] = np.sqrt(alike[k] / (sums[0, k] + np.float32(0.02)))
    distance = km(points, place, last)
    values = (
        ln(0.03 + distance),
        ln(0.03 + km(points, place, before_last)),
        ln(0.03 + km(points, place, scratch.pool[favourites[0]])),
        ln(1 + distance / ((moment.now - moment.time[-1]) / HOUR + 0.03)),
        ln(0.03 + nearest),
        ln(1e-3 + close / sums[0, RECENT_200]),
        ln(1e-3 + around / sums[0, RECENT_200]),
        ln(1e-3 + at_hour / (sums[0, HOUR_FIT] + 0.02)),
        np.float32(places.category[place] == places.category[last]),
        ln((alike[CATEGORY_TRIPS] + 0.5) / (trips + 20)),
        ln(1.0 + alike[CATEGORY_PLACES]),
    )
    put(row, AT_SPACE, values)


@compiled
def _crowd_features(moment: Moment, crowd: CrowdArrays, place: int, out: Floats) -> None:
    every = before(crowd.by_place, place, moment.until)
    rows, gap_now = every[-40:], log_minutes(moment.now - moment.time[-1])
    hours = week = month = hour_fit = day_fit = newcomers = gap_fit = repeats = 0.0
    # With no target time, the next check-in is most often an hour or two on.
    local_now = moment.local_now + (0 if moment.time_given else 2 * HOUR)
    hour, weekend = hour_of(local_now), is_weekend(day_of(local_now))
    for row in rows:
        age, others = (moment.until - row.time) / DAY, row.user != moment.user
        hours += others * bell((moment.now - row.time) / HOUR, 3.0)
        week += others * bell(age, 7.0)
        month += others * bell(age, 45.0)
        hour_fit += bell(hours_apart(1.0 * row.hour, hour), 2.5)
        day_fit += row.is_weekend == weekend
        newcomers += row.is_first_visit
        gap_fit += abs(row.gap - gap_now) <= 0.8
        repeats += row.origin == place
    seen = len(rows)
    values = (
        ln(1.0 + len(every)),
        ln(1.0 + (rows[-1].visitors if seen else 0)),
        np.float32(log_minutes(moment.until - rows[-1].time) if seen else NEVER),
        log_minutes(moment.until - every[0].time if seen else 0),
        ln(1 + 4 * hours),
        ln(1 + 4 * week),
        ln(1 + 4 * month),
        ln((hour_fit + 0.3) / (seen + 2)),
        ln((day_fit + 1) / (seen + 2)),
        np.float32((newcomers + 0.5) / (seen + 1)),
        ln((gap_fit + 0.4) / (seen + 2)),
        np.float32((repeats + 0.1) / (seen + 2)),
    )
    put(out, AT_CROWD, values)


@compiled
def _context_features(
    moment: Moment,
    places: Places,
    crowd: CrowdArrays,
    favourite: int,
    own: int,
    scratch: Scratch,
    row: Floats,
) -> None:
    place, count = moment.place, len(moment.place)
    last, second_last = place[-1], max(count - 2, 0)
    exploring = repeating = weight = today = quick = quick_here = here = 0.0
    for j in range(count):
        weight = 0.97 * weight + 1
        exploring = 0.97 * exploring + (scratch.visits[scratch.slot[place[j]], FIRST] == j)
        repeating = 0.97 * repeating + (j > 0 and place[j] == place[j - 1])
        today += day_of(moment.local[j]) == day_of(moment.local_now)
        is_quick = j > 0 and moment.time[j] - moment.time[j - 1] < 3 * HOUR
        quick = 0.97 * quick + is_quick
        if j > 0 and place[j - 1] == last:
            quick_here, here = 0.9 * quick_here + is_quick, 0.9 * here + 1
    angle = 2 * np.pi * hour_of(moment.local_now) / 24
    values = (
        ln(1.0 * count),
        np.float32(own / count),
        np.float32(exploring / weight),
        np.float32(repeating / weight),
        log_minutes(moment.now - moment.time[-1]),
        log_minutes(moment.time[-1] - moment.time[second_last]),
        np.float32(np.sin(angle)),
        np.float32(np.cos(angle)),
        np.float32(is_weekend(day_of(moment.local_now))),
        ln(1 + today),
        ln(1 + (moment.now - moment.until) / DAY),
        ln(1.0 * scratch.sums[1, 0]),
        ln(1.0 + len(before(crowd.by_origin, last, moment.until))),
        ln(0.03 + km(places.points, last, place[second_last])),
        ln(0.03 + km(places.points, last, favourite)),
        np.float32(moment.time_given),
        np.float32(quick / weight),
        np.float32((quick_here + quick / weight) / (here + 1)),
    )
    put(row, AT_CONTEXT, values)
