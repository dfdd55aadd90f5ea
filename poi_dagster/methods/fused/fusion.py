"""Method `fused`: the ranker's score plus a weighted vote from each part that earns one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp

from poi_dagster.data.fusion_part import FROM_EACH_PART, Part
from poi_dagster.data.query import Places, Query
from poi_dagster.data.recommender import MAX_K, Recommender, Scored
from poi_dagster.evaluation.bootstrap import MIN_USERS, Bootstrap
from poi_dagster.evaluation.metrics import hit_rate, ndcg
from poi_dagster.lm.samples import padded
from poi_dagster.methods.ranker.model import Ranker

FOLDS, MOST_STEPS, PRECISION = 5, 50, 1e-4
FROM_RANKER = MAX_K
FLOOR = -16.0
"""The least log-probability that counts, and that of a place which a generator has never seen."""
Weights = dict[str, float]


class Fused(Recommender):
    """`weights` has the ranker's and each part's. A part that is absent from it is never run."""

    gives_log_probabilities = True

    def __init__(self, ranker: Ranker, parts: Mapping[str, Part], weights: Weights) -> None:
        self.ranker, self.weights = ranker, weights
        self.parts = {name: parts[name] for name in weights if name != "ranker"}
        self.is_slow, self.reads_events = bool(self.parts), ranker.reads_events

    def needs_time(self, query: Query) -> bool:
        return self.ranker.needs_time(query) or any(part.needs_time(query) for part in self.parts.values())

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        votes = Votes.gather(queries, self.ranker, self.parts)
        return votes.scored(votes.log_probs(self.weights))


@dataclass(frozen=True)
class Votes:
    """Arrays of [query, candidate]."""

    places: Places
    columns: dict[str, NDArray[np.float64]]
    offered: dict[str, NDArray[np.bool_]]
    """Who put each candidate forward. One counts only while a part that offered it is in use."""

    @classmethod
    def gather(cls, queries: Sequence[Query], ranker: Ranker, parts: Mapping[str, Part]) -> "Votes":
        ranked = ranker.propose(queries, FROM_RANKER)
        suggested = {"ranker": [places[np.argsort(-scores, kind="stable")] for places, scores in ranked]}
        suggested |= {name: part.suggest(queries) for name, part in parts.items()}
        offers = {
            name: [
                places[query.allows(places)][: FROM_RANKER if name == "ranker" else FROM_EACH_PART]
                for query, places in zip(queries, lists, strict=True)
            ]
            for name, lists in suggested.items()
        }
        pools = [
            pd.unique(np.concatenate(lists)).astype(np.int32) for lists in zip(*offers.values(), strict=True)
        ]
        scores = {name: part.score(queries, pools) for name, part in parts.items()}
        # The ranker has no view of a place outside its candidates, and rates it with its worst.
        scores["ranker"] = [
            pd.Series(own, places).reindex(pool).fillna(own.min(initial=0)).to_numpy()
            for (places, own), pool in zip(ranked, pools, strict=True)
        ]
        columns = {name: np.fmax(padded(values, FLOOR), FLOOR) for name, values in scores.items()}
        offered = {name: padded(list(map(np.isin, pools, lists)), False) for name, lists in offers.items()}
        return cls(padded(pools, -1).astype(np.int32), columns, offered)

    def take(self, rows: NDArray) -> "Votes":
        return Votes(
            self.places[rows], *({n: a[rows] for n, a in d.items()} for d in (self.columns, self.offered))
        )

    def in_play(self, names: Sequence[str]) -> NDArray[np.bool_]:
        return np.logical_or.reduce([self.offered[name] for name in names])

    def log_probs(self, weights: Weights) -> NDArray[np.float64]:
        total = sum(weight * self.columns[name] for name, weight in weights.items())
        in_play = self.in_play(list(weights))
        return np.where(in_play, log_softmax(np.where(in_play, total, -1e9), axis=1), -np.inf)

    def scored(self, log_probs: NDArray[np.float64]) -> list[Scored]:
        """The candidates share what the ranker gives to its own, so a filter does not inflate their scores."""
        own = np.where(self.offered["ranker"], self.columns["ranker"], 2 * FLOOR)
        scores = log_probs + np.minimum(logsumexp(own, axis=1, keepdims=True), 0)
        return [(p[np.isfinite(s)], s[np.isfinite(s)]) for p, s in zip(self.places, scores, strict=True)]


@dataclass(frozen=True)
class FusionExamples:
    """Validation queries, which no part was trained on."""

    votes: Votes
    targets: Places
    users: NDArray[np.object_]

    def take(self, rows: NDArray) -> "FusionExamples":
        return FusionExamples(self.votes.take(rows), self.targets[rows], self.users[rows])

    def fit(self, parts: Sequence[str]) -> Weights:
        """A conditional logit, pulled gently towards the ranker alone."""
        names = ["ranker", *parts]
        in_play = self.votes.in_play(names)
        truth = in_play & (self.votes.places == self.targets[:, None])
        rows = truth.any(axis=1)
        in_play, prior = in_play[rows], np.eye(len(names))[0]
        values = np.stack([self.votes.columns[name][rows][in_play] for name in names], axis=-1)
        sizes, true_sum = in_play.sum(axis=1), values[truth[rows][in_play]].sum(axis=0)
        starts = sizes.cumsum() - sizes

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            """And each candidate's probability."""
            scores = values @ weights
            highest = np.maximum.reduceat(scores, starts)
            odds = np.exp(scores - highest.repeat(sizes))
            totals, pull = np.add.reduceat(odds, starts), weights - prior
            value = (highest + np.log(totals)).sum() - true_sum @ weights + pull @ pull / 2
            return value, odds / totals.repeat(sizes)

        # Newton's method, since cross-fitting makes hundreds of fits. A step is halved until it lowers the loss.
        weights, (value, chances) = prior, loss(prior)
        for _ in range(MOST_STEPS):
            means = np.add.reduceat(weighted := chances[:, None] * values, starts)
            curvature = values.T @ weighted - means.T @ means + np.eye(len(names))
            step = np.linalg.solve(curvature, means.sum(axis=0) - true_sum + weights - prior)
            while np.abs(step).max() > PRECISION and (tried := loss(weights - step))[0] > value:
                step /= 2
            if np.abs(step).max() <= PRECISION:
                break
            weights, (value, chances) = weights - step, tried
        return dict(zip(names, weights.tolist(), strict=True))

    def cross_fitted(self, fit: Callable[["FusionExamples"], Weights]) -> NDArray[np.float64]:
        """Each query's log-probabilities from weights that were fitted without its user."""
        fold = pd.factorize(self.users, sort=True)[0] % FOLDS
        log_probs = np.empty(self.votes.places.shape)
        for held in np.unique(fold):
            log_probs[fold == held] = self.votes.take(fold == held).log_probs(fit(self.take(fold != held)))
        return log_probs

    def standing(self, log_probs: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each target's log-probability and its rank, which is infinite if it is no candidate."""
        true = np.where(self.votes.places == self.targets[:, None], log_probs, -np.inf).max(axis=1)
        return true, np.where(np.isfinite(true), (log_probs >= true[:, None]).sum(axis=1), np.inf)

    def outcomes(self, parts: Sequence[str]) -> dict[str, NDArray[np.float64]]:
        true, rank = self.standing(self.cross_fitted(lambda examples: examples.fit(parts)))
        # A miss costs what a long shot would, so that one lucky candidate cannot decide the matter.
        return {
            "log_likelihood": np.maximum(true, FLOOR / 2),
            "hr@1": hit_rate(rank, 1),
            "ndcg@10": ndcg(rank, 10),
        }

    def select(self) -> Weights:
        """Adds the best part for as long as its gain in likelihood is clear of zero."""
        chosen: list[str] = []
        bootstrap, current = Bootstrap(self.users), self.outcomes([])["log_likelihood"]
        while rest := [name for name in self.votes.columns if name not in ("ranker", *chosen)]:
            tried = {name: self.outcomes([*chosen, name])["log_likelihood"] for name in rest}
            clear = [name for name in rest if bootstrap.mean(tried[name] - current).ci_low > 0]
            if not clear:
                break
            chosen.append(max(clear, key=lambda name: tried[name].mean()))
            current = tried[chosen[-1]]
        return self.fit(chosen)


def fit_fusion(examples: FusionExamples) -> tuple[Weights, list[Scored], list[dict[str, Any]]]:
    """The weights; validation scores with even the choice of parts cross-fitted; what each part adds to the ranker."""
    if len(set(examples.users)) < MIN_USERS:
        return {"ranker": 1.0}, examples.votes.scored(examples.votes.log_probs({"ranker": 1.0})), []
    weights, alone, bootstrap = examples.select(), examples.outcomes([]), Bootstrap(examples.users)
    gains = [
        {
            "part": name,
            "used": name in weights,
            "metric": metric,
            **bootstrap.mean(values - alone[metric])._asdict(),
        }
        for name in examples.votes.columns
        if name != "ranker"
        for metric, values in examples.outcomes([name]).items()
    ]
    return weights, examples.votes.scored(examples.cross_fitted(FusionExamples.select)), gains
