"""The feature vector of each candidate. No feature is an id, so a model carries over to other cities."""

import numpy as np

from poi_dagster.checkins.crowd import CrowdArrays
from poi_dagster.checkins.visits import DAY, HOUR
from poi_dagster.ranking.kernels.candidates import POOL_LIMIT, SOURCES, gather, pooled, promise
from poi_dagster.ranking.kernels.habits import (
    ALL_ALIKE,
    CATEGORY_KERNELS,
    HOUR_FIT,
    KERNEL_COUNT,
    KERNELS,
    RECENT_50,
    RECENT_200,
    visit_weights,
)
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
    leaf,
    log_minutes,
    span,
)

OWN = (
    "is_new",
    "is_last",
    "since_visit",
    "visits_since",
    "places_since",
    "since_first",
    "overdue",
    "hour_miss",
)
SPACE = (
    *("km_last", "km_before_last", "km_favourite", "speed", "km_own", "own_within_300m", "own_within_2km"),
    *("own_near_at_hour", "same_category", "category_trips", "category_places"),
)
CROWD = (
    *(
        "crowd_visits",
        "crowd_visitors",
        "crowd_since",
        "crowd_age",
        "crowd_hours",
        "crowd_week",
        "crowd_month",
    ),
    *("crowd_hour_fit", "crowd_day_fit", "crowd_newcomers", "crowd_gap_fit", "crowd_repeats"),
)
CONTEXT = (
    *(
        "history",
        "variety",
        "exploring",
        "repeating",
        "gap_now",
        "gap_before",
        "hour_sin",
        "hour_cos",
        "weekend",
    ),
    *("visits_today", "staleness", "last_visits", "last_trips", "km_last_hop", "km_last_favourite"),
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
FEATURE_COUNT, SOURCE_COUNT = len(FEATURES), len(SOURCES)
AT_CATEGORY = 2 * KERNEL_COUNT
AT_SOURCES, AT_OWN, AT_SPACE, AT_CROWD, AT_CONTEXT = (
    FEATURES.index(g[0]) for g in (SOURCES, OWN, SPACE, CROWD, CONTEXT)
)
NEVER = 15.0
"""Stands in for the log of a time, in minutes, since something that never happened."""


@compiled
def describe(
    moment: Moment,
    places: Places,
    crowd: CrowdArrays,
    given: Ints,
    own_limit: int,
    new_limit: int,
    slot: Ints,
) -> tuple[Ints, Floats]:
    """Candidates and their features: the `given` places, then up to the limits of own and new ones.

    `slot` is scratch space, one zero per catalog place, and is left as it was found.
    """
    pool = np.zeros(POOL_LIMIT + len(given), np.int32)
    votes = np.zeros((len(pool), SOURCE_COUNT), np.float32)
    # Pooling the newest first makes a place's slot its rank by recency.
    for place in moment.place[::-1]:
        pooled(place, slot, pool)
    own = pool[0]
    weights = visit_weights(moment, places, slot)
    sums = np.zeros((own + 1, KERNEL_COUNT), np.float32)
    for j, place in enumerate(moment.place):
        for k in range(KERNEL_COUNT):
            sums[slot[place], k] += weights[j, k]
    liking = sums[1:, RECENT_50] + 0.3 * sums[1:, RECENT_200] + 3 * sums[1:, ALL_ALIKE]
    favourites = pool[1 : own + 1][np.argsort(-liking, kind="mergesort")]
    gather(moment, places, crowd, favourites, slot, pool, votes)
    new = pool[own + 1 : pool[0] + 1]
    if new_limit:
        new = new[np.argsort(-promise(moment, places, crowd, new, votes[own + 1 :]), kind="mergesort")]
    found = np.concatenate((favourites[:own_limit], new[:new_limit]))
    taken = np.zeros(len(pool), np.bool_)
    for place in given:
        taken[pooled(place, slot, pool)] = True
    chosen = np.concatenate((given, found[~taken[slot[found]]]))

    features = np.zeros((len(chosen), FEATURE_COUNT), np.float32)
    slots = slot[chosen]
    _habit_features(moment, slots, slot, sums, features)
    _space_features(moment, places, crowd, chosen, favourites, slot, sums, features)
    for i, place in enumerate(chosen):
        for k in range(SOURCE_COUNT):
            features[i, AT_SOURCES + k] = np.log1p(4 * votes[slots[i], k])
        _crowd_features(moment, crowd, place, features[i, AT_CROWD:])
    _context_features(moment, places, crowd, favourites, slot, sums, features)
    slot[pool[1 : pool[0] + 1]] = 0
    return chosen, features


@compiled
def _habit_features(moment: Moment, slots: Ints, slot: Ints, sums: Floats, features: Floats) -> None:
    own, totals = len(sums) - 1, sums.sum(axis=0)
    first, latest, miss = np.full(own + 1, -1), np.zeros(own + 1, np.int64), np.full(own + 1, 12.0)
    for j, place in enumerate(moment.place):
        at = slot[place]
        first[at], latest[at] = j if first[at] < 0 else first[at], j
        miss[at] = min(miss[at], hours_apart(moment.local[j], moment.local_now))
    for i, at in enumerate(slots):
        values = (1.0, 0.0, NEVER, 7.0, 6.0, NEVER, 0.0, np.log1p(48.0))
        if at <= own:
            for k in range(KERNEL_COUNT):
                features[i, k] = np.log1p(4 * sums[at, k])
                features[i, KERNEL_COUNT + k] = np.sqrt(sums[at, k] / (totals[k] + 0.02))
            since = log_minutes(moment.now - moment.time[latest[at]])
            usual = (moment.time[latest[at]] - moment.time[first[at]]) / max(sums[at, 0] - 1, 1)
            values = (
                0.0,
                1.0 * (at == 1),
                since,
                np.log(len(moment.place) - latest[at]),
                np.log(at * 1.0),
                log_minutes(moment.now - moment.time[first[at]]),
                since - log_minutes(usual) if sums[at, 0] > 1 else 0.0,
                np.log1p(4 * miss[at]),
            )
        for k in range(len(values)):
            features[i, AT_OWN + k] = values[k]


@compiled
def _space_features(
    moment: Moment,
    places: Places,
    crowd: CrowdArrays,
    chosen: Ints,
    favourites: Ints,
    slot: Ints,
    sums: Floats,
    features: Floats,
) -> None:
    """Distances, and habits at the level of the category."""
    points, category = places.points, places.category
    last, before_last = moment.place[-1], moment.place[max(len(moment.place) - 2, 0)]
    hours = (moment.now - moment.time[-1]) / HOUR
    totals = sums.sum(axis=0)
    first, end = span(crowd.by_origin_category, category[last], moment.until)
    next_categories = category[crowd.place[crowd.by_origin_category.rows[max(first, end - 300) : end]]]
    own_categories = category[favourites]
    for i, place in enumerate(chosen):
        nearest, close, around, at_hour, alike, trips = 100.0, 0.0, 0.0, 0.0, 0.0, 0
        for other in favourites[:48]:
            if other != place:
                distance, at = km(points, place, other), slot[other]
                nearest = min(nearest, distance)
                close += sums[at, RECENT_200] * bell(distance, 0.3)
                around += sums[at, RECENT_200] * bell(distance, 2.0)
                at_hour += sums[at, HOUR_FIT] * bell(distance, 0.8)
        for j, own_category in enumerate(own_categories):
            if own_category == category[place]:
                alike += 1
                for k in range(CATEGORY_KERNELS):
                    features[i, AT_CATEGORY + k] += sums[slot[favourites[j]], k]
        for k in range(CATEGORY_KERNELS):
            features[i, AT_CATEGORY + k] = np.sqrt(features[i, AT_CATEGORY + k] / (totals[k] + 0.02))
        for next_category in next_categories:
            trips += next_category == category[place]
        distance = km(points, place, last)
        values = (
            np.log(0.03 + distance),
            np.log(0.03 + km(points, place, before_last)),
            np.log(0.03 + km(points, place, favourites[0])),
            np.log1p(distance / (hours + 0.03)),
            np.log(0.03 + nearest),
            np.log(1e-3 + close / totals[RECENT_200]),
            np.log(1e-3 + around / totals[RECENT_200]),
            np.log(1e-3 + at_hour / (totals[HOUR_FIT] + 0.02)),
            1.0 * (category[place] == category[last]),
            np.log((trips + 0.5) / (len(next_categories) + 20)),
            np.log1p(alike),
        )
        for k in range(len(values)):
            features[i, AT_SPACE + k] = values[k]


@leaf
def _crowd_features(moment: Moment, crowd: CrowdArrays, place: int, out: Floats) -> None:
    first, end = span(crowd.by_place, place, moment.until)
    rows = crowd.by_place.rows[max(first, end - 40) : end]
    gap_now = log_minutes(moment.now - moment.time[-1])
    hours = week = month = hour_fit = day_fit = newcomers = gap_fit = repeats = 0.0
    # With no target time, the next check-in is most often an hour or two on.
    local_now = moment.local_now + (0 if moment.time_given else 2 * HOUR)
    shortest, longest = 60 * np.expm1(gap_now - 0.8), 60 * np.expm1(gap_now + 0.8)
    for row in rows:
        age = (moment.until - crowd.time[row]) / DAY
        if crowd.user[row] != moment.user:
            hours += bell((moment.now - crowd.time[row]) / HOUR, 3.0)
            week += bell(age, 7.0)
            month += bell(age, 45.0)
        hour_fit += bell(hours_apart(crowd.local[row], local_now), 2.5)
        day_fit += is_weekend(crowd.local[row]) == is_weekend(local_now)
        newcomers += crowd.first_visit[row]
        before = crowd.previous[row]
        if before >= 0:
            gap_fit += shortest <= crowd.time[row] - crowd.time[before] <= longest
            repeats += crowd.place[before] == place
    seen = len(rows)
    values = (
        np.log1p(end - first),
        np.log1p(crowd.visitors[rows[-1]] if seen else 0),
        log_minutes(moment.until - crowd.time[rows[-1]]) if seen else NEVER,
        log_minutes(moment.until - crowd.by_place.times[first]) if seen else 0.0,
        np.log1p(4 * hours),
        np.log1p(4 * week),
        np.log1p(4 * month),
        np.log((hour_fit + 0.3) / (seen + 2)),
        np.log((day_fit + 1) / (seen + 2)),
        (newcomers + 0.5) / (seen + 1),
        np.log((gap_fit + 0.4) / (seen + 2)),
        (repeats + 0.1) / (seen + 2),
    )
    for k in range(len(values)):
        out[k] = values[k]


@compiled
def _context_features(
    moment: Moment,
    places: Places,
    crowd: CrowdArrays,
    favourites: Ints,
    slot: Ints,
    sums: Floats,
    features: Floats,
) -> None:
    place, count = moment.place, len(moment.place)
    last, before = place[-1], max(count - 2, 0)
    seen = np.zeros(len(sums), np.bool_)
    exploring = repeating = weight = today = 0.0
    for j in range(count):
        weight = 0.97 * weight + 1
        exploring = 0.97 * exploring + (not seen[slot[place[j]]])
        repeating = 0.97 * repeating + (j > 0 and place[j] == place[j - 1])
        today += day_of(moment.local[j]) == day_of(moment.local_now)
        seen[slot[place[j]]] = True
    first, end = span(crowd.by_origin, last, moment.until)
    angle = 2 * np.pi * (moment.local_now % DAY) / DAY
    values = (
        np.log(count * 1.0),
        len(favourites) / count,
        exploring / weight,
        repeating / weight,
        log_minutes(moment.now - moment.time[-1]),
        log_minutes(moment.time[-1] - moment.time[before]),
        np.sin(angle),
        np.cos(angle),
        1.0 * is_weekend(moment.local_now),
        np.log1p(today),
        np.log1p((moment.now - moment.until) / DAY),
        np.log(np.float64(sums[1, 0])),
        np.log1p(end - first),
        np.log(0.03 + km(places.points, last, place[before])),
        np.log(0.03 + km(places.points, last, favourites[0])),
    )
    for i in range(len(features)):
        for k in range(len(values)):
            features[i, AT_CONTEXT + k] = values[k]
