import numpy as np
import pandas as pd
import pytest

from poi_dagster.data.newcomers import Popular
from poi_dagster.data.place_fields import PLACE_FIELDS
from poi_dagster.data.questions import QUESTIONS
from poi_dagster.evaluation.benchmark import benchmark_tables
from poi_dagster.evaluation.metrics import outcome_table
from poi_dagster.evaluation.predictions import prediction_table
from tests.support.cities import examples_of, simulated


def exported(question, history="all", **city):
    held_out = {split: one for split, one in examples_of(history=history, **city).items() if split != "train"}
    return held_out, {name: table.to_pandas() for name, table in benchmark_tables(held_out, question)}


@pytest.mark.parametrize("history", ["all", "train"])
@pytest.mark.parametrize("question", QUESTIONS)
def test_the_files_say_exactly_what_each_query_allows(question, history):
    held_out, files = exported(question, history)
    public, closed = files["public"], set(files["places"].query("closed")["poi_id"])
    for split, examples in held_out.items():
        for row, query in zip(files[split].itertuples(), examples.asking(question), strict=True):
            is_public = (public["since"] <= row.crowd_until) & (row.crowd_until < public["until"])
            anyones, own = set(public.loc[is_public, "poi_id"]), set(row.history_poi_ids) - closed
            allowed = anyones - own if row.question == "new" else anyones | own
            assert allowed == set(query.catalog.poi_ids[query.allows(query.catalog.places)])
    assert history == "train" or public["since"].nunique() > 1


@pytest.mark.parametrize("question", QUESTIONS)
def test_the_files_and_the_ceiling_also_follow_opening_hours_and_events(question):
    checkins = simulated().checkins
    hours = ["Mo-Fr 07:00-11:00", "18:00-02:00; Su off", "Jan 00:00-24:00", "sunrise-sunset", None]
    places = checkins.query("category != 'Home'").groupby("poi_id")[PLACE_FIELDS].first()
    places = places.assign(closed=False, private=False, opening_hours=np.resize(hours, len(places)))
    office = checkins.query("category == 'Office'")["poi_id"].mode()[0]
    places.loc[office, "opening_hours"] = None
    events = simulated().events.assign(venue=office, latitude=np.nan, longitude=np.nan)
    held_out, files = exported(question, listed=places, events=events)
    public, spans, asked = files["public"], files["closed"], held_out["test"].asking(question)
    is_possible = []
    for row, query, target in zip(files["test"].itertuples(), asked, asked.targets, strict=True):
        is_public = (public["since"] <= row.crowd_until) & (row.crowd_until < public["until"])
        anyones, own = {*public.loc[is_public, "poi_id"], *row.venue_poi_ids}, set(row.history_poi_ids)
        closed = spans[(spans["since"] <= row.local_as_of) & (row.local_as_of < spans["until"])]
        opens_soon = closed["until"] <= row.local_as_of + pd.Timedelta(days=7)
        closed = closed[~(closed["poi_id"].isin(own) & opens_soon & (not row.time_given))]
        allowed = (anyones - own if question == "new" else anyones | own) - set(closed["poi_id"])
        assert allowed == set(query.catalog.poi_ids[query.allows(query.catalog.places)])
        is_possible.append(query.catalog.poi_ids[target] in allowed)
    assert office not in set(public["poi_id"]) and office in set(files["test"]["venue_poi_ids"].explode())
    predictions = prediction_table("", question, asked, Popular().recommend(asked))
    outcomes = outcome_table(predictions, {"test": held_out["test"]}, [question])
    assert outcomes["is_possible"].tolist() == is_possible and 0 < np.mean(is_possible) < 0.9


def test_a_trajectory_id_does_not_tell_when_the_target_comes():
    (held_out, untimed), (_, timed) = exported("next"), exported("at-time")
    targets = held_out["test"].timeline.rows["trajectory_id"].to_numpy()[held_out["test"].rows]
    latest = np.array([ids[-1] for ids in untimed["test"]["history_trajectory_ids"]])
    assert (timed["test"]["trajectory_id"] == targets).all() and (targets != latest).any()
    assert (untimed["test"]["trajectory_id"] == latest).all() and "trajectory_id" in timed["train"]
