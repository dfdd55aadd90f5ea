"""95% intervals from resampling users, since one user's queries are not independent."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

RESAMPLES, MIN_USERS, MIN_QUERIES = 1000, 10, 30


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
        draws = np.random.default_rng(0).multinomial(users, np.full(users, 1 / users), RESAMPLES)
        self._draws = draws.astype(np.float32)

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
        ordered, users = values[order], self._user[order]
        rows = []
        # A few resamples at a time, which bounds the memory.
        for draws in np.array_split(self._draws, min(-(-len(users) // 200), RESAMPLES)):
            totals = draws.take(users, axis=1).cumsum(axis=1)
            rows.append((totals[:, None] < np.multiply(shares, totals[:, -1:])[..., None]).sum(axis=2))
        resampled = ordered[np.concatenate(rows)]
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
