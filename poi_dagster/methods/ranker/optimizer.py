"""Muon for the hidden layers' matrices, and AdamW for the rest. On validation this beat AdamW alone."""

import math

import numpy as np

from poi_dagster.methods.ranker.network import Floats, Weights

WARMUP_SHARE = 0.1


class Optimizer:
    """Changes `weights` in place. The rate rises and then falls to nothing over `steps`."""

    def __init__(self, weights: Weights, rate: float, weight_decay: float, steps: int) -> None:
        self._weights, self._rate, self._weight_decay, self._steps = weights, rate, weight_decay, steps
        self._means, self._squares = ({n: np.zeros_like(w) for n, w in weights.items()} for _ in range(2))
        self._done = 0

    def step(self, gradient: Weights) -> None:
        self._done += 1
        progress = self._done / (self._steps + 1)
        falling = max(progress - WARMUP_SHARE, 0) / (1 - WARMUP_SHARE)
        rate = self._rate * min(progress / WARMUP_SHARE, (1 + math.cos(math.pi * falling)) / 2)
        for name, weight in self._weights.items():
            slope, mean, square = gradient[name], self._means[name], self._squares[name]
            mean += 0.1 * (slope - mean)
            if weight.ndim == 2 and len(weight) > 1:
                # This scale gives steps the size of AdamW's, so that one learning rate serves both.
                update = 0.2 * max(weight.shape) ** 0.5 * _orthogonal(slope + 0.9 * (mean - slope))
            else:
                square += 0.001 * (slope * slope - square)
                update = mean / (1 - 0.9**self._done) / (np.sqrt(square / (1 - 0.999**self._done)) + 1e-8)
            weight -= rate * (update + self._weight_decay * weight)


def _orthogonal(matrix: Floats) -> Floats:
    """Newton-Schulz steps, X <- aX + (bA + cA²)X with A = XXᵀ, move every singular value towards 1."""
    matrix = matrix / (np.linalg.norm(matrix) + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix
