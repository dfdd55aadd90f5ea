"""A city's results as DataFrames."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from poi_dagster.data.questions import QUESTIONS, Question
from poi_dagster.errors import PoiError
from poi_dagster.serving.release import ServedCity


class Results:
    """The scores of a city's methods and entries.

    Args:
        city: Its name, for the latest build; or `CITY@3` or `CITY@served`, for that release.
        home: In place of POI_HOME.
    """

    def __init__(self, city: str, home: str | Path | None = None) -> None:
        self._city = ServedCity.built(city, home)
        self.release = self._city.release.number

    def metrics(self, question: str | None = None) -> pd.DataFrame:
        """A row per method, split, slice and metric. The default question is the protocol's own."""
        return self._city.metrics_on(self._question(question))

    def outcomes(self, method: str | None = None, question: str | None = None) -> pd.DataFrame:
        """A row per method and held-out query, with the true place's rank and the query's slices."""
        return outcomes_of(self._city, [method] if method else [], self._question(question))

    def predictions(self, method: str, question: str | None = None) -> pd.DataFrame:
        """A row per held-out query and rank."""
        return self._city.scores(method, self._question(question)).predictions.reset_index(drop=True)

    def _question(self, question: str | None) -> Question:
        if question not in (None, *QUESTIONS):
            raise PoiError(f"'{question}' is not a question; choose from {', '.join(QUESTIONS)}.")
        return Question(question or self._city.questions[0])


def outcomes_of(city: ServedCity, methods: Sequence[str], question: Question) -> pd.DataFrame:
    """With no methods, those of every method and entry."""
    methods = methods or [*city.methods, *(name for name, asked in city.entries if asked == question)]
    table = pd.concat(
        [city.scores(m, question).outcomes.assign(method=m) for m in methods], ignore_index=True
    )
    timeline = city.data.examples("test").timeline
    targets = timeline.rows.iloc[timeline.rows_of(table["query_id"])].reset_index(drop=True)
    table = table.assign(
        trajectory_id=targets["trajectory_id"], time=targets["time"], true_poi_id=targets["poi_id"]
    )
    first = [
        "method",
        "question",
        "split",
        "query_id",
        "user_id",
        "trajectory_id",
        "time",
        "true_poi_id",
        "rank",
    ]
    return table[[*first, *table.columns.drop(first)]]
