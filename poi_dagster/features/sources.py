"""Fills the pool with places from the neighbourhood, trips and similar users. Each source votes for its places.

A trip is two check-ins in a row by one user within a day, and "here" is the place of the last check-in.
"""

import numpy as np

from poi_dagster.common.compiling import compiled
from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.data.visits import HOUR
from poi_dagster.features.arrays import (
    CatalogArrays,
    Ints,
    Peers,
    Pool,
    QueryArrays,
    Records,
    add,
    rows_before,
    select_best,
)
from poi_dagster.features.declaring import FeatureGroup
from poi_dagster.features.maths import bell, log_minutes

VOTES = FeatureGroup()
_HALF_A_DAY = np.log1p(12 * 60)


@VOTES.computes
def add_trips(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    favourites: Ints,
    pool: Pool,
    votes: Records,
) -> None:
    """`favourites` are the user's likeliest places, as pool positions. Neighbours join with no vote."""
    last, until, gap_now = query.place[-1], query.until, log_minutes(query.now - query.time[-1])
    for row in rows_before(crowd.by_origin, last, until)[-300:]:
        if row.user != query.user:
            out = votes[add(pool, row.place)]
            out.trips += 1
            """others' last 300 trips from here"""
            out.trips_alike += bell(row.gap - gap_now, 1.5) if query.time_given else row.is_first_visit
            """those trips with a gap like this one or, with no time given, those to a new place"""
    for row in rows_before(crowd.by_place, last, until)[-200:]:
        if row.gap < _HALF_A_DAY and row.user != query.user:
            votes[add(pool, row.origin)].trips_reverse += 1
            """others' trips from the place to here, within 12 hours"""
    for origin in query.place[-4:-1]:
        rows = rows_before(crowd.by_origin, origin, until)[-100:]
        for row in rows:
            if row.user != query.user:
                votes[add(pool, row.place)].trips_earlier += 1 / np.sqrt(len(rows))
                """others' trips from the three places before the last"""
    for origin in catalog.neighbours[last, :12]:
        rows = rows_before(crowd.by_origin, origin, until)[-40:]
        for row in rows:
            if row.user != query.user:
                votes[add(pool, row.place)].trips_nearby += 1 / np.sqrt(len(rows))
                """others' trips from the 12 places nearest here"""
    for neighbour in catalog.neighbours[last]:
        add(pool, neighbour)
    for favourite in favourites[:12]:
        rows = rows_before(crowd.by_origin, pool.members[favourite], until)[-40:]
        for row in rows:
            if row.user != query.user:
                votes[add(pool, row.place)].trips_own_places += 1 / np.sqrt(len(rows))
                """others' trips from the user's 12 likeliest places"""
        for neighbour in catalog.neighbours[pool.members[favourite], :10]:
            add(pool, neighbour)


@compiled
def find_peers(query: QueryArrays, crowd: CrowdArrays, favourites: Ints, pool: Pool, peers: Peers) -> None:
    """Peers share the user's places; a place with few visitors says more than a station does."""
    for favourite in favourites[:30]:
        rows = rows_before(crowd.by_place, pool.members[favourite], query.until)[-40:]
        share = 1 / np.sqrt(1 + rows[-1].visitors) if len(rows) else 0.0
        for row in rows:
            if row.user != query.user:
                is_new = peers.pool.position[row.user] == 0
                peer = add(peers.pool, row.user)
                if is_new or peers.counted_for[peer] != favourite:
                    peers.likeness[peer] = share + (0 if is_new else peers.likeness[peer])
                    peers.counted_for[peer] = favourite


@VOTES.computes
def add_visits(query: QueryArrays, crowd: CrowdArrays, peers: Peers, pool: Pool, votes: Records) -> None:
    count = select_best(peers.likeness, np.int64(1), np.int64(peers.pool.members[0]), peers.best)
    for peer in peers.best[:count]:
        for row in rows_before(crowd.by_user, peers.pool.members[peer], query.until)[-100:]:
            out = votes[add(pool, row.place)]
            out.peers += peers.likeness[peer] ** 2 * (1.0 if row.is_first_visit else 0.2)
            """the last 100 check-ins of the 20 most similar users"""
            out.peers_now += peers.likeness[peer] * bell((query.now - row.time) / HOUR, 3.0)
            """those users' check-ins in the last few hours"""
    for row in rows_before(crowd.everyone, np.int32(0), query.until)[-300:]:
        votes[add(pool, row.place)].trending += 1
        """the city's last 300 check-ins"""
