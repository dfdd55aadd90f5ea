"""What the ranker makes of events, the weather and holidays. All the cities are synthetic."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.events import splits_with, trained
from benchmarks.one_off_city import one_off_city
from poi_dagster.data.events.agenda import Agenda
from poi_dagster.data.events.calendar import Calendar, events_table
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.questions import Question
from poi_dagster.evaluation.events import event_slices
from poi_dagster.evaluation.leaks import leaking_queries
from poi_dagster.evaluation.metrics import outcome_table
from poi_dagster.evaluation.predictions import prediction_table, true_ranks
from poi_dagster.methods.ranker.events.fitting import fit_event_weights
from poi_dagster.methods.ranker.events.of_event import Past, options_of
from poi_dagster.methods.ranker.events.of_place import conditions_of
from poi_dagster.methods.ranker.events.term import PRIORS, UNFITTED
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.scoring import known_answers
from tests.support.cities import checkins_from, last_query
from tests.support.events import MONDAY, event
from tests.support.rankers import untrained_ranker


@cache
def one_offs(are_listed=True):
    city = one_off_city(users=40, places=120, days=60)
    listed = city.venues.set_index("poi_id").assign(name="", address="", closed=False, private=False)
    rows = apply_protocol(city.checkins, "temporal")[0]
    return splits_with(rows, listed if are_listed else None, Calendar(city.events))


@cache
def network():
    return trained(one_offs(), Settings(samples=1500))


def at_events(splits, split="test"):
    asked = splits[split].asking(Question.AT_TIME)
    return asked.take(event_slices(asked, asked.timeline.events)[0])


def hit_rate(ranker, asked, k=1):
    return (true_ranks(ranker.recommend(asked), asked) <= k).mean()


def test_one_off_events_at_venues_with_no_checkin_are_learned():
    train, asked = one_offs()["train"].sample(1200, 0), at_events(one_offs())
    weights, facts = fit_event_weights(network(), train, train.timeline.events, 0)
    assert len(asked) > 25 and facts["train_targets_at_events"] > 50
    assert hit_rate(network().with_events(weights), asked) >= 0.8 > hit_rate(network(), asked) + 0.2


def test_with_no_event_in_train_the_priors_find_them():
    train, asked = one_offs()["train"].sample(50, 0), at_events(one_offs())
    unseen = replace(
        train,
        timeline=splits_with(train.timeline.rows, None, Calendar(events_table([event(9999)])))[
            "train"
        ].timeline,
    )
    weights, facts = fit_event_weights(network(), unseen, unseen.timeline.events, 0)
    assert (facts["train_targets_at_events"], weights["at-time"]["turnout"]) == (0, PRIORS["turnout"])
    assert hit_rate(network().with_events(weights), asked, 3) > 0.9 > hit_rate(network(), asked, 3) + 0.2


def test_a_city_of_nothing_but_one_off_events_can_be_trained():
    city = one_off_city(users=60, places=60, days=40)
    rows = apply_protocol(city.checkins[city.checkins["poi_id"].str.startswith("venue")], "temporal")[0]
    ids = dict(zip(city.venues["latitude"], city.venues["poi_id"], strict=True))
    splits = splits_with(rows, None, Calendar(city.events.assign(venue=city.events["latitude"].map(ids))))
    ranker = trained(splits, Settings())
    ranker = ranker.with_events(
        fit_event_weights(ranker, splits["train"], splits["train"].timeline.events, 0)[0]
    )
    assert hit_rate(ranker, splits["test"].asking(Question.AT_TIME)) >= 0.8


def test_a_method_that_is_right_at_events_is_not_taken_to_know_the_answers():
    asked = at_events(one_offs())
    right = pd.DataFrame({"query_id": asked.ids, "rank": 1, "poi_id": "x", "true_poi_id": "x"})
    assert not list(known_answers(right, {"test": asked}))
    blind = copy.copy(asked.timeline)
    blind.events = None
    assert list(known_answers(right, {"test": replace(asked, timeline=blind)}))


def test_without_events_or_without_their_weights_the_answers_are_the_networks():
    asked = at_events(one_offs(are_listed=False)).asking(Question.NEW)[:20]
    bare = [replace(query, events=None) for query in asked]
    ranker, usual = network().with_events(UNFITTED), network().recommend(bare, 100)
    assert (
        ranker.recommend(bare, 100)
        == network().recommend(asked, 100)
        == usual
        != ranker.recommend(asked, 100)
    )


@pytest.mark.parametrize("question", [Question.AT_TIME, Question.NEXT])
def test_no_later_event_or_checkin_is_read_and_the_audit_would_tell(question, monkeypatch):
    ranker, splits = network().with_events(UNFITTED), one_offs(are_listed=False)
    events = splits["test"].timeline.events.table
    late = Calendar(events.assign(published=events["start"] - pd.Timedelta(minutes=10)))
    for city in (splits, splits_with(splits["test"].timeline.rows, None, late)):
        asked = at_events(city).asking(question).take(slice(6))
        assert not leaking_queries(ranker, asked)
    monkeypatch.setattr(late, "published", late.published * 0)
    assert leaking_queries(ranker, asked)


def test_a_filter_changes_no_score_and_the_usual_list_sums_to_one():
    ranker, query = network().with_events(UNFITTED), at_events(one_offs(are_listed=False))[0]
    every = replace(query, filter=replace(query.filter, wanted=np.ones(len(query.catalog), bool)))
    (places, scores), (more, others) = ranker.propose([query, every], 20)
    assert len(more) > len(places) and np.exp(scores).sum() == pytest.approx(1)
    assert pd.Series(others, more)[places].to_numpy() == pytest.approx(scores, abs=1e-5)


def test_the_crowds_response_counts_people():
    def features(*others):
        visits = [(f"p{n}", "a", n) for n in range(3)] + [*others, ("u", "b", 5), ("u", "b", 70)]
        calendar = Calendar(events_table([event(hours, 4) for hours in (19, 43, 67)]))
        agenda = Agenda(calendar, last_query(*visits))
        return options_of(agenda, Past.of(agenda)).features

    moments = [day + hours for day in (19, 43, 67) for hours in (0, 1, 2)]
    device, people = (
        features(*((f"{name}{n * step}", "a", t) for n, t in enumerate(moments)))
        for name, step in (("d", 0), ("q", 1))
    )
    assert np.expm1([device["arrived"], people["arrived"]]).ravel() == pytest.approx([1, 3])
    assert np.exp(people["turnout"] - device["turnout"]) == pytest.approx((9 + 2) / (1 + 2))


def test_the_weather_is_learned_if_it_was_forecast():
    is_wet = np.random.default_rng(0).random(60) < 0.4
    # All come at once, or the first would tell the others the weather.
    noons = [
        (f"u{n}", "b" if wet else "a", 24 * day + 12) for day, wet in enumerate(is_wet) for n in range(6)
    ]
    mornings = [(user_id, "c", hours - 4) for user_id, _, hours in noons]
    rows = apply_protocol(checkins_from(*noons, *mornings), "temporal")[0]
    days = events_table(
        [
            event(24 * day, 24, title="Rain" if wet else "Sun", category="Weather", latitude=None)
            for day, wet in enumerate(is_wet)
        ]
    )
    blind = trained(splits_with(rows, None, Calendar(days)), Settings())

    def right(table):
        splits = splits_with(rows, None, calendar := Calendar(table))
        ranker = blind.with_events(fit_event_weights(blind, splits["train"], calendar, 0)[0])
        return np.mean(
            [hit_rate(ranker, splits[name].asking(Question.AT_TIME)) for name in ("validation", "test")]
        )

    assert right(days) > right(days.assign(published=days["end"])) + 0.05


def test_a_public_holiday_on_a_weekday_is_a_kind_of_day():
    def conditions(day, time_given=True):
        hours = (pd.Timestamp(day) - MONDAY) / pd.Timedelta(hours=1)
        query = last_query(
            ("u", "a", hours - 1), ("u", "a", hours), ("u", "b", hours + 1), time_given=time_given
        )
        return conditions_of(Agenda(Calendar(events_table([event(0)])), query))

    # Iceland's national day
    assert conditions("2024-06-17 12:00") == {"holiday": 1} and not conditions("2024-06-18 12:00")
    assert 0.5 < conditions("2024-06-17 12:00", time_given=False)["holiday"] <= 1


def test_the_slices_part_targets_at_an_event_from_the_others_on_its_day():
    asked = one_offs(are_listed=False)["test"]
    table = prediction_table("", Question.NEXT, asked, untrained_ranker().recommend(asked, 1))
    outcomes, targets = (
        outcome_table(table, {"test": asked}, [Question.NEXT]),
        asked.timeline.rows.iloc[asked.rows],
    )
    is_at_venue = targets["poi_id"].str.startswith("venue").to_numpy()
    is_event_day = targets["local_time"].dt.date.isin(asked.timeline.events.table["start"].dt.date).to_numpy()
    assert (outcomes["is_at_event"] == is_at_venue).all() and is_at_venue.any() and not is_event_day.all()
    assert (outcomes["is_event_day"] == (is_event_day & ~is_at_venue)).all()
