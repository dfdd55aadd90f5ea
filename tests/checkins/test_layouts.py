"""The field's public layouts are read with no option, and give the right values."""

import json

import pandas as pd
import pytest

from poi_dagster.checkins.protocols import apply_protocol
from poi_dagster.checkins.timeline import query_table
from poi_dagster.errors import PoiError
from poi_dagster.readers.checkins import read_checkins, read_history
from poi_dagster.readers.places import read_place_ids, read_places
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
    queries = query_table(apply_protocol(city.checkins, "llm4poi")[0], "llm4poi", "train", seed=0)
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
    with pytest.raises(PoiError, match="--column user_id=rider"):
        read_checkins(BASE.rename(columns={"user_id": "rider"}), Reading())


def test_a_history_needs_times():
    with pytest.raises(PoiError, match="each row needs a time"):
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
