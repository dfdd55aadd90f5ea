"""Rough scores, which decide the new places that get full features."""

from dataclasses import dataclass
from typing import Literal

from poi_dagster.checkins.crowd import CrowdArrays
from poi_dagster.features.arrays import CatalogArrays, Floats, Pool, QueryArrays, Records, rows_before
from poi_dagster.features.compiling import compiled
from poi_dagster.features.maths import km, ln

RoughScore = Literal["trips"]
"""A stored model names the one that it was trained with, so none may change. Add another instead."""
BARRED = -1e9
"""The rough score of a place that may not be offered."""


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
def score_by_trips(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    pool: Pool,
    votes: Records,
    first: int,
    scores: Floats,
) -> None:
    """Votes over distance, for the pool positions from `first`. Distance counts for more after a short gap."""
    minutes = (query.now - query.time[-1]) / 60 + (0 if query.time_given else 120)
    distance_weight = 0.2 + 1 / (1 + minutes / 180)
    for at in range(first, pool.members[0] + 1):
        if query.guarded and not _is_public(query, catalog, crowd, pool.members[at]):
            scores[at] = BARRED
            continue
        vote = votes[at]
        support = 0.1 + vote.trips_alike + vote.trips_earlier + 5 * vote.peers_now + 0.15 * vote.trending
        support += 0.5 * (
            vote.trips + vote.trips_reverse + vote.trips_nearby + vote.trips_own_places + vote.peers
        )
        distance = km(catalog.points, pool.members[at], query.place[-1])
        scores[at] = ln(support) - distance_weight * ln(0.1 + distance)


@compiled
def _is_public(query: QueryArrays, catalog: CatalogArrays, crowd: CrowdArrays, place: int) -> bool:
    """`Crowd.is_public` for one place, which must also be open."""
    if catalog.private[place] or catalog.closed[place]:
        return False
    rows = rows_before(crowd.by_place, place, query.until)
    return catalog.listed[place] or (len(rows) > 0 and rows[-1].is_shared)
