"""A message that names an option names one that its command has, and following it succeeds."""

import ast
import re
import shlex
from datetime import datetime

import pandas as pd
import pytest
import typer

from poi_dagster.cli.main import app
from poi_dagster.data.readers.checkins import read_history
from poi_dagster.data.readers.city_sources import read_city
from poi_dagster.data.readers.events import read_events
from poi_dagster.data.readers.places import read_place_ids
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading, Source
from tests.support.inputs import INPUTS, city_of, said
from tests.support.programs import ROOT

OPTIONS = {
    name: {option for parameter in command.params for option in parameter.opts}
    for name, command in typer.main.get_command(app).commands.items()
}
OPTION = r"(?<![\w-])--[a-z][a-z-]*"
BASE = (INPUTS / "base.csv").read_text()
PLACES = "poi_id,latitude,longitude\n" + "".join(f"p{n},40.71,-73.9{n}\n" for n in range(1, 5))
ONE = "user,place,lat,lon,{}\nu,p,40.7,-74,{}\nu,q,40.7,-74,{}\n".format
EAST = BASE.replace("-73.9", "139.9").replace("40.7", "35.7").replace("-04:00", "+09:00")
NO_POSITIONS = "\n".join(line.rsplit(",", 2)[0] for line in BASE.splitlines())

# The source that is at fault, its text, the options given, and what the user knows for each word in capitals.
CASES = {
    "no user column": ("checkins", BASE.replace("user_id", "rider"), "", {"HEADER": "rider"}),
    "no place column": ("checkins", BASE.replace("poi_id", "stop"), "", {"HEADER": "stop"}),
    "no time column": ("checkins", BASE.replace("time", "seen"), "", {"HEADER": "seen"}),
    "no header": (
        "checkins",
        BASE.partition("\n")[2],
        "--column user_id=1 --column time=3 --column latitude=4 --column longitude=5",
        {"HEADER": "2"},
    ),
    "a column that is gone": ("checkins", BASE, "--column user_id=rider", {"HEADER": "user_id"}),
    "rival columns": (
        "checkins",
        ONE("time,timestamp", "2024-03-13 10:00,1", "2024-03-14 10:00,2"),
        "",
        {"HEADER": "time"},
    ),
    "no positions": ("checkins", NO_POSITIONS, "", {"FILE": "places.csv"}),
    "half a position": ("checkins", BASE.replace("longitude", "x"), "", {"HEADER": "x"}),
    "swapped positions": ("checkins", EAST.replace("latitude,longitude", "longitude,latitude"), "", {}),
    "day or month": ("checkins", ONE("time", "03/04/2024 7:30 PM", "05/04/2024 8:00 AM"), "", {}),
    "two-digit years": ("checkins", (INPUTS / "ids-and-times/year-first.csv").read_text(), "", {}),
    "a format in the wrong order": (
        "checkins",
        ONE("time", "03/04/2024 10:00", "25/04/2024 10:00"),
        "--time-format '%m/%d/%Y %H:%M'",
        {},
    ),
    "an unknown format": (
        "checkins",
        ONE("time", "2024_073_1000", "2024_074_1000"),
        "",
        {"FORMAT": "%Y_%j_%H%M"},
    ),
    "a clock in another column": (
        "checkins",
        ONE("date,seen at", "2024-03-13,10:00", "2024-03-14,11:00"),
        "",
        {},
    ),
    "a date in another column": (
        "checkins",
        (INPUTS / "advice/date-and-clock-columns.csv").read_text(),
        "--column 'time=Pickup Clock'",
        {},
    ),
    "two columns that could have the clock": (
        "checkins",
        ONE("date,in,out", "2024-03-13,10:00,10:30", "2024-03-14,11:00,11:30"),
        "",
        {"HEADER": "in"},
    ),
    "local but UTC": ("checkins", ONE("local_time", "2024-03-13T10:00Z", "2024-03-14T10:00Z"), "", {}),
    "not an offset": ("checkins", ONE("time,offset", "2024-03-13 10:00,7x", "2024-03-14 10:00,8x"), "", {}),
    "a false Z": ("checkins", BASE.replace("-04:00", "Z"), "", {}),
    "a lost Z": (
        "checkins",
        re.sub(r"T(\d\d)(.*)\+09:00", lambda m: f" {int(m[1]) - 9 + 24 * (m[1] < '09'):02}{m[2]}", EAST),
        "",
        {},
    ),
    "places with no id": ("places", PLACES.replace("poi_id", "code"), "", {"HEADER": "code"}),
    "swapped places": ("places", "id,lon,lat\np1,35.7,139.9\n", "", {}),
    "rival place columns": ("places", "id,category,categories\np1,Bar,Pub\n", "", {"HEADER": "category"}),
    "events with no title": ("events", "start,what\n2024-03-13 10:00,Fair\n", "", {"HEADER": "what"}),
    "events with no start": ("events", "doors,title\n2024-03-13 10:00,Fair\n", "", {"HEADER": "doors"}),
    "an event's day or month": ("events", (INPUTS / "events/day-or-month.csv").read_text(), "", {}),
    "an event's format": ("events", "start,title\n2024_073_1000,Fair\n", "", {"FORMAT": "%Y_%j_%H%M"}),
    "another encoding": (
        "checkins",
        ONE("time,name", "2024-03-13 10:00,Café", "2024-03-14 10:00,Bar"),
        "--encoding ascii",
        {"NAME": "cp1252"},
    ),
}


def outcome(folder, words):
    """Whether the city is read under these words of a command line, and what is said."""
    source = {"checkins": str(INPUTS / "base.csv"), "columns": {}, "places_columns": {}, "events_columns": {}}
    for option, value in zip(words[::2], words[1::2], strict=True):
        assert option in OPTIONS["run"]
        setting = option[2:].replace("-", "_")
        if setting.endswith("column"):
            source[f"{setting}s"].update([value.split("=", 1)])
        else:
            source[setting] = value
    source, period = Source(**source), (datetime(2024, 1, 1), datetime(2025, 1, 1))
    try:
        notes = read_city(source, folder).notes
        if source.events:
            notes += read_events(folder / source.events, source, "America/New_York", *period)[1]
    except PoiError as error:
        return False, str(error)
    return True, said(notes)


@pytest.mark.parametrize(("source", "text", "given", "known"), CASES.values(), ids=CASES)
def test_following_the_advice_succeeds(tmp_path, source, text, given, known):
    (tmp_path / "given.csv").write_text(text, "cp1252")
    (tmp_path / "places.csv").write_text(PLACES)
    words = [f"--{source}", "given.csv", *shlex.split(given)]
    _, message = outcome(tmp_path, words)
    assert set(re.findall(OPTION, message)) <= OPTIONS["run"]
    advice = re.search(rf"(?:{OPTION} (?:'[^']*'|[^\s,;)]*[^\s,;.)]) ?)+", message)[0]
    advice = re.sub("HEADER|FILE|FORMAT|NAME", lambda word: known[word[0]], advice)
    is_read, notes = outcome(tmp_path, words + shlex.split(advice))
    assert is_read and not re.search(rf"{OPTION}|left out", notes), notes


@pytest.mark.parametrize("text", [case[1] for case in CASES.values()], ids=CASES)
def test_recommend_is_not_told_to_use_the_options_of_run(tmp_path, text):
    (tmp_path / "given.csv").write_text(text, "cp1252")
    places = pd.DataFrame(
        {"name": "", "category": "", "address": "", "latitude": 40.7, "longitude": -74}, ["p"]
    )
    for read in (lambda file: read_history(file, Reading(), places).notes, read_place_ids):
        try:
            message = said(read(tmp_path / "given.csv"))
        except PoiError as error:
            message = str(error)
        assert set(re.findall(OPTION, message)) <= OPTIONS["recommend"], message


def test_the_candidates_for_the_user_column_are_listed_and_none_is_picked():
    with pytest.raises(PoiError, match=r"amount \(4 distinct values\), card_no \(3 distinct") as error:
        city_of("advice/amount-before-card.csv")
    assert re.findall(r"user_id=(\w+)", str(error.value)) == ["HEADER", "none"]


def test_a_rush_at_five_is_not_taken_for_a_false_zone():
    city = city_of("advice/early-commuters.csv")
    assert f"{city.checkins['local_time'][0]:%R}" == "05:01"
    assert not re.search("--timezone|night", said(city.notes))


@pytest.mark.parametrize(
    ("option", "file", "reading"),
    [
        ("--timezone", "advice/epoch-of-another-zone.csv", {"timezone": "Etc/GMT-11"}),
        ("--timezone", "base.csv", {"timezone": "UTC"}),
        ("--time-format", "base.csv", {"time_format": "%d/%m/%Y %H:%M"}),
        ("--encoding", "text/utf8.csv", {"encoding": "gbk"}),
        ("--places-column", "base.csv", {"places_columns": {"poi_id": "code"}}),
    ],
)
def test_an_option_that_has_no_effect_says_so(option, file, reading):
    city = city_of(file, **reading)
    pd.testing.assert_frame_equal(city.checkins, city_of(file).checkins)
    assert re.search(f"{option} .*has no effect", said(city.notes))


def test_a_format_that_settles_only_the_order_has_an_effect():
    city = city_of("ids-and-times/year-first.csv", time_format="%y-%m-%d")
    assert "no effect" not in said(city.notes)


def test_raw_positions_are_refused_with_a_pointer_to_the_manual(tmp_path):
    (tmp_path / "track.csv").write_text("time,lat,lon\n2024-03-13 10:00,47.07,15.43\n")
    causes = {"advice/waypoints.gpx": "GPX, which is not read", tmp_path / "track.csv": "no poi_id"}
    for source, cause in causes.items():
        with pytest.raises(PoiError, match=cause) as error:
            city_of(source)
        section, page = re.search(r'"(.+)" in (\S+\.md)', str(error.value)).groups()
        assert f"# {section}\n" in (ROOT / page).read_text("utf-8")


@pytest.mark.parametrize("ids", ["700", ""])
def test_a_layout_that_was_wrongly_assumed_is_named(tmp_path, ids):
    """Small place ids would pass for latitudes."""
    file = tmp_path / "visits.tsv"
    file.write_text((INPUTS / "advice/other-order.tsv").read_text().replace("\t700", f"\t{ids}"))
    with pytest.raises(PoiError, match=r"taken for the SNAP Gowalla layout .*poi_id=5.*--column NAME=NUMBER"):
        city_of(file)
    table = city_of(file, columns={"poi_id": "3", "longitude": "4", "latitude": "5"}).checkins
    assert (len(table), table["poi_id"].nunique(), table["latitude"][0]) == (45, 5, 47.0655)


def test_no_error_names_an_option_that_does_not_exist():
    messages = [
        "".join(str(part.value) for part in ast.walk(node) if isinstance(part, ast.Constant))
        for file in (ROOT / "poi_dagster").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Raise)
    ]
    named = {option for message in messages for option in re.findall(OPTION, message)}
    assert "--checkins" in named
    assert named <= set().union(*OPTIONS.values())
    for message in messages:
        for command, rest in re.findall(r"\bpoi ([a-z]+)\b([^;,`]*)", message):
            assert set(re.findall(OPTION, rest)) <= OPTIONS[command], message
