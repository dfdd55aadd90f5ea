from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading
from tests.support.inputs import INPUTS, city_of, said

NEW_YORK = "40.75;-73.99"


def read(folder, *rows, header="time", position=NEW_YORK, **reading):
    """Each row's UTC and local time."""
    lines = [f"user;place;lat;lon;{header}", *(f"u;p;{position};{row}" for row in rows)]
    (folder / "times.csv").write_text("\n".join(lines), "utf-8")
    table = read_checkins(folder / "times.csv", Reading(**reading)).table
    return [(f"{row.time:%F %R}", f"{row.local_time:%F %R}") for row in table.itertuples()]


@pytest.mark.parametrize(
    "stamp",
    [
        *(
            "2024-07-13T22:30:00Z",
            "2024-07-13 18:30:00-04:00",
            "2024-07-13 18:30:00.250-04",
            "2024-07-13 18:30",
        ),
        *(
            "Sat Jul 13 22:30:00 +0000 2024",
            "1720909800",
            "1720909800000",
            "45486.7708333333",
            "20240713183000",
            "202407131830",
        ),
        *(
            "13/07/2024 18:30",
            "7/13/24 6:30 PM",
            "13.07.2024 18.30",
            "13 July 2024 18:30",
            "Jul 13, 2024 6:30 PM",
        ),
    ],
)
def test_spellings_of_one_moment(tmp_path, stamp):
    assert read(tmp_path, stamp) == [("2024-07-13 22:30", "2024-07-13 18:30")]


@given(
    st.lists(st.datetimes(datetime(2002, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC)), min_size=1),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%a %b %d %H:%M:%S +0000 %Y"]
    ),
)
def test_any_moments_come_back(tmp_path, moments, spelling):
    moments = sorted([*moments, datetime(2024, 1, 25, 9, 30, tzinfo=UTC)])
    found = read(tmp_path, *(moment.strftime(spelling) for moment in moments), timezone="UTC")
    assert [utc for utc, _ in found] == [f"{moment:%F %R}" for moment in moments]


def test_day_and_month_are_settled_over_the_column_or_asked(tmp_path):
    assert read(tmp_path, "03/04/2024 10:00", "25/04/2024 10:00")[0][1] == "2024-04-03 10:00"
    assert read(tmp_path, "03/04/2024 10:00", time_format="%m/%d/%Y %H:%M")[0][1] == "2024-03-04 10:00"
    with pytest.raises(PoiError, match=r"day-first or month-first.*--time-format"):
        read(tmp_path, "03/04/2024 10:00")
    with pytest.raises(PoiError, match=r"line 2 .* day first and line 3"):
        read(tmp_path, "25/04/2024 10:00", "04/25/2024 10:00")


@pytest.mark.parametrize("offset", ["-300", "-5", "-05:00", "-0500", "-18000", "America/Chicago"])
def test_an_offset_column_and_the_option_that_beats_it(tmp_path, offset):
    row, header = f"2024-07-13 18:30;{offset}", "time;utc_offset"
    assert read(tmp_path, row, header=header) == [("2024-07-13 23:30", "2024-07-13 18:30")]
    assert read(tmp_path, row, header=header, timezone="UTC") == [("2024-07-13 18:30", "2024-07-13 13:30")]


@pytest.mark.parametrize(
    "stamp", [202407131830, 20240713183000.0, 1720909800, 1720909800000, datetime(2024, 7, 13, 18, 30)]
)
def test_typed_times(stamp):
    rows = pd.DataFrame({"user": ["u"], "place": "p", "lat": 40.75, "lon": -73.99, "time": stamp})
    assert str(read_checkins(rows, Reading()).table["local_time"][0]) == "2024-07-13 18:30:00"


def test_a_spreadsheets_day_number_beside_a_clock(tmp_path):
    assert read(tmp_path, "45486;18:30", header="date;time") == [("2024-07-13 22:30", "2024-07-13 18:30")]


def test_placeholder_dates_are_left_out():
    city = city_of("ids-and-times/placeholder-dates.csv")
    assert city.checkins["poi_id"].tolist() == ["p4", "p5", "p6"]
    assert "5 with a placeholder for a date" in said(city.notes)


def test_two_digit_years_are_not_guessed():
    with pytest.raises(PoiError, match=r"--time-format .*'%y-%m-%d %H:%M'"):
        city_of("ids-and-times/year-first.csv")
    table = city_of("ids-and-times/year-first.csv", time_format="%y-%m-%d %H:%M").checkins
    assert str(table["local_time"][0]) == "2024-03-13 10:00:00"


def test_am_and_pm_in_a_column_of_their_own():
    assert str(city_of("ids-and-times/am-pm-column.csv").checkins["local_time"][0]) == "2024-03-13 19:30:00"


@pytest.mark.parametrize("file", ["ids-and-times/days-only.csv", "layouts/reviews/tips.json"])
def test_files_of_days(file):
    with pytest.raises(PoiError, match="days alone are not enough"):
        city_of(file, "layouts/reviews/business.json")


@pytest.mark.parametrize(
    "spelling", ["%F", "%m/%d/%y", "%Y%m%d", "%d %B %Y", "%F 00:00", "%FT00:00:00Z", "%FT00:00:00-04:00"]
)
def test_every_spelling_of_a_bare_day(tmp_path, spelling):
    with pytest.raises(PoiError, match="days alone are not enough"):
        read(tmp_path, *(datetime(2024, 3, day).strftime(spelling) for day in (4, 5, 6)))


def test_clock_changes_are_read_by_the_clock_before_them(tmp_path):
    skipped, repeated = read(tmp_path, "2024-03-10 02:30", "2024-11-03 01:30")
    assert skipped == ("2024-03-10 07:30", "2024-03-10 03:30")
    assert repeated == ("2024-11-03 05:30", "2024-11-03 01:30")


def test_each_side_of_the_date_line_has_its_own_day(tmp_path):
    assert read(tmp_path, "2024-07-13T00:00Z", position="-13.83;-171.76")[0][1] == "2024-07-13 13:00"
    assert read(tmp_path, "2024-07-13T00:00Z", position="-14.28;-170.70")[0][1] == "2024-07-12 13:00"


@pytest.mark.parametrize(
    ("row", "header", "cause"),
    [
        ("2024-07-13", "time", "no time of day"),
        ("1.72091E+12", "time", "rounded by a spreadsheet"),
        ("2024-07-13 18:30:00+00:00", "local_time", "called local but marked as UTC"),
        ("2024-07-13 18:30;EDT-ish", "time;offset", "not a UTC offset"),
    ],
)
def test_times_that_would_be_misread_are_refused(tmp_path, row, header, cause):
    with pytest.raises(PoiError, match=cause):
        read(tmp_path, row, header=header)


def local_times(file):
    return city_of(file).checkins["local_time"].dt.strftime("%F %R").tolist()


def test_clocks_past_24_are_on_the_next_day(tmp_path):
    expected = local_times("kinds/hours-past-24.csv")
    assert len(expected) == 5 and expected[3:] == ["2024-04-02 00:10", "2024-04-02 01:30"]
    rows = pd.read_csv(INPUTS / "kinds/hours-past-24.csv")
    durations = rows.assign(time=pd.to_timedelta(rows["time"]))
    durations.to_csv(tmp_path / "a.csv", index=False)
    durations.to_parquet(tmp_path / "a.parquet")
    for name, number_format in (("duration.xlsx", "[h]:mm:ss"), ("clock.xlsx", "h:mm:ss")):
        with pd.ExcelWriter(tmp_path / name, engine="openpyxl") as book:
            durations.to_excel(book, index=False)
            for cell in book.sheets["Sheet1"]["D"][1:]:
                cell.number_format = number_format
    for file in tmp_path.iterdir():
        assert local_times(file) == expected, file.name


@pytest.mark.parametrize(
    "stamp", ["2024-07-13 48:00", "2024-07-13 25:30 PM", "2024-07-13 30", "July 2024 18:30"]
)
def test_what_is_no_time_is_left_out(tmp_path, stamp):
    assert read(tmp_path, "2024-07-13 18:30", stamp) == [("2024-07-13 22:30", "2024-07-13 18:30")]


def test_french_months():
    assert local_times("kinds/french-months.csv") == [
        "2024-02-27 08:10",
        "2024-02-28 18:20",
        "2024-04-02 09:00",
    ]


@pytest.mark.parametrize(
    "stamp",
    [
        *(
            "mar. 27 févr. 2024 à 18h30",
            "27 FEVRIER 2024 18:30",
            "27 fe\u0301vr. 2024 18:30",
            "Dienstag, 27. Februar 2024 um 18:30 Uhr",
        ),
        *("mar, 27 de feb de 2024, 18:30", "27 февраля 2024 г., 18:30", "2024. február 27. 18:30"),
        *("27 lutego 2024 18:30", "27 Şubat 2024 18:30", "2024年2月27日 18:30", "26 févr. 2024 42:30"),
        *(
            "Tuesday, February 27th, 2024 at 6:30 PM",
            "27-Feb-2024 18:30:00.250",
            "27/Feb/2024:18:30:00 -0500",
        ),
    ],
)
def test_months_in_words(tmp_path, stamp):
    assert read(tmp_path, stamp) == [("2024-02-27 23:30", "2024-02-27 18:30")]


@pytest.mark.parametrize(("other", "month"), [("grudnia", 11), ("prosinca", 10)])
def test_the_language_is_settled_over_the_column(tmp_path, other, month):
    """It is November in Polish, and October in Croatian."""
    assert read(tmp_path, "5 listopada 2024 10:00", f"5 {other} 2024 10:00")[0][1] == f"2024-{month}-05 10:00"


@pytest.mark.parametrize(
    ("stamp", "time_format"),
    [("18:30 27 février 24", "%H:%M %d %B %y"), ("27 févr. 24 18:30", "%d %b. %y %H:%M")],
)
def test_a_format_takes_months_in_any_language(tmp_path, stamp, time_format):
    assert read(tmp_path, stamp, time_format=time_format)[0][1] == "2024-02-27 18:30"
