"""Each query's candidates, and the features of any place for that query."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.query import Places, Query
from poi_dagster.errors import PoiError
from poi_dagster.features.arrays import (
    FAVOURITES,
    HISTORY,
    POOL_LIMIT,
    VISITS,
    CatalogArrays,
    Favourites,
    Floats,
    Habits,
    Peers,
    Pool,
    Votes,
)
from poi_dagster.features.declaring import record_type
from poi_dagster.features.discovery import RING, RINGS, Surroundings
from poi_dagster.features.lists import NO_TARGET, Asked, Lists, fill_lists
from poi_dagster.features.of_place import CATEGORY_COUNTS
from poi_dagster.features.recipes import Recipe
from poi_dagster.features.rhythms import BUSY_SPOTS, KIND, ROUTINE, Rhythms
from poi_dagster.features.sources import VOTES
from poi_dagster.features.table import BY_CATEGORY, FEATURES, ROW, Scratch
from poi_dagster.features.visit_weights import WEIGHTS

NO_PLACES = np.empty(0, np.int32)
_COLUMN = {name: column for column, name in enumerate(FEATURES)}
_EVERY_COLUMN = np.arange(len(FEATURES))
_of_thread = threading.local()


def columns_of(names: Iterable[str]) -> NDArray[np.intp]:
    """Where the named features are in a table of features."""
    try:
        return np.array([_COLUMN[name] for name in names], np.intp)
    except KeyError as name:
        raise PoiError(f"This model reads the feature {name}, which this release lacks; upgrade.") from None


def candidate_lists(
    queries: Sequence[Query],
    recipe: Recipe,
    columns: NDArray[np.intp] = _EVERY_COLUMN,
    given: Sequence[Places] | None = None,
    kept: NDArray[np.bool_] | None = None,
    targets: Sequence[int] | None = None,
) -> Lists:
    """The places worth scoring for each query. With no history there are none, and every feature is zero.

    Args:
        queries: They must share one crowd.
        recipe: How the candidates are chosen.
        columns: Which features to give, as from `columns_of`.
        given: For each query, more places to list.
        kept: As [query, rank], which candidates to list. By default, all.
        targets: For training. Each is listed whatever `kept` says, and if it is no candidate, its list is empty.
    """
    catalog, crowd, count = queries[0].catalog, queries[0].crowd, len(queries)
    histories, given = [query.history for query in queries], given or [NO_PLACES] * count
    kept = np.ones((count, recipe.own + recipe.new), bool) if kept is None else kept
    facts = [
        (
            *(min(len(q.history), HISTORY), len(places), target, q.as_of, q.local_now, q.time_given),
            *(crowd.user_code(q.user_id), q.crowd_until, q.filter.guarded),
        )
        for q, places, target in zip(queries, given, targets or [NO_TARGET] * count, strict=True)
    ]
    asked = Asked(
        place=np.concatenate([history.place[-HISTORY:] for history in histories]),
        time=np.concatenate([history.time[-HISTORY:] for history in histories]),
        local=np.concatenate([history.local[-HISTORY:] for history in histories]),
        given=np.concatenate(given, dtype=np.int32),
        facts=np.array(facts, np.int64),
        kept=kept,
    )
    arrays = CatalogArrays(
        points=catalog.points,
        category=catalog.category_codes,
        neighbours=catalog.neighbours(asked.place),
        listed=catalog.listed,
        has_public_category=catalog.has_public_category,
        private=catalog.private,
        closed=catalog.closed,
    )
    room, ranked = np.count_nonzero(kept) + len(asked.given) + count, np.empty(kept.shape[1], np.int32)
    places, ranks = np.empty((2, room), np.int32)
    out = Lists(places, ranks, np.zeros((room, len(columns)), np.float32), np.empty(count, np.int64))
    scratch = _thread_scratch(max(len(catalog), len(crowd.arrays.by_user.starts)), catalog.category_count)
    fill_lists(
        asked,
        arrays,
        crowd.arrays,
        scratch,
        recipe.rough_score == "visitors",
        recipe.own,
        ranked,
        columns,
        out,
    )
    end = sum(out.sizes.tolist())
    return Lists(places[:end], ranks[:end], out.features[:end], out.sizes)


@dataclass(frozen=True, slots=True)
class Candidates:
    places: Places
    features: Floats
    """One row per place, one column per name in `FEATURES`."""


def candidates(query: Query, recipe: Recipe, given: Places = NO_PLACES) -> Candidates:
    """Those that `recipe` finds, the user's own and then new ones, and after them the other `given` places."""
    found = candidate_lists([query], recipe, given=[given])
    return Candidates(found.places, found.features)


def _thread_scratch(size: int, categories: int) -> Scratch:
    scratch = getattr(_of_thread, "scratch", None)
    if scratch is None or len(scratch.hints) < size or len(scratch.category_counts) < categories:
        scratch = _of_thread.scratch = _scratch(size + size // 8, categories)
    return scratch


def _scratch(size: int, categories: int) -> Scratch:
    """For a city with at most `size` places, and as many users."""

    def pool() -> Pool:
        return Pool(np.zeros(size, np.int32), np.zeros(POOL_LIMIT, np.int32))

    def table(rows: int, names: dict[str, str]) -> tuple[NDArray[np.void], Floats]:
        values = np.zeros((rows, len(names)), np.float32)
        return values.view(record_type(names))[:, 0], values

    def users(best: int) -> Peers:
        return Peers(
            pool(), np.zeros(POOL_LIMIT, np.float32), np.zeros(POOL_LIMIT, np.int32), np.zeros(best, np.int32)
        )

    weights, weight_values = table(1, WEIGHTS.sentences)
    row = np.zeros(1, ROW)
    return Scratch(
        pool=pool(),
        habits=Habits(
            *table(HISTORY + 1, WEIGHTS.sentences), np.zeros(HISTORY + 1, VISITS), weights, weight_values[0]
        ),
        votes=Votes(*table(POOL_LIMIT, VOTES.sentences)),
        peers=users(20),
        companions=users(10),
        scores=np.zeros(POOL_LIMIT, np.float32),
        favourites=np.zeros(HISTORY, np.int32),
        columns=Favourites(
            np.zeros(FAVOURITES, np.int32), np.zeros((3, FAVOURITES)), np.zeros((5, FAVOURITES), np.float32)
        ),
        hints=np.zeros(size, np.int32),
        keys=np.zeros((4, POOL_LIMIT), np.int64),
        category_totals=np.zeros((categories, len(BY_CATEGORY)), np.float32),
        category_counts=np.zeros(categories, CATEGORY_COUNTS),
        around=Surroundings(np.zeros(RINGS, RING), np.zeros(24, np.float32)),
        rhythms=Rhythms(
            np.zeros(HISTORY + 1, ROUTINE), np.zeros(categories, KIND), np.zeros((3, BUSY_SPOTS))
        ),
        row=row,
        row_values=row.view(np.float32),
    )
