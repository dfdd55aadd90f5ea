"""What is served, what may take it away, and what stays on disk."""

import pytest

from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Store
from poi_dagster.store.home import Home
from tests.support.automation import failures, launch, shown
from tests.support.cities import METHODS, opened, simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json, versions

LIGHT = ["--methods", "frequent,habit"]


def served(city):
    (release,) = [row for row in poi_json("releases", city) if row["served"]]
    return release


def test_an_interrupted_retrain_takes_no_method_out_of_service(town, daemon, monkeypatch):
    before, publish = served("town"), Store.publish
    Home().save_choices("town", Home().choices("town") | {"seed": 3})

    def interrupted(store, ref, *rest):
        if ref.key == "metrics/frequent":
            raise KeyboardInterrupt
        return publish(store, ref, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "publish", interrupted)
        keys = opened(town).plan.needs(["metrics/popular", "metrics/frequent", "report"])
        launch("retrain", "town", keys)
    launch("retrain", "town", opened(town).plan.stale(["metrics/popular"]) or ["metrics/popular"])
    (follow_up,) = daemon.tick()
    assert follow_up.success and opened(town).plan.has("report")
    assert served("town") == before and before["methods"] == METHODS
    assert "lack frequent" in shown("release", "town")["held_back"]


def test_a_broken_events_file_drops_nothing_and_fused_is_built_without_aware(town, daemon):
    before = served("town")
    (town / "events.csv").write_text("no,such\ncolumns,here\n")
    assert list(failures(launch("retrain", "town"))) == ["events"]
    assert [failures(result) for result in daemon.tick() if result.dagster_run.job_name == "retrain"] == [{}]
    assert opened(town).scored_methods == [method for method in METHODS if method != "aware"]
    assert served("town") == before


def test_a_command_that_drops_a_method_says_so_and_a_rollback_brings_it_back(village, daemon, caplog):
    results = poi("metrics", "village")
    poi("run", "village", "--seed", 1, "--methods", "habit")
    assert "village no longer serves frequent" in caplog.text and served("village")["methods"] == ["habit"]
    assert "release 1, with frequent, habit" in poi("rollback", "village")
    assert not daemon.tick() and poi("metrics", "village") == results
    assert shown("release", "village")["release"] == 1
    with pytest.raises(PoiError, match="keeps no release from before"):
        poi("rollback", "village")
    poi("rollback", "village", "--to", 2)
    assert served("village")["seed"] == 1


def test_an_earlier_seed_is_not_built_again_until_it_is_pruned(village):
    first = poi("metrics", "village")
    for seed in (1, 2):
        poi("run", "village", "--seed", seed, *LIGHT)
    before = versions(village, "village")
    poi("run", "village", "--seed", 0, *LIGHT)
    assert poi("metrics", "village") == first and versions(village, "village") == before
    assert shown("queries", "village")["status"] == "current, from the store"
    size = poi_json("cities")[0]["bytes"]
    assert "2 old releases" in poi("prune", "--dry-run") and poi_json("cities")[0]["bytes"] == size
    poi("prune")
    assert [row["seed"] for row in poi_json("releases", "village")] == [0, 2]
    assert len(Home().store.versions("village", "queries")) == 2 and poi_json("cities")[0]["bytes"] < size
    assert poi("metrics", "village") == first
    poi("rollback", "village")
    assert poi_json("recommend", "village", "--user", "user-1")


def test_a_stated_budget_prunes_and_keeps_the_last_two_releases(village, monkeypatch):
    monkeypatch.setenv("POI_DISK_BUDGET_GB", "0.0001")
    for seed in (1, 2):
        poi("run", "village", "--seed", seed, "--methods", "habit")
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


def test_only_a_command_serves_a_file_that_lost_most_of_its_rows(village, daemon, caplog):
    before, checkins = served("village"), simulated().checkins
    write_checkins(village / "checkins.csv", checkins.head(len(checkins) // 4))
    with pytest.raises(PoiError, match=r"would take [\d,]+ of its [\d,]+ check-ins out"):
        poi("refresh", "village")
    assert [result.success for result in daemon.tick()] == [False]
    assert [result.success for result in daemon.tick_schedule()] == [True]
    assert served("village") == before and not daemon.tick_schedule()
    poi("run", "village", *LIGHT)
    assert served("village")["checkins"] == len(checkins) // 4 and "no longer serves" in caplog.text


@pytest.mark.long
def test_a_donor_that_retrains_changes_nothing_that_its_borrower_serves(village, daemon):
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
    answer = poi_json("recommend", "away", "--user", "user-1")
    poi("run", "village", "--seed", 4, "--methods", "ranker")
    poi("prune", "--keep", 1)
    daemon.tick()
    assert poi_json("recommend", "away", "--user", "user-1") == answer
    assert "predictions/ranker" in shown("city", "away")["stale"]
    with pytest.raises(PoiError, match="away uses the models"):
        poi("delete", "village", "--yes")
    assert not failures(launch("retrain", "away"))
    assert served("away")["methods"] == ["popular", "frequent", "markov", "habit", "gravity", "ranker"]
    assert poi_json("recommend", "away", "--user", "user-1", "--method", "ranker") != answer
    assert not Home().store.versions("away", "ranker_model")


def test_a_deleted_city_leaves_its_sources_and_nothing_else(village):
    assert "Deleted village" in poi("delete", "village", "--yes")
    assert poi_json("cities") == [] and (village / "checkins.csv").exists()
    assert not list(village.glob("*/village*"))
    with pytest.raises(PoiError, match="no city 'village'"):
        poi("metrics", "village")
