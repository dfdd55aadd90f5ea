"""Received check-ins, from the disk to the next training, and releases that change under a running service."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pandas as pd
import psutil
import pytest
from typer.testing import CliRunner

from poi_dagster.cli.main import app
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.http import cities
from poi_dagster.serving.live import MOST_ADDED_SINGLY
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import STORED
from poi_dagster.store.artifacts import Ref
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Release, Releases
from tests.support.automation import shown
from tests.support.cities import simulated
from tests.support.commands import poi, poi_json, wait_for
from tests.support.postgres import postgres
from tests.support.service import (
    checkin,
    files_with,
    new_place,
    recommended,
    serving,
    serving_apart,
    under_load,
)

IN_FILE = len(simulated().checkins)


def test_kill_9_under_load_loses_nothing_that_was_acknowledged(village, tmp_path):
    with serving_apart(tmp_path / "log") as (client, process), under_load(client, 8) as (acknowledged, _):
        wait_for(lambda: len(acknowledged) > 100, "check-ins", pause=0.01)
        process.kill()
    assert set(acknowledged) <= set(NextPlaces("village").for_all(k=1)["user_id"])
    assert "guest" not in (tmp_path / "log").read_text()


def test_a_retrain_a_refresh_and_a_rollback_under_load_fail_no_request(village):
    with serving() as client, under_load(client, 1) as (acknowledged, working):
        wait_for(lambda: acknowledged, "a check-in", pause=0.01)
        retrain = ["run", "village", "--methods", "frequent,habit"]
        for command, release in (
            (retrain, 2),
            (["refresh", "village"], 3),
            (["rollback", "village", "--to", 1], 1),
        ):
            poi(*command)
            wait_for(lambda release=release: client.facts()["release"] == release, "the release", pause=0.05)
    assert [future.result() for future in working] == ["to the end"]
    trained, refreshed = (release["checkins"] for release in poi_json("releases", "village")[1::-1])
    assert IN_FILE < trained < refreshed <= IN_FILE + len(acknowledged)
    assert set(acknowledged) <= set(NextPlaces("village").for_all(k=1)["user_id"])


def test_received_checkins_are_a_source_that_the_sensor_and_the_schedule_take_in(village, daemon):
    late = checkin("user-1", "bakery", time="2024-02-01 09:00", **new_place())
    NextPlaces("village").add_checkins([checkin("ann", "place-1"), late])
    poi("export", "village", "received_checkins", village / "received.csv")
    assert pd.read_csv(village / "received.csv")["poi_id"].tolist() == ["place-1", "bakery"]
    (refresh,) = daemon.tick()
    assert refresh.success and shown("received_checkins", "village")["dagster/partition_row_count"] == 2
    (retrain,) = daemon.tick_schedule()
    served = ServedCity.open("village")
    assert retrain.success and served.require("checkins").table()["time"].is_monotonic_increasing
    assert served.require("trajectories").table().query("poi_id == 'bakery'")["split"].tolist() == ["train"]
    assert not daemon.tick() and not daemon.tick_schedule()


@pytest.mark.slow
def test_a_ready_made_split_stays_as_it_is(tmp_path):
    (tmp_path / "split").mkdir()
    rows = simulated().checkins.drop(columns="local_time")
    for name, part in {"train": rows[:900], "val": rows[900:1000], "test": rows[1000:1100]}.items():
        part.to_csv(tmp_path / "split" / f"{name}.csv", index=False)
    poi("run", "split", "--checkins", tmp_path / "split", "--methods", "frequent")
    before = ServedCity.open("split").require("trajectories").table()
    NextPlaces("split").add_checkins([checkin("ann", "place-1")])
    poi("run", "split", "--methods", "frequent")
    served = ServedCity.open("split")
    assert served.require("checkins").facts["rows"] == 1101 and served.require("trajectories").table().equals(
        before
    )


def test_a_long_lived_recommender_follows_checkins_and_releases(village):
    kept, other = NextPlaces("village"), NextPlaces("village")
    frame = pd.DataFrame([checkin("ann", "bakery", **new_place()), checkin("ann", "place-1", 9)])
    assert other.add_checkins(frame.assign(time=pd.to_datetime(frame["time"]))) == (2, 0, 0)
    assert kept.for_user("ann", k=2)["poi_id"].tolist() == ["bakery", "place-1"]
    with pytest.raises(PoiError, match=r"checkins\[1\]\['time'\]"):
        kept.add_checkins([checkin("bob", "place-1"), checkin("bob", "place-1", time=pd.NaT)])
    poi("run", "village", "--methods", "markov")
    poi("promote", "village")
    assert set(kept.for_user("ann")["method"]) == {"markov"} and "bob" not in set(kept.for_all()["user_id"])


def test_a_bulk_of_checkins_from_another_process_counts_in_the_next_answer(village):
    places, count = NextPlaces("village"), MOST_ADDED_SINGLY + 1
    with serving() as client:
        assert places.add_checkins(checkin(f"guest-{n}", "place-1") for n in range(count)).stored == count
        assert client.facts()["checkins"] == IN_FILE + count
        assert places.for_user("guest-7")["poi_id"].tolist() == client.places(user_id="guest-7")


def test_a_damaged_release_leaves_the_last_in_service_and_a_deleted_city_goes(village, monkeypatch):
    monkeypatch.setattr(cities, "RETRY_SECONDS", 0)
    releases = Releases(Home(), "village")
    with serving() as client:
        good = releases.require()
        releases.publish(
            good.model_copy(update={"refreshed": {"checkins": Ref("village", "checkins", "gone")}})
        )
        wait_for(lambda: client.get("/health").json() == {"status": "degraded"}, "the fault", pause=0.05)
        assert client.check_in(checkin("ann", "place-1")).is_success and client.places(user_id="ann")
        releases.promote(good)
        wait_for(lambda: client.get("/health").json() == {"status": "ok"}, "the mend", pause=0.05)
        assert "1 received check-in" in CliRunner().invoke(app, ["delete", "village"], input="y\n").stderr
        wait_for(lambda: client.ask(user_id="user-1").status_code == 404, "the city to go", pause=0.05)
        wait_for(lambda: client.get("/health").status_code == 503, "the service to have no city", pause=0.05)
        assert not Home().folder("village").exists()


def test_every_method_answers_with_a_new_place_as_a_rebuilt_city_does(town):
    with serving("town") as client:
        for minute, user_id in enumerate(["user-1", "user-2", "ann"]):
            client.check_in(checkin(user_id, "bakery", 12, minute, **new_place())).raise_for_status()
        client.check_in(checkin("user-1", "place-2", time="2024-02-01 09:00")).raise_for_status()
        for method in ServedCity.open("town").methods:
            expected = recommended("town", "--user", "user-1", "--method", method)
            assert client.rows(user_id="user-1", method=method, explain=True) == expected


def test_no_request_waits_on_a_chat_model(town, server):
    releases = Releases(Home(), "town")
    release = releases.require().model_dump(mode="json")
    release["settings"]["llm"] |= {"model": "m", "url": server.url}
    release["settings"]["comapoi"]["agents"] = "chat"
    releases.save(Release.model_validate(release, context=STORED))
    with serving("town") as client:
        (row,) = client.ask(user_id="user-1", method="aware", at="2024-06-03 12:00", k=1, explain=True).json()
        assert row["context"]["hotspot_text"]["writer"] == "rules"
        assert 'poi_texts_by_rules{city="town"} 0' not in client.get("/metrics").text
        refused = client.ask(user_id="user-1", method="comapoi")
        assert refused.status_code == 422 and "chat model" in refused.text
        assert client.ask(user_id="user-1").json()[0]["method"] != "comapoi"
    assert not server.requests


def test_replicas_share_a_postgresql(village, tmp_path, monkeypatch):
    NextPlaces("village").add_checkins([checkin("from-sqlite", "place-1")])
    with postgres(tmp_path / "log", "secret") as port:
        monkeypatch.setenv("POI_CHECKINS_URL", f"postgresql://poi@127.0.0.1:{port}/postgres")
        with pytest.raises(PoiError, match="POI_CHECKINS_URL cannot be used"):
            NextPlaces("village")
        monkeypatch.setenv("POI_POSTGRES_PASSWORD", "secret")
        assert NextPlaces("village").for_user("from-sqlite")["poi_id"][0] == "place-1"
        assert not files_with(village, "from-sqlite")
        # With a home each, only the database can tell one of the other's check-ins.
        with serving() as first, serving(home=shutil.copytree(village, tmp_path / "other")) as second:
            sent = [checkin(f"guest-{n // 2}", "place-1") for n in range(60)]
            with ThreadPoolExecutor(6) as pool:
                receipts = pool.map(
                    lambda client, one: client.check_in(one).json(), [first, second] * 30, sent
                )
                assert sum(receipt["stored"] for receipt in receipts) == 30
            for client in (first, second):
                wait_for(lambda c=client: c.facts()["checkins"] == IN_FILE + 31, "the other's", pause=0.05)
        poi("forget", "village", "guest-1")
        assert "(+30)" in poi("refresh", "village") and not Received(Home(), "village").visits_of("guest-1")
        with monkeypatch.context() as without, pytest.raises(PoiError, match="set POI_CHECKINS_URL"):
            without.delenv("POI_CHECKINS_URL")
            poi("forget", "village", "guest-2")
        poi("delete", "village", "--yes")
        assert not any(Received(Home(), "village").state())


def test_a_pool_of_connections_is_shared_among_the_workers(village, tmp_path):
    with serving_apart(tmp_path / "log", "--workers", 2) as (client, parent), ExitStack() as pool:
        address, children = (
            (client.base_url.host, client.base_url.port),
            psutil.Process(parent.pid).children(),
        )

        def having(status):
            return [
                child for child in children if any(one.status == status for one in child.net_connections())
            ]

        wait_for(lambda: len(having("LISTEN")) == 2, "both workers to listen")
        # One is held up meanwhile, as by a long answer, so on a shared socket the other would take them all.
        (held := having("LISTEN")[0]).suspend()
        for _ in range(40):
            pool.enter_context(socket.create_connection(address))
        wait_for(lambda: set(having("ESTABLISHED")) - {held}, "the other worker to accept")
        held.resume()
        wait_for(lambda: sum(one.status == "ESTABLISHED" for one in held.net_connections()) > 1, "its share")


def test_workers_see_each_others_checkins_at_once_and_stop_with_their_parent(village, tmp_path):
    with serving_apart(tmp_path / "log", "--workers", 2) as (client, parent):
        wait_for(lambda: (tmp_path / "log").read_text().count("serving release") == 2, "both workers")
        # Each request then has a connection of its own, which either worker may accept.
        client.headers["Connection"] = "close"
        with under_load(client, 4) as (acknowledged, _):
            wait_for(lambda: len(acknowledged) > 60, "check-ins", pause=0.01)
        counted = (
            f'poi_requests_total{{route="/cities/{{city}}/checkins",status="200"}} {len(acknowledged)}.0'
        )
        wait_for(lambda: counted in client.get("/metrics").text, "the sum of both workers' counts", 10)
        parent.kill()
        wait_for(lambda: is_free(client.base_url.port), "the workers to give up the port", 30)


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
