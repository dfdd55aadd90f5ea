"""Every feature, and the compiled steps that fill a table of them.

No feature is an id, so a model carries over to other cities. A stored model reads features by name, so
a feature's values must never change: give a changed one a new name.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.crowd import CrowdArrays
from poi_dagster.features import discovery, of_place, of_query, recipes, sources
from poi_dagster.features.arrays import (
    ALL_ALIKE,
    AT_HOUR,
    FAVOURITES,
    RECENT_12,
    RECENT_50,
    RECENT_200,
    CatalogArrays,
    Favourites,
    Floats,
    Habits,
    Ints,
    Peers,
    Pool,
    QueryArrays,
    Records,
    Votes,
    add,
    clear,
    rows_before,
    select_best,
)
from poi_dagster.features.compiling import called_from_python, compiled
from poi_dagster.features.declaring import joined, record_type
from poi_dagster.features.maths import km, ln
from poi_dagster.features.visit_weights import WEIGHTS, sum_weights

BY_CATEGORY = ("visits", "recent_50", "hour", "hour_day_type", "after_category", "gap", "today", "ends_day")
"""The visit weights that are also summed by category."""
_WEIGHTS = WEIGHTS.sentences
_BLOCKS = {
    "sums": {
        f"{name}_sum": f"Log of the user's visits, counting those {how}." for name, how in _WEIGHTS.items()
    },
    "shares": {
        f"{name}_share": f"Root of its share of the user's visits, counting those {how}."
        for name, how in _WEIGHTS.items()
    },
    "categories": {
        f"category_{name}": f"Root of its category's share of the user's visits, counting those {_WEIGHTS[name]}."
        for name in BY_CATEGORY
    },
    "votes": {name: f"Log of its votes from {source}." for name, source in sources.VOTES.sentences.items()},
    "place": of_place.OF_PLACE.sentences,
    "query": of_query.OF_QUERY.sentences,
}
FEATURES = joined(feature for block in _BLOCKS.values() for feature in block.items())
"""Each feature's sentence by name, in the order of the table's columns."""
ROW = record_type(FEATURES)
_SUMS, _SHARES, _CATEGORIES, _VOTES, _, _QUERY = (
    list(FEATURES).index(next(iter(block))) for block in _BLOCKS.values()
)
"""The first column of each block."""
_CATEGORY_WEIGHTS = np.array([list(_WEIGHTS).index(name) for name in BY_CATEGORY])


class Scratch(NamedTuple):
    """One thread's working space. It holds what `fill_pool` found until that is next called."""

    pool: Pool
    habits: Habits
    votes: Votes
    peers: Peers
    companions: Peers
    scores: Floats
    """Indexed by pool position."""
    favourites: Ints
    """The positions of the user's own places, likeliest first."""
    columns: Favourites
    hints: Ints
    """For `rows_before_hinted`, indexed by place."""


class Categories(NamedTuple):
    """Indexed by category, and all zeros to begin with."""

    totals: Floats
    """[category, weight in `BY_CATEGORY`]"""
    counts: Records
    """Of type `CATEGORY_COUNTS`."""


@called_from_python
def fill_pool(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_visitors: bool,
    own: Ints,
    keys: NDArray[np.int64],
) -> tuple[int, int]:
    """Fills `own` with the user's likeliest places, and `keys`, unless it is empty, as `rank_keys` does.

    `by_visitors` is whether the rough score is `visitors`, and not `trips`. Returns how many places the user
    has been to, and how many keys there are.
    """
    pool, totals, scores, votes = scratch.pool, scratch.habits.totals, scratch.scores, scratch.votes
    for at in range(pool.members[0] + 1):
        for k in range(votes.values.shape[1]):
            votes.values[at, k] = 0
    clear(pool)
    clear(scratch.peers.pool)
    clear(scratch.companions.pool)
    for j in range(len(query.place) - 1, -1, -1):
        add(pool, query.place[j])
    visited: Any = np.int64(pool.members[0])
    sum_weights(query, catalog, pool.position, visited, scratch.habits)
    for at in range(1, visited + 1):
        scores[at] = totals[at].recent_50 + 0.3 * totals[at].recent_200 + 3 * totals[at].all_alike
    favourites = scratch.favourites[: max(len(own), FAVOURITES)]
    favourites = favourites[: select_best(scores, np.int64(1), visited, favourites)]
    for i in range(min(len(own), visited)):
        own[i] = pool.members[favourites[i]]

    sources.add_trips(query, catalog, crowd, favourites, pool, votes.records)
    sources.find_peers(query, crowd, favourites, pool, scratch.peers)
    sources.add_visits(query, crowd, scratch.peers, pool, votes.records)
    if by_visitors:
        discovery.add_covisits(query, crowd, pool, votes.records)
        discovery.add_companions(query, crowd, scratch.companions, pool, votes.records)
    count = 0
    if len(keys):
        count = recipes.rank_keys(
            query, catalog, crowd, pool, votes.records, by_visitors, visited + 1, scratch.hints, keys
        )
    return visited, count


@called_from_python
def fill_table(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_visitors: bool,
    visited: int,
    categories: Categories,
    around: discovery.Surroundings,
    places: Ints,
    rows: Records,
    values: Floats,
) -> None:
    """After `fill_pool`, writes a row for each of `places`. `rows` and `values` are views of one table of zeros."""
    pool, habits, last_category = scratch.pool, scratch.habits, catalog.category[query.place[-1]]
    favourites = scratch.columns
    _as_columns(catalog, pool, habits.totals, scratch.favourites[: min(visited, FAVOURITES)], favourites)
    trips = rows_before(crowd.by_origin_category, last_category, query.until)[-300:]
    for trip in trips:
        categories.counts[catalog.category[trip.place]].trips += 1
    for at in range(1, visited + 1):
        category = catalog.category[pool.members[at]]
        categories.counts[category].places += 1
        for k in range(len(_CATEGORY_WEIGHTS)):
            categories.totals[category, k] += habits.total_values[at, _CATEGORY_WEIGHTS[k]]
    of_query.user(query, pool.position, visited, habits, rows[0])
    of_query.moment(query, catalog, crowd, favourites.places[0], rows[0])
    if by_visitors:
        discovery.survey(
            query, catalog, crowd, pool.position, habits.visits, around, categories.counts, rows[0]
        )
    for i in range(len(places)):
        place, out, category = places[i], rows[i], catalog.category[places[i]]
        at = pool.position[place]
        own_at = at if at <= visited else 0
        _scaled(habits.total_values, own_at, categories.totals[category], scratch.votes.values[at], values[i])
        of_place.own_visits(query, habits, own_at, out)
        of_place.distances(query, catalog, habits.totals, favourites, place, out)
        of_place.category(category == last_category, categories.counts[category], len(trips), out)
        of_place.crowd_visits(query, crowd, place, out)
        if by_visitors:
            distance = km(catalog.points, place, query.place[-1])
            discovery.against_city(distance, around.rings, categories.counts[category], out)
            discovery.near_own(catalog, habits.totals, favourites, place, out)
            discovery.visitors(query, catalog, crowd, scratch.peers, around.hours, place, out)
        for k in range(_QUERY, values.shape[1]):
            values[i, k] = values[0, k]


@compiled
def _as_columns(catalog: CatalogArrays, pool: Pool, totals: Records, positions: Ints, out: Favourites) -> None:
    for i in range(FAVOURITES):
        at = positions[min(i, len(positions) - 1)]
        own, column = totals[at], out.totals[:, i]
        out.places[i] = pool.members[at] if i < len(positions) else -1
        for axis in range(3):
            out.points[axis, i] = catalog.points[pool.members[at], axis]
        column[RECENT_12], column[RECENT_50], column[RECENT_200] = own.recent_12, own.recent_50, own.recent_200
        column[AT_HOUR], column[ALL_ALIKE] = own.hour, own.all_alike


@compiled
def _scaled(totals: Floats, at: int, of_category: Floats, votes: Floats, row: Floats) -> None:
    """Sums and votes as log(1 + 4x), and shares as their square roots. `at` is 0 for a new place."""
    for k in range(totals.shape[1] if at else 0):
        if totals[at, k] > 1e-9:
            row[_SUMS + k] = ln(1.0 + 4 * totals[at, k])
            row[_SHARES + k] = np.sqrt(totals[at, k] / (totals[0, k] + np.float32(0.02)))
    for k in range(len(_CATEGORY_WEIGHTS)):
        row[_CATEGORIES + k] = np.sqrt(of_category[k] / (totals[0, _CATEGORY_WEIGHTS[k]] + np.float32(0.02)))
    for k in range(len(votes)):
        if votes[k]:
            row[_VOTES + k] = ln(1.0 + 4 * votes[k])
