"""The manual's own method, in a user's own file."""

import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.methods.guarded import Data, guarded
from poi_dagster.methods.own import methods_in
from poi_dagster.store.splits import splits_of
from tests.support.cities import opened, write_config
from tests.support.commands import poi, poi_json, rebuilt, versions
from tests.support.manual import blocks

KNOWS_THE_ANSWERS = """
import numpy as np
from poi_dagster.extending import Method, Recommender
from poi_dagster.serving.release import ServedCity

class Learned(Recommender):
    def __init__(self):
        test = ServedCity.open("village").data.examples("test")
        self.answers = {(q.user_id, len(q.history)): target for q, target in zip(test, test.targets)}

    def propose(self, queries, k):
        found = [self.answers.get((query.user_id, len(query.history)), 0) for query in queries]
        return [(np.array([place], np.int32), np.ones(1)) for place in found]

learned = Method("learned", Learned)
"""
IMPORTS = """
import dagster as dg, numpy as np, pandas as pd
from poi_dagster.assets import CITIES, STORE
from poi_dagster.extending import Data, Method, Recommender
"""
DECLARED = "m = Method('m', Recommender, assets=[model])"
KEEPS_A_TABLE = f"""{IMPORTS}
@dg.asset(partitions_def=CITIES, io_manager_key=STORE)
def my_model(splits: Data):
    return pd.DataFrame({{"query_id": [1, 2, 3], "weight": [3.0, 2.0, 1.0]}})

class Weighted(Recommender):
    def __init__(self, release):
        self.weights = release.table("my_model")["weight"].to_numpy()

    def propose(self, queries, k):
        return [(np.arange(3, dtype=np.int32), self.weights) for query in queries]

mine = Method("mine", Weighted, assets=(my_model,))
"""


def test_forgetting_a_user_leaves_its_model_whatever_the_columns_are_called(village, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(KEEPS_A_TABLE)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "mine.py"))
    poi("run", "village", "--methods", "mine")
    asking = ["recommend", "village", "--user", "user-1", "--method", "mine"]
    first = poi_json(*asking)[0]["poi_id"]
    poi("forget", "village", "user-2")
    assert poi_json(*asking)[0]["poi_id"] == first
    (file,) = village.glob("artifacts/village/my_model/*/table.parquet")
    assert pd.read_parquet(file)["query_id"].tolist() == [1, 2, 3]


def test_it_joins_the_leaderboard_and_is_served(village, tmp_path, monkeypatch):
    (example,) = blocks("docs/extending.md", "python")[:1]
    assert len(example.splitlines()) <= 20
    (tmp_path / "nearest.py").write_text(example)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "nearest.py"))
    printed = poi("run", "village", "--methods", "nearest")
    assert "\nnearest " in printed and "\nhabit " in printed
    assert len(poi_json("recommend", "village", "--user", "user-1", "--method", "nearest")) == 10
    monkeypatch.delenv("POI_METHODS")
    assert "\nnearest " in poi("metrics", "village")
    with pytest.raises(PoiError, match="name its file in POI_METHODS"):
        poi("recommend", "village", "--user", "user-1", "--method", "nearest")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nothing_of_the_kind", "cannot be loaded.*nothing_of_the_kind"),
        ("x = 1", "defines no Method"),
        (
            "from poi_dagster.extending import Method\nm = Method('habit', lambda: None)",
            "'habit' is the name of another method",
        ),
        (
            f"{IMPORTS}@dg.asset(partitions_def=CITIES, io_manager_key=STORE)\ndef model(queries): ...\n{DECLARED}",
            "model reads queries, which holds test answers",
        ),
        (f"{IMPORTS}@dg.asset\ndef model(splits): ...\n{DECLARED}", "model needs `partitions_def=CITIES`"),
    ],
)
def test_a_mistake_in_it_is_named(tmp_path, monkeypatch, source, cause):
    (tmp_path / "mine.py").write_text(source)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "mine.py"))
    with pytest.raises(PoiError, match=cause):
        poi("run")


def test_its_data_leads_to_no_test_answer_and_its_queries_to_no_later_checkin(built_home):
    city = opened(built_home("village"), "village")
    data, query = Data(splits_of(city)), city.examples("test")[0]
    assert not hasattr(data, "held_out")
    with pytest.raises(PoiError, match="not given the split 'test'"):
        data.examples("test")
    for split, seen in (("train", {"train"}), ("validation", {"train", "validation"})):
        own, whole = data.examples(split), city.examples(split)
        assert set(own.timeline.rows["split"]) == seen and (own.targets == whole.targets).all()
        assert (own[-1].history.place == whole[-1].history.place).all() and not hasattr(
            own[0].crowd, "arrays"
        )
    past, forever = guarded(query).crowd, 2**40
    assert past.count(forever) == query.crowd.count(query.crowd_until) < query.crowd.count(forever)
    assert past.latest(5, until=forever)["time"].max() < query.crowd_until


def test_one_that_has_learned_the_test_answers_elsewhere_is_caught_and_not_served(
    village, tmp_path, monkeypatch
):
    (tmp_path / "learned.py").write_text(KNOWS_THE_ANSWERS)
    poi(
        "run",
        "village",
        "--config",
        write_config(tmp_path, {"scoring": {"test_queries": None}}),
        "--methods",
        "frequent,habit",
    )
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "learned.py"))
    with pytest.raises(PoiError, match=r"no_leak: it knows \d+ of \d+ test answers"):
        poi("run", "village", "--methods", "learned")
    assert "learned" not in poi("metrics", "village")


def test_an_edit_to_a_module_beside_it_changes_its_version(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from poi_dagster.extending import Method\ndef load():\n    import my_helper\nm = Method('m', load)"
    )
    versions = []
    for name, text in (("my_helper", "x = 1"), ("unrelated", "x = 1"), ("my_helper", "x = 2")):
        (tmp_path / f"{name}.py").write_text(text)
        versions.append(methods_in(str(tmp_path / "mine.py"))[0].code_version)
    assert versions[0] == versions[1] != versions[2]


def test_the_manuals_method_that_trains_is_a_plain_asset_and_trains_only_when_it_must(
    village, tmp_path, monkeypatch
):
    counted = 'open(__file__ + ".calls", "a").write("x"); return {"counts"'
    (file := tmp_path / "follows.py").write_text(
        blocks("docs/extending.md", "python")[1].replace('return {"counts"', counted)
    )
    monkeypatch.setenv("POI_METHODS", str(file))
    assert "\nfollows " in poi("run", "village", "--methods", "follows")
    figures = [opened(village, "village").facts(f"metrics/{m}")["test hr@5"] for m in ("follows", "frequent")]
    assert figures[0] > figures[1] / 2
    assert len(poi_json("recommend", "village", "--user", "user-1", "--method", "follows")) == 10
    before = versions(village, "village")
    poi("run", "village", "--methods", "follows")
    assert (tmp_path / "follows.py.calls").read_text() == "x" and versions(village, "village") == before
    poi(
        "run",
        "village",
        "--methods",
        "follows",
        "--config",
        write_config(tmp_path, {"follows": {"smoothing": 9}}),
    )
    assert {"follows_model", "metrics/follows"} <= rebuilt(before, versions(village, "village"))


def test_its_loader_gets_no_table_that_it_has_not_declared(village, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(f"{IMPORTS}m = Method('m', lambda release: release.table('queries'))")
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "mine.py"))
    with pytest.raises(PoiError, match="predictions/m reads queries, which is not one of its inputs"):
        poi("run", "village", "--methods", "m")
