"""Bounds on one person's weight, so that no heavy user or device decides for a city. docs/protocols.md lists them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.groups import nth_of
from poi_dagster.data.visits import DAY, Visits

MOST_A_DAY, MOST_A_DAY_AT_A_PLACE = 20, 3
"""How many of a person's check-ins join the crowd. Their own history keeps them all."""
MOST_VOTES = 3
"""How many of a person's visits to a place add to its popularity."""
LARGEST_SHARE, TIMES_THE_MEDIAN, ALWAYS_ALLOWED = 0.02, 4, 20
"""A person may have the largest of these three amounts of a set of queries."""


def joins_crowd(users: NDArray[np.integer], visits: Visits) -> NDArray[np.bool_]:
    """For check-ins in time order. Each value depends only on that user's earlier check-ins of the day (UTC)."""
    day = visits.time // DAY
    joins = nth_of(users, day, visits.place) <= MOST_A_DAY_AT_A_PLACE
    joins[joins] = nth_of(users[joins], day[joins]) <= MOST_A_DAY
    return joins


def weights(user_ids: pd.Series) -> NDArray[np.float64]:
    """1 for each row, or less for those of a user who has more than one person may."""
    users = pd.factorize(user_ids)[0]
    counts = np.bincount(users)
    return np.minimum(1, _most_for_one(counts) / counts[users])


def bounded(user_ids: pd.Series, seed: int) -> NDArray[np.bool_]:
    """Which rows to keep: all, but only a fixed sample of a user who has more than one person may."""
    users, kept = pd.factorize(user_ids)[0], np.ones(len(user_ids), bool)
    counts = np.bincount(users)
    most = _most_for_one(counts)
    for user in np.flatnonzero(counts > most):
        # A generator for each, so that one user's sample does not depend on another's.
        kept[np.random.default_rng(seed).permutation(np.flatnonzero(users == user))[most:]] = False
    return kept


def _most_for_one(counts: NDArray[np.intp]) -> int:
    """The share is of what is left after bounding, or a heavy user would raise their own limit."""
    least = max(ALWAYS_ALLOWED, int(TIMES_THE_MEDIAN * np.median(counts)) if len(counts) else 0)
    most = int(counts.max(initial=0))
    while (lower := max(least, int(LARGEST_SHARE * np.minimum(counts, most).sum()))) < most:
        most = lower
    return most
