"""Scores a release's models on check-ins that they were not built with."""

import pandas as pd

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import extended
from poi_dagster.data.events.calendar import calendar_of
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples, Timeline, query_table
from poi_dagster.evaluation.metrics import outcome_table
from poi_dagster.evaluation.predictions import prediction_table, rank_all
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.current import Current
from poi_dagster.store.tables import present_checkins, present_events

QUERIES_IF_SLOW = 200


def present_tables(city: ServedCity) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The check-ins and the events that the city has now, in its sources or received."""
    checkins = present_checkins(now := Current.of(city.home, city.city))
    return checkins, present_events(now, checkins)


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
    since, most = city.require("checkins").table()["time"].max(), city.settings.scoring.test_queries
    if not len(examples := later_examples(city, checkins, events, since, most).asking(question)):
        return {}
    days = pd.Series(
        examples.timeline.rows["local_time"].dt.floor("D").to_numpy()[examples.rows], examples.ids
    )
    methods = [method for method in city.best_methods(question) if method in city.known_methods]
    outcomes = {method: outcomes_on(city, method, examples, question) for method in methods}
    return {m: rows.assign(split="live", day=rows["query_id"].map(days)) for m, rows in outcomes.items()}


def later_examples(
    city: ServedCity, checkins: pd.DataFrame, events: pd.DataFrame, since: pd.Timestamp, most: int | None
) -> Examples:
    """A query for each of the check-ins after `since`, or for a fixed sample of `most`."""
    rows, _ = apply_protocol(checkins, "temporal")
    is_later = rows["time"] > since
    split = pd.Series("train", rows.index).mask(is_later, "test")
    rows = rows.assign(split=split, is_target=is_later & rows["user_id"].duplicated())
    queries = query_table(rows, "temporal", "all", {"test": most})
    timeline = Timeline(rows, catalog_for(city, rows), "temporal", "all", calendar_of(events))
    timeline.tells_time = city.settings.protocol != "last30"
    return timeline.examples(queries, "test")
