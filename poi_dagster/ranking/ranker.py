"""Method `ranker`: small listwise networks over each query's candidates."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from threadpoolctl import ThreadpoolController

from poi_dagster.checkins.query import Query, Recommender, Scored
from poi_dagster.ranking.features import FEATURES, candidates
from poi_dagster.settings.methods import Ranker as Settings

WEIGHTS_FILE = "weights.safetensors"
Floats = NDArray[np.float32]
T = TypeVar("T")


class Ranker(Recommender):
    """Scores are log-probabilities among the candidates.

    This is `fitting.Scorer` in NumPy: on one short list PyTorch's overhead is three times the arithmetic.
    """

    def __init__(self, weights: dict[str, Floats], settings: Settings) -> None:
        self.weights, self.settings = weights, settings
        self._blas = ThreadpoolController()
        members = [f"members.{index}" for index in range(settings.members)]
        self._layers = {
            layer: (
                np.stack([weights[f"{member}.{layer}.weight"].T for member in members]),
                np.stack([weights[f"{member}.{layer}.bias"][None] for member in members]),
            )
            for layer in ("encode.0", "encode.2", "first", "own", "rivals", "second")
        }

    @classmethod
    def load(cls, folder: Path, settings: Settings) -> "Ranker":
        return cls(load_file(folder / WEIGHTS_FILE), settings)

    def save(self, folder: Path) -> None:
        save_file(self.weights, folder / WEIGHTS_FILE, {"features": ",".join(FEATURES)})

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        with self._blas.limit(limits=1, user_api="blas"), threads() as each:
            return list(each(self.scores, queries))

    def scores(self, query: Query) -> Scored:
        """One query at a time, so that its batch cannot change its scores by a single bit."""
        found = candidates(query, self.settings.own_candidates, self.settings.new_candidates)
        return found.places, self.log_probs(found.features) if len(found.places) else np.empty(0)

    def log_probs(self, features: Floats) -> NDArray[np.float64]:
        inputs = (features - self.weights["centre"]) / self.weights["spread"]
        hidden = _silu(self._linear("encode.2", _silu(self._linear("encode.0", inputs))))
        first = self._linear("first", hidden)
        rivals = self._linear("rivals", np.exp(_log_softmax(first.mT)) @ hidden)
        second = self._linear("second", _silu(self._linear("own", hidden) + rivals))
        return _log_softmax((first + second).mean(axis=0, dtype=np.float64)[:, 0])

    def _linear(self, layer: str, inputs: Floats) -> Floats:
        """[member, candidate, unit]"""
        weight, bias = self._layers[layer]
        return inputs @ weight + bias


def _silu(values: Floats) -> Floats:
    half = 0.5 * values
    return half + half * np.tanh(half)


def _log_softmax(values: NDArray) -> NDArray:
    shifted = values - values.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@contextmanager
def threads() -> Iterator[Callable[[Callable[..., T], Sequence], Iterator[T]]]:
    """A parallel `map`."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    try:
        yield lambda work, items: pool.map(work, items) if len(items) > 1 else map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
