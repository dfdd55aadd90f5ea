"""`offset`: pages are slices of the list as its first page had it."""

import math
import time

import pandas as pd
import pytest

from poi_dagster.errors import BadField
from poi_dagster.serving import NextPlaces, paging
from tests.support.cities import simulated
from tests.support.service import checkin, report, serving, showings

SHAPES = [
    {},
    {"new": True, "after": "2024-09-01 12:00"},
    {"at": "2024-06-03 12:00", "position": (64.14, -21.9), "likes": "Park", "elsewhere": True},
    {"category": ["Bar", "Gym", "Park"], "variety": 0.5},
]


def ids(table):
    return table["poi_id"].tolist()


def pages(ask, sizes, **shape):
    offsets = [sum(sizes[:index]) for index in range(len(sizes))]
    found = [ask(k=k, offset=offset, **shape) for k, offset in zip(sizes, offsets, strict=True)]
    return pd.concat([page for page in found if len(page)], ignore_index=True)


def for_user(places, user_id="user-1"):
    return lambda **asked: places.for_user(user_id, **asked)


@pytest.mark.parametrize("method", ["habit", "gravity", "ranker", "sid"])
def test_pages_have_no_repeat_and_no_gap(built_home, method):
    ask = for_user(NextPlaces("town", method, built_home("town")))
    for shape in SHAPES[: 1 if method == "sid" else None]:
        whole, paged = ask(k=100, **shape), pages(ask, [7, 7, 16, 70], **shape)
        assert paged["rank"].tolist() == whole["rank"].tolist() and len(whole) > 7
        assert sorted(ids(paged)) == sorted(ids(whole)) and paged["score"].is_monotonic_decreasing
        # A generator searches more widely for a longer list.
        assert ids(paged) == ids(whole) or method == "sid"
        assert ids(paged)[:20] == ids(ask(k=20, **shape))


@pytest.mark.parametrize("method", ["habit", "ranker"])
def test_the_pages_so_far_always_have_their_share_of_new_places(built_home, method):
    ask = for_user(NextPlaces("town", method, built_home("town")))
    visited = set(simulated().checkins.query("user_id == 'user-1'")["poi_id"])
    paged = pages(ask, [5] * 6, new_share=0.5)
    assert paged["poi_id"].is_unique and paged["rank"].tolist() == list(range(1, 31))
    for count in range(5, 31, 5):
        assert len(set(ids(paged)[:count]) - visited) >= math.ceil(count / 2)
        assert set(ids(paged)[:count]) == set(ids(ask(k=count, new_share=0.5)))


def test_a_newcomer_and_a_history_have_pages_too(built_home):
    places = NextPlaces("village", home=built_home("village"))
    history = pd.DataFrame([checkin("", "place-1")]).drop(columns="user_id")
    for ask in (places.for_newcomer, lambda **asked: places.for_history(history, **asked)):
        assert ids(pages(ask, [10, 10, 15], position=(64.14, -21.9))) == ids(
            ask(k=35, position=(64.14, -21.9))
        )


@pytest.mark.parametrize("by", ["the same process", "another, with the request id"])
def test_nothing_that_happens_between_pages_moves_a_place(town, monkeypatch, by):
    places, start = NextPlaces("town", "ranker"), time.time()
    places.add_checkins(
        [{"user_id": "user-1", "poi_id": "place-1", "time": pd.Timestamp(start - 60, unit="s", tz="UTC")}]
    )
    monkeypatch.setattr("poi_dagster.serving.live.time.time", lambda: start)
    usual = ids(places.for_user("user-1", k=30, new=True))
    places.add_feedback([*showings("user-1", usual[:10], range(2)), report("user-1", usual[20], "dismissed")])
    whole, first = ids(places.for_user("user-1", k=29, new=True)), places.for_user("user-1", new=True)

    monkeypatch.setattr("poi_dagster.serving.live.time.time", lambda: start + 5 * 3600)
    later = pd.Timestamp(start + 3600, unit="s", tz="UTC")
    places.add_checkins(
        [{"user_id": user, "poi_id": whole[1], "time": later} for user in ("user-1", "user-2")]
    )
    places.add_feedback(showings("user-1", ids(first), range(2, 5)))
    marks = {whole[0]: "dismissed", whole[12]: "dismissed", whole[25]: "saved", usual[20]: "cleared"}
    places.add_feedback([report("user-1", *mark) for mark in marks.items()])

    same = {} if by == "the same process" else {"request_id": first["request_id"][0]}
    places = NextPlaces("town", "ranker") if same else places
    second = places.for_user("user-1", k=19, offset=10, new=True, **same)
    assert ids(second) == whole[10:12] + whole[13:]
    assert second["rank"].tolist() == [11, 12, *range(14, 30)]
    assert not set(ids(first)) & set(ids(places.for_user("user-1", k=5, new=True)))


def test_only_so_many_first_pages_are_remembered(village, monkeypatch):
    monkeypatch.setattr(paging, "REMEMBERED", 2)
    places = NextPlaces("village")
    whole = ids(places.for_user("user-1", k=20))
    places.add_feedback([report("user-1", whole[0], "dismissed")])
    for user_id, then in {"user-2": whole[10:19], "user-3": whole[11:]}.items():
        places.for_user(user_id)
        assert ids(places.for_user("user-1", k=9, offset=10)) == then


def test_over_http_and_past_the_limit(village):
    with serving() as client:
        whole = client.rows(user_id="user-1", at="now", k=20)
        first = client.ask(user_id="user-1", at="now").json()
        second = client.ask(user_id="user-1", at="now", offset=10).json()
        again = client.rows(user_id="user-1", at="now", request_id=second[0]["request_id"])
        assert [row["rank"] for row in first + second] == [row["rank"] for row in whole]
        assert [row["poi_id"] for row in first] == [row["poi_id"] for row in again]
        assert len({row["poi_id"] for row in first + second}) == 20
        assert client.rows(user_id="user-1", offset=90) == []
        for ends in ("1.a.9999999999.999999999999999999.100.0", "1.a.-9999999999.0.1.0"):
            assert len(client.rows(user_id="user-1", offset=5, request_id=ends)) == 10
        for bad in ({"offset": 91}, {"offset": -1}, {"offset": "1"}, {"request_id": "ours", "offset": 10}):
            refused = client.ask(user_id="user-1", **bad)
            assert (refused.status_code, refused.json()["detail"][0]["loc"]) == (
                422,
                ["body", next(iter(bad))],
            )
    with pytest.raises(BadField, match="100 places at most, and this asks for ranks 96 to 105"):
        NextPlaces("village").for_user("user-1", offset=95)
