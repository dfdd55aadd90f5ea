"""A message that names an option names one that its command has, and following it succeeds."""

import ast
import re
import shlex
import shutil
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
    "a short year after a French month": (
        "checkins",
        ONE("time", "27-juil.-24 08:10", "28-sept.-24 18:20"),
        "",
        {"FORMAT": "'%d-%b-%y %H:%M'"},
    ),
    "the order of a pair": ("places", (INPUTS / "kinds/lon-lat-text-europe.csv").read_text(), "", {}),
    "both orders of a pair": (
        "places",
        'id,at\np1,"-73.95,40.71"\n',
        "--places-column lat_lon=at --places-column lon_lat=at",
        {},
    ),
    "a swapped geometry": ("places", "id,wkt\np1,POINT (35.7 139.9)\np2,POINT (35.6 139.8)\n", "", {}),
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
            named = source[f"{setting}s"] | dict([value.split("=", 1)])
            source[f"{setting}s"] = {name: header for name, header in named.items() if header}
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


@pytest.mark.parametrize("people", [1, 12])
@pytest.mark.parametrize("mark", ["Z", None])
def test_night_owls_are_not_told_to_move_their_times(tmp_path, people, mark):
    rows = pd.read_csv(INPUTS / "kinds/night-owl-true-utc.csv")
    if not mark:
        rows["time"] = pd.to_datetime(rows["time"]).dt.tz_convert("Europe/Istanbul").dt.tz_localize(None)
    pd.concat([rows.assign(user_id=f"u{n}") for n in range(people)]).to_csv(
        tmp_path / "owls.csv", index=False
    )
    city = city_of(tmp_path / "owls.csv")
    assert f"{city.checkins['local_time'][0]:%R}" == "20:15"
    assert "--timezone" not in said(city.notes)


def test_a_false_zone_that_moves_a_citys_day_into_the_night_is_still_named(tmp_path):
    rows = pd.read_csv(INPUTS / "kinds/base.csv").assign(latitude=35.68, longitude=139.76)
    rows.assign(time=rows["time"] + "Z").to_csv(tmp_path / "tokyo.csv", index=False)
    assert "give --timezone local" in said(city_of(tmp_path / "tokyo.csv").notes)


def test_a_format_that_failed_is_not_advised_again(tmp_path):
    (tmp_path / "given.csv").write_text(ONE("time", "2024_073_1000", "2024_074_1000"))
    is_read, message = outcome(tmp_path, ["--checkins", "given.csv", "--time-format", "%Y_%j"])
    assert not is_read and "'%Y_%j' does not fit" in message and "--time-format" not in message


def times(*stamps):
    return ONE("time", *stamps)


GOOD = times("2024-03-13 10:00", "2024-03-14 10:00")
# The source that is at fault, its text, the advice, and the text once that is followed.
REWRITES = [
    (
        "checkins",
        times("5 listopada 2024 10:00", "6 listopada 2024 10:00"),
        "write dates as YYYY-MM-DD",
        GOOD,
    ),
    ("checkins", times("13/03/2024 10:00", "03/14/2024 10:00"), "write them one way", GOOD),
    ("checkins", times("03/04/2024 10:00", "04/04/2024 10:00"), "write dates as YYYY-MM-DD", GOOD),
    ("checkins", times("soon", "later"), "write times as YYYY-MM-DD HH:MM", GOOD),
    ("checkins", times("2024-03-13", "2024-03-14"), "export the times as well", GOOD),
    ("checkins", times("10:00", "11:00"), "export the dates as well", GOOD),
    ("checkins", times("1.71E+12", "1.72E+12"), "export it as text", times(1710324000000, 1720324000000)),
    ("checkins", GOOD.replace(",p,", ",9.2E+18,"), "export it as text", GOOD.replace(",p,", f",{2**63},")),
    ("checkins", GOOD.replace(",p,", ',"p,'), "mend the quotes", GOOD.replace(",p,", ',"p",')),
    ("checkins", GOOD.replace("40.7", "4507000"), "a latitude and a longitude in degrees", GOOD),
    ("checkins", "lat,lon,time\n40.7,-74,2024-03-13 10:00\n", "add one", GOOD),
    ("checkins", "", "export it again", GOOD),
    ("checkins", "<?xml version='1.0'?><visits/>", "give CSV", GOOD),
    ("places", "id,private\np1,maybe\n", "write true or false", "id,private\np1,true\n"),
    ("places", "id,wkt\np1,POINT (35.7 139.9)\n", "the other way round", "id,wkt\np1,POINT (139.9 35.7)\n"),
    ("places", '[{"id": "p1"}, [1]]', "write an object for each row", '[{"id": "p1"}, {"id": 1}]'),
    (
        "places",
        '{"a": [{}, {}], "b": [{"id": 1}, {}]}',
        "save the one you mean",
        '{"b": [{"id": 1}, {"id": 2}]}',
    ),
]


@pytest.mark.parametrize(("source", "text", "advice", "mended"), REWRITES)
def test_mending_a_file_as_advised_succeeds(tmp_path, source, text, advice, mended):
    (tmp_path / "given.csv").write_text(text)
    is_read, message = outcome(tmp_path, [f"--{source}", "given.csv"])
    assert not is_read and advice in message
    (tmp_path / "given.csv").write_text(mended)
    is_read, notes = outcome(tmp_path, [f"--{source}", "given.csv"])
    assert is_read and "left out" not in notes, notes


def test_an_archive_of_several_files_is_read_once_unpacked(tmp_path):
    archive = shutil.make_archive(tmp_path / "months", "zip", INPUTS / "layouts/monthly")
    with pytest.raises(PoiError, match="holds 3 files with data; unpack it, and give the folder"):
        city_of(archive)
    shutil.unpack_archive(archive, tmp_path / "months")
    assert city_of(tmp_path / "months").checkins.equals(city_of("layouts/monthly").checkins)
