"""The checks that every check-in passes, on single values and on files."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from poi_dagster.data.readers import checks
from poi_dagster.data.readers.checkins import read_checkins, read_history
from poi_dagster.data.readers.city_sources import read_city, read_city_events
from poi_dagster.data.readers.places import read_place_ids, read_places
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading, Source
from tests.support.inputs import INPUTS, city_of, said

BASE = pd.read_csv(INPUTS / "base.csv")
YEAR = 365 * 86400


def with_row(**cells):
    return read_checkins(pd.concat([BASE, BASE.tail(1).assign(**cells)]), Reading())


@pytest.mark.parametrize(
    ("value", "known", "meant"),
    [
        *((value, (), "42") for value in (42, 42.0, "42", " 42 ", "42.0", "42,00")),
        *((value, (), "") for value in (None, "null", "NaN", " ")),
        *((text, (), text) for text in ("007", "007.0", "4.10", "NA", "9223372036854775807")),
        ("14.0", {"14", "14.0"}, "14.0"),
        ("14", {"14", "14.0"}, "14"),
        (7, {"7.0", "7.1"}, "7.0"),
        ("7.0", {"7,0", "7,1"}, "7,0"),
        ("7,1", {"7.0", "7.1"}, "7.1"),
        ("7.10", {"7.1"}, "7.10"),
    ],
)
def test_the_spellings_of_an_id(value, known, meant):
    assert checks.as_id(value, known) == meant


@pytest.mark.parametrize("name", ["user_id", "poi_id"])
@pytest.mark.parametrize("text", ["..", ".", "a/../b", "a\nb", "x" * 257])
def test_an_id_that_no_url_can_reach_is_left_out(name, text):
    read = with_row(**{name: text})
    assert len(read.table) == len(BASE)
    assert f"1 with a {name} that {checks.id_fault(text)} (row 31)" in said(read.notes)


@pytest.mark.parametrize("text", ["...", "a..b", "node/17", "ann@example.org", "東京", "x" * 256])
def test_other_odd_ids_are_kept(text):
    assert text in with_row(user_id=text).table["user_id"].tolist()


def test_the_same_text_is_the_same_id_in_every_source():
    city = city_of("checks/decimal-ids-taps.csv", "checks/decimal-ids-stops.csv")
    assert len(city.checkins) == 45
    assert set(city.checkins["poi_id"]) == {"7.0", "8.0", "9.0", "10.0", "11.0"}
    among = read_place_ids(pd.DataFrame({"poi_id": ["10.0", 7]}), set(city.places.index))
    assert among == ["10.0", "7.0"]


@pytest.mark.parametrize("ids", [["7.0", "7.1"], ["14", "14.0"], ["3,4", "3,5"]])
def test_ids_have_decimal_commas_only_where_the_positions_do(tmp_path, ids):
    comma = "." if "," in ids[0] else ","
    rows = [f"{text};47.07;15.43".replace(".", comma) for text in ids]
    (tmp_path / "stops.csv").write_text("\n".join(["id;lat;lon", *rows]))
    assert sorted(read_places(tmp_path / "stops.csv", Reading())[0].index) == ids


def test_an_id_with_a_thousands_separator_is_not_merged_with_a_small_one():
    rows = BASE.assign(user_id=["7", "7,000"] * 15)
    assert set(read_checkins(rows, Reading()).table["user_id"]) == {"7", "7,000"}


def test_check_ins_with_decimal_commas_keep_their_ids(tmp_path):
    rows = BASE.assign(user_id=2.5, poi_id=[7.0, 7.1] * 15)
    rows.to_csv(tmp_path / "visits.csv", sep=";", decimal=",", index=False)
    table = read_checkins(tmp_path / "visits.csv", Reading()).table
    assert (set(table["user_id"]), set(table["poi_id"])) == ({"2.5"}, {"7.0", "7.1"})


def test_a_list_with_14_and_14_point_0_has_two_places():
    stops = pd.DataFrame({"id": ["14", "14.0"], "name": ["North", "South"], "lat": 47.07, "lon": 15.43})
    taps = pd.DataFrame({"user": "ann", "place": ["14.0", "14"], "time": BASE["time"][:2]})
    table = read_checkins(taps, Reading(), read_places(stops, Reading())[0]).table
    assert table[["poi_id", "name"]].to_numpy().tolist() == [["14.0", "South"], ["14", "North"]]


@pytest.mark.parametrize(("hours", "is_kept"), [(20, True), (28, False), (300 * 24, False)])
def test_a_time_ahead_is_left_out(hours, is_kept):
    read = with_row(time=(datetime.now().astimezone() + timedelta(hours=hours)).isoformat())
    assert len(read.table) == len(BASE) + is_kept
    assert ("1 with a time more than a day ahead (row 31)" in said(read.notes)) != is_kept


def test_a_clock_that_jumped_back_is_named():
    city = city_of("checks/clock-rollover.csv")
    assert len(city.checkins) == 45
    assert "6 check-ins are far from all the others" in said(city.notes)


@pytest.mark.parametrize(
    ("years", "start"),
    [([], -np.inf), ([0, 20], 0), ([0, 4, 8, 8, 8], 0), ([0, 0, 0, 14], 0), ([0, 10, 20, 20, 21], 20)],
)
def test_only_a_minority_before_a_long_gap_is_early(years, start):
    assert checks.usual_start(np.array(years) * YEAR) == start * YEAR


def test_one_id_in_two_towns_is_named_with_the_distance():
    notes = said(city_of("checks/one-id-two-towns.csv").notes)
    assert "place ids with positions far apart: 'kettle' by 99 km (line 47)" in notes
    assert "far apart" not in said(with_row(latitude=BASE["latitude"].iloc[-1] + 0.01).notes)


@pytest.mark.parametrize(
    ("poi_id", "given", "borrowed"),
    [
        ("kiosk", {"bo": 47.07}, 47.07),
        ("home", {"bo": 47.07}, None),
        ("home", {"bo": 47.07, "cy": 47.07, "ann": 47.09}, 47.09),
        ("flat", {"bo": 47.07, "cy": 47.08}, None),
        ("kiosk", {"bo": 47.07, "cy": 47.07, "dee": 47.07, "eve": 47.08}, 47.07),
    ],
)
def test_a_row_with_no_position_never_borrows_another_persons_home(poi_id, given, borrowed):
    rows = pd.DataFrame([*given.items(), ("ann", None)], columns=["user", "lat"])
    rows = rows.assign(place=poi_id, lon=15.43, time=BASE["time"])
    table = read_checkins(rows, Reading()).table
    assert table["latitude"].tolist()[len(given) :] == ([borrowed] if borrowed else [])


def test_one_swapped_row_is_known_by_the_citys_places():
    places = read_places(INPUTS / "checks/places.csv", Reading())[0]
    row = {"poi_id": ["kiosk"], "time": "2024-03-18 09:00", "latitude": 15.4333, "longitude": 47.0701}
    assert checks.looks_swapped(15.4333, 47.0701, (47.07, 15.43))
    assert not checks.looks_swapped(46.6247, 14.3053, (47.07, 15.43))
    with pytest.raises(PoiError, match="position"):
        read_history(pd.DataFrame(row), Reading(), places)


@pytest.mark.parametrize("checkins", ["checks/no-checkins-yet.csv", None])
def test_a_city_of_places_has_no_checkins_yet(checkins):
    source = Source(checkins=checkins, places="checks/places.csv", events="events/clock-column.csv")
    city = read_city(source, INPUTS)
    assert (len(city.checkins), len(city.places)) == (0, 5)
    assert city.checkins.dtypes.equals(city_of("base.csv").checkins.dtypes)
    assert len(read_city_events(source, INPUTS, city.checkins)[0])


def test_a_city_with_no_checkins_needs_places_with_positions():
    with pytest.raises(PoiError, match="no check-ins, and no place has a position"):
        city_of("checks/no-checkins-yet.csv", "layouts/plain-list.csv", places_columns={"poi_id": "1"})
