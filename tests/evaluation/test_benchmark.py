import numpy as np
import pytest

from poi_dagster.data.questions import QUESTIONS
from poi_dagster.evaluation.benchmark import benchmark_tables
from tests.support.cities import examples_of


def exported(question, history="all"):
    held_out = {split: one for split, one in examples_of(history=history).items() if split != "train"}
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


def test_a_trajectory_id_does_not_tell_when_the_target_comes():
    (held_out, untimed), (_, timed) = exported("next"), exported("at-time")
    targets = held_out["test"].timeline.rows["trajectory_id"].to_numpy()[held_out["test"].rows]
    latest = np.array([ids[-1] for ids in untimed["test"]["history_trajectory_ids"]])
    assert (timed["test"]["trajectory_id"] == targets).all() and (targets != latest).any()
    assert (untimed["test"]["trajectory_id"] == latest).all() and "trajectory_id" in timed["train"]
