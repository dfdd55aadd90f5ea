"""No answer shows one household's place or one person's moves to a stranger."""

import socket
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.checkin import checkins_in
from poi_dagster.data.newcomers import Newcomers
from poi_dagster.data.own_places import with_own_places
from poi_dagster.data.present import Present
from poi_dagster.errors import PoiError
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.filters import shaping
from tests.support.cities import checkins_from
from tests.support.commands import poi
from tests.support.rankers import untrained_ranker
from tests.support.service import checkin, files_with, serving

LUNDS = {"name": "The Lunds", "latitude": 64.151234, "longitude": -21.951234, "category": "Lund family flat"}
BERGS = {"name": "The Bergs", "latitude": 64.1, "longitude": -21.8}
TOWN = [(f"p{person}", place, 5 * person + hour) for person in range(6) for hour, place in enumerate("abc")]


def present_of(rows, later=()):
    rows = rows.reset_index(drop=True)
    table = catalog_table(with_own_places(rows).assign(split="train"), "temporal")
    present = Present(table, None, rows, "temporal", is_bounded=True)
    present.add(later)
    return present


def is_public(*visits, category=""):
    present = present_of(checkins_from(*visits).assign(category=category))
    return present.public[present.catalog.place_of("z")]


def daily(user_id, days, place="z"):
    return [(user_id, place, 24 * day + 20) for day in range(days)]


def guests(count):
    return [(f"guest-{number}", "z", number) for number in range(count)]


def test_a_place_is_judged_by_its_people():
    couple = daily("ann", 30) + daily("bob", 30)
    assert not is_public(*guests(2), category="Bakery") and is_public(*guests(3))
    assert not is_public(*couple) and not is_public(*couple, *guests(4))
    assert not is_public(*(visit for name in "uvwxy" for visit in daily(name, 4)))
    assert is_public(*couple, *guests(1), category="Coffee Shop")
    assert not is_public(*guests(30), category="Home (private)")
    assert is_public(*guests(6), *daily("kiosk", 300)), "one who comes later cannot hide it"
    assert is_public(*daily("kiosk", 300), *((f"guest-{n}", "z", 100 + n) for n in range(19)))


def test_the_home_of_someone_past_the_daily_bound_stays_private():
    rounds = [("courier", f"c{stop}", 24 * day + stop / 2) for day in range(9) for stop in range(25)]
    assert not is_public(*rounds, *daily("courier", 9), *guests(3))


@cache
def light_methods():
    ranker = untrained_ranker(rough_score="visitors")
    return [ranker, Newcomers(), *(method() for method in BASELINES.values())]


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_no_light_method_shows_a_stranger_a_home(seed):
    dice, visits, homes = np.random.default_rng(seed), list(TOWN), ["w", "x", "y"]
    for home in homes:
        for member in range(dice.integers(1, 6)):
            for day in range(dice.integers(8, 14)):
                visits += [(f"{home}{member}", "a", 24 * day + 17), (f"{home}{member}", home, 24 * day + 18)]
        visits += [(f"p{guest}", home, dice.uniform(0, 300)) for guest in range(dice.integers(4))]
        visits += [(f"{home}-tablet", home, 50 + ping / 12) for ping in range(dice.integers(2) * 40)]
    rows = checkins_from(*visits, ("stranger", "b", 400), ("stranger", "a", 401)).assign(category="")
    if dice.random() < 0.5:
        rows.loc[rows["poi_id"].isin(homes), "poi_id"] = "home"
    is_live = dice.random(len(rows)) < 0.1
    present = present_of(rows[~is_live], checkins_in(rows[is_live]))
    at_a_home = 64.1 + 0.01 * (ord("x") - ord("a")), -21.9
    for filters in ({}, {"new": True}, {"position": at_a_home}, {"near": at_a_home, "within_km": 50}):
        shaped = shaping(present, filters, lambda: present.public)
        queries = [shaped(present.query(user, present.visits(user))) for user in ("stranger", "nobody")]
        for method in light_methods():
            assert {poi_id for r in method.recommend(queries, 20) for poi_id in r.poi_ids} == set("abc")


@pytest.mark.parametrize("people", [1, 2, 3])
def test_markov_follows_other_people_only_if_there_are_three(people):
    town = [
        (f"p{person}", place, 200 * person + 30 * n) for person in range(7) for n, place in enumerate("abc")
    ]
    moves = [
        (f"m{trip % people}", place, 1000 + 48 * trip + n)
        for trip in range(9)
        for n, place in enumerate("ac")
    ]
    present = present_of(checkins_from(*town, *moves, ("stranger", "a", 2000)))
    (ranking,) = BASELINES["markov"]().recommend([present.query("stranger", present.visits("stranger"))], 3)
    assert (ranking.shares[ranking.poi_ids.index("c")] > 0) == (people == 3)


def test_an_id_is_split_by_person_unless_it_is_a_venue():
    def places(poi_id, *latitudes):
        rows = checkins_from(*((f"u{n}", "a", n) for n in range(len(latitudes))))
        return with_own_places(rows.assign(poi_id=poi_id, latitude=latitudes, category=""))[
            "poi_id"
        ].nunique()

    assert places("home", 64.1, 64.1, 64.1005, 64.102, 64.103) == 4
    assert places("saved-1", 64.1, 64.1005, 64.2, 64.3) == 3
    assert places("airport", 64.1, 64.102, 64.104, 64.9) == 1


def own_visits(client, user_id):
    return client.get(f"/cities/village/users/{user_id}").raise_for_status().json()


def test_a_couples_flat_is_in_no_answer_and_no_error(village):
    evenings = [f"2024-06-{day:02} 19:00" for day in range(1, 9)]
    with serving() as client:
        client.check_in(*(checkin(u, "flat-9", time=t, **LUNDS) for u in ("ann", "bob") for t in evenings))
        client.check_in(checkin("guest", "flat-9")).raise_for_status()
        assert client.ask(user_id="bob", category="flat").json()[0]["name"] == "The Lunds"
        at_the_flat, visit = (
            [LUNDS["latitude"], LUNDS["longitude"]],
            {"poi_id": "flat-9", "time": evenings[0]},
        )
        named, unknown = (
            client.ask(checkins=[visit | {"poi_id": poi_id}]) for poi_id in ("flat-9", "flat-0")
        )
        assert named.status_code == 422 and named.text.replace("flat-9", "flat-0") == unknown.text
        said = [
            client.ask(user_id="user-1", near=at_the_flat, within_km=1, k=100),
            client.ask(user_id="user-1", position=at_the_flat, k=100),
            client.ask(user_id="user-1", among=["flat-9"]),
            client.ask(user_id="user-1", category="Lung family flats"),
            client.ask(likes="flat"),
            client.ask(checkins=[visit | {"latitude": 64.1512, "longitude": -21.9512}]),
            *(client.get(f"/cities/village/{path}") for path in ("places", "categories")),
        ]
        assert not [one.text for one in said if "Lund" in one.text or "64.151234" in one.text]
    history = pd.DataFrame([visit])
    assert NextPlaces("village").for_history(history.assign(user_id="ann"))["name"][0] == "The Lunds"
    with pytest.raises(PoiError, match="has a position"):
        NextPlaces("village").for_history(history)


def test_everyone_has_their_own_home_through_a_training_and_a_forgetting(village):
    def home_of(client, user_id):
        row = client.ask(user_id=user_id, among=["home"]).json()
        assert [visit["name"] for visit in own_visits(client, user_id)][-1:] == [row[0]["name"]]
        return [(one["poi_id"], one["name"], one["latitude"]) for one in row]

    early = {"time": "2024-01-20 19:00"}
    expected = {"ann": [("home", "The Lunds", 64.151234)], "bob": [("home", "The Bergs", 64.1)]}
    with serving() as client:
        client.check_in(checkin("ann", "home", **early, **LUNDS)).raise_for_status()
        assert client.check_in(checkin("bob", "home")).status_code == 422
        client.check_in(checkin("bob", "home", time="2024-01-21 19:00", **BERGS), checkin("bob", "home"))
        others = (checkin(f"n{n}", "home", latitude=64.12 + n / 1000, longitude=-21.9) for n in range(25))
        client.check_in(*others, checkin("ann", "home")).raise_for_status()
        assert {user_id: home_of(client, user_id) for user_id in expected} == expected
        assert client.places(user_id="user-1", among=["home"]) == []
        assert client.put("/cities/village/places/home", json={"name": "Ours"}).status_code == 422
    poi("run", "village", "--methods", "frequent,habit")
    with serving() as client:
        assert {user_id: home_of(client, user_id) for user_id in expected} == expected
        assert client.places(user_id="user-1", among=["home"]) == []
    poi("forget", "village", "ann")
    assert not files_with(village, "The Lunds")
    with serving() as client:
        assert home_of(client, "bob") == expected["bob"]


def test_with_no_key_a_forwarded_request_is_refused(village):
    path, key = "/cities/village/users/user-1", "a-key-that-is-long-enough"
    with serving() as client:
        for header in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via"):
            assert client.get(path, headers={header: "203.0.113.7"}).status_code == 403
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as as_nginx:
            as_nginx.sendall(f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n".encode())
            assert b" 403 " in as_nginx.recv(100)
    with serving(key=key) as client:
        assert client.get(path, headers={"Via": "1.1 proxy", "Authorization": f"Bearer {key}"}).is_success
