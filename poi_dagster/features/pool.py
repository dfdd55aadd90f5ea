"""A query's candidates, and the features of any place for that query."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.query import Places, Query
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
    QueryArrays,
    Votes,
)
from poi_dagster.features.declaring import record_type
from poi_dagster.features.discovery import RING, RINGS, Surroundings
from poi_dagster.features.of_place import CATEGORY_COUNTS
from poi_dagster.features.recipes import Recipe
from poi_dagster.features.sources import VOTES
from poi_dagster.features.table import BY_CATEGORY, FEATURES, ROW, Categories, Scratch, fill_pool, fill_table
from poi_dagster.features.visit_weights import WEIGHTS

NO_PLACES = np.empty(0, np.int32)
_COLUMN = {name: column for column, name in enumerate(FEATURES)}
_of_thread = threading.local()


def columns_of(names: Iterable[str]) -> NDArray[np.intp]:
    """Where the named features are in a table of features."""
    try:
        return np.array([_COLUMN[name] for name in names], np.intp)
    except KeyError as name:
        raise PoiError(f"This model reads the feature {name}, which this release lacks; upgrade.") from None


class CandidatePool:
    """The places worth scoring for one query. With no history there are none, and every feature is zero."""

    def __init__(self, query: Query, recipe: Recipe) -> None:
        history, catalog, crowd = query.history[-HISTORY:], query.catalog, query.crowd
        self._query, self._recipe = query, recipe
        self._by_visitors = recipe.rough_score == "visitors"
        self._arrays = (
            QueryArrays(
                place=history.place,
                time=history.time,
                local=history.local,
                now=query.as_of,
                local_now=query.local_now,
                time_given=query.time_given,
                user=crowd.user_code(query.user_id),
                until=query.crowd_until,
                guarded=query.filter.guarded,
            ),
            CatalogArrays(
                points=catalog.points,
                category=catalog.category_codes,
                neighbours=catalog.neighbours,
                listed=catalog.listed,
                has_public_category=catalog.has_public_category,
                private=catalog.private,
                closed=catalog.closed,
            ),
            crowd.arrays,
        )
        self.own, self.new = self._fill() if len(history) else (NO_PLACES, NO_PLACES)
        """Places that the user has visited, and places that are new to them. Each is likeliest first."""

    def features(self, places: Places) -> Floats:
        """[place, feature], with a column for each name in `FEATURES`. The places need not be candidates."""
        values = np.zeros((len(places), len(FEATURES)), np.float32)
        if len(places) and len(self._query.history):
            if getattr(_of_thread, "filled_for", None) is not self._arrays[0]:
                self._fill()
            count = self._query.catalog.category_count
            categories = Categories(
                np.zeros((count, len(BY_CATEGORY)), np.float32), np.zeros(count, CATEGORY_COUNTS)
            )
            around = Surroundings(np.zeros(RINGS, RING), np.zeros(24, np.float32))
            places, rows = np.array(places, np.int32), np.frombuffer(values, ROW)
            fill_table(
                *self._arrays,
                _of_thread.scratch,
                self._by_visitors,
                self._visited,
                categories,
                around,
                places,
                rows,
                values,
            )
        return values

    def _fill(self) -> tuple[Places, Places]:
        size = max(len(self._query.catalog), len(self._arrays[2].by_user.starts))
        if not hasattr(_of_thread, "scratch") or len(_of_thread.scratch.pool.position) < size:
            _of_thread.scratch = _scratch(size)
        own = np.empty(min(self._recipe.own, HISTORY), np.int32)
        keys = np.empty(POOL_LIMIT if self._recipe.new else 0, np.int64)
        scratch, _of_thread.filled_for = _of_thread.scratch, self._arrays[0]
        self._visited, count = fill_pool(*self._arrays, scratch, self._by_visitors, own, keys)
        keys[:count].sort()
        return own[: self._visited], scratch.pool.members[keys[: min(count, self._recipe.new)] % POOL_LIMIT]


@dataclass(frozen=True, slots=True)
class Candidates:
    places: Places
    features: Floats
    """One row per place, one column per name in `FEATURES`."""


def candidates(query: Query, recipe: Recipe, given: Places = NO_PLACES) -> Candidates:
    """The `given` places, then the other candidates that `recipe` finds: the user's own, then new ones."""
    pool = CandidatePool(query, recipe)
    places = np.concatenate([pool.own, pool.new])
    if len(given):
        places = np.concatenate([given, places[(places[:, None] != given).all(axis=1)]], dtype=np.int32)
    return Candidates(places, pool.features(places))


def _scratch(size: int) -> Scratch:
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
    )
