"""Candidates and their features for a query, strictly as of that query."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.query import Query
from poi_dagster.ranking.kernels.candidates import POOL_LIMIT, SOURCES
from poi_dagster.ranking.kernels.describe import CATEGORY_TRIPS, FEATURES, describe
from poi_dagster.ranking.kernels.habits import HISTORY, KERNELS
from poi_dagster.ranking.kernels.shared import Moment, Places, Scratch

COLUMN = {name: position for position, name in enumerate(FEATURES)}
NO_PLACES = np.empty(0, np.int32)
_of_thread = threading.local()


@dataclass(frozen=True, slots=True)
class Candidates:
    places: NDArray[np.int32]
    features: NDArray[np.float32]
    """One row per place, one column per name in `FEATURES`."""


def candidates(query: Query, own: int, new: int, given: NDArray[np.int32] = NO_PLACES) -> Candidates:
    """The `given` places, then up to `own` that the user has visited and `new` that are new to them.

    With no history there is nothing to describe, and every feature is zero.
    """
    history, catalog, crowd = query.history[-HISTORY:], query.catalog, query.crowd
    limits = len(given), min(own, HISTORY), min(new, POOL_LIMIT)
    chosen, features = (
        np.zeros(sum(limits) + 1, np.int32),
        np.zeros((sum(limits) + 1, len(FEATURES)), np.float32),
    )
    chosen[: len(given)], count = given, len(given)
    if len(history):
        moment = Moment(
            history.place,
            history.time,
            history.local,
            query.as_of,
            query.local_now,
            query.time_given,
            crowd.user_code(query.user_id),
            query.crowd_until,
            query.filter.guarded,
        )
        places = Places(
            catalog.points,
            catalog.category_codes,
            catalog.neighbours,
            catalog.listed,
            catalog.private,
            catalog.closed,
        )
        scratch = _scratch(max(len(catalog), len(crowd.arrays.by_user.starts)))
        by_category = np.zeros((catalog.category_count, CATEGORY_TRIPS + 1), np.float32)
        count = describe(moment, places, crowd.arrays, scratch, by_category, limits, chosen, features)
    return Candidates(chosen[:count], features[:count])


def _scratch(keys: int) -> Scratch:
    if not hasattr(_of_thread, "scratch") or len(_of_thread.scratch.slot) < keys:
        _of_thread.scratch = Scratch(
            slot=np.zeros(keys, np.int32),
            pool=np.zeros(POOL_LIMIT, np.int32),
            votes=np.zeros((POOL_LIMIT, len(SOURCES)), np.float32),
            sums=np.zeros((HISTORY + 1, len(KERNELS)), np.float32),
            visits=np.zeros((HISTORY + 1, 3), np.int64),
            peer_slot=np.zeros(keys, np.int32),
            peers=np.zeros(POOL_LIMIT, np.int32),
            scores=np.zeros(POOL_LIMIT, np.float32),
            order=np.zeros(HISTORY + POOL_LIMIT, np.int32),
        )
    return _of_thread.scratch
