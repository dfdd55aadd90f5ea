"""One of the ranker's networks, and its gradient.

It is written in NumPy and Numba, since PyTorch takes longer to import than a small city takes to train, and since on
one short list its overhead is three times the arithmetic.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.methods.ranker.loops import silu

Floats = NDArray[np.float32]
Weights = dict[str, Floats]
"""For each layer, `NAME.weight` as [output, input], and `NAME.bias`."""
LAYERS = ("encode.0", "encode.2", "first", "own", "rivals", "second")


class Batch(NamedTuple):
    """Lists of candidates, end to end."""

    inputs: Floats
    """[candidate, feature], standardised."""
    log_weights: Floats
    """The log of how many candidates each stands for among its list's rivals."""
    sizes: NDArray[np.int64]
    """Of each list."""


def random_weights(inputs: int, width: int, random: np.random.Generator) -> Weights:
    half, weights = width // 2, Weights()
    shapes = (width, inputs), (half, width), (1, half), (half, half), (half, half), (1, half)
    for layer, shape in zip(LAYERS, shapes, strict=True):
        for part, size in (("weight", shape), ("bias", shape[:1])):
            weights[f"{layer}.{part}"] = (random.uniform(-1, 1, size) / shape[1] ** 0.5).astype(np.float32)
    return weights


class Pass:
    """Scores each candidate alone, then again beside a summary of its likeliest rivals."""

    def __init__(self, weights: Weights, batch: Batch) -> None:
        self._weights, self._batch, self._starts = weights, batch, batch.sizes.cumsum() - batch.sizes
        self._wide = _Silu(self._linear("encode.0", batch.inputs))
        self._hidden = _Silu(self._linear("encode.2", self._wide.output))
        hidden = self._hidden.output
        first = self._linear("first", hidden)[:, 0]
        self._attention = np.exp(self._log_softmax(first + batch.log_weights))[:, None]
        self._rivals = self._summed(self._attention * hidden)
        beside = self._linear("own", hidden)
        beside += self._spread(self._linear("rivals", self._rivals))
        self._beside = _Silu(beside)
        self.scores: Floats = first + self._linear("second", self._beside.output)[:, 0]

    def losses(self, true_rows: NDArray[np.int64]) -> Floats:
        """For each list, minus the log-probability of its true row, which counts from the list's start."""
        return -self._log_softmax(self.scores + self._batch.log_weights)[self._starts + true_rows]

    def gradient(self, true_rows: NDArray[np.int64]) -> Weights:
        """Of the mean of `losses`. Each `d_` is the derivative by the value of that name."""
        found, hidden = Weights(), self._hidden.output

        def back(layer: str, inputs: Floats, d_output: Floats) -> Floats:
            found[f"{layer}.weight"] = d_output.T @ inputs
            found[f"{layer}.bias"] = np.ones(len(inputs), np.float32) @ d_output
            return self._weights[f"{layer}.weight"]

        d_scores = np.exp(self._log_softmax(self.scores + self._batch.log_weights))[:, None]
        d_scores[self._starts + true_rows] -= 1
        d_scores /= len(true_rows)
        d_beside = self._beside.back(d_scores * back("second", self._beside.output, d_scores))
        d_summary = self._summed(d_beside)
        d_rivals = self._spread(d_summary @ back("rivals", self._rivals, d_summary))
        d_attention = np.einsum("ij,ij->i", d_rivals, hidden)[:, None]
        mean = self._spread(self._summed(self._attention * d_attention))
        d_first = d_scores + self._attention * (d_attention - mean)
        d_hidden = d_beside @ back("own", hidden, d_beside)
        d_hidden += self._attention * d_rivals
        d_hidden += d_first * back("first", hidden, d_first)
        d_hidden = self._hidden.back(d_hidden)
        d_wide = self._wide.back(d_hidden @ back("encode.2", self._wide.output, d_hidden))
        back("encode.0", self._batch.inputs, d_wide)
        return found

    def log_totals(self, scores: NDArray) -> NDArray:
        """For each candidate, the log of the sum of the exponentials of its list's scores."""
        highest = np.maximum.reduceat(scores, self._starts)
        return self._spread(highest + np.log(self._summed(np.exp(scores - self._spread(highest)))))

    def _linear(self, layer: str, inputs: Floats) -> Floats:
        outputs = inputs @ self._weights[f"{layer}.weight"].T
        outputs += self._weights[f"{layer}.bias"]
        return outputs

    def _summed(self, by_candidate: Floats) -> Floats:
        return np.add.reduceat(by_candidate, self._starts)

    def _spread(self, by_list: Floats) -> Floats:
        return by_list.repeat(self._batch.sizes, axis=0)

    def _log_softmax(self, scores: Floats) -> Floats:
        return scores - self.log_totals(scores)


class _Silu:
    """x times its sigmoid. Both directions overwrite their argument, since a new array costs as much as the sum."""

    def __init__(self, values: Floats) -> None:
        self.output, self._slopes = values, np.empty_like(values)
        silu(values.reshape(-1), self._slopes.reshape(-1))

    def back(self, d_output: Floats) -> Floats:
        return np.multiply(d_output, self._slopes, out=d_output)
