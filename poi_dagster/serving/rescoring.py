"""Scores a release's models on check-ins that they were not built with."""

import pandas as pd

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import extended
from poi_dagster.data.events.calendar import calendar_of
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples, Timeline, query_table
from poi_dagster.evaluation.metrics import by_validation, outcome_table
from poi_dagster.evaluation.predictions import prediction_table, rank_all
from poi_dagster.serving.release import ServedCity

QUERIES_IF_SLOW = 200


def catalog_for(city: ServedCity, rows: pd.DataFrame) -> Catalog:
    """The one that the models were trained with, and the rows' other places after it."""
    return Catalog(extended(city.require("poi_catalog").table(), rows))


def outcomes_on(city: ServedCity, method: str, examples: Examples, question: Question) -> pd.DataFrame:
    recommender, asked = city.as_scored.recommender(method), examples.asking(question)
    asked = asked.sample(QUERIES_IF_SLOW, 0) if recommender.is_slow else asked
    rankings = rank_all(recommender, asked, f"release {city.release.number}'s {method}")
    return outcome_table(prediction_table(method, question, asked, rankings), {"": asked}, [question])


def live_outcomes(
    city: ServedCity, checkins: pd.DataFrame, events: pd.DataFrame, question: Question
) -> dict[str, pd.DataFrame]:
    """By method, the default first: its outcomes on any later check-ins, each with its local `day`."""
    if not len(examples := _later_examples(city, checkins, events).asking(question)):
        return {}
    days = pd.Series(
        examples.timeline.rows["local_time"].dt.floor("D").to_numpy()[examples.rows], examples.ids
    )
    methods = [method for method in by_validation(city.metrics, question) if method in city.known_methods]
    outcomes = {method: outcomes_on(city, method, examples, question) for method in methods}
    return {m: rows.assign(split="live", day=rows["query_id"].map(days)) for m, rows in outcomes.items()}


def _later_examples(city: ServedCity, checkins: pd.DataFrame, events: pd.DataFrame) -> Examples:
    """A query for each of the check-ins that is later than all that the release was built with."""
    rows, _ = apply_protocol(checkins, "temporal")
    is_later = rows["time"] > city.require("checkins").table()["time"].max()
    split = pd.Series("train", rows.index).mask(is_later, "test")
    rows = rows.assign(split=split, is_target=is_later & rows["user_id"].duplicated())
    queries = query_table(rows, "temporal", "all", {"test": city.settings.scoring.test_queries})
    timeline = Timeline(rows, catalog_for(city, rows), "temporal", "all", calendar_of(events))
    timeline.tells_time = city.settings.protocol != "last30"
    return timeline.examples(queries, "test")
