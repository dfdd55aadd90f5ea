"""Methods that count and do not train."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.newcomers import Popular
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.data.visits import DAY, HOUR, Visits


def tally(places: NDArray[np.int32], weights: NDArray[np.float64] | None = None) -> Scored:
    """The total weight of each place, most recently visited first."""
    distinct, latest, inverse = np.unique(places[::-1], return_index=True, return_inverse=True)
    totals = np.bincount(inverse, None if weights is None else weights[::-1]).astype(np.float64)
    order = np.argsort(latest)
    return distinct[order], totals[order]


def habit_weights(history: Visits, local: int | None) -> NDArray[np.float64]:
    """For each visit, how recent it is and, given a local time, how near that time of day."""
    weights = 0.5 ** (np.arange(len(history))[::-1] / 60)
    if local is not None:
        hours_apart = np.abs((history.local - local + DAY // 2) % DAY - DAY // 2) / HOUR
        weights *= 0.03 + np.exp(-0.5 * (hours_apart / 2) ** 2)
    return weights


class Baseline(Recommender):
    @abstractmethod
    def scores(self, query: Query) -> Scored: ...

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        scored = zip(queries, map(self.scores, queries), strict=True)
        return [(places, weights * query.nearness(places)) for query, (places, weights) in scored]

    def from_position(self, query: Query) -> Query:
        return query


class Frequent(Baseline):
    """The user's places by visit count, ties to the most recent."""

    def scores(self, query: Query) -> Scored:
        return tally(query.history.place)


class Markov(Baseline):
    """Where the user went from the last place before; then where other people did, and the user's own places."""

    def scores(self, query: Query) -> Scored:
        own = query.history.place
        if not len(own):
            return tally(own)
        followed = own[1:][own[:-1] == own[-1]]
        read = query.crowd.common_next_places if query.filter.guarded else query.crowd.next_places
        others = read(int(own[-1]), query.crowd_until)
        # The two shares add up to less than one trip of the user's own.
        shares = [np.full(len(part), 0.49 / max(len(part), 1)) for part in (others, own)]
        return tally(
            np.concatenate([others, own, followed]), np.concatenate([*shares, np.ones(len(followed))])
        )


class Habit(Baseline):
    """The user's visits, weighted by how recent they are and how near this time of day. Tuned on NYC's validation."""

    def scores(self, query: Query) -> Scored:
        history = query.history
        return tally(history.place, habit_weights(history, query.local_now if query.time_given else None))


class Gravity(Recommender):
    """Visits so far over (0.1 + km from where the user is), across the catalog: the baseline for new places."""

    gives_log_probabilities = True

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return [self._best(query, k) for query in queries]

    def from_position(self, query: Query) -> Query:
        return query

    def _best(self, query: Query, k: int) -> Scored:
        pull, points = query.crowd.counts(query.crowd_until).astype(np.float64), query.catalog.points
        if (origin := query.origin) is not None:
            offsets = points - origin
            pull /= 0.1 + np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        # Asking which places are allowed is the slow part, so the strongest are tried first.
        for count in (5 * k, 50 * k, len(pull)) if query.likes is None else (len(pull),):
            least = np.partition(pull, -count)[-count] if count < len(pull) else 0
            places = np.flatnonzero(pull >= max(least, 1e-12)).astype(np.int32)
            places = places[query.allows(places)]
            if len(places) >= k or not least:
                break
        return places, np.log(pull[places] / pull.sum())


BASELINES: dict[str, type[Recommender]] = {
    "popular": Popular,
    "frequent": Frequent,
    "markov": Markov,
    "habit": Habit,
    "gravity": Gravity,
}
