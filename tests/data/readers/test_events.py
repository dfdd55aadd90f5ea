from datetime import datetime

import pytest

from poi_dagster.data.readers.events import read_events
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading
from tests.support.inputs import events_of, said

CALENDAR = """BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:1
SUMMARY:Market\\, weekly
DTSTART:20240601T080000Z
DTEND:20240601T120000Z
CREATED:20240501T100000Z
RRULE:FREQ=WEEKLY;COUNT=2
GEO:48.85;2.35
END:VEVENT
END:VCALENDAR
"""


def read(folder, content):
    (folder / "events").write_text(content, "utf-8")
    return read_events(
        folder / "events", Reading(), "Europe/Paris", datetime(2024, 1, 1), datetime(2025, 1, 1)
    )


def spans(table):
    return [f"{row.start:%d %R} to {row.end:%d %R}" for row in table.itertuples()]


def test_a_table_on_the_citys_clock(tmp_path):
    rows = ["Start;End;Title", "2024-06-01;2024-06-02;Fair", "2024-06-03T18:00Z;;Concert", "never;;Rumour"]
    table, notes = read(tmp_path, "\n".join(rows))
    assert spans(table) == ["01 00:00 to 03 00:00", "03 20:00 to 03 23:00"]
    assert "1 with an unreadable start date (line 4)" in said(notes)


@pytest.mark.parametrize(
    "content",
    [
        "title,start,end\nFair,45444.75,45444.875",
        "title,start,end\nFair,2024-06-01 18.00,2024-06-01 21.00",
        "title,date,time,end time\nFair,2024-06-01 00:00:00,18:00:00,21:00:00",
    ],
)
def test_a_spreadsheets_times_keep_their_clock(tmp_path, content):
    assert spans(read(tmp_path, content)[0]) == ["01 18:00 to 01 21:00"]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("calendar.ics", ["07 19:00 to 07 21:00", "09 19:00 to 09 21:00", "11 00:00 to 12 00:00"]),
        ("permits.csv", ["13 19:00 to 13 22:00", "14 09:00 to 14 13:00"]),
        ("clock-column.csv", ["13 19:00 to 13 22:00"]),
        ("ends-at-midnight.csv", ["16 20:00 to 17 00:00"]),
        ("past-midnight.csv", ["16 22:00 to 17 02:00", "17 19:00 to 17 21:00", "18 19:00 to 18 21:00"]),
        ("created-1601.ics", ["16 19:00 to 16 22:00"]),
    ],
)
def test_starts_and_ends(file, expected):
    assert spans(events_of(f"events/{file}")[0]) == expected


def test_a_spreadsheets_day_number_can_be_midnight(tmp_path):
    table, _ = read(tmp_path, "title,start,end\nParty,45444.75,45445\nFair,45446,45447")
    assert spans(table) == ["01 18:00 to 02 00:00", "03 00:00 to 05 00:00"]


@pytest.mark.parametrize("ending", ["\r", "\r\n", "  \n"])
def test_a_calendars_line_endings(tmp_path, ending):
    assert read(tmp_path, CALENDAR.replace("\n", ending))[0].equals(read(tmp_path, CALENDAR)[0])


def test_the_checkins_time_format_counts_unless_the_dates_rule_it_out(tmp_path):
    for other, month in (("05/04", 3), ("25/04", 4)):
        (tmp_path / "e.csv").write_text(f"start,title\n03/04/2024 19:00,A\n{other}/2024 19:00,B")
        table, _ = events_of(tmp_path / "e.csv", time_format="%m/%d/%Y %H:%M")
        assert (len(table), table["start"][0].month) == (2, month)


def test_midnight_in_utc_is_a_day_only_where_there_is_no_other_clock(tmp_path):
    rows = "title,start\nA,2024-06-04T00:00:00Z\nB,2024-06-05T{}:00:00Z"
    assert spans(read(tmp_path, rows.format("00"))[0])[0] == "04 00:00 to 05 00:00"
    assert spans(read(tmp_path, rows.format("18"))[0])[0] == "04 02:00 to 04 05:00"


def test_an_end_that_is_not_after_the_start(tmp_path):
    rows = [
        f"2024-06-01 20:00,2024-06-01 {end},{title}" for title, end in enumerate(["00:00", "20:00", "19:00"])
    ]
    table, notes = read(tmp_path, "\n".join(["start,end,title", *rows]))
    assert spans(table) == ["01 20:00 to 02 00:00", "01 20:00 to 01 23:00"]
    assert "1 with an end before the start (line 4)" in said(notes)


def test_a_table_of_permits():
    table, notes = events_of("events/permits.csv")
    assert table.loc[0, ["title", "category", "venue"]].tolist() == ["Lantern Walk", "Parade", "Mallow Park"]
    assert "ignored: Event ID" in said(notes)
    assert "1 of 2 events fall within the check-ins' period" in said(notes)


@pytest.mark.parametrize(
    ("file", "note"), [("calendar.ics", "2 with a cancellation"), ("ends-9999.ics", "1 with a placeholder")]
)
def test_events_that_are_left_out_are_counted(file, note):
    assert note in said(events_of(f"events/{file}")[1])


def test_cancelled_rows_are_gone(tmp_path):
    rows = [
        "start,title,status",
        "2024-06-01,Fair,Cancelled",
        "2024-06-02,CANCELED: Race,",
        "2024-06-03,Gala,on",
    ]
    assert read(tmp_path, "\n".join(rows))[0]["title"].tolist() == ["Gala"]


def test_an_endless_event_is_refused():
    with pytest.raises(PoiError, match="100,000 times, the limit"):
        events_of("events/every-minute.ics")


def test_a_calendar_with_repeats(tmp_path):
    table, _ = read(tmp_path, CALENDAR)
    assert spans(table) == ["01 10:00 to 01 14:00", "08 10:00 to 08 14:00"]
    assert table.loc[0, ["title", "latitude", "published"]].tolist() == [
        "Market, weekly",
        48.85,
        datetime(2024, 5, 1, 12),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("venue,category\nHall,Music", "has no title column"), (CALENDAR[:60], "not valid iCal")],
)
def test_refusals(tmp_path, content, cause):
    with pytest.raises(PoiError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize("fold", [b"\r\n ", b"\n\t"])
def test_a_line_may_be_folded_inside_a_character(tmp_path, fold):
    lines = "BEGIN:VCALENDAR", "BEGIN:VEVENT", "DTSTART:20230606T190000", "SUMMARY:Fête 東京", "END:VEVENT"
    whole = "\r\n".join([*lines, "END:VCALENDAR"]).encode()
    for cut in range(whole.index(b"F\xc3"), whole.index(b"\r\nEND")):
        (tmp_path / "a.ics").write_bytes(whole[:cut] + fold + whole[cut:])
        assert events_of(tmp_path / "a.ics")[0]["title"].tolist() == ["Fête 東京"]
