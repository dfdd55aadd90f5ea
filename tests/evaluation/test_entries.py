from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poi_dagster.data.questions import QUESTIONS
from poi_dagster.data.recommender import Recommender
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.entries import read_predictions, score_entry
from poi_dagster.evaluation.metrics import figures, metric_table, outcome_table
from poi_dagster.evaluation.predictions import predict
from poi_dagster.methods.baselines.counting import BASELINES
from tests.support.cities import checkins_from, examples_of


@pytest.fixture(scope="module")
def held_out():
    return {split: examples for split, examples in examples_of().items() if split != "train"}


def test_each_fault_of_a_file_is_named_and_gains_nothing(held_out):
    test, catalog = held_out["test"], held_out["test"].timeline.catalog
    asked = test.take(
        np.array([target in q.history.place for q, target in zip(test, test.targets, strict=True)])
    )
    ids, true = asked.ids, catalog.poi_ids[asked.targets]

    def wrong(index, allowed=True):
        places = (asked[index].allows(catalog.places) == allowed) & (catalog.poi_ids != true[index])
        return catalog.poi_ids[places][0]

    lists = [
        [(1, true[0])],
        [(1, "nowhere"), (2, true[1])],
        [(1, wrong(2)), (1, true[2])],
        [(1, wrong(3)), (2, wrong(3)), (3, true[3])],
        [(1, wrong(4, allowed=False)), (2, true[4])],
        [(21, true[5])],
    ]
    rows = [(ids[index], *row) for index, found in enumerate(lists) for row in found] + [(10**9, 1, true[0])]
    entry = score_entry(pd.DataFrame(rows, columns=["query_id", "rank", "poi_id"]), held_out, "next")
    ranks = entry.outcomes.set_index("query_id")["rank"]
    assert ranks[ids[:6]].tolist() == [1, 2, np.inf, 3, 1, np.inf] and len(ranks) == len(test)
    missing = entry.outcomes[~entry.outcomes["query_id"].isin(ids[:6])]
    assert not missing["own_places"].any() and (missing["is_filled"] == (missing["rank"] <= 20)).all()
    named = ["(1000000000)", f"Missing queries: {len(test) - 6} ", "(nowhere)", *(f"({n})" for n in ids[2:5])]
    assert all(name in fault for name, fault in zip(named, entry.faults, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query_id,rank,poi_id\n1,0,a\n", "line 2: rank is '0'"),
        ("query_id,rank,poi_id\n1,1,a\nq,1,a\n", "line 3: query_id is 'q'"),
        ("query_id,poi_id\n1,a\n", "no rank column"),
        ("query_id,rank,poi_id,question\n1,1,a,new\n1,1,a,next\n", "answers new, next"),
        ("query_id,rank,poi_id\n1,1,a\n", "does not say which question"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "mine.csv").write_text(text)
    with pytest.raises(PoiError, match=message):
        read_predictions(tmp_path / "mine.csv", None)


class Given(Recommender):
    """Answers with the lists that it was given, in the order in which the queries come."""

    def __init__(self, examples, lists):
        self.lists = {self.key(query): places for query, places in zip(examples, lists, strict=True)}

    def key(self, query):
        return query.user_id, query.as_of, len(query.history)

    def propose(self, queries, k):
        return [
            (places, -np.arange(len(places), dtype=float))
            for places in map(self.lists.get, map(self.key, queries))
        ]


@cache
def few_held_out(protocol):
    examples = examples_of(None, protocol, "train" if protocol == "llm4poi" else "all")
    return {split: examples[split].sample(40, 0) for split in ("validation", "test")}


@pytest.mark.parametrize("protocol", ["temporal", "llm4poi", "last30"])
@pytest.mark.parametrize("question", QUESTIONS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32), longest=st.sampled_from([3, 25, 90]))
def test_the_same_lists_score_the_same_as_a_method_and_as_a_file(protocol, question, seed, longest):
    held_out, dice = few_held_out(protocol), np.random.default_rng(seed)
    catalog = held_out["test"].timeline.catalog
    asked = {split: examples.asking(question) for split, examples in held_out.items()}
    queries = [query for examples in asked.values() for query in examples]
    # Any place may be drawn, allowed or not. A split's first list is not empty, or the file would leave it out.
    lengths = [dice.integers(at == 0, longest) for examples in asked.values() for at in range(len(examples))]
    method = Given(queries, [dice.permutation(catalog.places)[:length] for length in lengths])
    rows = [
        (query_id, rank, poi_id)
        for examples in asked.values()
        for query_id, query in zip(examples.ids, examples, strict=True)
        for rank, poi_id in enumerate(catalog.poi_ids[method.lists[method.key(query)]], 1)
    ]
    if not len(asked["test"]):
        pytest.skip("no test target of this city is new")
    file = pd.DataFrame(rows, columns=["query_id", "rank", "poi_id"]).sample(frac=1, random_state=0)
    as_file = score_entry(file, held_out, question).outcomes
    predictions, _ = predict("", method, held_out, [question], {"next": [1.0, 0, 0, 0, 0]})
    as_method = outcome_table(predictions, held_out, [question]).assign(probability=np.nan)
    pd.testing.assert_frame_equal(as_file, as_method, check_dtype=False)
    pd.testing.assert_frame_equal(metric_table("", as_file), metric_table("", as_method))


@pytest.mark.parametrize("protocol", ["temporal", "llm4poi", "last30"])
def test_a_method_that_names_nothing_has_only_what_we_filled_in(protocol):
    held_out = few_held_out(protocol)
    queries = [query for examples in held_out.values() for query in examples.asking("next")]

    def hit_rate(method):
        outcomes = outcome_table(predict("", method, held_out, ["next"])[0], held_out, ["next"])
        return figures(metric_table("", outcomes), metric="hr@20").iloc[0]

    silent, popular = (
        hit_rate(Given(queries, [np.empty(0, np.int32)] * len(queries))),
        hit_rate(BASELINES["popular"]()),
    )
    assert popular["value"] > 0 == popular["filled"] and popular["answered"] == popular["n"]
    assert silent["value"] == pytest.approx(silent["filled"]) == popular["value"] * (protocol == "temporal")
    assert (silent["answered"], silent["short"]) == (0, silent["n"])


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_perfect_file_scores_the_ceiling(held_out, question):
    test = held_out["test"].asking(question)
    file = pd.DataFrame(
        {"query_id": test.ids, "rank": 1, "poi_id": test.timeline.rows["poi_id"].to_numpy()[test.rows]}
    )
    row = figures(metric_table("", score_entry(file, held_out, question).outcomes), metric="hr@1").iloc[0]
    assert row["value"] == row["ceiling"] < 1


def test_a_number_that_was_saved_as_a_float_is_the_same_place(tmp_path):
    checkins = checkins_from(*(("u", "ab"[hour % 2], 5 * hour) for hour in range(40)))
    test = examples_of(checkins.replace({"poi_id": {"a": "104", "b": "105"}}))["test"]
    true = test.timeline.catalog.poi_ids[test.targets].astype(float)
    pd.DataFrame({"query_id": test.ids, "rank": 1.0, "poi_id": true}).to_csv(tmp_path / "mine.csv")
    rows, question = read_predictions(tmp_path / "mine.csv", "next")
    entry = score_entry(rows, {"test": test}, question)
    assert (entry.outcomes["rank"] == 1).all() and not entry.faults
