"""Whether two models differ, given that other users and other seeds would give other figures.

Users and seeds are crossed, so the variance is the two-way cluster-robust one: that by user, plus that by seed, less
what both count. The test is Student's, with Satterthwaite's degrees of freedom.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.evaluation.bootstrap import MIN_QUERIES, MIN_USERS

LEVEL = 0.05
Scores = NDArray[np.float64]
"""[query, seed]: one model's value of a metric."""


class Variance(NamedTuple):
    value: float
    freedom: float


class Difference(NamedTuple):
    """With its 95% interval. That and `p_value` are NaN where there are too few users or queries."""

    difference: float
    difference_low: float
    difference_high: float
    p_value: float


def paired_variances(one: Scores, other: Scores, users: NDArray[np.intp]) -> Iterator[Variance]:
    """The independent parts of the variance of the difference of their means. `users` are numbered from 0."""
    count = int(users.max(initial=-1)) + 1
    if count < MIN_USERS or len(users) < MIN_QUERIES:
        yield Variance(np.nan, 1)
        return

    def by_user(values: NDArray[np.float64]) -> float:
        totals = np.bincount(users, values - values.mean())
        return float(totals @ totals) * count / (count - 1) / len(users) ** 2

    yield Variance(by_user(one.mean(axis=1) - other.mean(axis=1)), count - 1)
    for scores in (one, other):
        if (seeds := scores.shape[1]) > 1:
            counted = sum(map(by_user, scores.T - scores.mean(axis=1))) / (seeds - 1)
            yield Variance(max(0, scores.mean(axis=0).var(ddof=1) - counted) / seeds, seeds - 1)


def tested(difference: float, variances: Sequence[Variance], level: float = LEVEL) -> Difference:
    from scipy.stats import t  # slow to import

    values, freedoms = np.array(variances, float).T
    if not (total := values.sum()):
        # Every user gains the same, which is usually nothing.
        return Difference(difference, difference, difference, float(np.isclose(difference, 0)))
    freedom = 1 / max(((values / total) ** 2 / freedoms).sum(), 1e-9)
    margin = t.isf(level / 2, freedom) * np.sqrt(total)
    p_value = 2 * t.sf(abs(difference) / np.sqrt(total), freedom)
    return Difference(difference, difference - margin, difference + margin, p_value)


def adjusted(p_values: Sequence[float]) -> NDArray[np.float64]:
    """Benjamini and Hochberg's correction for their number. NaN stays NaN."""
    from scipy.stats import false_discovery_control

    values = np.array(p_values, float)
    if (is_known := ~np.isnan(values)).any():
        values[is_known] = false_discovery_control(values[is_known])
    return values
