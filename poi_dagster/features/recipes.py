"""Rough scores, which decide the new places that get full features."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import compiled, index
from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.data.privacy import HOUSEHOLD_VISITORS
from poi_dagster.data.visits import HOUR
from poi_dagster.features.arrays import (
    POOL_LIMIT,
    CatalogArrays,
    Floats,
    Ints,
    Pool,
    QueryArrays,
    Records,
    rows_before,
    rows_before_hinted,
)
from poi_dagster.features.maths import km, ln

RoughScore = Literal["trips", "visitors"]
"""A stored model names the one that it was trained with, so none may change; add another instead.

`trips` takes half the time, since it skips the modules `discovery` and `rhythms`, and leaves their features at zero.
"""


@dataclass(frozen=True)
class Recipe:
    """How a query's candidates are chosen."""

    own: int
    """How many of the user's own places, at most."""
    new: int
    """How many places that are new to the user, at most."""
    rough_score: RoughScore = "trips"
    """What picks the new places from the pool."""


@compiled
def fill_new(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    pool: Pool,
    votes: Records,
    by_visitors: bool,
    first: int,
    hints: Ints,
    scores: Floats,
    room: NDArray[np.int64],
    new: Ints,
) -> None:
    """Fills `new` with the places from position `first` on that may be offered, by falling rough score, then -1.

    Finding a place's visitors so far is the slow part. So each place is first scored as if every visit that it ever
    has were another visitor's, and is looked up only if even that could get it in.
    """
    keys, hopes, least, ends, places = room[0], room[1], room[2], room[3], crowd.by_place
    size, waited = pool.members[0] + 1 - first, query.now - query.time[-1]
    visitor_weight = np.float32(0.75 if by_visitors else 0)
    for at in range(index(first), index(first + size)):
        place = index(pool.members[at])
        distance = km(catalog.points, place, query.place[-1])
        if by_visitors:
            scores[at] = _by_visitors(votes[at], distance, waited, query.time_given)
        else:
            scores[at] = _by_trips(votes[at], distance, waited, query.time_given)
        # The half is so that rounding cannot put the real score above this one.
        most = ln(1.5 + places.ends[place] - places.starts[place])
        keys[index(at - first)] = _key(scores[at] + visitor_weight * most, np.int64(at))
    count: Any = np.int64(0)
    _sort_least(keys[:size], count, hopes, ends)
    worst, next_check = 2**62, 2 * len(new)
    for hope in hopes[:size]:
        if hope <= worst:
            at = hope % POOL_LIMIT
            rows = rows_before_hinted(places, pool.members[at], query.until, hints)
            if not query.guarded or _is_public(catalog, crowd, pool.members[at], rows, query.until):
                visitors = ln(1.0 + (rows[-1].visitors if len(rows) else 0))
                keys[count], count = _key(scores[at] + visitor_weight * visitors, at), count + 1
        if count == next_check:
            _sort_least(keys[:count], len(new), least, ends)
            worst, next_check = least[len(new) - 1], 2 * count
    _sort_least(keys[:count], len(new), least, ends)
    for i in range(len(new)):
        new[i] = pool.members[least[i] % POOL_LIMIT] if i < count else -1


@compiled
def _key(score: float, position: int) -> np.int64:
    """Keys sort by falling score, then by position."""
    return np.int64(np.float32(-score) * 2.0**30) * POOL_LIMIT + position


@compiled
def _sort_least(keys: NDArray[np.int64], count: int, out: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
    """Puts the `count` least keys first in `out`, in order, and the others after them, nearly in order.

    Numba's own sort allocates. This deals the keys into buckets by size, which leaves an insertion sort little to do.
    """
    low, high = 2**62, -(2**62)
    for i in range(len(keys)):
        low, high, ends[i] = min(low, keys[i]), max(high, keys[i]), 0
    scale, total, needed = (len(keys) - 1) / (high - low + 1), 0, 0
    for key in keys:
        ends[index((key - low) * scale)] += 1
    for i in range(len(keys)):
        needed = total + ends[i] if total < count else needed
        ends[i], total = total, total + ends[i]
    for key in keys:
        bucket = index((key - low) * scale)
        out[index(ends[bucket])] = key
        ends[bucket] += 1
    for i in range(1, needed):
        key, at = out[i], i
        while at and out[at - 1] > key:
            out[at], at = out[at - 1], at - 1
        out[at] = key


@compiled
def _by_trips(vote: Any, distance: float, waited: int, time_given: bool) -> float:
    """Votes over distance, which counts for more after a short gap."""
    minutes = waited / 60 + (0 if time_given else 120)
    support = 0.1 + vote.trips_alike + vote.trips_earlier + 5 * vote.peers_now + 0.15 * vote.trending
    support += 0.5 * (
        vote.trips + vote.trips_reverse + vote.trips_nearby + vote.trips_own_places + vote.peers
    )
    return ln(support) - (0.2 + 1 / (1 + minutes / 180)) * ln(0.1 + distance)


@compiled
def _by_visitors(vote: Any, distance: float, waited: int, time_given: bool) -> float:
    """Votes over distance. The weights are rounded from a fit on seven cities' train queries."""
    support = 0.1 + 0.03 * vote.trips_alike + 0.07 * vote.trips_reverse + 0.25 * vote.trips_earlier
    support += 0.05 * (vote.trips_nearby + vote.peers + vote.discovered) + 0.4 * vote.trips_own_places
    support += 0.3 * vote.covisits + 0.5 * vote.peers_now + 1.5 * (vote.companions + vote.companions_now)
    distance_weight = 1 + (0.6 / (1 + waited / HOUR) if time_given else 0.0)
    return ln(support) - distance_weight * ln(0.2 + distance)


@compiled
def _is_public(catalog: CatalogArrays, crowd: CrowdArrays, place: int, rows: Records, until: int) -> bool:
    """`Crowd.is_public` for one place, which must also be open. `rows` are its visits so far."""
    if catalog.private[place] or catalog.closed[place]:
        return False
    if catalog.listed[place] or len(rows) == 0 or not rows[-1].is_shared:
        return catalog.listed[place]
    if catalog.has_public_category[place] or rows[-1].visitors >= HOUSEHOLD_VISITORS:
        return True
    return not rows_before(crowd.visitors, place, until)[-1].is_household
