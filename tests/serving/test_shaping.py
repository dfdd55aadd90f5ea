"""What an app knows of its user, and how it shapes the list."""

import json
import time
from dataclasses import replace
from itertools import product

import pandas as pd
import pytest

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.newcomers import Newcomers
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces, next_places
from tests.support.cities import EVERY_METHOD, last_query, simulated
from tests.support.commands import poi, poi_json
from tests.support.service import checkin, new_place, recommended, serving

CHECKINS = simulated().checkins
OWN = CHECKINS.query("user_id == 'user-1'")


def km_from(position, rows):
    return distance_km(to_points(rows["latitude"], rows["longitude"]), to_points(*position))


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_every_method_takes_a_position_likes_and_a_share_of_new_places(built_home, method):
    places = NextPlaces("town", method, built_home("town", method))
    ends = [
        tuple(CHECKINS.loc[at, ["latitude", "longitude"]])
        for at in CHECKINS["longitude"].agg(["idxmin", "idxmax"])
    ]
    west, east = (places.for_user("user-1", position=end, new=True, explain=True) for end in ends)
    said = [facts[-1]["km"] for facts in west["reason_facts"]]
    assert said == pytest.approx(km_from(ends[0], west), abs=1e-3)
    if method in ("popular", "frequent", "gravity", "ranker"):
        assert km_from(ends[0], west).mean() < km_from(ends[0], east).mean()
    usual, liking = (places.for_user("user-1", k=100, new=True, likes=likes) for likes in (None, "Park"))
    parks = [rows.loc[rows["category"] == "Park", "rank"].mean() for rows in (usual, liking)]
    assert parks[1] < parks[0]
    mixed = places.for_user("user-1", new_share=0.65)
    assert mixed["poi_id"].nunique() == 10 and (~mixed["poi_id"].isin(OWN["poi_id"])).sum() >= 7
    assert mixed["probability"].is_monotonic_decreasing and mixed["score"].is_monotonic_decreasing


def test_elsewhere_and_categories_by_whole_words(village):
    places, last = NextPlaces("village"), OWN.iloc[-1]
    for name, category in {"wine": "Wine Bar", "barber": "Barbershop", "tapas": "Bar & Grill"}.items():
        places.put_place(name, **new_place(category=category))

    def found(column="poi_id", **filters):
        return set(places.for_user("user-1", k=100, **filters)[column])

    assert found() - found(elsewhere=True) == {last["poi_id"]}
    other = OWN[OWN["poi_id"] != last["poi_id"]].iloc[-1]
    assert found() - found(elsewhere=True, position=(other["latitude"], other["longitude"])) == {
        other["poi_id"]
    }
    assert found() == found(elsewhere=True, position=(65.0, -20.0))
    bars = {"Bar", "Wine Bar", "Bar & Grill"}
    assert found("category", category="bar") == bars
    assert found("category") - found("category", exclude_category=["BAR", "Casino"]) == bars
    listed = {row["category"]: row["places"] for row in poi_json("categories", "village")}
    assert listed["Wine Bar"] == 1 and "Home" not in listed
    for filters, cause in ({"new_share": 1.5}, "from 0 to 1"), ({"position": (-21.9, 64.1)}, "swapped"):
        with pytest.raises(PoiError, match=cause):
            found(**filters)


def test_a_mistyped_kind_is_refused_and_one_that_the_city_only_lacks_is_not(village):
    places = NextPlaces("village")
    with serving() as client:
        for field, kinds in product(
            ("category", "exclude_category", "likes"),
            (["Cofee Shop"], ["Park", "Gmy"], ["Park", "Restaurants"], ["Xyzzy"]),
        ):
            with pytest.raises(PoiError, match=f"No place has the category '{kinds[-1]}'"):
                places.for_user("user-1", **{field: kinds})
            (fault,) = (reply := client.ask(user_id="user-1", **{field: kinds})).json()["detail"]
            assert (reply.status_code, fault["loc"]) == (422, ["body", field]) and kinds[-1] in fault["msg"]
        assert "did you mean Coffee Shop" in client.ask(checkins=[], exclude_category="Cofee").text
        usual = client.places(checkins=[])
        for lacking in ("Home", "Strip Club", ["Casino", "Zoo"]):
            assert client.places(checkins=[], exclude_category=lacking) == usual
        assert client.places(likes=["Park", "Casino"]) == client.places(likes="Park")


def test_the_command_and_the_service_take_the_same_words(village):
    options = ["--from", "64.13,-21.9", "--likes", "Gym", "--exclude-category", "Bar", "--elsewhere"]
    body = {"position": [64.13, -21.9], "likes": ["Gym"], "exclude_category": "Bar", "elsewhere": True}
    with serving() as client:
        rows = client.rows(user_id="user-1", new_share=0.5, **body)
        assert rows == recommended("village", "--user", "user-1", "--new-share", 0.5, *options)
        rows = client.rows(**body)
        assert rows == recommended("village", *options)
        assert (rows[0]["method"], rows[0]["category"]) == ("newcomers", "Gym") and "you like" in rows[0][
            "reason"
        ]
        assert client.places(user_id="just signed up", **body) == [row["poi_id"] for row in rows]
        assert client.get("/cities/village/categories").json() == poi_json("categories", "village")


def test_a_newcomers_list_follows_the_hour_and_the_position():
    crowd = [(f"u{n}", place, 24 * n + hour) for n in range(9) for place, hour in (("a", 7), ("z", 23))]

    def first(hour, position=None):
        query = replace(last_query(*crowd, ("new", "a", 240 + hour)), position=position)
        return Newcomers().recommend([query], 1)[0].poi_ids[0]

    assert (first(7), first(23), first(7, to_points(64.35, -21.9))) == ("a", "z", "z")


def test_with_no_time_a_live_city_means_now_and_a_historical_one_the_latest_checkin(village):
    places, now = NextPlaces("village"), pd.Timestamp(time.time(), unit="s", tz="UTC")
    assert places.for_user("user-1")["expected_time"][0].year == 2024
    places.add_checkins([checkin("ann", "place-1", time=now + pd.Timedelta(hours=5))])
    assert places.for_user("ann")["poi_id"][0] == "place-1"
    places.add_checkins([checkin("bo", "place-1", time=now - pd.Timedelta(days=300))])
    # The others have been away for years.
    earliest = places.for_all(k=1).set_index("user_id")["earliest"].dropna()
    assert list(earliest.index) == ["ann", "bo"] and min(earliest) > now - pd.Timedelta(seconds=1)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_a_nightly_batch_is_written_a_few_users_at_a_time(village, tmp_path, monkeypatch, suffix):
    NextPlaces("village").add_checkins([checkin("=cmd", "place-1")])
    whole, file = NextPlaces("village").for_all(k=3), tmp_path / f"out{suffix}"
    monkeypatch.setattr(next_places, "BATCH_USERS", 7)
    assert {len(batch) for batch in NextPlaces("village").in_batches(k=3)} == {21, 9}
    poi("recommend", "village", "--all", "-k", 3, "--out", file)
    read = {
        ".csv": pd.read_csv,
        ".parquet": pd.read_parquet,
        ".jsonl": lambda f: pd.read_json(f, lines=True),
    }[suffix]
    rows = read(file)
    assert rows["poi_id"].tolist() == whole["poi_id"].tolist()
    assert pd.to_datetime(rows["expected_time"], utc=True).tolist() == whole["expected_time"].tolist()
    assert rows["user_id"][0] == ("'=cmd" if suffix == ".csv" else "=cmd")
    facts = rows["reason_facts"][0]
    assert (facts if suffix == ".jsonl" else json.loads(facts)) == whole["reason_facts"][0]
    with pytest.raises(PoiError, match="is a source"):
        poi("recommend", "village", "--all", "--out", village / "checkins.csv")


def test_an_app_sets_opening_hours_and_the_variety(village):
    favourite, path = OWN.query("category != 'Home'")["poi_id"].mode()[0], "/cities/village/places/"
    night, day = ({"user_id": "user-1", "k": 100, "at": f"2024-06-03 {at}"} for at in ("03:30", "14:30"))
    with serving() as client:
        refused = client.put(path + favourite, json={"opening_hours": "9am to 5pm"})
        assert refused.status_code == 422 and "OpenStreetMap's syntax" in refused.text
        assert favourite in client.places(**night)
        stored = client.put(path + favourite, json={"opening_hours": "Mo 14:00–15:00;"}).json()
        assert stored["opening_hours"] == "Mo 14:00-15:00"
        assert client.put(path + favourite, json={"name": "Nook"}).json() == stored | {"name": "Nook"}
        assert favourite in set(client.places(**day)) - set(client.places(**night))
        assert client.ask(user_id="user-1", new=True, variety=2).status_code == 422
    places = NextPlaces("village")
    rows = places.for_user("user-1", after="2024-06-03 03:30", k=100).set_index("poi_id")
    assert f"{rows.loc[favourite, 'expected_time']:%a %H}" == "Mon 14"
    assert favourite not in set(places.for_user(**night)["poi_id"])
    places.put_place(favourite, opening_hours="")
    assert favourite in set(places.for_user(**night)["poi_id"])
    with pytest.raises(PoiError, match="from 0 to 1"):
        poi("recommend", "village", "--user", "user-1", "--new", "--variety", -1)
