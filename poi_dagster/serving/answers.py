"""Answers queries with a city's served methods, as rows that an app can show."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from poi_dagster.data.newcomers import for_newcomers
from poi_dagster.data.present import Present
from poi_dagster.data.query import Places, Query
from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.data.reasons import Fact, facts_of_each, sentences
from poi_dagster.data.recommender import MAX_K, RANKS, Ranking, Recommender
from poi_dagster.data.timing import times_of
from poi_dagster.data.visits import DAY
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.calibration import MOST_CERTAIN, UNCHANGED, probabilities, user_traits
from poi_dagster.evaluation.metrics import by_validation
from poi_dagster.evaluation.predictions import calibration_for, rank_all
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.serving.release import ServedCity

Row = dict[str, Any]
FIELDS = [
    *("user_id", "rank", "poi_id", "score", "category", "latitude", "longitude", "reason", "name", "method"),
    *("probability", "reason_facts"),
]
TIME_FIELDS = ["earliest", "expected_time", "latest"]
DORMANT = 365 * DAY
UNTRAINED = "habit"
"""Answers in a city that has too few check-ins to train and score anything."""


class Answers:
    """One set of results. Each method is loaded when it is first asked."""

    def __init__(self, city: ServedCity) -> None:
        self.city, self.methods = city, city.methods or list(BASELINES)
        self.best = {question: self.best_methods(question)[0] for question in QUESTIONS}
        """The default method for each question."""
        self._calibrations = cache(
            lambda method: city.facts(f"predictions/{method}").get("calibrations", {Question.NEXT: UNCHANGED})
        )

    def best_methods(self, question: Question) -> list[str]:
        """Best on validation first. If no method was scored on the question, on the protocol's own."""
        if len(self.city.methods) < 2:
            return self.city.methods or [UNTRAINED]
        metrics = self.city.metrics
        return by_validation(
            metrics, question if (metrics["question"] == question).any() else self.city.questions[0]
        )

    def recommender(self, method: str) -> Recommender:
        return (
            self.city.recommender(method)
            if self.city.methods or method not in BASELINES
            else BASELINES[method]()
        )

    def rows(
        self, present: Present, queries: Sequence[Query], method: str | None, k: int, explain: bool = False
    ) -> list[list[Row]]:
        """For each query, a row per rank. All must have the same question and share of new places.

        `explain` is for one query. Its first row's `context` then has what the method worked from, if it can say.
        """
        if not 1 <= k <= MAX_K:
            raise PoiError(f"k is {k}; ask for 1 to {MAX_K} places.")
        method = method or self.best[queries[0].question]
        recommender = self.recommender(method)
        calibration = calibration_for(self._calibrations(method), Question.of(queries[0].time_given))
        asked = [present.for_method(query) for query in queries if len(query.history)]
        # A list's probabilities are scaled to add up to less than 1, so a short one is cut from a whole one.
        # A list with a share of new places is mixed for its own length.
        length = k if any(query.filter.new_share for query in asked) else max(k, RANKS)
        rankings = rank_all(recommender, asked, "recommending", length)
        traits = [user_traits(query) for query in queries if len(query.history)]
        chances = iter(probabilities(calibration, traits, [ranking.shares for ranking in rankings]).tolist())
        ranked = (_Answer(method, r, list(islice(chances, len(r.shares)))[:k]) for r in rankings)
        answers = [
            next(ranked) if len(query.history) else _for_newcomer(present, query, method, k)
            for query in queries
        ]
        # Each step is taken for all the queries in turn, which is far kinder to the processor's caches.
        places = [
            np.array(list(map(query.catalog.place_of, one.ranking.poi_ids[:k])), np.int32)
            for query, one in zip(queries, answers, strict=True)
        ]
        times, facts = list(map(_times, queries, places)), list(map(facts_of_each, queries, places))
        rows = list(map(self._rows, queries, answers, places, times, facts))
        if (
            explain
            and rows[0]
            and asked
            and self.city.methods
            and (explained := self.city.method(method).explain)
        ):
            query = asked[0] if asked[0].position is None else recommender.from_position(asked[0])
            rows[0] = [row | {"context": None} for row in rows[0]]
            rows[0][0]["context"] = explained(recommender, query, rankings[0].poi_ids[0])
        return rows

    def _rows(
        self, query: Query, answer: "_Answer", places: Places, times: list[Row], facts: list[list[Fact]]
    ) -> list[Row]:
        catalog, shared = query.catalog, {"synthetic": True} if self.city.settings.source.synthetic else {}
        return [
            {
                "user_id": query.user_id,
                "rank": index + 1,
                "poi_id": catalog.shown_ids[place],
                "score": answer.ranking.scores[index],
                "category": catalog.categories[place],
                "latitude": catalog.latitudes.item(place),
                "longitude": catalog.longitudes.item(place),
                "reason": sentences(facts[index]),
                "name": catalog.names[place],
                "method": answer.method,
                "probability": answer.chances[index],
                "reason_facts": facts[index],
                **times[index],
                **shared,
            }
            for index, place in enumerate(places.tolist())
        ]


class _Answer(NamedTuple):
    method: str
    ranking: Ranking
    chances: list[float]


def _for_newcomer(present: Present, query: Query, method: str, k: int) -> _Answer:
    name = "popular" if method == "popular" or present.knows_nothing(query) else "newcomers"
    (ranking,) = for_newcomers(name).recommend([query], k)
    return _Answer(name, ranking, [MOST_CERTAIN * share for share in ranking.shares])


def _times(query: Query, places: Places) -> list[Row]:
    """For each place, on the user's clock. Nothing tells when someone with no history, or a dormant user, will come."""
    if query.time_given:
        return [{}] * len(places)
    if not len(query.history) or query.waited > DORMANT or not len(places):
        return [dict.fromkeys(TIME_FIELDS)] * len(places)
    zone = timezone(timedelta(minutes=round((query.local_now - query.as_of) / 60)))
    earliest, latest, _, expected = times_of(query, places)
    offset, hours = query.local_now - query.as_of, query.catalog.hours
    if hours.schedules:
        each = zip(places.tolist(), expected, strict=True)
        expected = [hours.next_open(place, time + offset, query.local_now) - offset for place, time in each]
    first, last, *own = (datetime.fromtimestamp(time, zone) for time in (earliest, latest, *expected))
    return [{"earliest": first, "expected_time": time, "latest": last} for time in own]
