"""Which side of a trial is better. Each user is on one side, and counts once, with their own rate.

The test is Student's. Two rates share the chance of a false winner, so that the chance of either is 5%.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.evaluation.significance import LEVEL, Difference, Variance, tested

FEWEST_USERS, FEWEST_SUCCESSES = 30, 5
"""On each side: users, and those who would have had a success if the sides were alike."""
Rates = tuple[NDArray[np.float64], NDArray[np.float64]]
"""For each side, its users' rates."""


class Compared(NamedTuple):
    users: tuple[int, int]
    means: tuple[float, float]
    """NaN for a side with no user."""
    difference: Difference
    """The second side less the first. Its interval is NaN if there is too little to tell."""
    lacks: str
    """Why there is too little to tell, if so."""

    @property
    def leader(self) -> int | None:
        """The side that is better by more than chance."""
        return 1 if self.difference.difference_low > 0 else 0 if self.difference.difference_high < 0 else None


class Verdict(NamedTuple):
    rates: dict[str, Compared]
    confidence: float
    """Of each interval."""

    @property
    def leaders(self) -> set[int]:
        return {rate.leader for rate in self.rates.values() if rate.leader is not None}

    @property
    def winner(self) -> int | None:
        """The side that leads on one rate, and trails on none."""
        return min(self.leaders) if len(self.leaders) == 1 else None


def verdict(table: pd.DataFrame, is_b: NDArray[np.bool_]) -> Verdict:
    """`table` has a row for each user and a column for each of one or two rates. It is NaN where a user has none."""
    rates = {
        str(name): (own[~is_b].dropna().to_numpy(), own[is_b].dropna().to_numpy())
        for name, own in table.items()
    }
    counted = table[[name for name, both in rates.items() if not _lacks(both)]]
    level = _shared_level(_correlation(counted, is_b)) if counted.shape[1] == 2 else LEVEL
    return Verdict({name: _compared(both, level) for name, both in rates.items()}, 1 - level)


def _correlation(table: pd.DataFrame, is_b: NDArray[np.bool_]) -> float:
    """Of the two rates' differences. Only the users who have both add to it."""
    one, other = (table - table.groupby(is_b).transform("mean")).fillna(0).to_numpy().T
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) or 1))


def _shared_level(correlation: float) -> float:
    """That of each of two tests, from their joint normal law. Half of `LEVEL` is too strict for rates that go together.

    >>> [round(_shared_level(correlation), 4) for correlation in (0, 0.9, 1)]
    [0.0253, 0.035, 0.05]
    """
    from scipy.optimize import brentq  # slow to import
    from scipy.special import ndtri, owens_t

    alike = min(abs(correlation), 1 - 1e-12)
    slope = np.sqrt((1 - alike) / (1 + alike))

    def chance_of_either(level: float) -> float:
        return float(4 * owens_t(ndtri(level / 2), [slope, 1 / slope]).sum())

    return float(brentq(lambda level: chance_of_either(level) - LEVEL, LEVEL / 2, 2 * LEVEL))


def _lacks(rates: Rates) -> str:
    if (fewest := min(map(len, rates))) < FEWEST_USERS:
        return f"each side needs {FEWEST_USERS} users, and one has {fewest}"
    succeeded = np.concatenate(rates) > 0
    if fewest * succeeded.mean() < FEWEST_SUCCESSES:
        return f"it is above 0 for only {succeeded.sum():,} of {len(succeeded):,} users"
    return ""


def _compared(rates: Rates, level: float) -> Compared:
    a, b = (float(own.mean()) if len(own) else np.nan for own in rates)
    users, difference = (len(rates[0]), len(rates[1])), Difference(b - a, np.nan, np.nan, np.nan)
    if not (lacks := _lacks(rates)):
        difference = tested(b - a, _variances(rates), level)
    return Compared(users, (a, b), difference, lacks)


def _variances(rates: Rates) -> list[Variance]:
    """Welch's or the pooled one, whichever is larger.

    A small side with few successes has too small a variance of its own. One that differs has more than the pooled one.
    """
    own = [Variance(float(side.var(ddof=1)) / len(side), len(side) - 1) for side in rates]
    freedom = sum(part.freedom for part in own)
    pooled = (
        sum(float(side.var()) * len(side) for side in rates) / freedom * sum(1 / len(side) for side in rates)
    )
    return own if sum(part.value for part in own) > pooled else [Variance(pooled, freedom)]
