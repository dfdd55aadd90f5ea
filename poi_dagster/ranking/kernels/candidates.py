"""Places worth scoring: the user's own, and new ones from the neighbourhood, trips and similar users."""

import numpy as np

from poi_dagster.checkins.crowd import CrowdArrays
from poi_dagster.checkins.visits import HOUR
from poi_dagster.ranking.kernels.shared import (
    Ints,
    Moment,
    Places,
    Scratch,
    before,
    bell,
    best_first,
    compiled,
    km,
    ln,
    log_minutes,
    numbered,
)

SOURCES = (
    *("trips", "trips_alike", "trips_earlier", "trips_reverse", "trips_nearby", "trips_own_places"),
    *("peers", "peers_now", "trending"),
)
TRIPS, ALIKE, EARLIER, REVERSE, NEARBY, OWN_PLACES, PEERS, PEERS_NOW, TRENDING = map(np.int64, range(9))
POOL_LIMIT = 8192
"""Above the most places, and the most users, that the bounded scans below can reach."""
BARRED = -1e9
"""The rough score of a place that may not be offered."""
HALF_A_DAY = np.log1p(12 * 60)


@compiled
def gather(moment: Moment, places: Places, crowd: CrowdArrays, favourites: Ints, scratch: Scratch) -> None:
    """Adds places to the pool, with each source's vote for them. `favourites` are numbers in the pool."""
    place, until, slot, pool, votes = moment.place, moment.until, scratch.slot, scratch.pool, scratch.votes
    last, gap_now = place[-1], log_minutes(moment.now - moment.time[-1])
    for row in before(crowd.by_origin, last, until)[-300:]:
        if row.user != moment.user:
            at = numbered(row.place, slot, pool)
            votes[at, TRIPS] += 1
            votes[at, ALIKE] += bell(row.gap - gap_now, 1.5) if moment.time_given else row.is_first_visit
    for row in before(crowd.by_place, last, until)[-200:]:
        if row.gap < HALF_A_DAY and row.user != moment.user:
            votes[numbered(row.origin, slot, pool), REVERSE] += 1
    for origin in place[-4:-1]:
        _trip_votes(moment, crowd, origin, EARLIER, scratch)
    for origin in places.neighbours[last, :12]:
        _trip_votes(moment, crowd, origin, NEARBY, scratch)
    for neighbour in places.neighbours[last]:
        numbered(neighbour, slot, pool)
    for favourite in favourites[:12]:
        _trip_votes(moment, crowd, pool[favourite], OWN_PLACES, scratch)
        for neighbour in places.neighbours[pool[favourite], :10]:
            numbered(neighbour, slot, pool)
    _peer_votes(moment, crowd, favourites, scratch)
    for row in before(crowd.everyone, np.int32(0), until)[-300:]:
        votes[numbered(row.place, slot, pool), TRENDING] += 1


@compiled
def _trip_votes(moment: Moment, crowd: CrowdArrays, origin: int, source: int, scratch: Scratch) -> None:
    rows = before(crowd.by_origin, origin, moment.until)[-100 if source == EARLIER else -40 :]
    share = 1 / np.sqrt(max(len(rows), 1))
    for row in rows:
        if row.user != moment.user:
            scratch.votes[numbered(row.place, scratch.slot, scratch.pool), source] += share


@compiled
def _peer_votes(moment: Moment, crowd: CrowdArrays, favourites: Ints, scratch: Scratch) -> None:
    """Peers share the user's places; a place with few visitors says more than a station does."""
    peers, likeness = scratch.peers, scratch.scores
    counted_for = scratch.order[-POOL_LIMIT:]
    for favourite in favourites[:30]:
        rows = before(crowd.by_place, scratch.pool[favourite], moment.until)[-40:]
        share = 1 / np.sqrt(1 + rows[-1].visitors) if len(rows) else 0.0
        for row in rows:
            if row.user != moment.user:
                is_new = scratch.peer_slot[row.user] == 0
                peer = numbered(row.user, scratch.peer_slot, peers)
                if is_new or counted_for[peer] != favourite:
                    likeness[peer], counted_for[peer] = share + (0 if is_new else likeness[peer]), favourite
    for peer in best_first(likeness, 1, peers[0], counted_for[:20]):
        for row in before(crowd.by_user, peers[peer], moment.until)[-100:]:
            at = numbered(row.place, scratch.slot, scratch.pool)
            scratch.votes[at, PEERS] += likeness[peer] ** 2 * (1.0 if row.is_first_visit else 0.2)
            scratch.votes[at, PEERS_NOW] += likeness[peer] * bell((moment.now - row.time) / HOUR, 3.0)
    for user in peers[1 : peers[0] + 1]:
        scratch.peer_slot[user] = 0
    peers[0] = 0


@compiled
def rate_promise(moment: Moment, places: Places, crowd: CrowdArrays, first: int, scratch: Scratch) -> None:
    """A rough score for the places numbered from `first`, which decides who gets the full features."""
    minutes = (moment.now - moment.time[-1]) / 60 + (0 if moment.time_given else 120)
    hurry = 1 / (1 + minutes / 180)
    for number in range(first, scratch.pool[0] + 1):
        if moment.guarded and not _is_public(moment, places, crowd, scratch.pool[number]):
            scratch.scores[number] = BARRED
            continue
        vote = scratch.votes[number]
        support = 0.1 + vote[ALIKE] + vote[EARLIER] + 5 * vote[PEERS_NOW] + 0.15 * vote[TRENDING]
        support += 0.5 * (vote[TRIPS] + vote[REVERSE] + vote[NEARBY] + vote[OWN_PLACES] + vote[PEERS])
        distance = km(places.points, scratch.pool[number], moment.place[-1])
        scratch.scores[number] = ln(support) - (0.2 + hurry) * ln(0.1 + distance)


@compiled
def _is_public(moment: Moment, places: Places, crowd: CrowdArrays, place: int) -> bool:
    """`Crowd.is_public` for one place, which must also be open."""
    if places.private[place] or places.closed[place]:
        return False
    rows = before(crowd.by_place, place, moment.until)
    return places.listed[place] or (len(rows) > 0 and rows[-1].is_shared)
