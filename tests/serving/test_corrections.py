"""What a live city is sent passes a file's checks, and can be put right."""

import itertools
import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.database import CHECKINS
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from tests.support import inputs
from tests.support.cities import simulated
from tests.support.commands import poi, wait_for
from tests.support.postgres import postgres
from tests.support.service import checkin, files_with, new_place, serving, serving_apart

INPUTS = inputs.INPUTS / "checks"
USERS, PLACES = "/cities/village/users", "/cities/village/places"
IN_FILE = simulated().checkins


@pytest.fixture(scope="module")
def database_port(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("postgres") / "log") as port:
        yield port


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, village, monkeypatch):
    """The village, with what it receives in each kind of database."""
    if request.param == "postgresql":
        port = request.getfixturevalue("database_port")
        monkeypatch.setenv("POI_CHECKINS_URL", f"postgresql://poi@127.0.0.1:{port}/postgres")
    received = Received(Home(), "village")
    yield received
    if received.url:
        received.delete_all()


def visits(client, user_id):
    response = client.get(f"{USERS}/{user_id}")
    return [] if response.status_code == 404 else response.raise_for_status().json()


def test_a_request_passes_the_checks_of_a_file(village):
    with serving() as client:
        ids = [row | {"poi_id": "place-1"} for row in json.loads((INPUTS / "live-ids.json").read_bytes())]
        assert client.check_in(*ids).json()["detail"][0]["loc"] == ["body", 2, "user_id"]
        assert client.check_in(*ids[:2], ids[0] | {"user_id": 42.0}).json()["stored"] == 1
        assert len(visits(client, "42.0")) == 1 and client.places(user_id="42.0") == client.places(user_id=42)
        for bad in ({"user_id": ".."}, {"user_id": "a/./b"}, {"poi_id": "NaN"}):
            assert client.check_in(checkin("ann", "place-1") | bad).status_code == 422
        swapped = client.check_in(checkin("ann", "kiosk", latitude=-21.9, longitude=64.14))
        assert swapped.status_code == 422 and "swapped" in swapped.text
        for nowhere in ({"position": [0, 0]}, {"near": [0, 0], "within_km": 5}):
            refused = client.ask(user_id="user-1", **nowhere)
            assert refused.status_code == 422 and "0, 0" in refused.text
        far = checkin("ann", "place-1", latitude=65.0, longitude=-21.9)
        notes = client.check_in(far, checkin("ann", "place-2", time="2004-06-03 12:00")).json()["notes"]
        assert "km from where it is" in notes[0] and "check the clock" in notes[1]
        client.check_in(*(checkin("kiosk", "place-1", 9, minute) for minute in range(60))).raise_for_status()
        assert len(visits(client, "kiosk")) == 1 and client.facts()["folded"] >= 59
    with pytest.raises(PoiError, match="swapped"):
        NextPlaces("village").add_checkins([checkin("ann", "kiosk", latitude=-21.9, longitude=64.14)])


def test_a_retry_with_the_clients_id_is_stored_once(store):
    with serving() as client:
        first = checkin("ann", "place-1", id="c-1")
        assert (
            client.check_in(first, first | {"user_id": "bob"}, first | {"time": "now"}).json()["stored"] == 2
        )
        assert client.check_in(first | {"time": "now"}).json() == {
            "stored": 0,
            "duplicates": 1,
            "forgotten": 0,
        }
        assert len(visits(client, "ann")) == 1


def test_corrections_count_at_once_and_outlive_a_run_a_rollback_and_like(store):
    last = IN_FILE.query("user_id == 'user-1'").iloc[-1]
    with serving() as client:
        before = visits(client, "user-1")
        assert client.delete(f"{USERS}/user-1/checkins/{last['time'].isoformat()}").json() == {"deleted": 1}
        assert client.delete(f"{USERS}/user-1/checkins/{last['time'].isoformat()}").status_code == 404
        assert visits(client, "user-1")[1:] == before[:-1]
        for slip in ("checkins/", "checkins/yesterday", "checkins/2024/06"):
            assert client.delete(f"{USERS}/user-1/{slip}").is_client_error

        wrong = checkin("a/checkins", "kiosk", **new_place(name="Wrong"))
        client.check_in(wrong).raise_for_status()
        assert client.delete(f"{USERS}/a%2Fcheckins/checkins/2024-06-03 12:00").is_success
        assert client.check_in(wrong | {"name": "Right", "latitude": 64.2}).json()["stored"] == 1

        assert client.put(f"{PLACES}/stall", json={"name": "Stall"}).status_code == 422
        assert client.put(f"{PLACES}/stall", json=new_place()).json()["category"] == "Bakery"
        for poi_id, change in {
            "stall": {"name": "Brauð"},
            "place-1": {"closed": True},
            "place-2": {"private": True},
        }.items():
            client.put(f"{PLACES}/{poi_id}", json=change).raise_for_status()
        assert client.places(checkins=[], among=["stall", "place-1", "place-2"]) == ["stall"]

    def assert_corrected(city):
        places = NextPlaces(city)
        assert places.for_newcomer(among=["stall", "place-1", "place-2"])["name"].tolist() == ["Brauð"]
        with pytest.raises(PoiError, match="no check-in at that second"):
            places.delete_checkin("user-1", last["time"])

    poi("run", "village", "--methods", "frequent,habit")
    assert len(ServedCity.open("village").require("checkins").table()) == len(IN_FILE)
    assert NextPlaces("village").for_user("a/checkins")["name"][0] == "Right"
    assert_corrected("village")
    poi("rollback", "village")
    assert_corrected("village")
    if not store.url:
        poi("forget", "village", "user-29")
        poi("run", "twin", "--like", "village", "--methods", "frequent,habit")
        assert_corrected("twin")
        assert "user-29" not in set(ServedCity.open("twin").require("checkins").table()["user_id"])


def test_a_user_whose_past_is_erased_starts_again(store, village):
    with serving() as client:
        client.check_in(checkin("user-29", "den", **new_place(name="Secret Den"))).raise_for_status()
        assert client.delete(f"{USERS}/user-29/checkins").json()["erased"]
        assert not visits(client, "user-29") and not files_with(village, "Secret Den")
        assert files_with(village, "user-29") == ["checkins.csv"]
        assert client.check_in(checkin("user-29", "place-1")).json()["stored"] == 1
    poi("run", "village", "--methods", "frequent,habit")
    poi("forget", "village", "user-28", "--history")
    rows = ServedCity.open("village").require("checkins").table()
    assert rows.query("user_id in ('user-28', 'user-29')")["poi_id"].tolist() == ["place-1"]


def test_kill_9_under_load_loses_no_acknowledged_deletion_or_correction(store, tmp_path):
    kept, deleted, put, numbers = [], [], [], itertools.count()

    def work():
        with suppress(httpx.TransportError):
            for name in (f"guest-{number}" for number in numbers):
                client.check_in(checkin(name, "place-1", 9), checkin(name, "place-2")).raise_for_status()
                kept.append(name)
                client.delete(f"{USERS}/{name}/checkins/2024-06-03T12:00Z").raise_for_status()
                deleted.append(name)
                client.put(f"{PLACES}/{name}", json=new_place()).raise_for_status()
                put.append(name)

    with serving_apart(tmp_path / "log") as (client, process), ThreadPoolExecutor(4) as pool:
        working = [pool.submit(work) for _ in range(4)]
        wait_for(lambda: len(put) > 8 or any(future.done() for future in working), "corrections", pause=0.01)
        process.kill()
    assert not any(future.exception() for future in working)
    with serving() as client:
        assert all(visits(client, name) for name in kept)
        assert {len(visits(client, name)) for name in deleted} == {1}
        assert set(client.places(checkins=[], among=put, k=100)) == set(put)


def test_delete_while_the_service_takes_writes_leaves_nothing(store, village):
    def work(client):
        for number in itertools.count():
            if client.check_in(checkin(f"guest-{number}", "place-1")).status_code == 404:
                return number
        return None

    with serving() as client, ThreadPoolExecutor(3) as pool:
        working = [pool.submit(work, client) for _ in range(3)]
        wait_for(lambda: store.state()[1] > 3, "check-ins", pause=0.01)
        poi("delete", "village", "--yes")
        assert all(future.result() for future in working)
    assert (
        not Home().folder("village").exists() and not files_with(village, "guest-") and not any(store.state())
    )


def test_forgetting_does_not_wait_for_another_citys_write(village, database_port, monkeypatch):
    monkeypatch.setenv("POI_CHECKINS_URL", f"postgresql://poi@127.0.0.1:{database_port}/postgres")
    NextPlaces("village").add_checkins([checkin("ann", "place-1")])
    received = Received(Home(), "village")
    with ThreadPoolExecutor(1) as pool, received.database.transaction("another", writes=True) as other:
        other.delete(CHECKINS)
        pool.submit(received.erase, "ann".__eq__).result(60)
    assert not received.visits_of("ann")
    received.delete_all()


def test_health_is_degraded_while_batches_or_an_erasure_fail_and_both_are_tried_again(village, tmp_path):
    def status():
        return client.get("/health").json()["status"]

    with serving_apart(tmp_path / "log") as (client, process):
        client.check_in(checkin("ann", "place-1")).raise_for_status()
        limit = Received(Home(), "village").file.stat().st_size + 16384
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        refused = client.check_in(*(checkin(f"guest-{n}", "place-1") for n in range(1000)))
        assert refused.status_code == 503 and "cannot be used" in refused.text and status() == "degraded"
        wait_for(lambda: "storing check-ins failed" in (tmp_path / "log").read_text(), "a trial", pause=0.05)
        assert client.check_in(checkin("bob", "place-1")).is_success and status() == "degraded"
        assert client.delete(f"{USERS}/user-29").status_code == 503
        assert (
            "erasing failed" in (tmp_path / "log").read_text()
            and client.ask(user_id="user-29").status_code == 404
        )
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_for(lambda: status() == "ok", "a write and an erasure that work", pause=0.05)
    assert files_with(village, "user-29") == ["checkins.csv"]


def test_health_is_degraded_while_the_disk_is_full(village, monkeypatch):
    with serving() as client:
        assert client.get("/health").json() == {"status": "ok"}
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        wait_for(lambda: client.get("/health").json() == {"status": "degraded"}, "the full disk", pause=0.05)


@pytest.mark.slow
def test_a_city_starts_from_its_places_and_trains_once_it_can():
    poi("run", "new", "--places", INPUTS / "places.csv")
    with serving("new") as client:
        assert client.places(position=[47.06, 15.43], k=1) == ["park"]
        client.check_in(checkin("ann", "gym", time="now")).raise_for_status()
        assert client.places(user_id="ann")[0] == "gym" and len(client.places(user_id="ann")) == 5
        poi("refresh", "new")
        assert not ServedCity.open("new").methods
        places = pd.read_csv(INPUTS / "places.csv")["poi_id"]
        times = pd.date_range("2024-05-01", periods=150, freq="5h").strftime("%Y-%m-%d %H:%M")
        client.check_in(*(checkin(f"u{n % 4}", places[n % 5], time=time) for n, time in enumerate(times)))
        poi("run", "new", "--methods", "markov")
        wait_for(
            lambda: client.ask(user_id="ann").json()[0]["method"] == "markov",
            "the first training",
            pause=0.05,
        )
