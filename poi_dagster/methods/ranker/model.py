"""Method `ranker`: small listwise networks over each query's candidates."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save, save_file
from threadpoolctl import ThreadpoolController

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.errors import PoiError
from poi_dagster.features.pool import CandidatePool, columns_of
from poi_dagster.features.recipes import Recipe, RoughScore
from poi_dagster.features.table import FEATURES
from poi_dagster.methods.ranker.threads import parallel_map

WEIGHTS_FILE, DESCRIPTION_FILE = "weights.safetensors", "ranker.json"
SHORTLIST = 100
"""Under a filter, how many more places are scored from the whole catalog, where the pool may have too few."""
LAYERS = ("encode.0", "encode.2", "first", "own", "rivals", "second")
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Description:
    """What a stored ranker needs beside its weights."""

    features: list[str]
    """The networks' inputs, in order."""
    members: int
    own_candidates: int
    new_candidates: int
    trained_without_time: bool
    """If not, it answers `next` as the mean over likely times."""
    rough_score: RoughScore = "trips"
    """What picks the new candidates."""
    discovery_candidates: int = SHORTLIST
    """How many new places are scored under a filter."""


class Ranker(Recommender):
    """Scores are log-probabilities among the usual candidates, so a filter never changes a place's score.

    This is `networks.Scorer` in NumPy: on one short list PyTorch's overhead is three times the arithmetic.
    """

    gives_log_probabilities = True

    def __init__(self, weights: dict[str, Floats], description: Description) -> None:
        self.weights, self.description = weights, description
        self._columns = columns_of(description.features)
        self._blas = ThreadpoolController()
        members = [f"members.{index}" for index in range(description.members)]
        self._layers = {
            layer: (
                np.stack([weights[f"{member}.{layer}.weight"].T for member in members]),
                np.stack([weights[f"{member}.{layer}.bias"][None] for member in members]),
            )
            for layer in LAYERS
        }

    @classmethod
    def load(cls, folder: Path) -> "Ranker":
        """Reads a folder that `save` wrote."""
        description = Description(**json.loads((folder / DESCRIPTION_FILE).read_bytes()))
        return cls(load_file(folder / WEIGHTS_FILE), description)

    def save(self, folder: Path) -> None:
        save_file(self.weights, folder / WEIGHTS_FILE)
        (folder / DESCRIPTION_FILE).write_text(json.dumps(asdict(self.description)), "utf-8")

    @classmethod
    def from_file(cls, file: Path) -> "Ranker":
        """Reads a file that `to_file` wrote, perhaps on another machine."""
        try:
            with safe_open(file, "numpy") as stored:
                description = TypeAdapter(Description).validate_json(
                    (stored.metadata() or {})[DESCRIPTION_FILE]
                )
            ranker = cls(load_file(file), description)
            if np.isfinite(ranker.log_probs(np.zeros((1, len(FEATURES)), np.float32), 1)).all():
                return ranker
        except (SafetensorError, KeyError, ValueError, TypeError):
            pass
        raise PoiError(
            f"{file} is not a ranker that this release reads; `poi export CITY ranker_model` writes one."
        )

    def to_file(self, file: Path) -> None:
        """The whole model: weights, feature names and the candidate recipe. It holds no check-in, user or place."""
        file.write_bytes(save(self.weights, {DESCRIPTION_FILE: json.dumps(asdict(self.description))}))

    def needs_time(self, query: Query) -> bool:
        return not self.description.trained_without_time

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        if len(queries) == 1:
            return [self.scores(queries[0])]
        with self._blas.limit(limits=1, user_api="blas"), parallel_map() as each:
            return list(each(self.scores, queries))

    def scores(self, query: Query) -> Scored:
        """One query at a time, so that its batch cannot change its scores by a single bit."""
        about, is_wide = self.description, query.filter.narrows or query.likes is not None
        new = max(about.new_candidates, about.discovery_candidates * is_wide)
        pool = CandidatePool(query, Recipe(about.own_candidates, new, about.rough_score))
        places = usual = np.concatenate([pool.own, pool.new[: about.new_candidates]])
        if not len(usual):
            return usual, np.empty(0)
        if is_wide:
            more = pool.new[about.new_candidates :]
            if query.filter.wanted is not None or query.likes is not None or len(pool.new) < SHORTLIST:
                more = np.setdiff1d(np.append(query.shortlist(SHORTLIST), more), usual)
            places = np.append(usual, more[query.allows(more)])
        return places, self.log_probs(pool.features(places), len(usual))

    def log_probs(self, features: Floats, usual: int) -> NDArray[np.float64]:
        """`features` is [candidate, feature]. Only its first `usual` rows are rivals, and sum to one."""
        inputs = (features[:, self._columns] - self.weights["centre"]) / self.weights["spread"]
        hidden = _silu(self._linear("encode.2", _silu(self._linear("encode.0", inputs))))
        first = self._linear("first", hidden)
        leading = first.mT[..., :usual]
        rivals = self._linear("rivals", np.exp(leading - _log_sum_exp(leading)) @ hidden[:, :usual])
        second = self._linear("second", _silu(self._linear("own", hidden) + rivals))
        scores = (first + second).mean(axis=0, dtype=np.float64)[:, 0]
        return scores - _log_sum_exp(scores[:usual])

    def _linear(self, layer: str, inputs: Floats) -> Floats:
        """[member, candidate, unit]"""
        weight, bias = self._layers[layer]
        return inputs @ weight + bias


def _silu(values: Floats) -> Floats:
    half = 0.5 * values
    return half + half * np.tanh(half)


def _log_sum_exp(values: NDArray) -> NDArray:
    """Over the last axis. SciPy's takes ten times as long on arrays this small."""
    highest = values.max(axis=-1, keepdims=True)
    return highest + np.log(np.exp(values - highest).sum(axis=-1, keepdims=True))
