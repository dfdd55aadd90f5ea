"""Real runs that are killed, starved of disk, or started twice."""

import errno
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.planning.store import Store
from tests.support.cities import opened, write_checkins
from tests.support.commands import POI, poi, poi_json, versions, wait_for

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
    for key in ("sid_lora", "predictions/sid", "metrics/sid"):
        shutil.rmtree(town / "artifacts" / "town" / key)
    with subprocess.Popen([POI, "run", "town", "--methods", "sid"]) as run:
        wait_for(
            lambda: list(town.glob("cities/town/work/sid_lora/*/*/history.json")), "a checkpoint", pause=0.005
        )
        run.kill()
    assert not opened(town).plan.has("sid_lora")
    assert len(poi_json("recommend", "town", "--user", "user-1", "--method", "ranker")) == 10
    resumed = subprocess.run(
        [POI, "run", "town", "--methods", "sid"], capture_output=True, text=True, check=True
    )
    assert "sid_lora: resuming from step" in resumed.stderr
    pd.testing.assert_frame_equal(opened(town).table("predictions/sid"), expected, check_exact=True)


def test_a_run_killed_in_writing_leaves_the_last_results(town):
    results, command = poi("metrics", "town"), ["run", "town", "--history", "train", "--methods", "habit"]
    assert subprocess.run([sys.executable, "-c", KILLED_IN_WRITING, *command], check=False).returncode == -9
    assert list(town.glob("artifacts/town/queries/.draft-*/table.parquet"))
    assert poi("metrics", "town") == results
    assert "history train" in poi(*command)
    assert not list(town.glob("artifacts/town/queries/.draft-*"))


def test_a_full_disk_halfway_through_a_retraining_loses_nothing(town, monkeypatch):
    results, publish = poi("metrics", "town"), Store.publish

    def until_full(store, city, key, *rest):
        if key in ("metrics/habit", "leaderboard"):
            raise OSError(errno.ENOSPC, "No space left on device")
        publish(store, city, key, *rest)

    with monkeypatch.context() as patch, pytest.raises(PoiError, match="The disk is full"):
        patch.setattr(Store, "publish", until_full)
        poi("run", "town", "--seed", 5, "--methods", "popular,habit")
    assert opened(town).plan.scored_methods == ["popular"]
    assert poi("metrics", "town") == results
    assert len(poi_json("recommend", "town", "--user", "user-1", "--method", "ranker")) == 10
    assert "habit" in poi("run", "town", "--methods", "habit")


def test_two_runs_on_one_city_build_it_once(built_home, own_home, tmp_path):
    command = [POI, "run", "town", "--checkins", write_checkins(tmp_path / "town.csv"), "--methods", "habit"]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)
    ]
    (table, log), (other_table, other_log) = (run.communicate() for run in runs)
    assert [run.returncode for run in runs] == [0, 0] and table == other_table
    assert (log + other_log).count("Building ") == len(versions(own_home, "town"))
    pd.testing.assert_frame_equal(
        *(opened(home).table("predictions/habit") for home in (own_home, built_home("town")))
    )
