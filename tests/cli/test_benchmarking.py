"""What a researcher with a model of their own does: export, score, compare, and carry a ranker elsewhere."""

import pandas as pd
import pytest
from safetensors import safe_open

from poi_dagster.errors import PoiError
from poi_dagster.store.home import Home
from tests.support.cities import opened, simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json


def figures(rows, method):
    return {
        (row["split"], row["slice"], row["metric"]): row["value"]
        for row in rows
        if row["method"] == method and row["metric"].startswith(("hr", "ndcg"))
    }


def test_visit_counts_made_from_the_export_alone_score_as_frequent_does(village, tmp_path):
    poi("export", "village", "benchmark", tmp_path / "out")
    test, train = (pd.read_parquet(tmp_path / "out" / f"{name}.parquet") for name in ("test", "train"))
    truth = opened(village, "village").table("queries").set_index("query_id").loc[test["query_id"]]
    assert "true_poi_id" not in test and train["time"].max() <= truth["time"].min()
    assert (test["as_of"].array < truth["time"].array).all() and not test["time_given"].any()
    firsts = [max(reversed(places), key=list(places).count) for places in test["history_poi_ids"]]
    pd.DataFrame({"query_id": test["query_id"], "rank": 1, "poi_id": firsts}).to_csv(
        tmp_path / "My Counts.csv"
    )
    printed = poi("score", "village", tmp_path / "My Counts.csv")
    assert "my_counts minus " in printed and "HR@1 by slice" in printed
    rows = poi_json("metrics", "village")
    key = ("test", "all", "hr@1")
    assert figures(rows, "my_counts")[key] == figures(rows, "frequent")[key] > 0
    assert "my_counts" in poi("metrics", "village") and "my_counts" in poi("compare", "village")
    poi("report", "village", "--out", tmp_path / "report.html")
    entries = (tmp_path / "report.html").read_text().partition("Entries for next")[2].partition("<h3>")[0]
    assert "my_counts" in entries and f"{figures(rows, 'my_counts')[key]:.4f}" in entries
    assert poi_json("recommend", "village", "--user", "user-1")[0]["method"] != "my_counts"
    with pytest.raises(PoiError, match="new or empty"):
        poi("export", "village", "benchmark", tmp_path / "out")
    poi("score", "village", tmp_path / "My Counts.csv", "--remove")
    assert "my_counts" not in poi("metrics", "village")


def test_exported_predictions_score_as_they_did(village, tmp_path):
    poi("export", "village", "predictions/habit", tmp_path / "again.parquet", "--question", "new")
    scored = poi_json("score", "village", tmp_path / "again.parquet")
    assert figures(scored, "again") == figures(poi_json("metrics", "village", "--question", "new"), "habit")
    with pytest.raises(PoiError, match="already a method"):
        poi("score", "village", tmp_path / "habit.csv")


def test_compare_builds_other_seeds_and_leaves_the_city_as_it_was(village, tmp_path):
    before = poi_json("releases", "village"), Home().choices("village")
    options = ["--seeds", "0,1", "--methods", "habit", "--question", "next"]
    (row,) = poi_json("compare", "village", *options, "--out", tmp_path / "table.tex")
    served = figures(poi_json("metrics", "village"), "habit")["test", "all", "hr@1"]
    assert row["seeds"] == 2 and row["deviation"] == pytest.approx(abs(row["mean"] - served) * 2**0.5)
    assert r"$\pm$" in (tmp_path / "table.tex").read_text()
    assert (poi_json("releases", "village"), Home().choices("village")) == before
    with pytest.raises(PoiError, match="no result for 'hr@3'"):
        poi("compare", "village", "--metric", "hr@3")


def test_a_ranker_of_two_cities_scores_a_small_one_and_travels_as_a_file(village, tmp_path, monkeypatch):
    config = ["--config", write_config(tmp_path)]
    poi(
        "run",
        "other",
        "--checkins",
        write_checkins(tmp_path / "other.csv", simulated(1).checkins),
        "--methods",
        "popular",
    )
    small = [
        "small",
        "--checkins",
        write_checkins(tmp_path / "small.csv", simulated(2).checkins.head(500)),
        *config,
    ]
    printed = poi("run", *small, "--trained-on", "village,other", "--methods", "ranker")
    assert "trained on village,other" in printed and "fine-tuned" not in printed
    expected = figures(poi_json("metrics", "small"), "ranker")
    with pytest.raises(PoiError, match="only a ranker"):
        poi("run", "small", "--methods", "sid")
    with pytest.raises(PoiError, match="small"):
        poi("delete", "other", "--yes")
    file = tmp_path / "two.safetensors"
    poi("export", "small", "ranker_model", file)
    with safe_open(file, "numpy") as stored:
        assert "user-" not in str(stored.metadata())

    monkeypatch.setenv("POI_HOME", str(tmp_path / "elsewhere"))
    poi("run", *small, "--trained-on", file, "--methods", "ranker")
    assert figures(poi_json("metrics", "small"), "ranker") == expected
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(PoiError, match="not a ranker"):
        poi("run", "small", "--methods", "ranker")
