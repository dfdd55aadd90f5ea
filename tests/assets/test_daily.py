"""The assets `recommendations` and `live_metrics`, their schedules, and the webhook."""

import json
import time
from types import SimpleNamespace

import pandas as pd
import pytest
import sqlalchemy as sa
import yaml
from prometheus_client.parser import text_string_to_metric_families

from poi_dagster.errors import PoiError
from poi_dagster.orchestration import webhook
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.serving import NextPlaces, monitoring
from poi_dagster.store import recommendations_table
from poi_dagster.store.home import Home
from poi_dagster.store.received.erasure import start_forgetting
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.releases import Releases
from tests.support.automation import Daemon, failures, launch, shown
from tests.support.cities import TINY, simulated
from tests.support.commands import poi, poi_json
from tests.support.manual import blocks
from tests.support.postgres import postgres
from tests.support.servers import Response
from tests.support.service import checkin, files_with, serving

COLUMNS = ["user_id", "rank", "poi_id", "probability", "method"]


def declared(village, **sections):
    """The daemon of a project whose data set `app` has the city."""
    source = {"checkins": "checkins.csv", "events": "events.csv"}
    app = {"source": source, "methods": ["frequent", "habit"], "settings": TINY, "cities": {"village": None}}
    (village / "datasets.yaml").write_text(yaml.safe_dump({"app": app | sections}))
    daemon = Daemon(build_definitions(datasets=village / "datasets.yaml"))
    daemon.asks("watch_cities")
    return daemon


def exported(asset, folder):
    poi("export", "village", asset, folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet")


def in_order(rows):
    return rows.sort_values(["user_id", "rank"], ignore_index=True)[COLUMNS]


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/app.db"
    else:
        with postgres(tmp_path / "log") as port:
            yield f"postgresql+psycopg://poi@127.0.0.1:{port}/postgres"


def test_the_table_has_what_is_served_and_loses_a_forgotten_user(village, database, tmp_path, monkeypatch):
    engine, odd = sa.create_engine(database, poolclass=sa.NullPool), 'Zoë "x", \\N'

    def stored(city="village"):
        return pd.read_sql_table("next_places", engine).query("city == @city")

    NextPlaces("village").add_checkins([checkin(odd, "place-1")])
    daemon = declared(
        village, recommendations={"k": 3, "active_days": None, "table": f"{database}?table=next_places"}
    )
    (run,) = daemon.tick_schedule("app", "recommend")
    assert not failures(run)
    served, asset = in_order(NextPlaces("village").for_all(k=3)), exported("recommendations", tmp_path)
    for rows in (asset, stored()):
        pd.testing.assert_frame_equal(in_order(rows), served)
        assert (
            set(rows["release"]) == {1} and set(rows["city"]) == {"village"} and odd in set(rows["user_id"])
        )
        assert list(pd.to_datetime(rows["time"], utc=True).unique()) == [asset["time"][0]]
    assert "user-" not in str(shown("recommendations", "village"))

    asset.assign(city="other").to_sql("next_places", engine, if_exists="append", index=False)
    insert, seen = recommendations_table._insert, []

    def failing_halfway(*arguments):
        insert(*arguments)
        seen.append(len(stored()))
        raise PoiError("cut short")

    with monkeypatch.context() as patched:
        patched.setattr(recommendations_table, "ROWS_AT_A_TIME", 5)
        patched.setattr(recommendations_table, "_insert", failing_halfway)
        assert failures(*daemon.tick_schedule("app", "recommend")) == {"recommendations": "cut short"}
    assert seen == [len(served)] == [len(stored())]

    theirs = stored().query("user_id == 'user-29'")
    start_forgetting(Home(), "village", "user-29", only_history=False)
    assert set(served["user_id"]) - set(stored()["user_id"]) == {"user-29"}
    # As a run that began before it would.
    theirs.to_sql("next_places", engine, if_exists="append", index=False)
    poi("forget", "village", "user-29")
    assert set(served["user_id"]) - set(stored()["user_id"]) == {"user-29"}
    assert files_with(village, "user-29") == ["checkins.csv"]
    assert daemon.tick_schedule("app", "recommend")[0].success and len(stored()) == len(served) - 3
    poi("delete", "village", "--yes")
    assert stored().empty and len(stored("other")) == len(served)


def test_only_active_users_get_a_list_and_two_versions_are_kept(village, tmp_path):
    NextPlaces("village").add_checkins([checkin("ann", "place-1", time="2024-12-01T12:00Z")])
    assert all(launch("recommend", "village").success for _ in range(3))
    assert exported("recommendations", tmp_path)["user_id"].tolist() == ["ann"] * 10
    assert len(Home().store.versions("village", "recommendations")) == 2


def test_another_kind_of_table_is_left_as_it_is(village, tmp_path):
    engine = sa.create_engine(url := f"sqlite:///{tmp_path}/app.db", poolclass=sa.NullPool)
    (visits := pd.DataFrame({"city": ["village"], "user_id": ["user-1"]})).to_sql(
        "visits", engine, index=False
    )
    (run,) = declared(village, recommendations={"table": f"{url}?table=visits"}).tick_schedule(
        "app", "recommend"
    )
    assert "has no column method, poi_id" in failures(run)["recommendations"]
    poi("forget", "village", "user-1")
    pd.testing.assert_frame_equal(pd.read_sql_table("visits", engine), visits)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"table": "next_places"}, r"\?table=next_places"),
        ({"table": "postgresql://app:secret@db/app?table=t"}, "holds a password"),
        ({"method": "rankr"}, "'rankr' is not a method"),
        ({"cron": "daily"}, "not a cron schedule"),
    ],
)
def test_a_mistake_in_the_file_fails_the_load(tmp_path, section, cause):
    app = {"source": {"checkins": "visits.csv"}, "recommendations": section}
    (tmp_path / "datasets.yaml").write_text(yaml.safe_dump({"app": app}))
    with pytest.raises(PoiError, match=cause):
        build_definitions(datasets=tmp_path / "datasets.yaml")


def test_the_manuals_data_set_switches_its_schedules_on(tmp_path):
    (tmp_path / "datasets.yaml").write_text(blocks("docs/operations.md", "yaml")[0])
    schedules = build_definitions(datasets=tmp_path / "datasets.yaml").get_repository_def().schedule_defs
    assert {
        one.name: one.execution_timezone for one in schedules if one.default_status.value == "RUNNING"
    } == {f"{job}_app": "America/New_York" for job in ("retrain", "recommend", "monitor")}


def visit(day, right):
    """Each user goes to the place that the city expects, or to one that it does not."""
    places = NextPlaces("village")
    ranked = places.for_all(k=20).groupby("user_id")["poi_id"]
    for user_id, poi_id in (ranked.first() if right else ranked.last()).items():
        places.add_checkins([checkin(user_id, poi_id, time=f"{day} 12:00")])


def warnings_of(run):
    assert not failures(run)
    return {check.check_name for check in run.get_asset_check_evaluations() if not check.passed}


def test_live_metrics_are_by_day_and_warn_prometheus_and_the_webhook(village, tmp_path, server, monkeypatch):
    monkeypatch.setenv("POI_WEBHOOK_URL", server.url)
    server.script(Response())
    daemon = declared(village, monitoring={"recent_days": 1})

    def monitor():
        (run,) = daemon.tick_schedule("app", "monitor")
        daemon.asks("webhook_on_warning")
        return warnings_of(run)

    assert monitor() == {"source_is_growing"} and exported("live_metrics", tmp_path).empty
    visit("2024-06-03", right=True)
    assert monitor() == {"source_is_growing"}
    visit("2024-06-04", right=False)
    assert monitor() == {"source_is_growing", "accuracy_holds"}
    assert [(one.json["event"], one.json["check"]) for one in server.requests] == [
        ("check_warned", "source_is_growing"),
        ("check_warned", "accuracy_holds"),
    ]

    method, table = NextPlaces("village").method, exported("live_metrics", tmp_path)
    days = table.query("method == @method and metric == 'hr@1'")
    assert days["day"].astype(str).tolist() == ["2024-06-03", "2024-06-04"]
    assert days["value"].iloc[0] > 0.7 > 0.1 > days["value"].iloc[1]
    printed = pd.DataFrame(poi_json("metrics", "village", "--live"))
    (whole,) = printed.query("method == @method and metric == 'hr@1' and slice == 'all'")["value"]
    assert whole == pytest.approx((days["value"] * days["n"]).sum() / days["n"].sum())
    with serving() as client:
        client.places(user_id="user-1")
        families = text_string_to_metric_families(client.get("/metrics").text)
    gauges = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert gauges["poi_answer_seconds_count", "village", method] == 1
    labels = "village", method, "hr@1"
    assert [gauges["poi_live_accuracy", *labels], gauges["poi_live_queries", *labels]] == [
        days[name].iloc[1] for name in ("value", "n")
    ]
    passed = {
        name: gauges["poi_check_passed", name, "village"] for name in ("accuracy_holds", "release_is_recent")
    }
    assert passed == {"accuracy_holds": 0, "release_is_recent": 1}

    # The next release's rows follow this one's, also after a prune.
    NextPlaces("village").add_checkins([checkin("user-1", "place-1", time="now")])
    poi("run", "village", "--hold")
    poi("promote", "village")
    poi("prune", "--keep", 1)
    assert monitor() == set()
    pd.testing.assert_frame_equal(exported("live_metrics", tmp_path), table)
    monkeypatch.setattr(monitoring, "time", SimpleNamespace(time=lambda: time.time() + 31 * 86400))
    assert monitor() == {"source_is_growing", "release_is_recent"}


def test_the_webhook_is_told_once_and_of_no_user(village, server, monkeypatch):
    monkeypatch.setenv("POI_WEBHOOK_URL", f"{server.url}/secret")
    monkeypatch.setattr(webhook, "PAUSE_SECONDS", 0)
    daemon, releases = Daemon(build_definitions()), Releases(Home(), "village")
    releases.publish(releases.require().model_copy(update={"held": ["are worse"], "artifacts": {}}))
    server.script(*[Response(status=500)] * (webhook.TRIES + 1), Response())
    for _ in range(3):
        daemon.asks("webhook_on_warning")
    assert len(server.requests) == webhook.TRIES + 2
    assert server.requests[-1].json == {
        "event": "release_held",
        "text": "village: release 2 is held back, since its results are worse.",
        "city": "village",
        "release": 2,
    }

    simulated().checkins.assign(time="user-7 at home").to_csv(village / "checkins.csv", index=False)
    run = launch("refresh", "village")
    assert "most rows are unusable" in failures(run)["checkins"]
    daemon.after_failures("webhook_on_failure")
    assert server.requests[-1].json == {
        "event": "run_failed",
        "text": "village: a run of refresh failed at checkins.",
        **{"city": "village", "job": "refresh", "run_id": run.run_id, "steps": ["checkins"]},
    }
    server.script(Response(status=403))
    with pytest.raises(PoiError, match=r"failed \(403\)") as raised:
        webhook.post({"text": "x"})
    assert "secret" not in json.dumps([str(raised.value), str(raised.value.__context__)])


def test_a_sensor_finishes_the_erasure_that_a_service_has_left(village, daemon):
    start_forgetting(Home(), "village", "user-29", only_history=False)
    assert not daemon.asks("finish_erasures")
    (request,) = daemon.asks("finish_erasures")
    assert launch("erase_forgotten", request.partition_key).success
    assert (
        files_with(village, "user-29") == ["checkins.csv"] and not Forgotten.read(Home(), "village").pending
    )
    assert not daemon.asks("finish_erasures")
