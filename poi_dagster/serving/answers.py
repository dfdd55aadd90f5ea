"""Answers queries with a city's served methods, as rows that an app can show."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import Any

import numpy as np

from poi_dagster.checkins.newcomers import for_newcomers
from poi_dagster.checkins.present import Present
from poi_dagster.checkins.query import Places, Query
from poi_dagster.checkins.questions import QUESTIONS, Question
from poi_dagster.checkins.reasons import facts_of_each, sentences
from poi_dagster.checkins.recommender import MAX_K, RANKS, Ranking, Recommender
from poi_dagster.checkins.timing import times_of
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.calibration import MOST_CERTAIN, UNCHANGED, probabilities
from poi_dagster.evaluation.metrics import by_validation
from poi_dagster.evaluation.predictions import calibration_for, rank_all
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.serving.city import ServedCity

Row = dict[str, Any]
FIELDS = [
    *("user_id", "rank", "poi_id", "score", "category", "latitude", "longitude", "reason", "name", "method"),
    *("probability", "reason_facts"),
]
TIME_FIELDS = ["earliest", "expected_time", "latest"]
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
        if not self.city.methods:
            return [UNTRAINED]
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
    ) -> list[Row]:
        """A row per query and rank. The queries must all ask the same question.

        With `explain`, the first row's `context` has what the method worked from, if it can say.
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
        rankings, rows = iter(rank_all(recommender, asked, "recommending", length)), []
        for query in queries:
            if len(query.history):
                ranking = next(rankings)
                chances = probabilities(calibration, query, ranking.shares)
                rows += self._rows(query, method, ranking, chances[:k])
            else:
                name = "popular" if method == "popular" or present.knows_nothing(query) else "newcomers"
                ranking = for_newcomers(name).recommend([query], k)[0]
                rows += self._rows(query, name, ranking, MOST_CERTAIN * np.array(ranking.shares))
        if (
            explain
            and rows
            and asked
            and self.city.methods
            and (explained := self.city.method(method).explain)
        ):
            query = asked[0] if asked[0].position is None else recommender.from_position(asked[0])
            rows = [row | {"context": None} for row in rows]
            rows[0]["context"] = self.city.context.call(
                explained, recommender=recommender, query=query, first=ranking.poi_ids[0]
            )
        return rows

    def _rows(self, query: Query, method: str, ranking: Ranking, chances: Any) -> list[Row]:
        catalog, rows = query.catalog, []
        places = np.array([catalog.place_of(poi_id) for poi_id in ranking.poi_ids[: len(chances)]], np.int32)
        times = [{}] * len(places) if query.time_given else _times(query, places)
        shared = {"synthetic": True} if self.city.settings.source.synthetic else {}
        for index, (place, facts) in enumerate(
            zip(places.tolist(), facts_of_each(query, places), strict=True)
        ):
            row = {
                "user_id": query.user_id,
                "rank": index + 1,
                "poi_id": catalog.shown_ids[place],
                "score": ranking.scores[index],
                "category": catalog.categories[place],
                "latitude": float(catalog.latitudes[place]),
                "longitude": float(catalog.longitudes[place]),
                "reason": sentences(facts),
                "name": catalog.names[place],
                "method": method,
                "probability": float(chances[index]),
                "reason_facts": facts,
            }
            rows.append(row | times[index] | shared)
        return rows


def _times(query: Query, places: Places) -> list[Row]:
    """For each place, on the user's clock. With no history there is nothing to time the next check-in from."""
    if not len(query.history) or not len(places):
        return [dict.fromkeys(TIME_FIELDS)] * len(places)
    zone = timezone(timedelta(minutes=round((query.local_now - query.as_of) / 60)))
    earliest, latest, _, expected = times_of(query, places)
    return [
        {
            name: datetime.fromtimestamp(time, zone)
            for name, time in zip(TIME_FIELDS, (earliest, own, latest), strict=True)
        }
        for own in expected
    ]
