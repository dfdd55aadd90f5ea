"""What a researcher with a model of their own does: export, score, compare, and carry a ranker elsewhere."""

import json
import re
import shlex
import shutil

import pandas as pd
import pytest
from safetensors import safe_open

from poi_dagster.errors import PoiError
from poi_dagster.serving import Results
from poi_dagster.store.home import Home
from tests.support.cities import opened, simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json
from tests.support.programs import ROOT

WEIGHTED = """
import numpy as np
from poi_dagster.extending import Method, Recommender, Section

class Settings(Section):
    sign: int = 1

class Counts(Recommender):
    def __init__(self, view):
        self.sign = view.settings.mine.sign

    def propose(self, queries, k):
        found = (np.unique(query.history.place, return_counts=True) for query in queries)
        return [(places, self.sign * counts) for places, counts in found]

mine = Method("mine", Counts, settings=Settings())
"""


@pytest.fixture
def mine(village, tmp_path, monkeypatch):
    """The village, with an own method that counts visits, and that is poor when `sign` is -1."""
    (tmp_path / "mine.py").write_text(WEIGHTED)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "mine.py"))
    poi("run", "village", "--methods", "mine")
    return tmp_path / "mine.py"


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
    test[["query_id", "question"]].assign(rank=1, poi_id=firsts).to_csv(tmp_path / "My Counts.csv")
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


@pytest.mark.slow
def test_the_manuals_samples_are_what_the_commands_print(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/benchmarking.md").read_text("utf-8")
    steps = re.findall(r"(?ms)^\$ poi ([^\n]+)\n(.*?)(?=^\$|^```)|^```python\n(.*?)```", page)
    assert len(steps) == 7
    for command, sample, code in steps:
        if code:
            exec(code, {})
        else:
            printed = poi(*shlex.split(command))
            assert re.fullmatch(".*".join(map(re.escape, sample.split("...\n"))), printed, re.DOTALL), printed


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
    assert (row["seeds"], row["mean"], row["deviation"]) == (2, served, 0)
    assert r"$\pm$" in (tmp_path / "table.tex").read_text()
    assert (poi_json("releases", "village"), Home().choices("village")) == before
    with pytest.raises(PoiError, match="no result for 'hr@3'"):
        poi("compare", "village", "--metric", "hr@3")


def test_entries_stand_under_any_seed_and_each_format_says_what_they_lack(village, tmp_path):
    rows = Results("village").predictions("habit").query("split == 'test' and rank <= 5")
    kept = rows["query_id"].unique()[:50]
    for seed in (0, 1):
        rows[rows["query_id"].isin(kept[seed:])].to_csv(tmp_path / f"part.seed{seed}.csv")
        poi("score", "village", tmp_path / f"part.seed{seed}.csv")
    poi("run", "village", "--seed", "1", "--methods", "frequent,habit")
    options = ["compare", "village", "--seeds", "0,2", "--question", "next", "--metric", "hr@10"]
    table = {row["method"]: row for row in poi_json(*options, "--against", "habit")}
    assert [table["part"][name] for name in ("seeds", "queries", "answered", "short")] == [2, 80, 49, 80]
    assert table["part"]["difference"] < 0 and table["part"]["p_adjusted"] < 0.05
    for kind in ("md", "tex"):
        printed = poi(*options, "--out", tmp_path / f"table.{kind}")
        assert all(
            "49 answered, 80 short" in text for text in (printed, (tmp_path / f"table.{kind}").read_text())
        )
        poi("export", "village", "leaderboard", tmp_path / f"board.{kind}")
        assert all(
            word in (tmp_path / f"board.{kind}").read_text() for word in ("answered", "shorter than 10")
        )
    poi(
        "run",
        "village",
        "--config",
        write_config(tmp_path, {"scoring": {"test_queries": 70}}),
        "--methods",
        "frequent,habit",
    )
    assert "scored on other queries: part.seed0, part.seed1" in poi("metrics", "village")


def test_a_file_must_say_its_question_and_cannot_be_given_another(village, tmp_path):
    rows = Results("village").predictions("habit", "at-time")
    rows.to_csv(tmp_path / "timed.csv")
    rows.drop(columns="question").to_csv(tmp_path / "bare.csv")
    with pytest.raises(PoiError, match="does not say which question"):
        poi("score", "village", tmp_path / "bare.csv")
    with pytest.raises(PoiError, match="answers at-time"):
        poi("score", "village", tmp_path / "timed.csv", "--question", "next")


def test_the_results_are_data_frames_and_a_query_is_explained_under_any_question(village):
    results = Results("village")
    outcomes, metrics = results.outcomes(question="at-time"), results.metrics("at-time")
    hard = outcomes.query("method == 'habit' and split == 'test' and not is_easy")
    assert figures(metrics.to_dict("records"), "habit")["test", "hard", "hr@5"] == (hard["rank"] <= 5).mean()
    row = hard[hard["is_revisit"] & hard["rank"].between(2, 20)].iloc[0]
    assert row["trajectory_id"].startswith(row["user_id"])
    asking = ["explain", "village", "--method", "habit", "--query", row["query_id"], "--question"]
    printed = poi(*asking, "at-time")
    assert " go at " in printed and f"rank {row['rank']:.0f}." in printed
    with pytest.raises(PoiError, match="had been to the target"):
        poi(*asking, "new")


def test_a_table_shows_the_build_just_made_and_says_which(mine, tmp_path):
    def shown(*cities):
        rows = poi_json("compare", *cities, "--methods", "mine", "--question", "next")
        return [(row["release"], row["mean"]) for row in rows]

    (full,) = shown("village")
    poi(
        "run",
        "village",
        "--config",
        write_config(tmp_path, {"mine": {"sign": -1}}),
        "--methods",
        "mine",
        "--hold",
    )
    ablated, served = shown("village", "village@served")
    assert served == full and ablated[0] == "3 (held back)" and ablated[1] < full[1]
    poi("export", "village", "leaderboard", tmp_path / "board.md")
    assert f"{ablated[1]:.4f}" in (text := (tmp_path / "board.md").read_text()) and ablated[0] in text
    poi("run", "village", "--methods", "mine")
    assert shown("village") == [full] and shown("village@3") == [ablated]


def test_a_mean_needs_the_same_settings_and_counts_a_copy_once(mine, tmp_path):
    other = write_checkins(tmp_path / "other.csv", simulated(1).checkins)
    config = write_config(tmp_path, {"mine": {"sign": 2}})
    poi("run", "other", "--checkins", other, "--config", config, "--methods", "habit,mine")
    poi("run", "copy", "--like", "village", "--methods", "habit,mine")
    options = ["--methods", "habit,mine", "--question", "next"]
    two, three = (
        [row for row in poi_json("compare", "village", *more, "other", *options) if row["city"] == "Mean"]
        for more in ([], ["copy"])
    )
    assert two == three and [row["method"] for row in two] == ["habit"]


def test_vary_tests_only_the_value_that_is_best_on_validation(mine):
    options = ["compare", "village", "--methods", "habit,mine", "--question", "next", "--vary"]
    habit, row = poi_json(*options, "mine.sign=-1,1")
    assert (habit["method"], row["method"]) == ("habit", "mine [mine.sign=1]")
    served = figures(poi_json("metrics", "village"), "mine")
    assert row["mean"] == served["test", "all", "hr@1"]
    assert f", 1: {served['validation', 'all', 'ndcg@10']:.4f})" in row["note"]
    with pytest.raises(PoiError, match="is no setting of habit, mine"):
        poi(*options, "ranker.members=1,2")


def test_a_reviewer_gets_the_recorded_table_in_another_home(mine, village, tmp_path, monkeypatch):
    record, checkins = tmp_path / "record", shutil.copy(village / "checkins.csv", tmp_path / "renamed.csv")
    poi("compare", "village", "--methods", "habit,mine", "--record", record)
    text = (record / "record.json").read_text()
    assert str(tmp_path) not in text and "user-" not in text and json.loads(text)["versions"]["numpy"]
    assert '"ranker"' in text and '"sasrec"' not in text
    monkeypatch.setenv("POI_HOME", str(tmp_path / "reviewer"))
    with pytest.raises(PoiError, match=r"poi run village --checkins FILE --config \S+ --methods habit,mine"):
        poi("verify", record)
    building = [
        "run",
        "village",
        "--checkins",
        checkins,
        "--config",
        record / "village.yaml",
        "--methods",
        "habit,mine",
    ]
    poi(*building, "--events", village / "events.csv")
    assert "all 6 figures are as recorded" in poi("verify", record)
    # A process loads a file of methods only once.
    (edited := mine.with_name("edited.py")).write_text(WEIGHTED.replace("* counts", "* -counts"))
    monkeypatch.setenv("POI_METHODS", str(edited))
    write_checkins(checkins, simulated().checkins[1:])
    poi(*building)
    with pytest.raises(PoiError, match=r"(?s)data / checkins: .*code / mine / .*figures / village, next"):
        poi("verify", record)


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
