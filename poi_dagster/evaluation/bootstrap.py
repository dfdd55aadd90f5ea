"""95% intervals from resampling users, since one user's queries are not independent."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

RESAMPLES, MIN_USERS, MIN_QUERIES = 1000, 10, 30
BINS = 256
"""A resample's quantile is read between the ends of this many equal bins of the sorted values."""


class Estimate(NamedTuple):
    """The interval is NaN where there are too few users or queries for one to mean anything."""

    value: float
    ci_low: float
    ci_high: float


class Bootstrap:
    """Seeded, so two methods on the same queries are resampled alike."""

    def __init__(self, user_ids: ArrayLike) -> None:
        self._user, distinct = pd.factorize(np.asarray(user_ids), sort=True)
        users = len(distinct)
        self._is_enough = users >= MIN_USERS and len(self._user) >= MIN_QUERIES
        self._draws = _draws(users)

    def mean(self, values: ArrayLike) -> Estimate:
        totals, counts = self._resampled_sums([values, np.ones(len(self._user))]).T
        return self._estimate(float(np.mean(np.asarray(values, float))), totals / counts)

    def mean_gap(self, errors: NDArray[np.float64], groups: NDArray[np.integer]) -> Estimate:
        """The size of each group's mean error, averaged over the queries."""
        columns = [errors * (groups == group) for group in np.unique(groups)]
        sums = self._resampled_sums([np.ones(len(errors)), *columns])
        value = sum(abs(column.sum()) for column in columns) / len(errors)
        return self._estimate(float(value), np.abs(sums[:, 1:]).sum(axis=1) / sums[:, 0])

    def quantiles(self, values: NDArray[np.float64], shares: list[float]) -> list[Estimate]:
        order = np.argsort(values)
        users, bins = self._draws.shape[1], min(BINS, len(values))
        in_bin = np.arange(len(values)) * bins // len(values)
        by_user = np.bincount(self._user[order] * bins + in_bin, minlength=users * bins).reshape(users, bins)
        counts, sizes = self._draws @ by_user.astype(np.float32), by_user.sum(axis=0)
        totals = counts.cumsum(axis=1)
        wanted = np.multiply(shares, totals[:, -1:])
        found = (totals[:, None] < wanted[..., None]).sum(axis=2)
        beyond = (np.take_along_axis(totals, found, 1) - wanted) / np.take_along_axis(counts, found, 1)
        resampled = values[order][sizes.cumsum()[found] - 1 - (beyond * sizes[found]).astype(int)]
        exact = np.quantile(values, shares, method="inverted_cdf")
        return [
            self._estimate(float(value), column) for value, column in zip(exact, resampled.T, strict=True)
        ]

    def _resampled_sums(self, columns: list) -> NDArray[np.float32]:
        """[resample, column]"""
        by_user = np.stack([np.bincount(self._user, np.asarray(column, float)) for column in columns], axis=1)
        return self._draws @ by_user.astype(np.float32)

    def _estimate(self, value: float, resampled: NDArray) -> Estimate:
        if not self._is_enough:
            return Estimate(value, np.nan, np.nan)
        low, high = np.quantile(resampled, [0.025, 0.975])
        return Estimate(value, float(min(low, value)), float(max(high, value)))


@lru_cache(4)
def _draws(users: int) -> NDArray[np.float32]:
    """[resample, user]: how many times each user is drawn."""
    random = np.random.default_rng(0)
    return np.array(
        [np.bincount(row, minlength=users) for row in random.integers(users, size=(RESAMPLES, users))],
        np.float32,
    )
