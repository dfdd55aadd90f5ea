"""`poi backup` and `poi restore`: the same answers, no check-in lost, and nobody brought back."""

import shutil
import stat
from zipfile import ZipFile

import pandas as pd
import pytest

from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Releases
from poi_dagster.store.removing import remove_city
from poi_dagster.store.tables import feedback_table
from tests.support.commands import poi, poi_json, wait_for
from tests.support.postgres import postgres
from tests.support.service import (
    LATER,
    checkin,
    files_with,
    new_place,
    report,
    serving,
    showings,
    under_load,
    without_request_ids,
)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


def answers(home=None):
    return without_request_ids(NextPlaces("village", home=home).for_all(after="2024-06-04 12:00"))


def received(home=None):
    return [one.user_id for one in Received(Home(home), "village").read()[0]]


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        yield
        return
    with postgres(tmp_path / "log") as port:
        monkeypatch.setenv("POI_CHECKINS_URL", f"postgresql://poi@127.0.0.1:{port}/postgres")
        yield


def test_a_backup_taken_under_load_restores_to_the_same_answers(
    village, database, file, tmp_path, monkeypatch
):
    twin, restored = shutil.copytree(village, tmp_path / "twin"), tmp_path / "restored"
    with serving() as client:
        with under_load(client) as (acknowledged, working):
            wait_for(lambda: len(acknowledged) > 20, "check-ins", pause=0.01)
            before = set(acknowledged)
            poi("backup", file)
            count = len(acknowledged)
            wait_for(lambda: len(acknowledged) > count + 20, "check-ins that it lacks", pause=0.01)
            poi("restore", file)
            count = len(acknowledged)
            wait_for(lambda: len(acknowledged) > count + 5, "check-ins after the restore", pause=0.01)
        assert all(future.result() for future in working)
        assert sorted(arrived := received()) == sorted(acknowledged)
        assert client.get("/health").json() == {"status": "ok"}
    monkeypatch.delenv("POI_CHECKINS_URL", raising=False)

    poi("restore", file, home=restored)

    # It is of one moment: the check-ins that had arrived by then, and no others.
    kept = received(restored)
    assert before <= set(kept) and kept == arrived[: len(kept)] != arrived
    NextPlaces("village", home=twin).add_checkins([checkin(user_id, "place-1") for user_id in kept])
    pd.testing.assert_frame_equal(answers(restored), answers(twin))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_restored_home_has_its_corrections_its_retries_and_nothing_to_rebuild(village, file, tmp_path):
    places, restored = NextPlaces("village"), tmp_path / "restored"
    places.put_place("stall", **new_place())
    places.put_event("gig", title="Gig", start="2024-06-04 19:30", latitude=64.14, longitude=-21.9)
    places.add_checkins([checkin("ann", "stall", id="a"), checkin("ann", "place-1", 13)])
    places.delete_checkin("ann", LATER.format(13, 0))
    poi("run", "village", "--methods", "frequent,habit")
    poi("backup", file)
    for _ in range(2):
        assert "village serves release 2, and has 1 received check-in." in poi("restore", file, home=restored)
    pd.testing.assert_frame_equal(answers(restored), answers())
    assert (
        Received(Home(restored), "village").corrections().made
        == Received(Home(), "village").corrections().made
    )
    assert NextPlaces("village", home=restored).add_checkins([checkin("ann", "stall", 14, id="a")]).duplicates
    poi("run", "village", "--methods", "frequent,habit", home=restored)
    assert poi_json("releases", "village", home=restored) == poi_json("releases", "village")


@pytest.mark.parametrize("then", ["nothing", "the record is lost", "the city is deleted"])
def test_a_restore_brings_back_nobody_and_nothing_that_was_erased_since(village, file, then):
    places = NextPlaces("village")
    places.put_place("annhome", **new_place(private=True, name="Elm Street 9"))
    places.add_checkins(
        [checkin("ann-1", "annhome"), *(checkin(user, "place-1") for user in ("bob-1", "cy-1", "dan-1"))]
    )
    poi("refresh", "village")
    poi("backup", file)
    poi("forget", "village", "ann-1")
    poi("forget", "village", "user-29")
    poi("forget", "village", "bob-1", "--history")
    places.delete_checkin("cy-1", LATER.format(12, 0))
    expected = answers()
    if then == "the record is lost":
        shutil.rmtree(village / "cities" / "village")
        shutil.rmtree(village / "artifacts")
    elif then == "the city is deleted":
        poi("delete", "village", "--yes")

    poi("restore", file)

    pd.testing.assert_frame_equal(answers(), expected)
    assert received() == ["dan-1"] and not Forgotten.read(Home(), "village").pending
    assert files_with(village, "user-29") == ["checkins.csv"]
    assert not [text for text in ("ann-1", "bob-1", "Elm Street") if files_with(village, text)]
    assert NextPlaces("village").add_checkins([checkin("ann-1", "place-1", 13)]).forgotten


def test_a_restore_serves_the_backups_release_and_keeps_a_later_one_with_its_number(village, file):
    poi("backup", file)
    first, releases = Releases(Home(), "village").require(), Releases(Home(), "village")
    remove_city(Home(), "village")
    poi("run", "village", "--checkins", village / "checkins.csv", "--methods", "frequent")
    for _ in range(2):
        said = poi("restore", file)
        assert [(one.number, one.methods) for one in releases.all()] == [
            (1, ["frequent"]),
            (2, first.methods),
        ]
        assert releases.require().artifacts == first.artifacts and "village serves release 2" in said
    assert Home().choices("village") == first.choices


def test_a_bad_file_or_a_damaged_release_changes_nothing(village, file, tmp_path):
    with pytest.raises(PoiError, match="not a backup, and would be overwritten"):
        poi("backup", village / "checkins.csv")
    poi("backup", file)
    whole, bad, empty = file.read_bytes(), tmp_path / "bad.zip", tmp_path / "empty"
    at = whole.index(b"PAR1") + 20
    for content, cause in (
        (whole[:-500], "cut short"),
        (whole[:at] + b"wrong" + whole[at + 5 :], "is damaged"),
    ):
        bad.write_bytes(content)
        with pytest.raises(PoiError, match=cause):
            poi("restore", bad, home=empty)
    with ZipFile(shutil.copy(file, bad), "a") as archive:
        archive.writestr("files/../../outside", "")
    with pytest.raises(PoiError, match="is damaged"):
        poi("restore", bad, home=empty)
    assert not empty.exists()

    next(village.glob("artifacts/village/checkins/*/table.parquet")).write_bytes(b"")
    with pytest.raises(PoiError, match=r"No backup was written, since .* is damaged"):
        poi("backup", file)
    assert file.read_bytes() == whole
    poi("restore", file)
    assert len(answers())


def test_feedback_and_merges_are_restored_and_what_was_erased_since_is_not(
    village, database, file, tmp_path, monkeypatch
):
    monkeypatch.setattr("poi_dagster.store.received.log.FEEDBACK_AT_A_TIME", 3)
    places, users = NextPlaces("village"), ["user-1", "guest-1", "guest-2", "guest-3", "bob-1"]
    places.add_checkins([checkin(guest, "place-2") for guest in users[1:4]])
    places.add_feedback([report(user, "place-1", "dismissed") for user in users])
    places.add_feedback(showings("user-2", places.for_user("user-2", new=True)["poi_id"][:2], range(4)))
    places.merge_user("ann-1", "guest-1")
    places.merge_user("user-3", "user-4")
    poi("backup", file)
    whole, rows = answers(), feedback_table(Home(), "village")
    places.merge_user("cy-1", "guest-2")
    places.merge_user("dan-1", "guest-3")
    places.delete_checkin("dan-1", LATER.format(12, 0))
    poi("forget", "village", "ann-1")
    poi("forget", "village", "bob-1", "--history")
    expected, kept = answers(), feedback_table(Home(), "village")

    poi("restore", file)

    pd.testing.assert_frame_equal(answers(), expected)
    pd.testing.assert_frame_equal(feedback_table(Home(), "village"), kept)
    assert set(kept["user_id"]) == {"user-1", "user-2", "cy-1", "dan-1"} and received() == ["cy-1"]
    assert not [text for text in ("ann-1", "guest-1", "bob-1") if files_with(village, text)]
    monkeypatch.delenv("POI_CHECKINS_URL", raising=False)
    poi("restore", file, home=tmp_path / "restored")
    pd.testing.assert_frame_equal(answers(tmp_path / "restored"), whole)
    pd.testing.assert_frame_equal(feedback_table(Home(tmp_path / "restored"), "village"), rows)
