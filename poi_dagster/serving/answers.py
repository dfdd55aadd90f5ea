"""Answers queries with a city's served methods, as rows that an app can show."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import Any

import numpy as np

from poi_dagster.checkins.present import Present
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.questions import QUESTIONS, Question
from poi_dagster.checkins.reasons import facts_of_each, sentences
from poi_dagster.checkins.recommender import MAX_K, Ranking
from poi_dagster.checkins.timing import forecast
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.calibration import probabilities
from poi_dagster.evaluation.metrics import by_validation
from poi_dagster.evaluation.predictions import calibration_for, rank_all
from poi_dagster.methods.baselines.counting import Popular
from poi_dagster.serving.city import ServedCity

Row = dict[str, Any]
FIELDS = [
    *("user_id", "rank", "poi_id", "score", "category", "latitude", "longitude", "reason", "name", "method"),
    *("probability", "reason_facts"),
]
TIME_FIELDS = ["earliest", "expected_time", "latest"]


def best_methods(city: ServedCity, question: Question) -> list[str]:
    """Best on validation first. If no method was scored on the question, on the protocol's own."""
    asked = question if (city.metrics["question"] == question).any() else city.questions[0]
    return by_validation(city.metrics, asked)


class Answers:
    """One set of results. Each method is loaded when it is first asked."""

    def __init__(self, city: ServedCity) -> None:
        self.city, self.recommender = city, city.recommender
        self.best = {question: best_methods(city, question)[0] for question in QUESTIONS}
        """The default method for each question."""
        self._calibrations = cache(lambda method: city.facts(f"predictions/{method}")["calibrations"])
        self._time_levels = city.facts("timing")["levels"]

    def rows(
        self, present: Present, queries: Sequence[Query], method: str | None, k: int, explain: bool = False
    ) -> list[Row]:
        """A row per query and rank. The queries must all ask the same question.

        With `explain`, the first row's `context` has what the method worked from, if it can say.
        """
        if not 1 <= k <= MAX_K:
            raise PoiError(f"k is {k}; ask for 1 to {MAX_K} places.")
        method = self.city.scored(method or self.best[queries[0].question])
        calibration = calibration_for(self._calibrations(method), Question.of(queries[0].time_given))
        asked = [present.for_method(query) for query in queries if len(query.history)]
        rankings, rows = iter(rank_all(self.recommender(method), asked, "recommending", k)), []
        for query in queries:
            if len(query.history):
                ranking = next(rankings)
                rows += self._rows(query, method, ranking, probabilities(calibration, query, ranking.shares))
            else:
                ranking, crowd = Popular().recommend([query], k)[0], query.crowd
                visits = crowd.visit_counts(query.catalog.places_of(ranking.poi_ids), query.crowd_until)
                rows += self._rows(query, "popular", ranking, visits / (crowd.count(query.crowd_until) + 1))
        if explain and rows and len(queries[0].history) and (explained := self.city.method(method).explain):
            given = {"recommender": self.recommender(method), "query": asked[0], "first": rows[0]["poi_id"]}
            rows = [row | {"context": None} for row in rows]
            rows[0]["context"] = self.city.context.call(explained, **given)
        return rows

    def _rows(self, query: Query, method: str, ranking: Ranking, chances: Any) -> list[Row]:
        catalog, rows = query.catalog, []
        shared = {} if query.time_given else self._times(query)
        shared |= {"synthetic": True} if self.city.settings.source.synthetic else {}
        places = [catalog.place_of(poi_id) for poi_id in ranking.poi_ids]
        reasons = facts_of_each(query, np.array(places, np.int32))
        for index, (place, facts) in enumerate(zip(places, reasons, strict=True)):
            row = {
                "user_id": query.user_id,
                "rank": index + 1,
                "poi_id": catalog.poi_ids[place],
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
            rows.append(row | shared)
        return rows

    def _times(self, query: Query) -> Row:
        """On the user's clock. With no history there is nothing to time the next check-in from."""
        if not len(query.history):
            return dict.fromkeys(TIME_FIELDS)
        zone = timezone(timedelta(minutes=round((query.local_now - query.as_of) / 60)))
        times = forecast(query).quantiles(self._time_levels).tolist()
        return {
            name: datetime.fromtimestamp(time, zone) for name, time in zip(TIME_FIELDS, times, strict=True)
        }
