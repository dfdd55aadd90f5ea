"""The field's public layouts are read with no option, and give the right values."""

import json
import shutil

import pandas as pd
import pytest

from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.readers.checkins import read_checkins, read_history
from poi_dagster.data.readers.places import read_place_ids, read_places
from poi_dagster.data.timeline import query_table
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading
from tests.support.inputs import INPUTS, city_of, said

BASE = pd.read_csv(INPUTS / "base.csv")


def places_of(source, **reading):
    return read_places(source if isinstance(source, pd.DataFrame) else INPUTS / source, Reading(**reading))[0]


@pytest.mark.parametrize(
    ("checkins", "places", "category"),
    [
        ("base.csv", None, ""),
        ("layouts/llm4poi", None, "Cafe"),
        ("layouts/recbole", None, "Cafe"),
        ("layouts/recbole/town.inter", "layouts/recbole/town.item", "Cafe"),
        ("layouts/global/checkins.txt", "layouts/global/pois.txt", "Cafe"),
        ("layouts/reviews/reviews.json", "layouts/reviews/business.json", "Cafe"),
        ("layouts/reviews/reviews.json", "layouts/reviews/business-array.json", "Cafe"),
        ("layouts/staypoints.csv", None, ""),
        ("layouts/type-column.csv", None, ""),
        ("ids-and-times/zero-offset.csv", None, ""),
        ("base.csv", "layouts/places-fsq.csv", "Cafe"),
        ("base.csv", "layouts/places-overture.parquet", "cafe"),
    ],
)
def test_one_town_in_every_layout(checkins, places, category):
    table = city_of(checkins, places).checkins
    first = table.iloc[0]
    assert (len(table), table["user_id"].nunique(), table["poi_id"].nunique()) == (30, 2, 4)
    assert (f"{first.time:%F %R}", f"{first.local_time:%R}") == ("2023-06-05 12:05", "08:05")
    assert (first.latitude, first.longitude, first.category) == (40.7101, -73.9502, category)


@pytest.mark.parametrize(
    "source", [("layouts/libcity",), ("layouts/libcity/town.dyna", "layouts/libcity/town.geo")]
)
def test_libcity_and_its_false_zone(source):
    assert "give --timezone local" in said(city_of(*source).notes)
    mended = city_of(*source, timezone="local")
    first = mended.checkins.iloc[0]
    assert (f"{first.local_time:%R}", first.category, first.latitude) == ("08:05", "Cafe", 40.7101)
    assert "night" not in said(mended.notes)


def test_massive_steps_keeps_its_trails():
    city = city_of("layouts/trails")
    assert f"{city.checkins.time[0]:%R} {city.checkins.local_time[0]:%R}" == "07:01 03:01"
    assert "this split is not by time" in said(city.notes)
    queries = query_table(apply_protocol(city.checkins, "llm4poi")[0], "llm4poi", "train")
    assert (queries["split"] == "test").sum() == 6


def test_llm4poi_keeps_its_split():
    city = city_of("layouts/llm4poi")
    assert city.checkins["split"].value_counts().to_dict() == {"train": 18, "validation": 6, "test": 6}
    assert "not by time" not in said(city.notes)


@pytest.mark.parametrize("file", ["places-fsq.csv", "places-overture.parquet", "reviews/business.json"])
def test_lists_of_places_keep_their_names(file):
    assert places_of(f"layouts/{file}").loc["p1", "name"] == "Blue Heron Cafe"


def test_an_empty_list_is_no_category():
    assert pd.isna(places_of("layouts/reviews/business.json").loc["p4", "category"])


@pytest.mark.parametrize("footer", ["Total", "```"])
def test_a_footer_is_not_a_place(footer):
    rows = pd.DataFrame({"id": ["a", footer], "name": ["Bar", ""], "lat": 47.07, "lon": 15.43})
    assert places_of(rows).index.tolist() == ["a"]
    assert places_of(pd.DataFrame({"id": ["Total"], "name": ["Petrol"]})).index.tolist() == ["Total"]


def test_geojson():
    place = places_of("layouts/places.geojson").loc["p"]
    assert place[["name", "latitude", "longitude"]].tolist() == ["x", 48.86, 2.33]


@pytest.mark.parametrize(
    ("columns", "closed", "private"),
    [
        ({"id": ["a", "b"]}, [False, False], [False, False]),
        ({"id": ["a", "b"], "closed": [True, False], "private": [None, "yes"]}, [True, False], [False, True]),
        ({"fsq_place_id": ["a", "b"], "date_closed": ["2020-01-05", None]}, [True, False], [False, False]),
        ({"business_id": ["a", "b"], "categories": "Bar", "is_open": [0, 1]}, [True, False], [False, False]),
    ],
)
def test_closed_and_private_places(columns, closed, private):
    places = places_of(pd.DataFrame(columns))
    assert places[["closed", "private"]].dtypes.tolist() == [bool, bool]
    assert (places["closed"].tolist(), places["private"].tolist()) == (closed, private)


def test_an_unclear_flag_is_refused():
    with pytest.raises(PoiError, match="row 1: private is 'maybe'"):
        places_of(pd.DataFrame({"id": ["a"], "private": ["maybe"]}))


@pytest.mark.parametrize("file", ["android.json", "iphone.json", "takeout.json"])
def test_googles_timeline(file):
    table = city_of(f"layouts/timeline/{file}").checkins
    assert table["local_time"].dt.strftime("%F %R").tolist()[0] == "2026-03-13 08:19"
    assert table[["user_id", "poi_id", "latitude", "longitude"]].to_numpy().tolist() == [
        ["me", "noodles", 47.069, 15.4488],
        ["me", "kettle", 47.0712, 15.4321],
        ["me", "gym", 47.0655, 15.441],
    ]


@pytest.mark.parametrize("source", ["whole-android.json", "whole-iphone.json", "whole-takeout"])
def test_a_timelines_journeys_are_not_visits_and_its_home_is_one(source):
    table = city_of(f"layouts/timeline/{source}").checkins
    assert table["local_time"].dt.strftime("%R").tolist() == ["07:00", "08:19", "13:10"]
    assert table["poi_id"].tolist() == ["flat", "noodles", "desk"]
    assert table["category"].str.lower().tolist() == ["home", "", "work"]
    assert table["latitude"].tolist() == [47.08, 47.069, 47.0712]


@pytest.mark.parametrize("header", ["latitudeE7,longitudeE7", "lat_e7,lng_e7"])
def test_degrees_that_are_scaled_to_whole_numbers(tmp_path, header):
    text = (INPUTS / "layouts/e7.csv").read_text().replace("latitudeE7,longitudeE7", header)
    (tmp_path / "e7.csv").write_text(f"{text}park,2026-03-14T08:00,47.0603,15.4297\n")
    table = city_of(tmp_path / "e7.csv").checkins
    assert table["latitude"].tolist() == [47.069, 47.0712, 47.0655, 47.0603]
    assert table["longitude"][0] == 15.4488


def test_a_gbfs_feed(tmp_path):
    places = places_of("layouts/wrapped-stations.json")
    assert (len(places), *places.loc["gym", ["name", "latitude"]]) == (5, "Gym dock", 47.0655)
    # From version 3, a name is a list of translations.
    feed = json.loads((INPUTS / "layouts/wrapped-stations.json").read_text())
    for station in feed["data"]["stations"]:
        station["name"] = [{"text": station["name"], "language": "en"}]
    (tmp_path / "station_information.json").write_text(json.dumps(feed))
    (tmp_path / "station_status.json").write_text('{"data": {"stations": [{"station_id": "gym"}]}}')
    pd.testing.assert_frame_equal(places_of(tmp_path), places)


def test_any_one_list_inside_an_object_is_read_and_several_are_named(tmp_path):
    shops = [{"id": "a", "tags": [{"k": 1}, {"k": 2}]}, {"id": "b"}]
    (tmp_path / "shops.json").write_text(json.dumps({"page": {"shops": shops, "links": []}}))
    assert places_of(tmp_path / "shops.json").index.tolist() == ["a", "b"]
    (tmp_path / "shops.json").write_text(json.dumps({"page": {"shops": shops}, "depots": shops}))
    with pytest.raises(PoiError, match=r"several lists \(page.shops, depots\)"):
        places_of(tmp_path / "shops.json")


@pytest.mark.parametrize("source", ["stops.txt", ""])
def test_a_gtfs_feeds_stops(tmp_path, source):
    rows = "14,1,North,47.07,15.43,0\n14.0,2,South,47.06,15.43,0\n"
    (tmp_path / "stops.txt").write_text(
        f"stop_id,stop_code,stop_name,stop_lat,stop_lon,location_type\n{rows}"
    )
    (tmp_path / "routes.txt").write_text("route_id,route_type\n1,3\n")
    assert places_of(tmp_path / source)[["name", "latitude"]].to_dict("index") == {
        "14": {"name": "North", "latitude": 47.07},
        "14.0": {"name": "South", "latitude": 47.06},
    }


def test_a_bike_shares_trips():
    headers = {"user_id": "member_id", "poi_id": "station_id", "time": "started_at"}
    trips = BASE.rename(columns=headers).assign(ended_at="2023-07-01 10:00")
    pd.testing.assert_frame_equal(read_checkins(trips, Reading()).table, city_of("base.csv").checkins)


def test_foursquares_cafes():
    assert set(places_of("layouts/fsq-cafes.csv")["category"]) == {"Coffee Shop", "Tea Room"}


CAFES = "Dining and Drinking > Cafe, Coffee, and Tea House"


@pytest.mark.parametrize(
    ("labels", "category"),
    [
        ([f"{CAFES} > Tea Room", "Retail"], "Tea Room"),
        (f"[{CAFES} > Tea Room, Retail > Bookstore]", "Tea Room"),
        (f"{CAFES} > Tea Room".replace(" ", "\xa0"), "Tea Room"),
        (f"[Retail, {CAFES}]", "Retail"),
        (f"[{CAFES}, Travel and Transportation]", "Cafe, Coffee, and Tea House"),
    ],
)
def test_a_comma_in_a_category_does_not_end_it(labels, category):
    place = {"fsq_place_id": "a", "fsq_category_labels": labels}
    assert places_of(pd.DataFrame([place]))["category"].tolist() == [category]


def test_yelp_has_categories_with_a_comma_too():
    business = {"business_id": "a", "categories": "Beer, Wine & Spirits, Food"}
    assert places_of(pd.DataFrame([business]))["category"].tolist() == ["Beer, Wine & Spirits"]


def test_the_prompts_beside_massive_steps_checkins_are_not_read(tmp_path):
    shutil.copytree(INPUTS / "layouts/trails", tmp_path, dirs_exist_ok=True)
    (tmp_path / "data").mkdir()
    for split in ("train", "validation", "test"):
        pd.DataFrame({"inputs": ["Where next?"]}).to_parquet(
            tmp_path / f"data/{split}-00000-of-00001.parquet"
        )
    pd.testing.assert_frame_equal(city_of(tmp_path).checkins, city_of("layouts/trails").checkins)


def test_with_no_validation_file_the_end_of_train_is_validation():
    city = city_of("layouts/no-validation")
    assert city.checkins["split"].tolist() == ["train"] * 32 + ["validation"] * 4 + ["test"] * 9
    assert "no validation file, so the last 4 check-ins of train are validation" in said(city.notes)
    assert apply_protocol(city.checkins, "temporal")[0]["is_target"].sum() == 13


def test_a_folders_files_go_end_to_end():
    city = city_of("layouts/monthly")
    assert len(city.checkins) == sum(len(pd.read_csv(file)) for file in INPUTS.glob("layouts/monthly/*"))
    assert "files read: 2024-01.csv, 2024-02.csv, 2024-03.csv" in said(city.notes)


def test_a_spark_folder_keeps_a_column_in_its_names(tmp_path):
    BASE.to_parquet(tmp_path, partition_cols=["user_id"])
    (tmp_path / "_SUCCESS").touch()
    pd.testing.assert_frame_equal(city_of(tmp_path).checkins, city_of("base.csv").checkins)


def test_a_diary_is_one_persons_city():
    assert set(city_of("layouts/diary.csv").checkins["user_id"]) == {"me"}


def test_many_people_do_not_become_one():
    with pytest.raises(PoiError, match=r"no user_id column.*rider \(2 distinct"):
        read_checkins(BASE.rename(columns={"user_id": "rider"}), Reading())


def test_a_history_needs_times():
    with pytest.raises(PoiError, match="Each row needs a time"):
        read_history(INPUTS / "layouts/plain-list.csv", Reading(), places_of("layouts/places-fsq.csv"))


def test_the_columns_used_and_ignored_are_named():
    notes = said(city_of("layouts/type-column.csv").notes)
    assert "created_at as time, venue_id as poi_id" in notes
    assert "ignored: type" in notes


@pytest.mark.parametrize(
    "content",
    [
        "007\nMain St 4\n",
        "poi_id\r\n007\r\n\r\nMain St 4\r\n007\r\n",
        "name;Venue ID\nA;007\nB;Main St 4\n",
        json.dumps([{"id": "007"}, {"id": "Main St 4"}]),
        json.dumps(["007", "Main St 4"]),
    ],
)
def test_lists_of_place_ids(tmp_path, content):
    (tmp_path / "among").write_text(content, "utf-8-sig")
    assert read_place_ids(tmp_path / "among") == ["007", "Main St 4"]


@pytest.mark.parametrize("frame", [BASE, BASE["poi_id"].to_frame("stocked"), BASE.set_index("poi_id")])
def test_place_ids_from_a_dataframe(frame):
    assert read_place_ids(frame) == ["p1", "p2", "p3", "p4"]
