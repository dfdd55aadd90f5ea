from itertools import product

import numpy as np
import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.evaluation.comparison import comparison, latex_table, wide_table
from poi_dagster.evaluation.entries import read_predictions, score_entry
from tests.support.cities import examples_of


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
    assert ranks[ids[:7]].tolist() == [1, 2, np.inf, 3, 1, np.inf, np.inf] and len(ranks) == len(test)
    named = ["(1000000000)", f"Missing queries: {len(test) - 6} ", "(nowhere)", *(f"({n})" for n in ids[2:5])]
    assert all(name in fault for name, fault in zip(named, entry.faults, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query_id,rank,poi_id\n1,0,a\n", "line 2: rank is '0'"),
        ("query_id,rank,poi_id\n1,1,a\nq,1,a\n", "line 3: query_id is 'q'"),
        ("query_id,poi_id\n1,a\n", "no rank column"),
        ("query_id,rank,poi_id,question\n1,1,a,new\n1,1,a,next\n", "answers new, next"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "mine.csv").write_text(text)
    with pytest.raises(PoiError, match=message):
        read_predictions(tmp_path / "mine.csv", None)


def test_a_comparison_has_means_of_like_with_like_and_marks_all_that_tie_with_the_best():
    chances = {"my_net": 0.5, "close": 0.49, "far": 0.2}
    outcomes, metrics = [], []
    for city, protocol, seed in product("abc", ["temporal"], (0, 1)):
        draws = np.random.default_rng([ord(city), seed]).random((2, 400))
        for method, chance in chances.items():
            rank = np.where(draws[int(method == "close")] < chance, 1.0, np.inf)
            about = {"city": city, "seed": seed, "method": method, "question": "next"}
            outcomes.append(
                pd.DataFrame({"rank": rank, "query_id": range(400), "user_id": range(400), **about})
            )
            value, backbone = (rank == 1).mean(), city * (method == "far")
            row = {
                "value": value,
                "ci_low": value - 0.05,
                "ci_high": value + 0.05,
                "n": 400,
                "backbone": backbone,
            }
            metrics.append(about | row | {"protocol": "last30" if city == "c" else protocol})
    metrics = pd.DataFrame(metrics).assign(split="test", slice="all", metric="hr@1", prompt="", writer="")
    table = comparison(metrics, pd.concat(outcomes))
    assert (table["best"] == (table["method"] != "far")).all()
    means = table[table["city"] == "Mean"].set_index("method")
    assert list(means.index) == ["my_net", "close"] and set(means["protocol"]) == {"temporal"}
    by_seed = metrics.query("method == 'my_net' and city != 'c'").groupby("seed")["value"].mean()
    assert means.loc["my_net", ["mean", "deviation", "queries"]].tolist() == pytest.approx(
        [by_seed.mean(), by_seed.std(), 800]
    )
    assert wide_table(table).iloc[:2, 2:].to_numpy().tolist() == [
        ["protocol", "temporal", "temporal", "last30", "temporal"],
        ["queries", "400", "400", "400", "800"],
    ]
    tex = latex_table(table)
    assert (
        tex.count(r"\textbf") == 8 and r"my\_net & \textbf{0." in tex and "far (backbone b) & - & 0." in tex
    )
