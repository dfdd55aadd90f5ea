"""95% intervals from resampling users, since one user's queries are not independent."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 1000


class Estimate(NamedTuple):
    value: float
    ci_low: float
    ci_high: float


class Bootstrap:
    """Seeded, so two methods on the same queries are resampled alike."""

    def __init__(self, user_ids: ArrayLike) -> None:
        self._user, distinct = pd.factorize(np.asarray(user_ids), sort=True)
        if len(distinct) == 1:
            # One user resampled is always the same, which would claim certainty. Their queries stand in.
            self._user = np.arange(len(self._user))
        users = self._user.max() + 1
        draws = np.random.default_rng(0).multinomial(users, np.full(users, 1 / users), RESAMPLES)
        self._draws = draws.astype(np.float32)

    def mean(self, values: ArrayLike) -> Estimate:
        sums = np.stack([np.bincount(self._user, np.asarray(values, float)), np.bincount(self._user)], axis=1)
        totals, counts = (self._draws @ sums.astype(np.float32)).T
        return _estimate(float(np.mean(np.asarray(values, float))), totals / counts)

    def quantiles(self, values: NDArray[np.float64], shares: list[float]) -> list[Estimate]:
        order = np.argsort(values)
        ordered, users = values[order], self._user[order]
        totals = (np.cumsum(draw[users]) for draw in self._draws)
        resampled = np.array(
            [ordered[np.searchsorted(total, np.multiply(shares, total[-1]))] for total in totals]
        )
        exact = np.quantile(values, shares, method="inverted_cdf")
        return [_estimate(float(value), column) for value, column in zip(exact, resampled.T, strict=True)]


def _estimate(value: float, resampled: NDArray) -> Estimate:
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Estimate(value, float(min(low, value)), float(max(high, value)))
