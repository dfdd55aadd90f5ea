"""Places worth scoring: the user's own, and new ones from the neighbourhood, trips and similar users."""

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.crowd import CrowdArrays
from poi_dagster.checkins.visits import HOUR
from poi_dagster.ranking.kernels.shared import (
    Floats,
    Ints,
    Moment,
    Places,
    bell,
    compiled,
    km,
    leaf,
    log_minutes,
    span,
)

SOURCES = (
    *("trips", "trips_alike", "trips_earlier", "trips_reverse", "trips_nearby", "trips_own_places"),
    *("peers", "peers_now", "trending"),
)
TRIPS, ALIKE, EARLIER, REVERSE, NEARBY, OWN_PLACES, PEERS, PEERS_NOW, TRENDING = range(len(SOURCES))
POOL_LIMIT = 8192
"""Above the most places that the bounded scans below can reach."""


@leaf
def pooled(place: int, slot: Ints, pool: Ints) -> int:
    """The place's position in `pool`, adding it if need be. `pool[0]` counts; `slot` is 0 for the rest."""
    if slot[place] == 0:
        pool[0] += 1
        slot[place] = pool[0]
        pool[pool[0]] = place
    return slot[place]


@compiled
def gather(
    moment: Moment,
    places: Places,
    crowd: CrowdArrays,
    favourites: Ints,
    slot: Ints,
    pool: Ints,
    votes: Floats,
) -> None:
    """Adds places to the pool, with each source's vote for them."""
    place, until = moment.place, moment.until
    last = place[-1]
    gap_now = log_minutes(moment.now - moment.time[-1])
    first, end = span(crowd.by_origin, last, until)
    for row in crowd.by_origin.rows[max(first, end - 300) : end]:
        if crowd.user[row] != moment.user:
            at = pooled(crowd.place[row], slot, pool)
            gap = log_minutes(crowd.time[row] - crowd.time[crowd.previous[row]])
            votes[at, TRIPS] += 1
            votes[at, ALIKE] += bell(gap - gap_now, 1.5) if moment.time_given else crowd.first_visit[row]
    first, end = span(crowd.by_place, last, until)
    for row in crowd.by_place.rows[max(first, end - 200) : end]:
        before = crowd.previous[row]
        if (
            before >= 0
            and crowd.user[row] != moment.user
            and crowd.time[row] - crowd.time[before] < 12 * HOUR
        ):
            votes[pooled(crowd.place[before], slot, pool), REVERSE] += 1
    for origins, source, depth in (
        (place[-4:-1].copy(), EARLIER, 100),
        (places.neighbours[last, :12].copy(), NEARBY, 40),
        (favourites[:12].copy(), OWN_PLACES, 40),
    ):
        for origin in origins:
            first, end = span(crowd.by_origin, origin, until)
            for row in crowd.by_origin.rows[max(first, end - depth) : end]:
                if crowd.user[row] != moment.user:
                    votes[pooled(crowd.place[row], slot, pool), source] += 1 / np.sqrt(
                        min(end - first, depth)
                    )
    for neighbour in places.neighbours[last]:
        pooled(neighbour, slot, pool)
    for favourite in favourites[:12]:
        for neighbour in places.neighbours[favourite, :10]:
            pooled(neighbour, slot, pool)
    _peer_votes(moment, crowd, favourites, slot, pool, votes)
    end = np.searchsorted(crowd.time, until)
    for row in range(max(0, end - 300), end):
        votes[pooled(crowd.place[row], slot, pool), TRENDING] += 1


@compiled
def _peer_votes(
    moment: Moment, crowd: CrowdArrays, favourites: Ints, slot: Ints, pool: Ints, votes: Floats
) -> None:
    """Peers share the user's places; a place with few visitors says more than a station does."""
    users, shares = np.empty(30 * 40, np.int32), np.empty(30 * 40, np.float64)
    found = 0
    for favourite in favourites[:30]:
        first, end = span(crowd.by_place, favourite, moment.until)
        start = found
        for row in crowd.by_place.rows[max(first, end - 40) : end]:
            user = crowd.user[row]
            if user != moment.user and not _holds(users[start:found], user):
                users[found] = user
                shares[found] = 1 / np.sqrt(1 + crowd.visitors[crowd.by_place.rows[end - 1]])
                found += 1
    peers, likeness = np.empty(found, np.int32), np.zeros(found)
    distinct = 0
    for i in np.argsort(users[:found], kind="mergesort"):
        if distinct == 0 or peers[distinct - 1] != users[i]:
            peers[distinct] = users[i]
            distinct += 1
        likeness[distinct - 1] += shares[i]
    for i in np.argsort(-likeness[:distinct], kind="mergesort")[:20]:
        first, end = span(crowd.by_user, peers[i], moment.until)
        for row in crowd.by_user.rows[max(first, end - 100) : end]:
            at = pooled(crowd.place[row], slot, pool)
            votes[at, PEERS] += likeness[i] ** 2 * (1.0 if crowd.first_visit[row] else 0.2)
            votes[at, PEERS_NOW] += likeness[i] * bell((moment.now - crowd.time[row]) / HOUR, 3.0)


@leaf
def _holds(values: Ints, wanted: int) -> bool:
    for value in values:  # noqa: SIM110 (numba compiles no generator)
        if value == wanted:
            return True
    return False


@compiled
def promise(
    moment: Moment, places: Places, crowd: CrowdArrays, pool: Ints, votes: Floats
) -> NDArray[np.float64]:
    """A rough score that decides which new places get the full features."""
    last = moment.place[-1]
    minutes = (moment.now - moment.time[-1]) / 60 if moment.time_given else 120.0
    hurry = 1 / (1 + minutes / 180)
    scores = np.empty(len(pool))
    for i, place in enumerate(pool):
        vote = votes[i]
        first, end = span(crowd.by_place, place, moment.until)
        visitors = crowd.visitors[crowd.by_place.rows[end - 1]] if end > first else 0
        support = (
            0.1 + 0.5 * vote[TRIPS] + vote[ALIKE] + 0.5 * vote[REVERSE] + vote[EARLIER] + 0.5 * vote[NEARBY]
        )
        support += 0.5 * vote[OWN_PLACES] + 0.5 * vote[PEERS] + 5 * vote[PEERS_NOW] + 0.15 * vote[TRENDING]
        distance = km(places.points, place, last)
        scores[i] = np.log(support) + 0.3 * np.log1p(visitors) - (0.2 + hurry) * np.log(0.1 + distance)
    return scores
