"""Every feature, and the compiled steps that fill a table of them.

No feature is an id, so a model carries over to other cities. A stored model reads features by name, so
a feature's values must never change: give a changed one a new name.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import compiled
from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.features import discovery, of_place, of_query, recipes, rhythms, sources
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
    rows_before_hinted,
    select_best,
)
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
_SUMS, _SHARES, _CATEGORIES, _VOTES, _PLACE, _ = (
    list(FEATURES).index(next(iter(block))) for block in _BLOCKS.values()
)
"""The first column of each block."""
_CATEGORY_WEIGHTS = np.array([list(_WEIGHTS).index(name) for name in BY_CATEGORY])


class Scratch(NamedTuple):
    """One thread's working space."""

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
    keys: NDArray[np.int64]
    """[4, position]: room for `recipes.fill_new`."""
    category_totals: Floats
    """[category, weight in `BY_CATEGORY`]"""
    category_counts: Records
    """Of type `CATEGORY_COUNTS`, indexed by category."""
    around: discovery.Surroundings
    rhythms: rhythms.Rhythms
    row: Records
    """One record of type `ROW`: the features of the place being read."""
    row_values: Floats
    """`row` as [feature]."""


@compiled
def fill_pool(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_visitors: bool,
    own: Ints,
    new: Ints,
) -> int:
    """Fills `own` and `new` with the likeliest places of each kind, then -1. Returns how many the user has been to.

    `by_visitors` is whether the rough score is `visitors`, and not `trips`.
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
    for i in range(len(own)):
        own[i] = pool.members[favourites[i]] if i < visited else -1

    sources.add_trips(query, catalog, crowd, favourites, pool, votes.records)
    sources.find_peers(query, crowd, favourites, pool, scratch.peers)
    sources.add_visits(query, crowd, scratch.peers, pool, votes.records)
    if by_visitors:
        discovery.add_covisits(query, crowd, pool, votes.records)
        discovery.add_companions(query, crowd, scratch.companions, pool, votes.records)
    if len(new):
        recipes.fill_new(
            query,
            catalog,
            crowd,
            pool,
            votes.records,
            by_visitors,
            visited + 1,
            scratch.hints,
            scores,
            scratch.keys,
            new,
        )
    return visited


@compiled
def prepare_rows(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_visitors: bool,
    visited: int,
) -> int:
    """After `fill_pool`, works out what all the query's rows share. Returns how many trips the categories count."""
    pool, habits, counts, out = scratch.pool, scratch.habits, scratch.category_counts, scratch.row[0]
    _as_columns(catalog, pool, habits.totals, scratch.favourites[: min(visited, FAVOURITES)], scratch.columns)
    for k in range(len(scratch.row_values)):
        scratch.row_values[k] = 0
    for category in range(len(counts)):
        count = counts[category]
        count.places = count.trips = count.city = count.city_at_hour = 0
        for k in range(len(_CATEGORY_WEIGHTS)):
            scratch.category_totals[category, k] = 0
    trips = rows_before(crowd.by_origin_category, catalog.category[query.place[-1]], query.until)[-300:]
    for trip in trips:
        counts[catalog.category[trip.place]].trips += 1
    for at in range(1, visited + 1):
        category = catalog.category[pool.members[at]]
        counts[category].places += 1
        for k in range(len(_CATEGORY_WEIGHTS)):
            scratch.category_totals[category, k] += habits.total_values[at, _CATEGORY_WEIGHTS[k]]
    of_query.user(query, pool.position, visited, habits, out)
    of_query.moment(query, catalog, crowd, scratch.columns.places[0], out)
    if by_visitors:
        discovery.survey(query, catalog, crowd, pool.position, habits.visits, scratch.around, counts, out)
        rhythms.read_routines(query, catalog, pool.position, visited, scratch.rhythms)
        rhythms.read_city(query, catalog, crowd, scratch.around.hours, scratch.rhythms)
        rhythms.stay(query, catalog, crowd, scratch.columns.places, out)
    return len(trips)


@compiled
def fill_row(
    query: QueryArrays,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_visitors: bool,
    visited: int,
    trips: int,
    place: int,
) -> None:
    """After `prepare_rows`, writes the place's features to `scratch.row`. It need not be a candidate."""
    habits, out, at, category = (
        scratch.habits,
        scratch.row[0],
        scratch.pool.position[place],
        catalog.category[place],
    )
    own_at, counts = at if at <= visited else 0, scratch.category_counts[category]
    _scaled(
        habits.total_values,
        own_at,
        scratch.category_totals[category],
        scratch.votes.values[at],
        scratch.row_values,
    )
    of_place.own_visits(query, habits, own_at, out)
    of_place.distances(query, catalog, habits.totals, scratch.columns, place, out)
    of_place.category(category == catalog.category[query.place[-1]], counts, trips, out)
    visits = rows_before_hinted(crowd.by_place, place, query.until, scratch.hints)
    of_place.crowd_visits(query, visits, place, out)
    if by_visitors:
        discovery.against_city(km(catalog.points, place, query.place[-1]), scratch.around.rings, counts, out)
        discovery.near_own(catalog, habits.totals, scratch.columns, place, out)
        discovery.visitors(query, catalog, visits, scratch.peers, scratch.around.hours, out)
        rhythms.routine(scratch.rhythms.routines[own_at], scratch.rhythms.kinds[category], out)
        rhythms.guests(query, catalog, visits, scratch.companions, scratch.rhythms.busy, place, out)


@compiled
def _as_columns(
    catalog: CatalogArrays, pool: Pool, totals: Records, positions: Ints, out: Favourites
) -> None:
    for i in range(FAVOURITES):
        at = positions[min(i, len(positions) - 1)]
        own, column = totals[at], out.totals[:, i]
        out.places[i] = pool.members[at] if i < len(positions) else -1
        for axis in range(3):
            out.points[axis, i] = catalog.points[pool.members[at], axis]
        column[RECENT_12], column[RECENT_50], column[RECENT_200] = (
            own.recent_12,
            own.recent_50,
            own.recent_200,
        )
        column[AT_HOUR], column[ALL_ALIKE] = own.hour, own.all_alike


@compiled
def _scaled(totals: Floats, at: int, of_category: Floats, votes: Floats, row: Floats) -> None:
    """Sums and votes as log(1 + 4x), and shares as their square roots. `at` is 0 for a new place."""
    for k in range(_PLACE):
        row[k] = 0
    for k in range(totals.shape[1] if at else 0):
        if totals[at, k] > 1e-9:
            row[_SUMS + k] = ln(1.0 + 4 * totals[at, k])
            row[_SHARES + k] = np.sqrt(totals[at, k] / (totals[0, k] + np.float32(0.02)))
    for k in range(len(_CATEGORY_WEIGHTS)):
        row[_CATEGORIES + k] = np.sqrt(of_category[k] / (totals[0, _CATEGORY_WEIGHTS[k]] + np.float32(0.02)))
    for k in range(len(votes)):
        if votes[k]:
            row[_VOTES + k] = ln(1.0 + 4 * votes[k])
