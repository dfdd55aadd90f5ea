"""A guest who signs in is merged into their account."""

import pandas as pd
import pytest

from poi_dagster.errors import UnknownUser
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from poi_dagster.store.tables import feedback_table
from tests.support.cities import simulated
from tests.support.commands import poi
from tests.support.service import (
    LATER,
    checkin,
    files_with,
    new_place,
    report,
    serving,
    showings,
    without_request_ids,
)

COUNTS = simulated().checkins["user_id"].value_counts()


def answers(places):
    return without_request_ids(places.for_all(after="2024-06-04 12:00")).drop(columns="release")


def assert_same_as_loaded_anew(places):
    pd.testing.assert_frame_equal(answers(places), answers(NextPlaces("village")))


def test_all_that_was_the_guests_is_the_accounts_in_answers_and_training_until_it_is_forgotten(village):
    places = NextPlaces("village")
    places.add_checkins(
        [checkin("user-28", "place-1"), checkin("user-28", "place-2", 13), checkin("user-1", "place-1")]
    )
    places.add_feedback(
        [report("user-28", "place-3", "dismissed"), *showings("user-28", ["place-4"], range(2))]
    )

    assert places.merge_user("user-1", "user-28") == (COUNTS["user-28"] + 2, 3)

    assert places.merge_user("user-1", "user-28") == (0, 0)
    assert (
        places.marked_places("user-1")["poi_id"].tolist() == ["place-3"]
        and places.marked_places("user-28").empty
    )
    with pytest.raises(UnknownUser):
        places.for_user("user-28")
    assert_same_as_loaded_anew(places)
    with pytest.raises(UnknownUser, match="was merged into 'user-1'"):
        poi("forget", "village", "user-28")

    # One of the guest's from the source can be deleted as the account's.
    places.delete_checkin("user-1", simulated().checkins.query("user_id == 'user-28'")["time"].iloc[0])
    poi("run", "village", "--methods", "frequent,habit")
    trained = ServedCity.open("village").table("checkins")["user_id"].value_counts()
    assert len(trained) == 29 and trained["user-1"] == COUNTS["user-1"] + COUNTS["user-28"] + 1

    poi("forget", "village", "user-1")
    assert files_with(village, "user-28") == ["checkins.csv"] and feedback_table(Home(), "village").empty
    assert places.add_checkins([checkin("user-28", "place-1", 14)]).forgotten
    poi("rollback", "village")
    assert not {"user-1", "user-28"} & set(answers(places)["user_id"])


def test_a_guest_is_not_a_second_person(village):
    places = NextPlaces("village")
    visits = [checkin(user, "shed", **new_place(category="")) for user in ("ann", "guest", "bob")]
    places.add_checkins(visits)
    assert len(places.for_user("user-1", among=["shed"])) == 1
    places.merge_user("ann", "guest")
    assert places.for_user("user-1", among=["shed"]).empty


def test_what_comes_late_under_the_guests_id_goes_to_the_account_once(village):
    places, sent = NextPlaces("village"), checkin("guest", "place-1", id="a")
    places.add_checkins([sent])
    places.add_feedback(shown := showings("guest", ["place-1"], [1]))
    places.merge_user("ann", "guest")
    places.merge_user("anna", "ann")
    assert places.add_checkins([sent | {"time": "now"}, checkin("guest", "place-2", 13)]) == (1, 1, 0)
    assert places.add_feedback([*shown, report("guest", "place-2", "saved")]) == (1, 1, 0)
    assert [one.user_id for one in Received(Home(), "village").read()[0]] == ["anna"] * 2
    assert feedback_table(Home(), "village")["user_id"].tolist() == ["anna"] * 2


def test_own_places_and_earlier_deletions_come_out_as_in_a_city_that_is_loaded_anew(village):
    places = NextPlaces("village")
    homes = {"guest": 64.11, "ann": 64.12, "bob": 64.13}
    places.add_checkins(
        [checkin(user, "home", 8 + n, **new_place(latitude=homes[user])) for n, user in enumerate(homes)]
    )
    places.merge_user("ann", "guest")
    assert len(places.for_user("ann", among=["home"])) == 1
    assert_same_as_loaded_anew(places)

    poi("forget", "village", "user-2", "--history")
    places.add_checkins([checkin("user-3", "place-1")])
    places.merge_user("user-2", "user-3")
    assert_same_as_loaded_anew(places)
    before = answers(places)
    poi("refresh", "village")
    pd.testing.assert_frame_equal(answers(places), before)
    places.delete_checkin("user-2", LATER.format(12, 0))
    with pytest.raises(UnknownUser):
        places.for_user("user-2")


def test_what_cannot_be_merged_is_refused_and_changes_nothing(village):
    poi("forget", "village", "user-29")
    with serving() as client:
        client.check_in(checkin("a", "place-1"), checkin("a/merge", "place-2")).raise_for_status()
        assert client.merge("b", "a").json() == {"checkins": 1, "feedback": 0}
        assert client.merge("c", "b").json() == {"checkins": 1, "feedback": 0}
        # The chain leads to `c`.
        assert (
            client.merge("b", "a").json() == client.merge("c", "a").json() == {"checkins": 0, "feedback": 0}
        )
        assert client.merge("a", "a/merge").json()["checkins"] == 1
        assert len(client.get("/cities/village/users/c").json()) == 2
        before = Received(Home(), "village").corrections()
        for account, guest, status, words in [
            ("c", "c", 422, "themselves"),
            ("a", "c", 422, "cannot be reversed"),
            ("user-1", "a", 422, "another account"),
            ("user-29", "user-1", 422, "is forgotten"),
            ("user-1", "user-29", 404, "nothing to merge"),
            ("user-1", "nobody", 404, "nothing to merge"),
            ("null", "user-1", 422, "is missing"),
            ("user-1", None, 422, "valid string"),
        ]:
            refused = client.merge(account, guest)
            assert refused.status_code == status and words in refused.text, (account, guest, refused.text)
        assert Received(Home(), "village").corrections() == before
