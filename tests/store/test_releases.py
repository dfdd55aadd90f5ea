"""What is served, what may take it away, and what stays on disk."""

import numpy as np
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.store.artifacts import Store
from poi_dagster.store.home import Home
from tests.support.automation import assets_of, events, failures, launch, shown, troubled
from tests.support.cities import METHODS, opened, simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json, versions
from tests.support.service import recommended

LIGHT = ["--methods", "frequent,habit"]
SHORT_LISTS = """
import numpy as np
from poi_dagster.extending import Method, Recommender, Section

class Length(Section):
    places: int = 20

class Short(Recommender):
    def __init__(self, release):
        self.length = release.settings.short.places

    def propose(self, queries, k):
        found = [np.unique(query.history.place, return_counts=True) for query in queries]
        return [(places[np.argsort(-n)][: self.length], -np.sort(-n)[: self.length] * 1.0) for places, n in found]

short = Method("short", Short, settings=Length())
"""


def served(city):
    (release,) = [row for row in poi_json("releases", city) if row["served"]]
    return release


def test_an_interrupted_retrain_releases_nothing(village, daemon, monkeypatch):
    before, publish = poi_json("releases", "village"), Store.publish
    Home().save_choices("village", Home().choices("village") | {"seed": 3})

    def interrupted(store, ref, *rest):
        if ref.key == "metrics/habit":
            raise KeyboardInterrupt
        return publish(store, ref, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "publish", interrupted)
        assert not launch("retrain", "village", assets_of("frequent", "habit")).success
    assert not daemon.tick() and poi_json("releases", "village") == before
    assert launch("retrain", "village", ["release"]).success
    assert served("village") == before[0] and "lack habit" in shown("release", "village")["held_back"]


def test_a_broken_events_file_drops_nothing(village, daemon):
    before = poi_json("releases", "village")
    (village / "events.csv").write_text("no,such\ncolumns,here\n")
    assert list(failures(launch("retrain", "village", assets_of("frequent", "habit")))) == ["events"]
    assert not list(daemon.follow_up()) and poi_json("releases", "village") == before


def test_a_failed_method_drops_nothing_and_fused_is_built_without_it(town, daemon, monkeypatch):
    before = served("town")
    simulated().events[1:].to_csv(town / "events.csv", index=False)
    monkeypatch.setattr("poi_dagster.assets.aware.write_hotspots", lambda *_: 1 / 0)
    assert list(failures(launch("retrain", "town"))) == ["hotspot_texts"]
    assert [failures(result) for result in daemon.follow_up()] == [{}]
    assert opened(town).scored_methods == [method for method in METHODS if method != "aware"]
    assert served("town") == before and "lack aware" in poi("releases", "town")


def test_a_command_drops_a_method_only_if_it_is_not_the_default_and_a_rollback_stands(
    village, daemon, caplog
):
    results, default = poi("metrics", "village"), served("village")["default"]
    (other,) = {"frequent", "habit"} - {default}
    poi("run", "village", "--seed", 1, "--methods", other)
    assert f"lack {default} (the default method)" in caplog.text and "`poi promote village`" in caplog.text
    assert poi("metrics", "village") == results
    poi("run", "village", "--seed", 2, "--methods", default)
    assert f"village no longer serves {other}" in caplog.text and served("village")["methods"] == [default]
    assert "release 1, with frequent, habit" in poi("rollback", "village")
    assert not daemon.tick() and not daemon.tick_schedule() and poi("metrics", "village") == results
    assert shown("release", "village")["release"] == 1
    with pytest.raises(PoiError, match="keeps no release from before"):
        poi("rollback", "village")
    poi("prune", "--keep", 1)
    poi("rollback", "village", "--to", 3)
    assert served("village")["seed"] == 2 and poi_json("recommend", "village", "--user", "user-1")
    assert shown("release", "village")["release"] == 3


def test_shuffled_user_ids_are_held_back_by_a_schedule_and_a_refresh_until_they_are_promoted(village, daemon):
    before, checkins = served("village"), simulated().checkins
    shuffled = checkins.assign(user_id=np.random.default_rng(0).permutation(checkins["user_id"]))
    write_checkins(village / "checkins.csv", shuffled)
    with pytest.raises(PoiError, match=r"would take [\d,]+ of its [\d,]+ check-ins out"):
        poi("refresh", "village")
    (run,) = daemon.tick_schedule()
    assert run.success and served("village") == before and not daemon.tick_schedule()
    assert [
        check.passed for check in run.get_asset_check_evaluations() if check.check_name == "nothing_held"
    ] == [False]
    held, about = poi_json("releases", "village")[0], shown("release", "village")
    assert held["hr@1"] < before["hr@1"] * 2 / 3 and f"{held['hr@1']:.4f}" in held["held"][0]
    assert f"{before['hr@1']:.4f}" in about["served_scores"] and f"{held['hr@1']:.4f}" in about["held_scores"]
    assert "now serves release 2" in poi("promote", "village")
    assert "held_back" not in shown("release", "village")

    # The way back is as great a leap.
    write_checkins(village / "checkins.csv")
    poi("run", "village", *LIGHT)
    assert served("village")["release"] == 2 and "test HR@1" in poi_json("releases", "village")[0]["held"][0]


def test_a_worse_model_is_held_back_although_its_headline_is_the_same(village, tmp_path, monkeypatch):
    (tmp_path / "short.py").write_text(SHORT_LISTS)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "short.py"))
    poi("run", "mine", "--like", "village", "--methods", "short")
    # With more check-ins, the served model has to be asked the new queries.
    write_checkins(village / "checkins.csv", simulated().checkins.head(-20))
    poi("run", "mine", "--config", write_config(tmp_path, {"short": {"places": 1}}), "--methods", "short")
    (reason,) = poi_json("releases", "mine")[0]["held"]
    assert "are worse on the same" in reason and served("mine")["release"] == 1
    rows = poi_json(
        "compare", "mine", "--vary", "short.places=1,20", "--question", "next", "--metric", "hr@10"
    )
    assert [(row["method"], row["best"]) for row in rows] == [("short [short.places=20]", True)]
    assert "(1: " in rows[0]["note"]
    with pytest.raises(PoiError, match=r"Setting short\.places"):
        poi("run", "mine", "--config", write_config(tmp_path, {"short": {"places": "few"}}))


def test_an_own_methods_variants_make_its_ablation_table(village, tmp_path, monkeypatch):
    variants = 'variants=lambda _: [Variant("full", {}), Variant("one place", {"short": {"places": 1}})]'
    code = SHORT_LISTS.replace("Section\n", "Section, Variant\n").replace(
        "Length())", f"Length(), {variants})"
    )
    (tmp_path / "ablated.py").write_text(code)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "ablated.py"))
    *_, full, row = poi("ablate", "village", "short").splitlines()
    assert full.startswith("full") and row.startswith("one place") and "-0." in row


def test_a_trial_changes_nothing_until_it_is_promoted(village, daemon):
    before, results = Home().choices("village"), poi("metrics", "village")
    poi("run", "village", "--history", "train", "--hold", *LIGHT)
    assert Home().choices("village") == before and poi("metrics", "village") == results
    assert "history train" in poi("metrics", "village", "--release", 2)
    assert not daemon.tick() and not daemon.tick_schedule()
    assert launch("promote", "village").success
    assert Home().choices("village")["history"] == "train" and "history train" in poi("metrics", "village")
    with pytest.raises(PoiError, match="holds no newer results"):
        poi("promote", "village")


def test_live_metrics_score_the_served_release_on_later_checkins(village):
    with pytest.raises(PoiError, match="no check-in to score"):
        poi("metrics", "village", "--live")
    checkins = simulated().checkins
    favourites = (
        checkins[checkins["category"] != "Home"].groupby("user_id")["poi_id"].agg(lambda ids: ids.mode()[0])
    )
    sent = [
        {"user_id": user, "poi_id": place, "time": "2024-06-03T12:00Z"} for user, place in favourites.items()
    ]
    places = NextPlaces("village", "frequent")
    right = [places.for_user(row["user_id"], k=1)["poi_id"][0] == row["poi_id"] for row in sent]
    places.add_checkins(sent)
    rows = poi_json("metrics", "village", "--live")
    (row,) = [r for r in rows if (r["method"], r["slice"], r["metric"]) == ("frequent", "all", "hr@1")]
    assert row["n"] == len(sent) and 0 < row["value"] == pytest.approx(np.mean(right))
    assert "2024-06-03  30" in poi("metrics", "village", "--live")


def test_an_earlier_seed_is_not_built_again_until_it_is_pruned(village):
    first = poi("metrics", "village").replace("release 1", "release 4")
    for seed in (1, 2):
        poi("run", "village", "--seed", seed, *LIGHT)
    before = versions(village, "village")
    poi("run", "village", "--seed", 0, *LIGHT)
    assert poi("metrics", "village") == first and versions(village, "village") == before
    assert shown("splits", "village")["status"] == "already stored"
    size = poi_json("cities")[0]["bytes"]
    assert "2 old releases" in poi("prune", "--dry-run") and poi_json("cities")[0]["bytes"] == size
    poi("prune")
    assert [row["seed"] for row in poi_json("releases", "village")] == [0, 2]
    assert len(Home().store.versions("village", "splits")) == 2 and poi_json("cities")[0]["bytes"] < size
    assert poi("metrics", "village") == first
    poi("rollback", "village")
    assert poi_json("recommend", "village", "--user", "user-1")


def test_a_stated_budget_prunes_and_keeps_the_last_two_releases(village, monkeypatch):
    monkeypatch.setenv("POI_DISK_BUDGET_GB", "0.0001")
    for seed in (1, 2):
        poi("run", "village", "--seed", seed, *LIGHT)
    assert [row["seed"] for row in poi_json("releases", "village")] == [2, 1]
    monkeypatch.setenv("POI_DISK_BUDGET_GB", "lots")
    with pytest.raises(PoiError, match="number of gigabytes"):
        poi("run", "village")


def test_restoring_a_file_takes_refreshed_rows_out_again(village, daemon):
    checkins, scores = simulated().checkins, shown("checkins", "village")
    for count in (1, 2, 3):
        write_checkins(
            village / "checkins.csv",
            checkins.assign(user_id=checkins["user_id"].mask(checkins.index < count, "bad")),
        )
        assert [result.success for result in daemon.tick()] == [True]
    assert poi_json("recommend", "village", "--user", "bad")
    assert [row["by"] for row in poi_json("releases", "village")] == ["refresh", "refresh", "run"]
    assert len(Home().store.versions("village", "checkins")) == 3
    write_checkins(village / "checkins.csv")
    poi("run", "village", *LIGHT)
    assert not daemon.tick() and shown("checkins", "village")["users"] == scores["users"]
    with pytest.raises(PoiError, match="no user 'bad'"):
        poi("recommend", "village", "--user", "bad")


def test_a_file_that_lost_most_of_its_rows_is_held_back(village, daemon):
    before, checkins = served("village"), simulated().checkins
    write_checkins(village / "checkins.csv", checkins.tail(len(checkins) // 4))
    assert [result.success for result in daemon.tick()] == [False] and not daemon.tick()
    poi("run", "village", *LIGHT)
    assert served("village") == before and f"have only {len(checkins) // 4:,} check-ins" in poi(
        "releases", "village"
    )


def test_retraining_a_city_changes_nothing_that_one_trained_on_it_serves(village, daemon):
    poi("run", "village", "--methods", "ranker")
    poi(
        "run",
        "away",
        "--checkins",
        write_checkins(village / "away.csv", simulated(1).checkins),
        "--trained-on",
        "village",
        "--config",
        write_config(village),
        "--methods",
        "ranker",
    )
    answer = recommended("away", "--user", "user-1")
    poi("run", "village", "--seed", 4, "--methods", "frequent,habit,ranker")
    poi("prune", "--keep", 1)
    daemon.tick()
    assert recommended("away", "--user", "user-1") == answer
    assert troubled("away")["ranker_model"] == "STALE"
    with pytest.raises(PoiError, match="away uses the models"):
        poi("delete", "village", "--yes")
    assert not failures(launch("retrain", "away"))
    assert served("away")["methods"] == ["popular", "frequent", "markov", "habit", "gravity", "ranker"]
    retrained = recommended("away", "--user", "user-1", "--method", "ranker")
    assert [row | {"release": answer[0]["release"]} for row in retrained] != answer
    assert not list(village.glob("artifacts/away/*/*/*.safetensors"))


def test_a_deleted_city_leaves_its_sources_and_nothing_else(village):
    assert "Deleted village" in poi("delete", "village", "--yes")
    assert poi_json("cities") == [] and (village / "checkins.csv").exists()
    assert not list(village.glob("*/village*")) and not list(village.glob(".deleted*"))
    assert not any(events(key, "village") for key in ("release", "city", "leaderboard"))
    with pytest.raises(PoiError, match="no city 'village'"):
        poi("metrics", "village")
