"""Answers queries with a city's served methods, as rows that an app can show."""

import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import cache, partial
from itertools import chain, count, groupby, islice
from typing import Any, NamedTuple

from poi_dagster.data.newcomers import for_newcomers
from poi_dagster.data.present import Present
from poi_dagster.data.query import Query
from poi_dagster.data.query_batch import QueryBatch
from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.data.reasons import facts_of_each, sentences
from poi_dagster.data.recommender import RANKS, Ranking, Recommender
from poi_dagster.data.request_ids import request_id
from poi_dagster.data.timing import Times, times_of_each
from poi_dagster.data.visits import DAY
from poi_dagster.evaluation.calibration import MOST_CERTAIN, UNCHANGED, probabilities, user_traits
from poi_dagster.evaluation.predictions import calibration_for, rank_all
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.methods.ranker.threads import meanwhile, parallel_map
from poi_dagster.serving.paging import LaterPage, check_k, first_page_of, later_page
from poi_dagster.serving.release import ServedCity

Row = dict[str, Any]
FIELDS = [
    *("user_id", "rank", "poi_id", "score", "category", "latitude", "longitude", "reason", "name", "method"),
    *("probability", "reason_facts", "request_id", "release"),
]
TIME_FIELDS = ["earliest", "expected_time", "latest"]
DORMANT = 365 * DAY
AT_A_TIME = 64
"""Answers that one thread describes together."""
UNTRAINED = "habit"
"""Answers in a city that has too few check-ins to train and score anything."""


class Answer(NamedTuple):
    """A ranked list. `scores` and `chances` may go on past the places."""

    query: Query
    method: str
    places: list[int]
    scores: list[float]
    chances: list[float]


class Answers:
    """One set of results. Each method is loaded when it is first asked."""

    def __init__(self, city: ServedCity) -> None:
        self.city, self.methods = city, city.methods or list(BASELINES)
        self.best = {question: self.best_methods(question)[0] for question in QUESTIONS}
        """The default method for each question."""
        self._calibrations = cache(
            lambda method: city.facts(f"predictions/{method}").get("calibrations", {Question.NEXT: UNCHANGED})
        )
        self._serials = count(secrets.randbits(48))
        """For request ids. Each process starts somewhere else."""

    def best_methods(self, question: Question) -> list[str]:
        """The default first."""
        if len(self.city.methods) < 2:
            return self.city.methods or [UNTRAINED]
        return self.city.best_methods(question)

    def recommender(self, method: str) -> Recommender:
        return (
            self.city.recommender(method)
            if self.city.methods or method not in BASELINES
            else BASELINES[method]()
        )

    def ranked(self, present: Present, queries: Sequence[Query], method: str, k: int) -> list[Answer]:
        """With no reasons or times. All queries must have the same question and share of new places."""
        check_k(k)
        calibration = calibration_for(self._calibrations(method), Question.of(queries[0].time_given))
        known = [query for query in queries if len(query.history)]
        asked = list(map(present.for_method, known))
        # A list's probabilities are scaled to add up to less than 1, so a short one is cut from a whole one.
        # A list with a share of new places is mixed for its own length.
        length = k if any(query.filter.new_share for query in asked) else max(k, RANKS)
        rankings = rank_all(self.recommender(method), asked, "recommending", length)
        traits = list(map(user_traits, known))
        chances = iter(probabilities(calibration, traits, [ranking.shares for ranking in rankings]).tolist())
        ranked = (
            _answer(query, method, ranking, list(islice(chances, len(ranking.shares))), k)
            for query, ranking in zip(known, rankings, strict=True)
        )
        return [
            next(ranked) if len(query.history) else _for_newcomer(present, query, method, k)
            for query in queries
        ]

    def rows(
        self,
        present: Present,
        queries: Sequence[Query],
        method: str | None,
        k: int,
        explain: bool = False,
        later: LaterPage | None = None,
    ) -> list[list[Row]]:
        """For each query, a row per rank of `ranked`.

        `explain` and `later` are for one query. With `explain`, its first row's `context` has what the method worked
        from, if it can say.
        """
        method = method or self.best[queries[0].question]
        if later:
            answer, ranks = later_page(
                lambda query, length: self.ranked(present, [query], method, length)[0], queries[0], k, later
            )
            answers, (own,) = [answer], self._rows(method, later.first.k, [answer])
            rows = [[row | {"rank": rank} for row, rank in zip(own, ranks, strict=True)]]
        else:
            answers = self.ranked(present, queries, method, k)
            runs = (list(run) for _, run in groupby(answers, lambda one: one.query.crowd))
            parts = [run[at : at + AT_A_TIME] for run in runs for at in range(0, len(run), AT_A_TIME)]
            rows = list(chain.from_iterable(parallel_map(partial(self._rows, method, k), parts)))
        if (
            explain
            and rows[0]
            and len(queries[0].history)
            and self.city.methods
            and (explained := self.city.method(method).explain)
        ):
            recommender, query = self.recommender(method), present.for_method(queries[0])
            query = query if query.position is None else recommender.from_position(query)
            rows[0] = [row | {"context": None} for row in rows[0]]
            rows[0][0]["context"] = explained(recommender, query, query.catalog.poi_ids[answers[0].places[0]])
        return rows

    def _rows(self, asked: str, first_k: int, answers: Sequence[Answer]) -> list[list[Row]]:
        """For answers that share a crowd. `asked` is the method, and `first_k` the length of their first pages."""
        batch = QueryBatch([one.query for one in answers], [one.places for one in answers])
        times, facts = meanwhile(partial(times_of_each, batch), len(answers)), facts_of_each(batch)
        catalog, places = batch.crowd.catalog, batch.places
        columns = catalog.shown_ids, catalog.categories, catalog.latitudes, catalog.longitudes, catalog.names
        details = list(zip(*(column[places].tolist() for column in columns), facts, strict=True))
        tables, release = [], self.city.release.number
        for (query, method, _, scores, chances), own in zip(answers, batch.by_query(details), strict=True):
            request = request_id(release, asked, first_page_of(query, first_k), next(self._serials))
            rows = [
                {
                    "user_id": query.user_id,
                    "rank": index + 1,
                    "poi_id": poi_id,
                    "score": scores[index],
                    "category": category,
                    "latitude": latitude,
                    "longitude": longitude,
                    "reason": sentences(facts),
                    "name": name,
                    "method": method,
                    "probability": chances[index],
                    "reason_facts": facts,
                    "request_id": request,
                    "release": release,
                }
                for index, (poi_id, category, latitude, longitude, name, facts) in enumerate(own)
            ]
            tables.append(rows)
        for rows, answer, when in zip(tables, answers, times(), strict=True):
            if not answer.query.time_given:
                _add_times(rows, answer, when)
        for row in chain.from_iterable(tables) if self.city.settings.source.synthetic else ():
            row["synthetic"] = True
        return tables


def _answer(query: Query, method: str, ranking: Ranking, chances: list[float], k: int) -> Answer:
    return Answer(
        query, method, list(map(query.catalog.place_of, ranking.poi_ids[:k])), ranking.scores, chances
    )


def _for_newcomer(present: Present, query: Query, method: str, k: int) -> Answer:
    name = "popular" if method == "popular" or present.knows_nothing(query) else "newcomers"
    (ranking,) = for_newcomers(name).recommend([query], k)
    return _answer(query, name, ranking, [MOST_CERTAIN * share for share in ranking.shares], k)


def _add_times(rows: list[Row], answer: Answer, times: Times | None) -> None:
    """On the user's clock. Nothing tells when someone with no history, or a dormant user, will come."""
    query = answer.query
    if times is None or query.waited > DORMANT:
        for row in rows:
            row |= dict.fromkeys(TIME_FIELDS)
        return
    zone = timezone(timedelta(minutes=round((query.local_now - query.as_of) / 60)))
    expected, offset, hours = times.expected, query.local_now - query.as_of, query.catalog.hours
    if hours.schedules:
        each = zip(answer.places, expected, strict=True)
        expected = [hours.next_open(place, time + offset, query.local_now) - offset for place, time in each]
    earliest, latest = (datetime.fromtimestamp(time, zone) for time in (times.earliest, times.latest))
    for row, time in zip(rows, expected, strict=True):
        row["earliest"], row["expected_time"] = earliest, datetime.fromtimestamp(time, zone)
        row["latest"] = latest
