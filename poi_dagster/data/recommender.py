"""The contract that every method keeps, in evaluation and in serving alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.adjustments import openness, variety
from poi_dagster.data.query import Places, Query
from poi_dagster.data.timing import at_likely_times
from poi_dagster.data.visits import HOUR

MAX_K = 100
RANKS = 20
"""How many places a method is asked for when it is scored."""
FEW_PLACES = 128
"""Asking whether a query allows this many takes hardly longer than for a list's worth."""
Scored = tuple[Places, NDArray[np.float64]]
"""Distinct places and their scores, in any order."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """An answer, best first."""

    poi_ids: list[str]
    scores: list[float]
    shares: list[float]
    """Each place's part of the method's whole belief, before calibration. 0 for one that only fills the list."""
    filled: int = 0
    """How many of the last places only fill the list."""

    def unfilled(self) -> "Ranking":
        own = len(self.poi_ids) - self.filled
        return Ranking(self.poi_ids[:own], self.scores[:own], self.shares[:own])


class Recommender(ABC):
    """Queries go in; `k` distinct places that each query allows come out, whatever the batch size."""

    batch_size = 256
    """How many queries `propose` is given at a time, at most."""
    gives_log_probabilities = False
    """Whether scores are log-probabilities. If not, they are weights, such as counts, where more is likelier."""
    is_slow = False
    """A slow method is scored on its protocol's own question, and on the others only when someone asks."""
    reads_events = False
    """If not, its queries have no events, and it is offered no place that only an event makes public."""

    @abstractmethod
    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        """For each query, scores for the places that the method has a view on.

        There may be more or fewer than `k`. `query.shortlist` names places worth a look under a filter.
        """

    def needs_time(self, query: Query) -> bool:
        """Whether this query, which has no target time, must be answered as the mean over likely times."""
        return False

    def from_position(self, query: Query) -> Query:
        """What `propose` is given for a query that has a position.

        By default the user is taken to have just checked in at the place nearest it, so a method that starts from
        the last check-in starts from there. One that reads `query.position` itself returns the query as it is.
        """
        history, place = query.history, query.nearest()[0]
        if not len(history) or place in (-1, history.place[-1]):
            return query
        ago = min(query.waited, HOUR * query.time_given)
        moved = history.with_more((place, query.as_of - ago, query.local_now - ago))
        return replace(query, history=moved, guessed_from=query)

    def recommend(self, queries: Sequence[Query], k: int = 20) -> list[Ranking]:
        """The best `k` places for each query; fewer only if its filter leaves fewer."""
        rankings = []
        for start in range(0, len(queries), self.batch_size):
            batch = queries[start : start + self.batch_size]
            if not self.reads_events:
                batch = [replace(query, events=None) if query.events else query for query in batch]
            answers = self._answers(batch, k)
            mixed = [query for query in batch if query.filter.new_share and not query.filter.new]
            only_new = [replace(query, filter=replace(query.filter, new=True)) for query in mixed]
            new = (self.ranking(q, s, k) for q, s in zip(only_new, self._answers(only_new, k), strict=True))
            for query, scored in zip(batch, answers, strict=True):
                ranking, share = (
                    self.ranking(query, scored, k),
                    query.filter.new_share * (not query.filter.new),
                )
                rankings.append(_with_share_of(next(new), share, ranking) if share else ranking)
        return rankings

    def ranking(self, query: Query, scored: Scored, k: int) -> Ranking:
        """Only log-probabilities say what a change of order would cost, so other scores are taken as they are."""
        if not (self.gives_log_probabilities and query.filter.guarded and len(scored[0])):
            return ranking_of(query, scored, k, self.gives_log_probabilities)
        if (weights := openness(query, scored[0])) is not None:
            scored = _weighted(scored, weights, True)
        return ranking_of(query, scored, k, True, variety(query, scored[0]))

    def _answers(self, queries: Sequence[Query], k: int) -> list[Scored]:
        groups = [
            at_likely_times(query) if not query.time_given and self.needs_time(query) else [query]
            for query in (q if q.position is None else self.from_position(q) for q in queries)
        ]
        asked, size = [query for group in groups for query in group], self.batch_size
        proposals = (
            s for start in range(0, len(asked), size) for s in self.propose(asked[start : start + size], k)
        )
        return [_mean(list(islice(proposals, len(group)))) for group in groups]


def ranking_of(
    query: Query, scored: Scored, k: int, are_logs: bool = False, bonus: NDArray[np.float64] | None = None
) -> Ranking:
    """The answer that scores come to, whether a method or a file gave them. `bonus` changes the order, and no share."""
    if query.has_liking and len(scored[0]):
        scored = _weighted(scored, query.liking(scored[0]), are_logs)
    places, scores, best = _top(query, scored if bonus is None else (scored[0], scored[1] + bonus), k)
    shares = np.zeros(len(places))
    shares[: len(best)] = shares_of(scored[1][best].astype(np.float64), scored[1], are_logs)
    poi_ids = query.catalog.poi_ids[places].tolist()
    return Ranking(poi_ids, scores.tolist(), shares.tolist(), len(places) - len(best))


def shares_of(scores: NDArray[np.float64], every: NDArray[np.float64], are_logs: bool) -> NDArray[np.float64]:
    """`scores` as parts of a whole, where `every` is all that the method proposed."""
    if are_logs:
        return np.exp(np.minimum(scores, 0))
    floor = every.min(initial=0)
    return (scores - floor) / ((every - floor).sum() or 1)


def _weighted(scored: Scored, weights: NDArray[np.float64], are_logs: bool) -> Scored:
    places, scores = scored
    if not are_logs:
        return places, (scores - scores.min(initial=0)) * weights
    # What is not proposed keeps its part of the whole.
    whole = 1 + np.exp(np.minimum(scores, 0)) @ (weights - 1)
    # Places that were scored beside the usual ones can add up to more than the whole.
    return places, scores + np.log(weights / max(whole, weights.min(initial=1)))


def _with_share_of(new: Ranking, share: float, usual: Ranking) -> Ranking:
    """The best new places make up the share, and the best of the others fill the list. The likeliest come first."""
    count = len(usual.poi_ids)
    entries = list(zip(new.poi_ids, new.scores, new.shares, strict=True))[
        : math.ceil(round(share * count, 9))
    ]
    taken = {poi_id for poi_id, _, _ in entries}
    if taken <= set(usual.poi_ids):
        return usual
    others = [
        one for one in zip(usual.poi_ids, usual.scores, usual.shares, strict=True) if one[0] not in taken
    ]
    poi_ids, scores, shares = zip(
        *sorted(others[: count - len(taken)] + entries, key=lambda one: -one[2]), strict=True
    )
    filled = set(poi_ids).difference(new.unfilled().poi_ids, usual.unfilled().poi_ids)
    # Places that only fill the two lists were scored apart.
    return Ranking(list(poi_ids), np.minimum.accumulate(scores).tolist(), list(shares), len(filled))


def top(query: Query, scored: Scored, k: int) -> Scored:
    """The best `k` that the query allows, ties in the order given. Popular places, scored lower, fill up."""
    return _top(query, scored, k)[:2]


def _top(query: Query, scored: Scored, k: int) -> tuple[Places, NDArray[np.float64], NDArray[np.intp]]:
    """And where in `scored` those are that do not only fill the list."""
    order = (-scored[1]).argsort(kind="stable")
    # Asking which places are allowed is the slow part, and usually the best all are.
    if (
        query.filter.narrows
        or len(order) <= FEW_PLACES
        or not query.allows(scored[0][best := order[:k]]).all()
    ):
        best = order[query.allows(scored[0][order])][:k]
    places, scores = scored[0][best], scored[1][best].astype(np.float64)
    if len(places) < k:
        fill = _filling(query, places, k - len(places))
        floor = scores[-1] if len(scores) else 0.0
        places, scores = np.append(places, fill), np.append(scores, floor - 1 - np.arange(len(fill)))
    return places, scores, best


def _filling(query: Query, taken: Places, count: int) -> Places:
    """The most visited of the other allowed places. The whole catalog is searched only if it must be."""
    crowd, until = query.crowd, query.crowd_until
    if query.position is None and query.likes is None:
        best, counts = crowd.popular(until)
        if query.has_liking:
            best = best[np.argsort(-(0.5 + counts) * query.liking(best), kind="stable")]
    else:
        best = query.shortlist(count + len(taken))
    best = best[(best[:, None] != taken).all(axis=1)]
    fill = best[query.allows(best)][:count]
    if len(fill) == count:
        return fill
    catalog = query.catalog
    rest = np.setdiff1d(catalog.places, np.append(taken, fill)).astype(np.int32)
    visits = crowd.counts(until)[rest]
    # Evaluation must not name a place that only later check-ins reveal.
    known = (visits > 0) | (rest < catalog.fitted_count) | catalog.listed[rest]
    usable = query.allows(rest, by_today=True) & (known | (query.filter.public_today is not None))
    order = np.lexsort((-visits, ~query.allows(rest)))
    return np.append(fill, rest[order][usable[order]][: count - len(fill)])


def _mean(proposals: list[Scored]) -> Scored:
    """Log-probabilities from several guessed times, as one distribution."""
    if len(proposals) == 1:
        return proposals[0]
    places, position = np.unique(np.concatenate([places for places, _ in proposals]), return_inverse=True)
    total = np.bincount(position, np.exp(np.concatenate([scores for _, scores in proposals])))
    return places, np.log(np.maximum(total / len(proposals), 1e-300))
