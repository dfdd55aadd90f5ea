"""Events that an app sends, changes and cancels."""

import shutil

import pytest

from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Releases
from tests.support.cities import simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json, rebuilt, versions
from tests.support.service import checkin, serving, without_request_ids

EVENTS, AT = "/cities/quiet/events", "2024-06-03 19:30"
GIG = {"title": "Gig", "start": AT, "venue": "Tent", "latitude": 64.2, "longitude": -21.9}


@pytest.fixture
def quiet(built_once, own_home):
    """A city with a ranker and no events."""

    def build(home):
        home.mkdir()
        files = ["--checkins", write_checkins(home / "checkins.csv"), "--config", write_config(home)]
        poi("run", "quiet", *files, "--methods", "ranker", home=home)

    return shutil.copytree(built_once("quiet", build), own_home)


def test_an_event_counts_in_the_next_answer_until_it_is_moved_or_cancelled(quiet):
    with serving("quiet") as client:

        def named(at=AT):
            rows = client.ask(user_id="user-1", at=at).raise_for_status().json()
            return [
                (row["poi_id"], row["latitude"], row["reason"][:20]) for row in rows if "Gig" in row["reason"]
            ]

        before = client.rows(user_id="user-1", at=AT)
        reply = client.put(f"{EVENTS}/a%2F1", json=GIG).json()
        assert (reply["event_id"], reply["end"], reply["poi_id"]) == ("a/1", "2024-06-03T22:30:00", "Tent")
        assert named() == [("Tent", 64.2, "Happening here: Gig.")] and not named("2024-06-04 19:30")
        # It is on disk, so another reader has it too.
        assert "Tent" in NextPlaces("quiet").for_user("user-1", AT)["poi_id"].tolist()
        assert client.ask(user_id="user-1", checkins=[{"poi_id": "Tent", "time": AT}]).status_code == 200

        client.put(f"{EVENTS}/a%2F1", json=GIG | {"start": "2024-06-04T21:30+02:00", "latitude": 64.21})
        assert not named() and named("2024-06-04 19:30") == [("Tent", 64.21, "Happening here: Gig.")]
        assert len(Received(Home(), "quiet").corrections().made) == 1
        assert client.delete(f"{EVENTS}/a%2F1").json() == {"deleted": 1}
        assert not named("2024-06-04 19:30") and client.rows(user_id="user-1", at=AT) == before
        assert client.delete(f"{EVENTS}/a%2F1").status_code == 404


def test_a_bad_event_is_refused_by_its_field_and_nothing_is_stored(quiet):
    faults = [
        ("title", {"title": " "}),
        ("title", {"title": "Cancelled: Gig"}),
        ("start", {"start": "2024-02-30"}),
        ("start", {"start": "1601-01-01"}),
        ("start", {"start": 5}),
        ("end", {"end": "2024-06-03 19:00"}),
        ("end", {"end": "2199-01-01"}),
        ("latitude", {"latitude": None}),
        ("latitude", {"latitude": -21.9, "longitude": 64.14}),
        ("colour", {"colour": "red"}),
    ]
    with serving("quiet") as client:
        for field, change in faults:
            response = client.put(f"{EVENTS}/1", json=GIG | change)
            assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", field])
        assert client.put(f"{EVENTS}/null", json=GIG).status_code == 422
        assert not Received(Home(), "quiet").corrections().made
        days = client.put(
            f"{EVENTS}/1", json={"title": "Fair", "start": "2024-06-03", "end": "2024-06-04"}
        ).json()
        assert (days["start"], days["end"], days["poi_id"]) == (
            "2024-06-03T00:00:00",
            "2024-06-05T00:00:00",
            None,
        )
    with pytest.raises(PoiError, match=r"start.*nothing was stored"):
        NextPlaces("quiet").put_event("2", title="Gig")


def test_a_checkin_at_a_stand_in_makes_it_a_place_and_its_deletion_leaves_the_event(quiet):
    places = NextPlaces("quiet")
    places.put_event("1", **GIG)
    assert places.add_checkins([checkin("ann", "Tent", 19)]).stored == 1
    assert "Tent" in places.for_user("user-1", AT)["name"].tolist()
    places.delete_checkin("ann", "2024-06-03 19:00")
    assert "Tent" in places.for_user("user-1", AT)["poi_id"].tolist()


def test_sent_events_are_learned_from_in_the_next_run_which_trains_no_network(quiet):
    places, before = NextPlaces("quiet"), versions(quiet, "quiet")
    assert "at_event" not in poi("metrics", "quiet")
    for number, row in enumerate(simulated().events.to_dict("records")):
        assert places.put_event(number, **row).startswith("place-")
    places.put_event("gig", **GIG)
    poi("run", "quiet", "--methods", "ranker")
    after, city = versions(quiet, "quiet"), ServedCity.open("quiet")
    assert rebuilt(before, after) - {"leaderboard", "report"} == {
        "events",
        "event_weights",
        "predictions/ranker",
        "metrics/ranker",
    }
    assert city.facts("event_weights")["train_targets_at_events"] > 50
    assert all(name in poi("metrics", "quiet") for name in ("at_event", "event_day"))
    # The release has the event, and the record has the last word.
    assert "Gig" in city.table("events")["title"].tolist()
    places.delete_event("gig")
    rows = poi_json("recommend", "quiet", "--user", "user-1", "--at", AT, "-k", 100)
    assert "Tent" not in [row["poi_id"] for row in rows]


def test_a_release_with_no_weights_for_events_ranks_as_it_did(quiet):
    before = without_request_ids(NextPlaces("quiet").for_user("user-1", AT, 100))
    release = (releases := Releases(Home(), "quiet")).require()
    del release.artifacts["event_weights"]
    releases.save(release)
    (places := NextPlaces("quiet")).put_event("1", **GIG)
    assert without_request_ids(places.for_user("user-1", AT, 100)).equals(before)


def test_a_dormant_user_is_given_no_time(quiet):
    row = NextPlaces("quiet").for_user("user-1", after="2038-06-01 12:00").iloc[0]
    assert row[["earliest", "expected_time", "latest"]].isna().all()
    assert "over 14 years ago" in " ".join(
        NextPlaces("quiet").for_user("user-1", after="2038-06-01 12:00")["reason"]
    )
