"""Four methods that count and do not train."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.checkins.visits import DAY, HOUR


def tally(places: NDArray[np.int32], weights: NDArray[np.float64] | None = None) -> Scored:
    """The total weight of each place, most recently visited first."""
    distinct, latest, inverse = np.unique(places[::-1], return_index=True, return_inverse=True)
    totals = np.bincount(inverse, None if weights is None else weights[::-1]).astype(np.float64)
    order = np.argsort(latest)
    return distinct[order], totals[order]


class Baseline(Recommender):
    @abstractmethod
    def scores(self, query: Query) -> Scored: ...

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return [self.scores(query) for query in queries]


class Popular(Baseline):
    """The city's most visited places."""

    def scores(self, query: Query) -> Scored:
        places, counts = query.crowd.popular(query.crowd_until)
        return places, counts.astype(np.float64)


class Frequent(Baseline):
    """The user's places by visit count, ties to the most recent."""

    def scores(self, query: Query) -> Scored:
        return tally(query.history.place)


class Markov(Baseline):
    """Where the user went from the last place before; then where everyone did, and the user's own places."""

    def scores(self, query: Query) -> Scored:
        own = query.history.place
        if not len(own):
            return tally(own)
        followed = own[1:][own[:-1] == own[-1]]
        others = query.crowd.next_places(int(own[-1]), query.crowd_until)
        # The two shares add up to less than one trip of the user's own.
        shares = [np.full(len(part), 0.49 / max(len(part), 1)) for part in (others, own)]
        return tally(
            np.concatenate([others, own, followed]), np.concatenate([*shares, np.ones(len(followed))])
        )


class Habit(Baseline):
    """The user's visits, weighted by how recent they are and how near this time of day. Tuned on NYC's validation."""

    def scores(self, query: Query) -> Scored:
        history = query.history
        weights = 0.5 ** (np.arange(len(history))[::-1] / 60)
        if query.time_given:
            hours_apart = np.abs((history.local - query.local_now + DAY // 2) % DAY - DAY // 2) / HOUR
            weights *= 0.03 + np.exp(-0.5 * (hours_apart / 2) ** 2)
        return tally(history.place, weights)


BASELINES: dict[str, type[Baseline]] = {
    "popular": Popular,
    "frequent": Frequent,
    "markov": Markov,
    "habit": Habit,
}
