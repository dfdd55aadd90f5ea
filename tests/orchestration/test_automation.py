"""What the sensors cost, and that the UI's marks are true."""

import sqlite3
from contextlib import closing

import dagster as dg
import pytest
from poi_dagster.orchestration.history import asset_key

from poi_dagster.data.readers import databases
from poi_dagster.orchestration import automation
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.serving import NextPlaces
from poi_dagster.store.home import Home
from tests.support.automation import QUIET, definitions, events, failures, launch, shown, troubled
from tests.support.cities import FILE_COLUMNS, opened, simulated, write_checkins
from tests.support.commands import poi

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
    assert counts[0] == counts[2] and troubled("village")["metrics/habit"] == "STALE"

    assert len(daemon.asks("refresh_changed_cities")) == 1
    with open_instance(Home()) as instance:
        tags = {"dagster/partition": "village"}
        run = instance.add_run(dg.DagsterRun("refresh", status=dg.DagsterRunStatus.STARTED, tags=tags))
        receive(4)
        assert not daemon.asks("refresh_changed_cities")
        instance.report_run_failed(run)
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
    monkeypatch.setattr(automation, "SECONDS_BETWEEN_SCANS", 1e-9)
    assert len(daemon.asks("refresh_changed_cities")) == 1 == len(scans)


def test_a_file_that_is_broken_and_restored_leaves_nothing_red_or_unsynced(village, daemon):
    keys = [*opened(village, "village").plan.needs(["metrics/habit", "report"]), "release"]
    (village / "checkins.csv").write_text("no,such\ncolumns,here\n")
    assert list(failures(launch("build", "village", keys))) == ["checkins"]
    daemon.tick()
    assert troubled("village")["metrics/habit"] == "FAILED"
    write_checkins(village / "checkins.csv")
    daemon.tick()
    # The refresh of the broken file failed too, and its texts have never been built.
    assert troubled("village") == {"latest_texts": "FAILED"}
    assert shown("metrics/habit", "village")["status"] == "current, from the store"


def test_a_setting_marks_just_what_reads_it_until_it_is_put_back(village, daemon):
    choices = Home().choices("village")
    Home().save_choices("village", choices | {"history": "train"})
    daemon.tick()
    stale = troubled("village")
    assert {"queries", "metrics/habit", "report"} <= set(stale) and "trajectories" not in stale
    Home().save_choices("village", choices)
    daemon.tick()
    assert not troubled("village")


@pytest.mark.parametrize("key", ["trajectories", "release"])
def test_checks_can_be_executed_alone_and_with_no_city_as_the_ui_does(village, key):
    graph = definitions().resolve_asset_graph()
    checks = graph.get(asset_key(key)).check_keys
    job = (
        definitions().resolve_job_def("build").get_subset(asset_selection=set(), asset_check_selection=checks)
    )
    with open_instance(Home()) as instance:
        found = job.execute_in_process(QUIET, instance).get_asset_check_evaluations()
    assert [check.passed for check in found] == [True] * len(checks) != []
