"""What a source says of a place: its category, name, status and position."""

import json
import zipfile

import pandas as pd
import pytest

from poi_dagster.data.privacy import is_home
from poi_dagster.data.readers.checkins import read_checkins, read_history
from poi_dagster.data.readers.places import read_place_ids, read_places
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading
from poi_dagster.store.copies import write_copy
from tests.support.inputs import INPUTS, city_of, said

BASE = pd.read_csv(INPUTS / "base.csv")
POSITION = ["latitude", "longitude"]
SAVERS = {
    "a.csv": lambda rows, file: rows.to_csv(file, index=False),
    "a.jsonl": lambda rows, file: rows.to_json(file, orient="records", lines=True),
    "a.parquet": lambda rows, file: rows.to_parquet(file),
    "a.xlsx": lambda rows, file: rows.to_excel(file, index=False),
}


def places_of(source, **columns):
    source = pd.DataFrame(source) if isinstance(source, dict) else INPUTS / source
    places, notes = read_places(source, Reading(places_columns=columns))
    return places, said(notes)


def saved(rows, file):
    SAVERS[file.name](pd.DataFrame(rows), file)
    return file


def test_foursquares_export_has_the_names_of_its_categories():
    table, places = (
        city_of("kinds/category-primary-flag.json").checkins,
        places_of("kinds/base-places.csv")[0],
    )
    expected = places["category"].to_dict() | {"flat7": "Home (private)"}
    assert table["category"].tolist() == table["poi_id"].map(expected).tolist()
    assert set(table.loc[is_home(table["category"]), "poi_id"]) == {"flat7"}


@pytest.mark.parametrize("file", SAVERS)
@pytest.mark.parametrize("written", [list, json.dumps, lambda cell: json.dumps(cell, separators=",:")])
def test_the_primary_category_is_taken_so_a_home_is_one(tmp_path, file, written):
    home = [{"name": "Bar", "primary": False}, {"name": "Home (private)", "primary": True}]
    rows = {"id": ["a", "b"], "categories": [written(home), written([{"name": "Café", "primary": True}])]}
    categories = places_of(saved(rows, tmp_path / file))[0]["category"]
    assert (categories.tolist(), is_home(categories).tolist()) == (["Home (private)", "Café"], [True, False])


@pytest.mark.parametrize(
    "columns",
    [
        {"category": [12], "category_name": "Park"},
        {"category": [True], "venue_type": "Park"},
        {"categories": [[13065, 13032]], "place_type": "Park"},
        {"categories": [[{"primary": 1, "name": "Park"}]]},
        {"categories": [{"primary": True, "name": "Park"}]},
    ],
)
def test_a_flag_or_a_number_is_not_a_categorys_name(columns):
    assert places_of({"id": ["a"], **columns})[0]["category"].tolist() == ["Park"]


@pytest.mark.parametrize("header", ["store_name", "station", "Title", "Shop Name"])
def test_other_headers_for_the_name(tmp_path, header):
    text = (INPUTS / "kinds/name-not-recognised.csv").read_text()
    (tmp_path / "shops.csv").write_text(text.replace("store_name", header))
    assert places_of(tmp_path / "shops.csv")[0]["name"].tolist() == ["North shop", "South shop"]


def test_the_title_of_a_check_in_is_a_name_only_if_it_goes_with_the_place():
    def names(titles):
        return set(read_checkins(BASE.assign(title=titles), Reading()).table["name"])

    assert names("At " + BASE["poi_id"]) == {"At p1", "At p2", "At p3", "At p4"}
    assert names("Lunch on " + BASE["time"]) == {""}


def test_a_station_that_is_not_in_service_is_closed():
    places, notes = places_of("kinds/status-words.csv")
    assert places["closed"].to_dict() == {"s1": False, "s2": True, "s3": False}
    assert "not understood" not in notes


@pytest.mark.parametrize(
    ("header", "is_open", "is_closed"),
    [
        ("Status", "Existing", "Removed"),
        ("statusValue", "In Service", "Not In Service"),
        ("status", "active", "inactive"),
        ("business_status", "OPERATIONAL", "CLOSED_TEMPORARILY"),
        ("operating_status", "open", "permanently_closed"),
        ("is_active", True, False),
        ("open", "", "0"),
    ],
)
def test_the_words_of_a_status(header, is_open, is_closed):
    places, notes = places_of({"id": ["a", "b"], header: [is_open, is_closed]})
    assert places["closed"].tolist() == [False, True] and "not understood" not in notes


@pytest.mark.parametrize("status", ["Seasonal", "not closed", "0"])
def test_a_status_that_is_not_understood_is_named(status):
    places, notes = places_of({"id": ["a"], "status": status})
    assert not places["closed"]["a"] and f"not understood count as open: '{status}'; write 'closed'" in notes
    assert places_of({"id": ["a"], "status": "closed"})[0]["closed"]["a"]


@pytest.mark.parametrize("file", SAVERS)
def test_foursquares_unresolved_flags(tmp_path, file):
    flags = [None, ["duplicate"], ["duplicate", "closed"], ["doesnt_exist"], ["privatevenue"], []]
    rows = {
        "fsq_place_id": list("abcdef"),
        "unresolved_flags": flags,
        "date_closed": [*[None] * 5, "2020-01-05"],
    }
    places, notes = places_of(saved(rows, tmp_path / file))
    assert ("".join(places.index[places["closed"]]), "".join(places.index[places["private"]])) == ("cdf", "e")
    assert "not understood" not in notes


def test_a_dataframes_copy_reads_as_its_file_does(tmp_path):
    rows = pd.DataFrame(
        {
            "id": list("abcd"),
            "status": [["duplicate", "closed"], ("open", "private"), "Removed", None],
            "categories": [[{"name": "Bar"}, {"name": "Gym", "primary": True}], ["Park", "Zoo"], [], "Cafe"],
            "coordinates": [[-122.41, 37.77], ["-122.42", "37.78"], [-122, 37.79], None],
        }
    )
    write_copy(rows, tmp_path / "copy.parquet")
    places = places_of(tmp_path / "copy.parquet")[0]
    assert places.index[places["closed"]].tolist() == ["a", "c"] and places["private"]["b"]
    assert places["category"].dropna().tolist() == ["Gym", "Park", "Cafe"]
    assert places["latitude"].dropna().tolist() == [37.77, 37.78, 37.79]
    pd.testing.assert_frame_equal(places, places_of(saved(rows, tmp_path / "a.jsonl"))[0])


@pytest.mark.parametrize("file", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    "geometry",
    [
        {"type": "Point", "coordinates": ["8.5", "47.5"]},
        {"type": "Point", "coordinates": [8.5, " 47.5"]},
        {"type": "Point", "coordinates": "8.5,47.5"},
        {"type": "Point", "coordinates": "[8.5, 47.5]"},
        {"type": "LineString", "coordinates": [["8", "47"], ["9", "48"]]},
        {"type": "GeometryCollection", "geometries": [{"type": "Point", "coordinates": [8.5, 47.5]}]},
        ["8.5", "47.5"],
    ],
    ids=json.dumps,
)
def test_other_spellings_of_a_geojson_position(tmp_path, file, geometry):
    cell = json.dumps(geometry) if file == "a.csv" else geometry
    places, notes = places_of(saved({"id": ["a"], "geometry": [cell]}, tmp_path / file))
    assert places.loc["a", ["latitude", "longitude"]].tolist() == [47.5, 8.5]
    assert "were ignored" not in notes


def test_coordinates_that_are_no_numbers_are_named():
    points = [{"type": "Point", "coordinates": pair} for pair in ([8.5, 47.5], ["east", "north"])]
    assert "not in degrees and were ignored (row 2)" in places_of({"id": ["a", "b"], "geometry": points})[1]


@pytest.mark.parametrize("folder", ["", "feed/"])
def test_a_zipped_gtfs_feed_has_stops_and_stations_alone(tmp_path, folder):
    rows = "".join(f"s{kind},Main St,47.07,15.43,{kind}\n" for kind in ["", *range(5)])
    with zipfile.ZipFile(file := tmp_path / "gtfs.zip", "w") as archive:
        archive.writestr(f"{folder}agency.txt", "agency_id\n1\n")
        archive.writestr(f"{folder}stops.txt", f"stop_id,stop_name,stop_lat,stop_lon,location_type\n{rows}")
        archive.writestr(f"__MACOSX/{folder}._stops.txt", "\0")
    places, notes = places_of(file)
    assert places.index.tolist() == read_place_ids(file) == ["s", "s0", "s1"]
    assert "3 with the type of an entrance" in notes


def test_a_geometry_fills_the_gaps_of_two_columns():
    places, _ = places_of("kinds/sparse-columns-beat-geometry.geojson")
    assert places["latitude"].tolist() == pytest.approx([47.37, 47.372, 47.374, 47.376, 47.378])
    assert places["longitude"].tolist() == pytest.approx([8.53, 8.532, 8.534, 8.536, 8.538])
    rows = {"id": ["a", "b"], "lat": [47.1, 0], "lon": [8.1, 0], "wkt": "POINT (8.5 47.3)"}
    assert places_of(rows)[0][POSITION].to_numpy().tolist() == [[47.1, 8.1], [47.3, 8.5]]


def test_a_pair_that_is_possible_in_one_order_only():
    places, notes = places_of("kinds/lon-lat-text.csv")
    assert places.loc["s0", POSITION].tolist() == [37.77, -122.41] and "if that is wrong" not in notes


@pytest.mark.parametrize("spelling", ["{},{}", "({}, {})", "[{}, {}]", "{} {}", "{};{}"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "city", [(40.71, -73.95), (52.52, 13.41), (35.68, 139.76), (51.51, -0.12), (-23.55, -46.63)]
)
def test_a_pair_in_either_order_is_put_where_a_town_is(spelling, step, city):
    places, _ = places_of({"id": ["a"], "where": spelling.format(*city[::step])})
    assert tuple(places.loc["a", POSITION]) == city


def test_the_order_that_was_taken_is_said_and_an_option_gives_the_other():
    places, notes = places_of("kinds/lon-lat-text-europe.csv")
    assert places.loc["s0", POSITION].tolist() == [8.53, 47.37]
    assert "read as latitude, longitude, which is near" in notes
    assert "Somalia; if that is wrong, give --places-column lon_lat=coordinates" in notes
    other, _ = places_of("kinds/lon-lat-text-europe.csv", lon_lat="coordinates")
    assert other.loc["s0", POSITION].tolist() == [47.37, 8.53]
    beside = city_of("kinds/base.csv", "kinds/lon-lat-text-europe.csv")
    assert beside.places.equals(other) and "Switzerland" in said(beside.notes)


def test_the_usual_order_stands_where_towns_are_few():
    """The edge of Riyadh, which the other way round is a village in Romania."""
    assert places_of({"id": ["a"], "at": "24.85,46.62"})[0].loc["a", POSITION].tolist() == [24.85, 46.62]


@pytest.mark.parametrize("city", [(30.04, 31.23), (31.23, 30.04)])
def test_another_sources_positions_decide_the_order(tmp_path, city):
    """Either order is by a town in Egypt."""
    pair = {"poi_id": ["p1"], "coordinates": "30.04,31.23"}
    BASE.assign(latitude=city[0], longitude=city[1]).to_csv(tmp_path / "visits.csv", index=False)
    places = city_of(tmp_path / "visits.csv", saved(pair, tmp_path / "a.csv")).places
    assert tuple(places.loc["p1", POSITION]) == city
    history = read_history(pd.DataFrame(pair).assign(poi_id="new", time=BASE["time"]), Reading(), places)
    assert tuple(history.table.loc[0, POSITION]) == city


def test_a_history_follows_the_order_that_the_city_was_given():
    rows = pd.DataFrame({"poi_id": ["a"], "time": BASE["time"][0], "coordinates": "8.53,47.37"})
    table = read_history(rows, Reading(columns={"lon_lat": "coordinates"}), None).table
    assert table.loc[0, POSITION].tolist() == [47.37, 8.53]


def test_a_header_may_say_the_order():
    places, notes = places_of({"id": ["a"], "lon_lat": "30.04,31.23"})
    assert places.loc["a", POSITION].tolist() == [31.23, 30.04] and "if that is wrong" not in notes


def test_neither_of_two_columns_of_pairs_is_picked():
    rows = BASE[["user_id", "poi_id", "time"]].assign(origin="40.71,-73.95", goal="40.72,-73.96")
    with pytest.raises(PoiError, match="has no latitude and longitude"):
        read_checkins(rows, Reading())


def test_opening_hours_are_tidied_and_those_that_cannot_be_read_are_named():
    hours = ["Mo-Fr  08:00–18:00;", "9am to 5pm", None]
    places, notes = places_of({"id": list("abc"), "lat": 48.8, "lon": 2.3, "Opening hours": hours})
    assert places["opening_hours"].dropna().to_dict() == {"a": "Mo-Fr 08:00-18:00"}
    assert "1 place with opening hours that cannot be read" in notes
    assert "opening_hours" not in places_of({"id": ["a"], "lat": 48.8, "lon": 2.3})[0]
