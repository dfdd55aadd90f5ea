"""Turns a method's share of belief in a place into the chance that the next check-in is there.

A method spreads all of its belief over the places that it knows of, though many targets are elsewhere. A logistic
curve, fitted on validation, takes that out. It reads one place at a time, so a filter changes no probability.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from poi_dagster.data.query import Query

Floats = NDArray[np.float64]
Calibration = list[float]
"""The curve's weights: for the share's logit, the share, a constant, and the two values of `user_traits`."""
UNCHANGED: Calibration = [1.0, 0.0, 0.0, 0.0, 0.0]
MOST_CERTAIN = 0.99
SMALLEST_SHARE, FIRST_GUESS_WEIGHT, RECENT = 1e-4, 4.0, 30


def user_traits(query: Query) -> tuple[float, float]:
    """How long the history is, and how much of its recent part went to new places. Both are centred."""
    places = query.history.place
    first_visits = set(places[-RECENT:].tolist()).difference(places[:-RECENT].tolist())
    exploring = (len(first_visits) + 1) / (min(len(places), RECENT) + 2)
    return math.log1p(len(places)) - 4, exploring - 0.4


def probabilities(calibration: Calibration, traits: ArrayLike, shares: Sequence[Sequence[float]]) -> Floats:
    """For answers end to end, each with its `user_traits`. An answer's add up to less than 1."""
    inputs, answer = _inputs(traits, shares)
    chances = _sigmoid(inputs @ calibration)
    return chances / np.maximum(np.bincount(answer, chances) / MOST_CERTAIN, 1)[answer]


def calibrate(table: pd.DataFrame, traits: ArrayLike, shares: Sequence[Sequence[float]]) -> Calibration:
    """`table` is from `prediction_table`, and the others have an entry for each of its queries.

    With few rows, the curve stays near `UNCHANGED`.
    """
    from scipy.optimize import minimize  # slow to import

    inputs, right = _inputs(traits, shares)[0], (table["poi_id"] == table["true_poi_id"]).to_numpy(float)
    weight = np.where(table["rank"] == 1, FIRST_GUESS_WEIGHT, 1.0)

    def loss(calibration: Floats) -> tuple[float, Floats]:
        logits, pull = inputs @ calibration, calibration - UNCHANGED
        value = weight @ (np.logaddexp(0, logits) - right * logits) + pull @ pull
        return float(value), (weight * (_sigmoid(logits) - right)) @ inputs + 2 * pull

    # The bounds keep a larger share likelier, so the probabilities fall with the rank.
    bounds = [(0.01, None), (0, None), *[(None, None)] * 3]
    return minimize(loss, UNCHANGED, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()


def _inputs(traits: ArrayLike, shares: Sequence[Sequence[float]]) -> tuple[Floats, NDArray[np.intp]]:
    """A row for each place of each answer, and the number of its answer."""
    answer = np.arange(len(shares)).repeat(list(map(len, shares)))
    share = np.minimum(np.maximum(np.fromiter(chain.from_iterable(shares), float), SMALLEST_SHARE), 0.99)
    inputs = np.ones((len(share), len(UNCHANGED)))
    inputs[:, 0], inputs[:, 1] = np.log(share / (1 - share)), share
    inputs[:, 3:] = np.reshape(traits, (-1, 2))[answer]
    return inputs, answer


def _sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)
