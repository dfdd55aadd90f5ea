"""A city's record: its loss is named, a restore is noticed, and going on without it brings nobody back."""

import shutil
import subprocess

import pytest

from poi_dagster.cli import doctor
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.store.home import Home
from poi_dagster.store.removing import remove_city
from poi_dagster.store.tables import feedback_table
from tests.support.commands import poi, poi_json, wait_for
from tests.support.postgres import postgres
from tests.support.programs import program
from tests.support.service import checkin, files_with, report, serving

RECORD = "cities/village/record.sqlite"


@pytest.fixture(params=["sqlite", "postgresql"])
def backups(request, village, tmp_path, monkeypatch):
    """A function that backs the record up, and one that restores it, as an operator would."""
    file = tmp_path / "backup"
    if request.param == "sqlite":
        yield lambda: shutil.copy(village / RECORD, file), lambda: shutil.copy(file, village / RECORD)
        return
    with postgres(tmp_path / "log") as port:
        monkeypatch.setenv("POI_CHECKINS_URL", url := f"postgresql://poi@127.0.0.1:{port}/postgres")
        yield (
            lambda: subprocess.run([program("pg_dump"), "-Fc", "-f", file, url], check=True),
            lambda: subprocess.run([program("pg_restore"), "--clean", "-1", "-d", url, file], check=True),
        )


def status(client):
    return client.get("/health").json()["status"]


def users():
    return set(NextPlaces("village").for_all(k=1)["user_id"])


@pytest.mark.parametrize("lost", [RECORD, "cities/village"])
def test_a_lost_record_stops_every_command_until_the_loss_is_accepted(village, tmp_path, lost):
    places = NextPlaces("village")
    places.add_checkins([checkin("ann", "place-1")])
    places.put_place("place-2", private=True)
    poi("forget", "village", "user-29", "--history")
    releases = poi_json("releases", "village")
    (village / lost).rename(tmp_path / "lost")
    (tmp_path / "bad.csv").write_text("a,b\n1,2\n")
    for command in (["refresh"], ["promote"], ["prune"], ["run", "--checkins", tmp_path / "bad.csv"]):
        with pytest.raises(PoiError, match=r"record\.sqlite\) is missing; restore .* --accept-loss"):
            poi(command[0], "village", *command[1:])
    with pytest.raises(PoiError, match="is missing"):
        places.add_checkins([checkin("bob", "place-1")])
    assert Home().has_anything_of("village") and Home().registered() == ["village"]

    assert "with the 0 received" in poi("doctor", "village", "--accept-loss")

    assert poi_json("releases", "village") == releases
    poi("refresh", "village")
    assert not {"ann", "user-29"} & users() and places.for_newcomer(among=["place-2"]).empty
    with pytest.raises(PoiError, match="no loss to accept"):
        poi("doctor", "village", "--accept-loss")


def test_an_emptied_record_fails_health_and_the_doctor_and_is_set_aside(village, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "LIBRARIES", ())  # They take long to import.
    with serving() as client:
        (village / RECORD).write_bytes(b"")
        wait_for(lambda: status(client) == "degraded", "the fault", pause=0.05)
        assert client.places(user_id="user-1")
        with pytest.raises(PoiError, match="1 of the checks failed"):
            doctor.examine("village", {})
        assert "FAIL  record of village" in (said := capsys.readouterr().out) and "--accept-loss" in said
        poi("doctor", "village", "--accept-loss")
        wait_for(lambda: status(client) == "ok", "the mend", pause=0.05)
    assert (village / f"{RECORD}.damaged").exists()
    poi("forget", "village", "user-29")
    assert not (village / f"{RECORD}.damaged").exists()


def test_a_restore_under_a_running_service_is_named_and_brings_nobody_back(village, backups):
    back_up, restore = backups
    with serving() as client:
        client.check_in(*(checkin(name, "place-1") for name in ("ann", "gone", "undone"))).raise_for_status()
        client.report(*(report(name, "place-2", "saved") for name in ("guest", "gone"))).raise_for_status()
        back_up()
        client.check_in(checkin("bob", "place-1")).raise_for_status()
        client.merge("ann", "guest").raise_for_status()
        client.delete("/cities/village/users/undone/checkins/2024-06-03T12:00Z").raise_for_status()
        poi("forget", "village", "gone")
        restore()
        refused = client.check_in(checkin("cy", "place-1"))
        assert refused.status_code == 503 and "older copy" in refused.text and status(client) == "degraded"
        assert client.places(user_id="bob") and client.ask(user_id="gone").status_code == 404

        poi("doctor", "village", "--accept-loss")

        assert client.check_in(checkin("cy", "place-1")).json()["stored"] == 1 and client.places(user_id="cy")
        wait_for(lambda: status(client) == "ok", "the mend", pause=0.05)
    assert users() & {"ann", "bob", "cy", "gone", "undone"} == {"ann", "cy"}
    assert feedback_table(Home(), "village")["user_id"].tolist() == ["ann"]
    assert not files_with(village / "cities", "gone")


def test_a_service_takes_out_what_it_had_not_yet_read_when_the_record_was_lost(
    village, tmp_path, monkeypatch
):
    monkeypatch.setattr("poi_dagster.serving.http.cities.POLL_SECONDS", 3600)
    with serving() as client:
        client.check_in(*(checkin(name, "place-1") for name in ("ann", "gone", "undone"))).raise_for_status()
        client.delete("/cities/village/users/ann/checkins/2024-06-03T12:00Z").raise_for_status()
        client.check_in(checkin("ann", "place-1")).raise_for_status()
        hidden = next(place for place in client.places(user_id="ann") if place != "place-1")
        shutil.copytree(village / "stamps", tmp_path / "stamps")
        shutil.copy(village / RECORD, tmp_path / "backup")
        NextPlaces("village").put_place(hidden, private=True)
        poi("forget", "village", "gone")
        poi("forget", "village", "undone", "--history")
        (village / RECORD).unlink()

        assert [client.ask(user_id=name).status_code for name in ("gone", "undone")] == [404, 404]
        assert "place-1" in (listed := client.places(user_id="ann")) and hidden not in listed

        # The record has the last word, once it can be read.
        shutil.copy(tmp_path / "backup", village / RECORD)
        shutil.copytree(tmp_path / "stamps", village / "stamps", dirs_exist_ok=True)
        client.check_in(checkin("cy", "place-1")).raise_for_status()
        assert client.places(user_id="undone") and hidden in client.places(user_id="ann")


def test_a_service_follows_a_restore_of_the_record_with_its_stamp(village, backups, tmp_path):
    back_up, restore = backups
    with serving() as client:
        client.check_in(checkin("ann", "place-1")).raise_for_status()
        back_up()
        shutil.copytree(village / "stamps", tmp_path / "stamps")
        client.check_in(checkin("bob", "place-1")).raise_for_status()
        restore()
        shutil.copytree(tmp_path / "stamps", village / "stamps", dirs_exist_ok=True)
        assert client.check_in(checkin("cy", "place-1")).json()["stored"] == 1
        assert client.places(user_id="cy") and client.ask(user_id="bob").status_code == 404


def test_the_one_file_is_whole_after_each_acknowledgement(village, tmp_path):
    with serving() as client:
        client.check_in(*(checkin(f"guest-{n}", "place-1") for n in range(1000))).raise_for_status()
        shutil.copy(village / RECORD, tmp_path / "backup")
    for file in village.glob(f"{RECORD}*"):
        file.unlink()
    shutil.copy(tmp_path / "backup", village / RECORD)
    assert "guest-999" in users()


def test_another_citys_record_is_refused_and_a_deleted_city_leaves_nothing(village):
    poi("run", "twin", "--like", "village", "--methods", "frequent")
    shutil.copy(village / RECORD, village / "cities/twin")
    with pytest.raises(PoiError, match=r"twin's record .* is missing"):
        poi("metrics", "twin")
    remove_city(Home(), "twin")
    assert not Home().has_anything_of("twin") and Home().registered() == ["village"]
