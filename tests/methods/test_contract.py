"""What every method promises, under every protocol."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import extended
from poi_dagster.data.questions import QUESTIONS
from poi_dagster.data.timeline import Timeline
from poi_dagster.evaluation.leaks import leaking_queries
from poi_dagster.methods.baselines.counting import Baseline, tally
from tests.support.cities import EVERY_METHOD, TOWNS, examples_of, opened


@cache
def loaded(home, city, method):
    built = opened(home, city)
    return built, built.recommender(method)


@pytest.fixture(params=[(city, method) for city in TOWNS for method in EVERY_METHOD], ids="-".join)
def city_and_method(request, built_home):
    city, method = request.param
    return loaded(built_home(city, method), city, method)


@pytest.mark.parametrize("k", [1, 20, 40])
def test_k_distinct_catalog_places_best_first(city_and_method, k):
    city, method = city_and_method
    asked = city.examples("test")[:4]
    for ranking in method.recommend([*asked, replace(asked[0], history=asked[0].history[:0])], k):
        assert len(set(ranking.poi_ids)) == len(ranking.scores) == k
        assert set(ranking.poi_ids) <= set(city.catalog.poi_ids)
        assert np.isfinite(ranking.scores).all()
        assert ranking.scores == sorted(ranking.scores, reverse=True)


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question_is_answered_from_the_methods_own_proposals(city_and_method, question):
    assert_answers_from_own_proposals(*city_and_method, question)


def assert_answers_from_own_proposals(city, method, question):
    asked = city.examples("test").asking(question)[:3]
    rankings = method.recommend(asked, 5)
    for query, ranking in zip(asked, rankings, strict=True):
        assert len(ranking.poi_ids) == 5 and query.allows(city.catalog.places_of(ranking.poi_ids)).all()
    # Popular places would fill the list of a method that proposed nothing, but they have no share.
    assert question == "new" or all(ranking.shares[0] > 0 for ranking in rankings)


def test_the_contract_fails_a_method_that_proposes_nothing(built_home):
    class Silent(Baseline):
        def scores(self, query):
            return tally(query.history.place[:0])

    with pytest.raises(AssertionError):
        assert_answers_from_own_proposals(opened(built_home("town")), Silent(), "next")


def test_the_batch_changes_nothing(city_and_method):
    city, method = city_and_method
    asked = city.examples("test")[:6]
    for query, together in zip(asked, method.recommend(asked), strict=True):
        (alone,) = method.recommend([query])
        assert alone.poi_ids == together.poi_ids
        assert alone.scores == pytest.approx(together.scores, abs=1e-4)


def hidden_from(rows, row, city):
    """The rows that docs/protocols.md says this query may not see."""
    target, is_train = rows.loc[row], rows["split"] == "train"
    own = (rows["user_id"] == target["user_id"]) & (rows.index < row)
    if city.settings.protocol == "last30":
        return ~(own | is_train & (rows["time"] < rows.loc[own, "time"].max()))
    if city.settings.history == "train":
        return ~(is_train | own & (rows["trajectory_id"] == target["trajectory_id"]))
    own &= rows["time"] < target["time"]
    return ~(own | (rows["time"] < rows.loc[own, "time"].max()))


@settings(max_examples=6)
@given(seed=st.integers(0, 2**32), split=st.sampled_from(["validation", "test"]))
def test_changing_or_deleting_what_a_query_may_not_see_changes_nothing(city_and_method, seed, split):
    city, method = city_and_method
    dice, examples = np.random.default_rng(seed), city.examples(split)
    index = int(dice.integers(len(examples)))
    row, rows = examples.rows[index], examples.timeline.rows.copy()
    hidden = hidden_from(rows, row, city)
    rows.loc[hidden, "poi_id"] = dice.choice([*city.catalog.poi_ids, "elsewhere"], hidden.sum())
    if not examples[index].time_given:
        rows.loc[row, ["time", "local_time"]] += pd.Timedelta(hours=5)
    rows = rows[~hidden | (dice.random(len(rows)) < 0.5) | (rows.index == row)]
    if city.settings.protocol == "temporal":
        # Nothing else may come between the last check-in and the moved target.
        is_own = rows["user_id"] == rows.loc[row, "user_id"]
        rows = rows[~(is_own & hidden[rows.index]) | (rows.index == row)].sort_values("time", kind="stable")
    catalog = Catalog(extended(city.catalog.table.query("fitted"), rows))
    other = Timeline(
        rows.reset_index(drop=True), catalog, city.settings.protocol, city.settings.history, city.events
    )
    (before,) = method.recommend([examples[index]])
    (after,) = method.recommend([other.query(rows.index.get_loc(row), 2**40, examples.questions[index])])
    assert after.poi_ids == before.poi_ids
    assert after.scores == pytest.approx(before.scores, abs=1e-5)


def test_the_asset_check_catches_a_method_that_peeks():
    class Peeking(Baseline):
        def scores(self, query):
            return tally(query.crowd.next_places(int(query.history.place[-1]), query.crowd.end))

    assert leaking_queries(Peeking(), examples_of()["validation"].sample(5, 0))
