"""Candidates and their features for a query, strictly as of that query."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.query import Query
from poi_dagster.ranking.kernels.describe import FEATURES, describe
from poi_dagster.ranking.kernels.shared import Moment, Places

FEATURE_HISTORY = 1000
"""Features read this many of the latest check-ins."""
COLUMN = {name: position for position, name in enumerate(FEATURES)}
NO_PLACES = np.empty(0, np.int32)
_scratch = threading.local()


@dataclass(frozen=True, slots=True)
class Candidates:
    places: NDArray[np.int32]
    features: NDArray[np.float32]
    """One row per place, one column per name in `FEATURES`."""


def candidates(query: Query, own: int, new: int, given: NDArray[np.int32] = NO_PLACES) -> Candidates:
    """The `given` places, then up to `own` that the user has visited and `new` that are new to them.

    With no history there is nothing to describe, and every feature is zero.
    """
    history, catalog, crowd = query.history[-FEATURE_HISTORY:], query.catalog, query.crowd
    if not len(history):
        return Candidates(given, np.zeros((len(given), len(FEATURES)), np.float32))
    if len(getattr(_scratch, "slots", ())) < len(catalog):
        _scratch.slots = np.zeros(len(catalog), np.int32)
    moment = Moment(
        history.place,
        history.time,
        history.local,
        query.as_of,
        query.local_now,
        query.time_given,
        crowd.user_code(query.user_id),
        query.crowd_until,
    )
    places = Places(catalog.points, catalog.category_codes, catalog.neighbours)
    return Candidates(
        *describe(moment, places, crowd.arrays, given.astype(np.int32), own, new, _scratch.slots)
    )
