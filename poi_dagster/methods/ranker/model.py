"""Method `ranker`: small listwise networks over each query's candidates."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save, save_file

from poi_dagster.data.query import Places, Query
from poi_dagster.data.recommender import Ranking, Recommender, Scored
from poi_dagster.errors import PoiError
from poi_dagster.features.lists import GIVEN, Lists
from poi_dagster.features.pool import NO_PLACES, candidate_lists, columns_of
from poi_dagster.features.recipes import Recipe, RoughScore
from poi_dagster.methods.ranker.events.term import EventTerm, EventWeights
from poi_dagster.methods.ranker.network import Batch, Floats, Pass, Weights
from poi_dagster.methods.ranker.threads import in_halves, parallel_map

T = TypeVar("T")
WEIGHTS_FILE, DESCRIPTION_FILE = "weights.safetensors", "ranker.json"
SHORTLIST = 100
"""Under a filter, how many more places are scored from the whole catalog, where the pool may have too few."""
AT_A_TIME = 32
"""Queries to a thread. Fewer would not pay for waking it, and more would not fit the cache."""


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

    With `event_weights`, the venues of coming events are among those.
    """

    batch_size, gives_log_probabilities = 1024, True

    def __init__(
        self, weights: Weights, description: Description, event_weights: EventWeights | None = None
    ) -> None:
        self.weights, self.description = weights, description
        self.event_weights, self.reads_events = event_weights or {}, event_weights is not None
        self._columns = columns_of(description.features)
        self._usual_count = description.own_candidates + description.new_candidates
        self.members = [_under(f"members.{index}.", weights) for index in range(description.members)]

    @classmethod
    def load(cls, folder: Path) -> "Ranker":
        """Reads a folder that `save` wrote."""
        stored = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        # A model of `POI_HOME` format 3 may have a second set of weights, which was never scored.
        stored.pop("refit_after", None)
        weights = {n: value for n, value in load_file(folder / WEIGHTS_FILE).items() if "refits." not in n}
        return cls(weights, Description(**stored))

    def with_events(self, event_weights: EventWeights) -> "Ranker":
        return Ranker(self.weights, self.description, event_weights)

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
            blank = np.zeros((1, len(description.features)), np.float32)
            if np.isfinite(ranker.log_probs(blank, np.array([True]), np.array([1]))).all():
                return ranker
        except (SafetensorError, KeyError, ValueError, TypeError):
            pass
        raise PoiError(
            f"{file} is not a ranker that this release reads; `poi export CITY ranker_model` writes one."
        )

    def to_file(self, file: Path) -> None:
        """Weights, feature names and the candidate recipe. It holds no check-in, user or place."""
        file.write_bytes(save(self.weights, {DESCRIPTION_FILE: json.dumps(asdict(self.description))}))

    def needs_time(self, query: Query) -> bool:
        return not self.description.trained_without_time

    def recommend(self, queries: Sequence[Query], k: int = 20) -> list[Ranking]:
        """While one thread cuts its lists to length in Python, the others score."""
        return self._in_parts(partial(super().recommend, k=k), queries)

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return self._in_parts(partial(in_halves, self._scored), queries)

    def _in_parts(self, work: Callable[[Sequence[Query]], list[T]], queries: Sequence[Query]) -> list[T]:
        """Shares the queries out among the threads. A part has one crowd."""
        runs = (list(run) for _, run in groupby(queries, lambda query: query.crowd))
        parts = [run[start : start + AT_A_TIME] for run in runs for start in range(0, len(run), AT_A_TIME)]
        return list(chain.from_iterable(parallel_map(work, parts)))

    def _scored(self, queries: Sequence[Query]) -> list[Scored]:
        terms = self.event_terms(queries) if self.reads_events else [None] * len(queries)
        return [
            (places, term.scores(self.event_weights, places, scores, is_usual) if term else scores)
            for term, (places, scores, is_usual) in zip(
                terms, self.network_scores(queries, terms), strict=True
            )
        ]

    @staticmethod
    def event_terms(queries: Sequence[Query]) -> list[EventTerm | None]:
        return [EventTerm(agenda) if len(q.history) and (agenda := q.agenda()) else None for q in queries]

    def network_scores(
        self, queries: Sequence[Query], terms: Sequence[EventTerm | None]
    ) -> list[tuple[Places, NDArray[np.float64], NDArray[np.bool_]]]:
        """For queries with one crowd: the candidates and the venues, their scores, and which are usual candidates."""

        def more_places(row: int, with_shortlist: bool) -> Places:
            places = queries[row].shortlist(SHORTLIST) if with_shortlist else NO_PLACES
            return pd.unique(np.append(term.venues, places)) if (term := terms[row]) else places

        given = [more_places(row, _is_choosy(query)) for row, query in enumerate(queries)]
        lists = self._lists(queries, given)
        # In a small city, or far out, the pool may have too few new places.
        is_new = lists.ranks >= self.description.own_candidates
        new_counts = np.bincount(np.arange(len(queries)).repeat(lists.sizes), is_new, len(queries))
        if short := [row for row, q in enumerate(queries) if q.filter.new and new_counts[row] < SHORTLIST]:
            for row in short:
                given[row] = more_places(row, True)
            lists = self._lists(queries, given)
        is_usual = (lists.ranks != GIVEN) & (lists.ranks < self._usual_count)
        ends = [0, *lists.sizes.cumsum().tolist()]
        scores = self.log_probs(lists.features, is_usual, lists.sizes[lists.sizes > 0])
        return [(lists.places[a:b], scores[a:b], is_usual[a:b]) for a, b in pairwise(ends)]

    def _lists(self, queries: Sequence[Query], given: Sequence[Places]) -> Lists:
        """A query with no history gets an empty one, since no feature would tell its places apart."""
        about, is_wide = self.description, [query.filter.new or _is_choosy(query) for query in queries]
        new = max(about.new_candidates, about.discovery_candidates * any(is_wide))
        kept = np.ones((len(queries), about.own_candidates + new), bool)
        kept[:, self._usual_count :] = np.array(is_wide)[:, None]
        given = [places if len(q.history) else NO_PLACES for q, places in zip(queries, given, strict=True)]
        recipe = Recipe(about.own_candidates, new, about.rough_score)
        return candidate_lists(queries, recipe, self._columns, given, kept)

    def log_probs(
        self, features: Floats, is_usual: NDArray[np.bool_], sizes: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """For lists of these sizes, end to end. Only a list's usual rows are rivals, and sum to one."""
        if not len(sizes):
            return np.empty(0)
        inputs = features - self.weights["centre"]
        inputs /= self.weights["spread"]
        batch = Batch(inputs, np.where(is_usual, np.float32(0), np.float32(-np.inf)), sizes)
        passes = [Pass(member, batch) for member in self.members]
        scores = np.add.reduce([one.scores for one in passes], dtype=np.float64) / len(passes)
        return scores - passes[0].log_totals(scores + batch.log_weights)


def _under(prefix: str, weights: Weights) -> Weights:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def _is_choosy(query: Query) -> bool:
    """Whether the pool may well lack the places that the query wants."""
    return query.filter.wanted is not None or query.likes is not None
