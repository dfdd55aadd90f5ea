"""What the sensors cost, and that the UI's marks are true."""

import sqlite3
from contextlib import closing

import dagster as dg
import pytest

from poi_dagster.assets.options import key_of
from poi_dagster.cli import run
from poi_dagster.data.readers import databases
from poi_dagster.orchestration import sensors
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.serving import NextPlaces
from poi_dagster.store.home import Home
from tests.support.automation import QUIET, assets_of, definitions, events, failures, launch, troubled
from tests.support.cities import FILE_COLUMNS, simulated, write_checkins
from tests.support.commands import poi, poi_json, versions

LIGHT = ["--methods", "frequent,habit"]


def receive(minute):
    place = simulated().checkins["poi_id"].mode()[0]
    sent = {"user_id": f"user-{minute}", "poi_id": place, "time": f"2024-06-03T12:{minute:02}Z"}
    assert NextPlaces("village").add_checkins([sent]).stored


def test_a_live_city_is_marked_stale_once_and_refreshed_one_run_at_a_time(village, daemon):
    assert not troubled("village")
    keys, counts = ("city", "checkins", "sources/received", "metrics/habit"), []
    for minute in (1, 2, 3):
        receive(minute)
        daemon.asks("watch_cities")
        counts.append([len(events(key, "village")) for key in keys])
    assert counts[0] == counts[2] and troubled("village") == {"received_checkins": "STALE"}

    assert len(daemon.asks("refresh_changed_cities")) == 1
    with open_instance(Home()) as instance:
        tags = {"dagster/partition": "village"}
        started = instance.add_run(dg.DagsterRun("refresh", status=dg.DagsterRunStatus.STARTED, tags=tags))
        receive(4)
        assert not daemon.asks("refresh_changed_cities")
        instance.report_run_failed(started)
    assert len(daemon.asks("refresh_changed_cities")) == 1


def test_sensors_seldom_scan_a_database(village, daemon, monkeypatch):
    with closing(sqlite3.connect(village / "app.db")) as database:
        simulated().checkins[FILE_COLUMNS].astype(str).to_sql("visits", database, index=False)
        poi("run", "village", "--checkins", f"sqlite:///{village}/app.db?table=visits", *LIGHT)
        database.execute("DELETE FROM visits WHERE rowid < 5")
        database.commit()
    scans, connected = [], databases._connected
    monkeypatch.setattr(databases, "_connected", lambda url: scans.append(url) or connected(url))
    assert not daemon.tick() and not scans
    monkeypatch.setattr(sensors, "SECONDS_BETWEEN_SCANS", 1e-9)
    assert len(daemon.asks("refresh_changed_cities")) == 1 == len(scans)


def test_a_file_that_is_broken_and_restored_rebuilds_nothing_and_leaves_nothing_red(village, daemon):
    before, keys = versions(village, "village"), assets_of("frequent", "habit")
    (village / "checkins.csv").write_text("no,such\ncolumns,here\n")
    assert list(failures(launch("retrain", "village", keys))) == ["checkins"]
    assert not daemon.follow_up() and troubled("village")["checkins"] == "FAILED"
    write_checkins(village / "checkins.csv")
    assert launch("retrain", "village", keys).success
    assert not troubled("village") and versions(village, "village") == before


def test_a_setting_marks_just_what_reads_it_until_it_is_put_back(village, daemon):
    choices = Home().choices("village")
    Home().save_choices("village", choices | {"history": "train"})
    daemon.tick()
    assert set(troubled("village")) == {"queries", "splits", "leaderboard", "report"}
    Home().save_choices("village", choices)
    daemon.tick()
    assert not troubled("village")


def test_no_tick_adds_a_built_in_city(village, daemon):
    daemon.tick()
    assert not any(daemon.schedule_asks(name) for name in ("demo", "nyc", "tky", "ca", "steps", "own"))
    with open_instance(Home()) as instance:
        assert instance.get_dynamic_partitions("city") == ["village"]


def test_a_run_keeps_to_its_own_checkins_although_a_refresh_comes_between_its_steps(village, monkeypatch):
    write_checkins(village / "checkins.csv", simulated().checkins.head(-9))
    build = run._build

    def after_a_refresh(*arguments):
        write_checkins(village / "checkins.csv", simulated().checkins.head(-3))
        assert launch("refresh", "village").success
        build(*arguments)

    monkeypatch.setattr(run, "_build", after_a_refresh)
    poi("run", "village", *LIGHT)
    newest = poi_json("releases", "village")[0]
    assert (newest["by"], newest["checkins"]) == ("run", len(simulated().checkins) - 9)


def check_marks(city):
    """As the UI shows each check that a run has planned or made."""
    with open_instance(Home()) as instance:
        keys = definitions().resolve_asset_graph().asset_check_keys
        records = instance.event_log_storage.get_latest_asset_check_execution_by_key(list(keys))
    return {
        key.to_user_string(): record.status.value
        for key, record in records.items()
        if record.partition == city
    }


def test_a_check_that_never_ran_is_not_shown_as_failed(village):
    before = check_marks("village")
    (village / "checkins.csv").write_text("no,such\ncolumns,here\n")
    assert not launch("build_city", "village").success
    assert check_marks("village") == before and before["predictions/habit:no_leak"] == "SUCCEEDED"


@pytest.mark.parametrize("key", ["trajectories", "release"])
@pytest.mark.parametrize("city", [None, "village"])
def test_checks_can_be_executed_alone_as_the_ui_does(village, key, city):
    checks = definitions().resolve_asset_graph().get(key_of(key)).check_keys
    job = (
        definitions()
        .resolve_job_def("__ASSET_JOB")
        .get_subset(asset_selection=set(), asset_check_selection=checks)
    )
    with open_instance(Home()) as instance:
        found = job.execute_in_process(QUIET, instance, city).get_asset_check_evaluations()
    assert [check.passed for check in found] == [True] * len(checks) != []
