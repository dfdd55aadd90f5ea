"""Feedback: what it does to its user's lists and to nobody else's, and how it is checked and counted."""

import pandas as pd
import pytest

from poi_dagster.errors import BadField, UnknownUser
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.lists import active_lists
from poi_dagster.serving.live import LiveCity
from poi_dagster.store.home import Home
from poi_dagster.store.tables import feedback_table
from tests.support.commands import poi_json
from tests.support.service import checkin, new_place, report, serving, showings, without_request_ids

FEEDBACK = "/cities/village/feedback"


def ids(table):
    return table["poi_id"].tolist()


def test_a_dismissed_place_leaves_every_list_of_its_user_until_it_is_cleared(village):
    places = NextPlaces("village")
    everyone = without_request_ids(places.for_all())
    with serving() as client:
        before = client.places(user_id="user-1", k=11)
        assert client.report(report("user-1", before[0], "dismissed")).json()["stored"] == 1

        table = active_lists(LiveCity(Home(), "village"), 10, None)
        assert client.places(user_id="user-1") == ids(table[table["user_id"] == "user-1"]) == before[1:]
        assert [row["poi_id"] for row in poi_json("recommend", "village", "--user", "user-1")] == before[1:]
        assert ids(places.for_user("user-1")) == before[1:]
        assert not client.places(user_id="user-1", among=before[:1])
        now, others = without_request_ids(places.for_all()), everyone["user_id"] != "user-1"
        assert ids(now[~others]) == before[1:] and now[others].equals(everyone[others])
        (marked,) = client.get(FEEDBACK, params={"user_id": "user-1"}).json()
        assert (marked["poi_id"], marked["kind"]) == (before[0], "dismissed") and marked["category"]

        # All within a second, and the last one counts.
        again = [report("user-1", before[0], kind) for kind in ("cleared", "dismissed", "cleared")]
        assert places.add_feedback(again).stored == 3
        assert client.places(user_id="user-1", k=11) == before and places.marked_places("user-1").empty
    assert without_request_ids(NextPlaces("village").for_all()).equals(everyone)


def test_the_latest_mark_counts_in_whatever_order_they_come(village):
    places, ahead = NextPlaces("village"), pd.Timestamp.now("UTC") + pd.Timedelta(hours=1)
    places.add_feedback([report("user-1", "place-1", "saved", time="2024-06-03T12:00:00.7Z")])
    places.add_feedback([report("user-1", "place-1", "dismissed", time="2024-06-03T12:00:00.2Z")])
    assert places.marked_places("user-1")["kind"].tolist() == ["saved"]
    places.add_feedback([report("user-1", "place-1", "dismissed", time=ahead)])
    assert places.marked_places("user-1")["kind"].tolist() == ["dismissed"]
    places.add_feedback([report("user-1", "place-1", "cleared")])
    assert places.marked_places("user-1").empty


@pytest.mark.parametrize("user_id", ["user-1", "newcomer"])
def test_a_saved_place_counts_as_a_liking(village, user_id):
    places, asked = NextPlaces("village"), {"history": None, "position": (64.14, -21.9), "new": True, "k": 30}
    before = places.for_user(user_id, **asked)
    saved = before.iloc[-1]
    places.add_feedback([report(user_id, saved["poi_id"], "saved")])
    after, liking = places.for_user(user_id, **asked), ids(before).index(saved["poi_id"])
    assert ids(after).index(saved["poi_id"]) < liking
    is_liked = after["category"] == saved["category"]
    assert is_liked[:10].sum() > (before["category"][:10] == saved["category"]).sum()
    assert after["reason"].str.contains("that you like").equals(is_liked)


def test_someone_with_feedback_and_no_checkin_is_answered_as_a_newcomer(village):
    places = NextPlaces("village")
    usual = ids(places.for_newcomer(k=11))
    with pytest.raises(UnknownUser):
        places.for_user("guest")
    places.add_feedback([report("guest", usual[0], "dismissed")])
    assert ids(places.for_user("guest")) == usual[1:] and ids(places.for_newcomer(k=11)) == usual


@pytest.mark.parametrize("method", ["habit", "ranker", "gravity"])
def test_a_new_place_that_is_shown_again_and_again_and_never_chosen_gives_way(town, method):
    places = NextPlaces("town", method)

    def new(**more):
        return ids(places.for_user("user-1", k=20, new=True, **more))

    before, usual = new(), ids(places.for_user("user-1", k=1))
    ignored, clicked = before[:2]
    places.add_feedback(showings("user-1", [ignored, clicked, *usual], range(2)))
    assert new() == before
    places.add_feedback([report("user-1", clicked, "clicked")])
    places.add_feedback(showings("user-1", [ignored, clicked, *usual], range(2, 8)))
    assert new()[0] == clicked and ignored not in new()[:5]
    assert ids(places.for_user("user-1", k=1)) == usual
    assert ids(NextPlaces("town", method).for_user("user-1", k=20, new=True)) == new()

    later = pd.Timestamp.now("UTC") + pd.Timedelta(days=31)
    rested = new(after=later)
    places.add_feedback([report("user-1", ignored, "cleared")])
    assert new() == before and new(after=later) == rested


def test_each_answer_has_an_id_of_its_own_that_leads_to_its_release_and_method(village):
    with serving() as client:
        asks = [{"user_id": "user-1"}] * 2 + [{"user_id": "ann", "checkins": [], "method": "frequent"}]
        signal = (stamps := Home().record("village").stamps).signal()
        answers = [client.ask(**ask).json() for ask in asks]
        assert stamps.signal() == signal
        assert [len({row["request_id"] for row in rows}) for rows in answers] == [1, 1, 1]
        assert len({rows[0]["request_id"] for rows in answers}) == 3
        assert {row["release"] for rows in answers for row in rows} == {1}
        clicks = [
            report(row["user_id"], row["poi_id"], "clicked", request_id=row["request_id"])
            for row, *_ in answers[1:]
        ]
        client.report(*clicks, report("ann", "place-1", "clicked", request_id="ours")).raise_for_status()
    table = feedback_table(Home(), "village")
    assert table["method"].tolist() == [answers[1][0]["method"], "frequent", ""]
    assert table["release"].tolist() == [1, 1, pd.NA]


def test_a_retry_counts_once(village, monkeypatch):
    places = NextPlaces("village")
    rows = [
        report("user-1", "place-1", "shown", request_id="a"),
        report("user-1", "place-1", "shown", request_id="b", time="now"),
        report("user-1", "place-1", "shown", time="2024-06-03 12:00"),
        report("user-1", "place-1", "clicked", request_id="a"),
        report("user-1", "place-2", "saved"),
        report(7, "place-3", "dismissed", time="2024-06-03T12:00:00.5Z"),
    ]
    assert places.add_feedback(rows + rows) == (6, 6, 0)
    later = (pd.Timestamp.now("UTC") + pd.Timedelta(minutes=5)).value
    monkeypatch.setattr("poi_dagster.store.received.feedback.time.time_ns", lambda: later)
    assert places.add_feedback(pd.DataFrame([*rows[:-1], rows[-1] | {"user_id": "7.0"}])) == (0, 6, 0)
    assert len(feedback_table(Home(), "village")) == 6


def test_feedback_passes_the_checks_of_a_checkin_and_is_kept_whole_or_not_at_all(village):
    good = report("user-1", "place-1", "dismissed")
    faults = [
        *({"user_id": bad} for bad in ("null", "..", "x" * 257, None)),
        *({"poi_id": bad} for bad in ("nowhere", "flat")),
        *({"time": bad} for bad in ("2150-01-01T00:00Z", "soon", 5)),
        *({"request_id": bad} for bad in ("x" * 257, "a\nb")),
        {"kind": "liked"},
        {"rank": 1},
    ]
    with serving() as client:
        client.check_in(checkin("ann", "flat", **new_place(category="Home"))).raise_for_status()
        refusals = [client.report(good, good | fault) for fault in faults]
        assert [(one.status_code, one.json()["detail"][0]["loc"]) for one in refusals] == [
            (422, ["body", 1, *fault]) for fault in faults
        ]
        # Someone's home is refused in the words for an unknown place.
        assert refusals[5].text == refusals[4].text.replace("nowhere", "flat")
        assert client.report(*[good] * 1001).status_code == 422
        assert feedback_table(Home(), "village").empty
        assert client.report().json() == {"stored": 0, "duplicates": 0, "forgotten": 0}

        assert "check the clock" in client.report(good | {"time": "1999-01-01 00:00"}).json()["notes"][0]
        assert client.report(*showings("ann", ["flat"], range(1000))).json()["stored"] == 1000
        client.report(report("ann", "flat", "dismissed")).raise_for_status()
        assert "flat" not in client.places(user_id="ann")
    with pytest.raises(BadField, match=r"feedback\[0\]\['kind'\].*nothing was stored"):
        NextPlaces("village").add_feedback([good | {"kind": "liked"}])


def test_a_saved_place_that_becomes_private_tells_nothing_and_can_be_cleared(village):
    places = NextPlaces("village")
    places.put_place("stall", **new_place(name="Stall"))
    usual = without_request_ids(places.for_user("user-1"))
    places.add_feedback([report("user-1", "stall", "saved")])
    assert places.marked_places("user-1")["name"].tolist() == ["Stall"]
    places.put_place("stall", private=True, category=usual["category"][5])
    assert places.marked_places("user-1")[["name", "category", "latitude"]].isna().all(axis=None)
    assert without_request_ids(places.for_user("user-1")).equals(usual)
    assert places.add_feedback([report("user-1", "stall", "cleared")]).stored == 1
