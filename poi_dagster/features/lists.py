"""The compiled loop over a batch of queries. Python would take as long to call each step as the step takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python, index
from poi_dagster.data.crowd import CrowdArrays
from poi_dagster.features.arrays import CatalogArrays, Floats, Ints, QueryArrays
from poi_dagster.features.table import Scratch, fill_pool, fill_row, prepare_rows

GIVEN, NO_TARGET = -1, -2
"""The rank of a place that is listed only because it was given, and the target of a query that has none."""


class Asked(NamedTuple):
    """Queries, with their histories end to end, and the places that they are given likewise."""

    place: Ints
    time: NDArray[np.int64]
    local: NDArray[np.int64]
    given: Ints
    facts: NDArray[np.int64]
    """For each query: the sizes of its history and of its given places, its target, and the rest of `QueryArrays`."""
    kept: NDArray[np.bool_]
    """[query, rank]: which candidates to list."""


class Lists(NamedTuple):
    """Each query's candidates, and then its other given places, end to end."""

    places: Ints
    ranks: Ints
    """From 0 for the user's own places, likeliest first, and from the recipe's `own` for new ones. Or `GIVEN`."""
    features: Floats
    """[place, feature]"""
    sizes: NDArray[np.int64]


@called_from_python
def fill_lists(
    asked: Asked,
    catalog: CatalogArrays,
    crowd: CrowdArrays,
    scratch: Scratch,
    by_visitors: bool,
    own: int,
    ranked: Ints,
    columns: NDArray[np.intp],
    out: Lists,
) -> None:
    """`ranked` has room for the `own` places and the new ones. `columns` picks the features."""
    visits = given = end = 0
    for number in range(len(asked.facts)):
        facts, start = asked.facts[number], end
        history, target = slice(visits, visits + facts[0]), facts[2]
        query = QueryArrays(
            asked.place[history], asked.time[history], asked.local[history],
            facts[3], facts[4], facts[5] != 0, facts[6], facts[7], facts[8] != 0,
        )  # fmt: skip
        visited, has_target = 0, target == NO_TARGET
        if facts[0]:
            visited = fill_pool(query, catalog, crowd, scratch, by_visitors, ranked[:own], ranked[own:])
            for rank in range(len(ranked)):
                if ranked[rank] >= 0 and (asked.kept[number, rank] or ranked[rank] == target):
                    out.places[end], out.ranks[end], end = ranked[rank], rank, end + 1
                    has_target |= ranked[rank] == target
        candidates = out.places[start:end]
        for place in asked.given[given : given + facts[1]]:
            is_listed = False
            for i in range(len(candidates)):
                is_listed |= candidates[i] == place
            if not is_listed:
                out.places[end], out.ranks[end], end = place, GIVEN, end + 1
        end = end if has_target else start
        out.sizes[number], visits, given = end - start, visits + facts[0], given + facts[1]
        if visited and end > start:
            trips = prepare_rows(query, catalog, crowd, scratch, by_visitors, visited)
            for row in range(start, end):
                fill_row(query, catalog, crowd, scratch, by_visitors, visited, trips, out.places[row])
                for k in range(len(columns)):
                    out.features[row, k] = scratch.row_values[index(columns[k])]
