import json
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from poi_dagster.data.readers.events import events_table
from poi_dagster.data.visits import clock
from poi_dagster.data.words import within_budget
from poi_dagster.lm.prose import time_words
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.anchor import Subject, anchor_of
from poi_dagster.methods.aware.events import todays_events
from poi_dagster.methods.aware.hotspots import (
    hotspot_table,
    requests_for,
    texts_that_see_too_much,
)
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.settings import Aware, Hotspots
from poi_dagster.methods.aware.writers import NO_HOTSPOT, Hotspot, RulesWriter
from poi_dagster.services.evidence.archive import Archive
from tests.support.cities import examples_of, last_query, simulated
from tests.support.models import untrained


def writer(**settings):
    return RulesWriter(Hotspots(**settings), Archive(simulated().events))


def test_frequency_and_transition_priors():
    query = last_query(*(("u", place, hour) for hour, place in enumerate("abacabaz")))
    named = query.catalog.poi_ids
    assert [(named[p], n) for p, n in priors.frequent_places(query.history)] == [("a", 4), ("b", 2), ("c", 1)]
    assert [(named[p], n) for p, n in priors.transitions(query.history)] == [("b", 2), ("c", 1)]


def test_the_periodic_prior_has_the_targets_weekday_from_before_the_window():
    query = last_query(*(("u", "a", 24 * day) for day in range(71)))
    chosen = priors.same_weekday(query, count=4, before=60)
    assert ((query.local_now - chosen.local) // 86400).tolist() == [28, 21, 14]


def test_the_anchor_weights_recent_visits_and_states_plain_counts():
    query = last_query(*(("u", "a" if hour < 40 else "b", hour) for hour in range(71)))
    anchor = anchor_of(Subject("u", query.history, clock(query.local_now), query.catalog))
    assert anchor.interests == ["kind of b", "kind of a"]
    assert "kind of b (30 visits) and kind of a (40 visits)" in anchor.sentences[1]


def test_the_archive_holds_only_what_was_known_and_is_near_in_time():
    now, query = datetime(2024, 6, 1), last_query(("u", "a", 0), ("u", "a", 1))
    days = {"announced": (20, -1), "not yet announced": (3, 1), "too far off": (31, -1), "over": (-2, -9)}
    days |= {"undated, in a week": (6, None), "undated, later": (8, None)}
    rows = [
        {"title": title, "category": "", "venue": "", "source": "", "latitude": 64.1, "longitude": -21.9}
        | {"start": now + timedelta(start), "end": now + timedelta(start, 3600)}
        | {"published": published and now + timedelta(published)}
        for title, (start, published) in days.items()
    ]
    found = Archive(events_table(rows)).around(now, query.catalog.points, "IS")
    assert [source.title for source in found] == ["undated, in a week", "announced", "National Day"]


def test_a_long_text_is_cut_at_a_sentence():
    assert within_budget("One two. Three\nfour. Five six.", 5) == "One two. Three four."
    assert within_budget("no end in sight here", 3) == "no end in"


@pytest.mark.parametrize("protocol", [("temporal", "all"), ("llm4poi", "train"), ("last30", "all")])
def test_one_text_per_user_and_month_and_none_sees_too_much(protocol):
    splits = list(examples_of(None, *protocol).values())
    table, _ = hotspot_table(requests_for(splits, Hotspots()), writer(words=80), "", [])
    asked = {(query.user_id, f"{clock(query.local_now):%Y-%m}") for split in splits for query in split}
    assert sorted(asked) == list(zip(table["user_id"], table["period"], strict=True))
    assert table["text"].str.split().str.len().max() <= 80
    assert any(json.loads(sources) for sources in table["sources"])
    assert texts_that_see_too_much(table, splits, Hotspots()) == []
    for column in ("as_of", "history_end"):
        late = table.assign(**{column: table[column] + timedelta(days=99)})
        assert len(texts_that_see_too_much(late, splits, Hotspots())) == len(table)


def test_new_check_ins_add_only_the_missing_periods():
    train = examples_of()["train"]
    earlier, first = hotspot_table(requests_for([train.take(slice(0, 600))], Hotspots()), writer(), "", [])
    table, added = hotspot_table(requests_for([train], Hotspots()), writer(), "", [earlier])
    assert 0 < added == len(table) - first


def test_each_prior_and_the_text_are_in_a_prose_prompt_unless_left_out(tmp_path):
    sid = untrained(tmp_path)("prose")
    query = max(examples_of()["test"].asking("at-time"), key=lambda query: len(query.history))
    titles = {"frequency": "Most visits:", "transition": "Times next", "periodic": "Earlier:"}

    def prompt(hotspot, **changes):
        settings = Aware(prompt="prose", history=10, same_weekday_share=1, max_tokens=4000, **changes)
        return sid.vocabulary.show(
            AwarePrompter(settings, sid.vocabulary, sid.ids, lambda _: hotspot)(query).tokens
        )

    whole = prompt(Hotspot("A fair is on.", "rules", [], []))
    assert "Context: A fair is on." in whole and whole.endswith(time_words(query.local_now))
    for prior in titles:
        assert [name for name, title in titles.items() if title in prompt(NO_HOTSPOT, priors=[prior])] == [
            prior
        ]


def at_a_concert(checkins=None):
    """The last train query whose answer is the arena, and that place."""
    train = examples_of(checkins, events=simulated().events.assign(venue=""))["train"].asking("at-time")
    row = int(np.flatnonzero(train.timeline.catalog.categories[train.targets] == "Arena")[-1])
    return train[row], train.targets[row]


def earlier(query, hours):
    return replace(query, local_now=query.local_now - hours * 3600)


def test_prose_joins_todays_event_to_its_venues_id(tmp_path):
    sid, (query, arena) = untrained(tmp_path)("prose"), at_a_concert()
    prompter = AwarePrompter(
        Aware(prompt="prose", max_tokens=4000), sid.vocabulary, sid.ids, lambda _: NO_HOTSPOT
    )
    venue = sid.ids.table["semantic_id"].iloc[arena]
    assert f"\nOn now: Concert at{venue}" in sid.vocabulary.show(prompter(query).tokens)
    assert f"\nNot on now: Concert at{venue}" in sid.vocabulary.show(prompter(earlier(query, 8)).tokens)


def test_an_event_reaches_the_compact_prompt_on_its_evening_only(tmp_path):
    sid, (query, arena) = untrained(tmp_path)("compact"), at_a_concert()

    def at_venue(query, knowledge="full"):
        settings = Aware(hotspots={"knowledge": knowledge})
        prompt = AwarePrompter(settings, sid.vocabulary, sid.ids, lambda _: NO_HOTSPOT)(query)
        lines = sid.vocabulary.show(prompt.tokens).splitlines()
        return [place for place, line in zip(prompt.listed, lines, strict=True) if "<event_3>" in line]

    assert at_venue(query) == [arena]
    assert not at_venue(replace(query, events=None)) and not at_venue(earlier(query, 8))
    assert not at_venue(query, "no_retrieval") and not at_venue(query, "none")


def test_an_events_venue_is_where_its_crowd_went_and_not_the_nearest_stand():
    checkins = simulated().checkins
    visits = checkins[checkins["category"] == "Arena"]
    stands = visits.head(4).assign(poi_id=list("abcd"), user_id=list("abcd"), category="Kiosk")
    checkins = checkins.assign(latitude=checkins["latitude"] + 0.002 * (checkins["category"] == "Arena"))
    query, arena = at_a_concert(pd.concat([checkins, stands]).sort_values("time", ignore_index=True))
    assert [(event.place, event.is_on) for event in todays_events(query, Hotspots())] == [(arena, True)]
