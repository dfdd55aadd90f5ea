"""Real runs that are killed, starved of disk, or started twice."""

import errno
import shutil
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from dagster._core.storage.event_log import SqliteEventLogStorage

from poi_dagster.cli.doctor import stored_files
from poi_dagster.cli.run import run_city
from poi_dagster.data.readers import city_sources as readers
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.artifacts import Store
from poi_dagster.store.home import Home
from tests.support.cities import opened, simulated, write_checkins, write_config
from tests.support.commands import POI, poi, poi_json, versions, wait_for
from tests.support.service import recommended

STOPS_HALFWAY = """
import os
import dagster as dg
from poi_dagster.assets import CITIES, STORE, stored
from poi_dagster.extending import AssetOutput, Build, Data, Method
from poi_dagster.methods.baselines.counting import Frequent

@dg.asset(partitions_def=CITIES, io_manager_key=STORE)
@stored
def slow_model(build: Build, splits: Data):
    resumed = (build.work / "checkpoint").exists()
    (build.work / "checkpoint").touch()
    assert "STOP" not in os.environ
    return AssetOutput(facts={"resumed": resumed})

slow = Method("slow", Frequent, assets=[slow_model])
"""
KILLED_IN_WRITING = """
import os, signal, pandas
from poi_dagster.cli.main import main

def half_written(table, path, **options):
    path.write_bytes(b"PAR1")
    os.kill(os.getpid(), signal.SIGKILL)

pandas.DataFrame.to_parquet = half_written
main()
"""


def test_a_run_killed_in_training_resumes_to_the_same_rankings(town):
    expected = opened(town).table("predictions/sid")
    for key in ("sid_lora", "predictions/sid"):
        shutil.rmtree(town / "artifacts" / "town" / key)
    with subprocess.Popen([POI, "run", "town", "--methods", "sid"]) as run:
        wait_for(
            lambda: list(town.glob("cities/town/work/sid_lora/*/*/history.json")), "a checkpoint", pause=0.005
        )
        run.kill()
    assert not opened(town).has("sid_lora")
    # Neither a new check-in, a mistyped seed nor a smaller micro-batch may cost the backbone or the checkpoint.
    place = simulated().checkins["poi_id"].mode()[0]
    NextPlaces("town", "habit").add_checkins(
        [{"user_id": "user-1", "poi_id": place, "time": "2024-06-03T12:00Z"}]
    )
    assert len(poi_json("recommend", "town", "--user", "user-1", "--method", "ranker")) == 10
    poi("run", "town", "--seed", 9, "--methods", "frequent")
    smaller = write_config(town, {"sid": {"training": {"micro_batch_size": 32}}, "seed": 0})
    resumed = subprocess.run(
        [POI, "run", "town", "--config", smaller, "--methods", "sid"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "sid_lora: resuming from step" in resumed.stderr and "Building backbone" not in resumed.stderr
    pd.testing.assert_frame_equal(
        ServedCity.open("town").table("predictions/sid"), expected, check_exact=True
    )


@pytest.mark.parametrize(("change", "resumes"), [("added", True), ("corrected", False), ("failing", False)])
def test_a_stopped_training_keeps_its_data_unless_that_was_corrected(
    village, tmp_path, monkeypatch, change, resumes
):
    (tmp_path / "slow.py").write_text(STOPS_HALFWAY)
    monkeypatch.setenv("POI_METHODS", str(tmp_path / "slow.py"))
    checkins, command = simulated().checkins, ["run", "village", "--methods", "frequent,slow"]
    write_checkins(village / "checkins.csv", checkins.head(-5))
    for _ in range(2 if change == "failing" else 1):
        with monkeypatch.context() as patch, pytest.raises(PoiError, match="slow_model"):
            patch.setenv("STOP", "1")
            poi(*command)
    write_checkins(
        village / "checkins.csv", checkins.replace("user-2", "other") if change == "corrected" else checkins
    )
    poi(*command)
    assert Home().store.newest("village", "slow_model").facts["resumed"] == resumes
    assert poi_json("releases", "village")[0]["checkins"] == len(checkins) - 5 * resumes


def test_a_run_killed_in_writing_leaves_the_last_results(town, daemon):
    results, command = poi("metrics", "town"), ["run", "town", "--history", "train", "--methods", "habit"]
    assert subprocess.run([sys.executable, "-c", KILLED_IN_WRITING, *command], check=False).returncode == -9
    assert list(town.glob("artifacts/town/queries/.draft-*/files/table.parquet"))
    assert poi("metrics", "town") == results
    daemon.tick()
    with open_instance(Home()) as instance:
        assert [run.status.value for run in instance.get_runs(limit=1)] == ["FAILURE"]
    assert "history train" in poi(*command)
    assert not list(town.glob("artifacts/town/queries/.draft-*"))


def test_a_full_disk_halfway_through_a_retraining_loses_nothing(town, monkeypatch):
    results, publish = poi("metrics", "town"), Store.publish

    def until_full(store, ref, *rest):
        if ref.key in ("metrics/habit", "leaderboard"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return publish(store, ref, *rest)

    with monkeypatch.context() as patch, pytest.raises(PoiError, match="The disk is full"):
        patch.setattr(Store, "publish", until_full)
        poi("run", "town", "--seed", 5, "--methods", "popular,habit")
    assert opened(town).scored_methods == ["popular"]
    assert poi("metrics", "town") == results
    assert len(poi_json("recommend", "town", "--user", "user-1", "--method", "ranker")) == 10
    assert "habit" in poi("run", "town", "--methods", "habit")


def test_two_runs_on_one_city_build_it_once(built_home, own_home, tmp_path):
    command = [POI, "run", "town", "--checkins", write_checkins(tmp_path / "town.csv"), "--methods", "habit"]
    command += ["--config", write_config(tmp_path)]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)
    ]
    (table, log), (other_table, other_log) = (run.communicate() for run in runs)
    assert [run.returncode for run in runs] == [0, 0] and table == other_table
    assert (log + other_log).count("Building ") == len(versions(own_home, "town"))
    pd.testing.assert_frame_equal(
        *(opened(home).table("predictions/habit") for home in (own_home, built_home("town")))
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "artifacts/village/poi_catalog/*/table.parquet",
        "artifacts/village/metrics/habit/*/manifest.json",
    ],
)
def test_a_truncated_file_is_named_and_built_again(village, pattern):
    expected, (file,) = recommended("village", "--user", "user-1"), village.glob(pattern)
    file.write_bytes(file.read_bytes()[:9])
    with pytest.raises(PoiError, match=rf"{file.name}.*`poi run village`"):
        poi("recommend", "village", "--user", "user-1")
    with pytest.raises(PoiError, match="damaged"):
        stored_files(Home(), "village")
    poi("run", "village", "--methods", "frequent,habit")
    assert recommended("village", "--user", "user-1") == expected
    assert "whole" in stored_files(Home(), "village")


@pytest.mark.parametrize("name", ["format.json", "stamps/village.stamp"])
def test_a_truncated_record_is_written_again(village, name):
    whole = (village / name).read_text()
    (village / name).write_text(whole[:5])
    assert "habit" in poi("metrics", "village")
    assert (village / name).read_text() == whole


def test_a_file_that_grows_while_it_is_read_neither_stalls_the_run_nor_passes_for_the_old_one(
    village, monkeypatch
):
    checkins, read = simulated().checkins, readers.read_city
    write_checkins(village / "checkins.csv", checkins.head(-30))

    def grown(*arguments):
        write_checkins(village / "checkins.csv", checkins.head(-20))
        found = read(*arguments)
        write_checkins(village / "checkins.csv", checkins.head(-10))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(readers, "read_city", grown)
        poi("run", "village", "--methods", "frequent,habit")
    assert poi_json("cities")[0]["checkins"] == len(checkins) - 20
    write_checkins(village / "checkins.csv", checkins.head(-30))
    assert not opened(village, "village").has("checkins")


@pytest.mark.slow
def test_a_home_that_was_already_there_becomes_private_and_dagster_keeps_no_persons_row(own_home, tmp_path):
    own_home.mkdir()
    own_home.chmod(0o755)
    poi("run", "mine", "--checkins", write_checkins(tmp_path / "mine.csv"), "--methods", "frequent")
    assert own_home.stat().st_mode & 0o077 == 0
    history = b"".join(file.read_bytes() for file in (own_home / "dagster").rglob("*") if file.is_file())
    latitudes = {f"{latitude:.4f}".encode() for latitude in simulated().checkins["latitude"]}
    assert b"predictions" in history and b"user-" not in history
    assert not [latitude for latitude in latitudes if b" " + latitude in history]


def test_a_disk_that_fills_under_dagsters_database_gets_one_line(village, monkeypatch, capsys):
    def full(storage, event):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr(SqliteEventLogStorage, "store_event", full)
    with pytest.raises(PoiError, match=r"^The disk is full"):
        run_city("village", {"seed": 1}, None, "habit")
    assert not capsys.readouterr().err
