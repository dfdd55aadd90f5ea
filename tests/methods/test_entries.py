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


def test_a_comparison_averages_over_cities_and_gives_the_deviation_over_seeds():
    values = {("my_net", "a"): [0.1, 0.3], ("my_net", "b"): [0.5, 0.5], ("only_a", "a"): [0.4, 0.4]}
    rows = [(method, city, value) for (method, city), seeds in values.items() for value in seeds]
    metrics = pd.DataFrame(rows, columns=["method", "city", "value"])
    table = comparison(metrics.assign(question="next", split="test", slice="all", metric="hr@1"))
    assert wide_table(table).iloc[:, 2:].to_numpy().tolist() == [
        ["my_net", "0.2000 ± 0.1414", "0.5000 ± 0.0000", "0.3500 ± 0.0707"],
        ["only_a", "0.4000 ± 0.0000", "-", "-"],
    ]
    assert r"my\_net & 0.2000 $\pm$ 0.1414 & \textbf{0.5000 $\pm$ 0.0000} &" in latex_table(table)
