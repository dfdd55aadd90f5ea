"""All that a method may see, and the contract that every method keeps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.crowd import Crowd
from poi_dagster.checkins.protocols import CURRENT_LENGTH
from poi_dagster.checkins.visits import DAY, Visits

MAX_HISTORY = 5000
"""A query looks back over at most this many of its user's check-ins."""
MAX_K = 100
Scored = tuple[NDArray[np.int32], NDArray[np.float64]]
"""Distinct places and their scores, in any order."""


@dataclass(frozen=True, slots=True)
class Query:
    """A question with no answer in it."""

    user_id: str
    history: Visits
    as_of: int
    """Now, in epoch seconds: the target's time if it is given, else the last check-in's."""
    local_now: int
    time_given: bool
    crowd: Crowd
    crowd_until: int
    """The moment as of which `crowd` is read."""

    @property
    def catalog(self) -> Catalog:
        return self.crowd.catalog

    @property
    def current(self) -> Visits:
        """The trajectory that the target continues; empty after a break of more than a day."""
        if not self.time_given:
            return self.history[-CURRENT_LENGTH:]
        breaks = np.flatnonzero(np.diff(self.history.time, append=self.as_of) > DAY)
        return self.history[breaks[-1] + 1 :] if len(breaks) else self.history


@dataclass(frozen=True, slots=True)
class Ranking:
    poi_ids: list[str]
    scores: list[float]


class Recommender(ABC):
    """Queries go in; k distinct catalog places with scores come out, whatever the batch size."""

    batch_size = 256

    @abstractmethod
    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        """Scores for the places that the method has a view on. There may be more or fewer than `k`."""

    def recommend(self, queries: Sequence[Query], k: int = 20) -> list[Ranking]:
        rankings = []
        for start in range(0, len(queries), self.batch_size):
            batch = queries[start : start + self.batch_size]
            rankings += [
                ranking(q, scored, k) for q, scored in zip(batch, self.propose(batch, k), strict=True)
            ]
        return rankings


def ranking(query: Query, scored: Scored, k: int) -> Ranking:
    places, scores = top(query, scored, k)
    return Ranking(query.catalog.poi_ids[places].tolist(), scores.tolist())


def top(query: Query, scored: Scored, k: int) -> Scored:
    """The best `k`, ties in the order given. Popular places, scored below the rest, fill a short list."""
    best = np.argsort(-scored[1], kind="stable")[:k]
    places, scores = scored[0][best], scored[1][best].astype(np.float64)
    if len(places) < k:
        popular = query.crowd.popular(query.crowd_until)[0]
        fill = popular[~np.isin(popular, places)][: k - len(places)]
        floor = scores[-1] if len(scores) else 0.0
        places, scores = np.append(places, fill), np.append(scores, floor - 1 - np.arange(len(fill)))
    return places, scores
