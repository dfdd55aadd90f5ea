from datetime import datetime

import pytest

from poi_dagster.checkins.readers.events import read_events
from poi_dagster.errors import PoiError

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
    return read_events(folder / "events", "Europe/Paris", datetime(2024, 1, 1), datetime(2025, 1, 1))


def spans(table):
    return [f"{row.start:%d %R} to {row.end:%d %R}" for row in table.itertuples()]


def test_a_table_on_the_citys_clock(tmp_path):
    rows = ["Start;End;Title", "2024-06-01;2024-06-02;Fair", "2024-06-03T18:00Z;;Concert", "never;;Rumour"]
    table, notes = read(tmp_path, "\n".join(rows))
    assert spans(table) == ["01 00:00 to 03 00:00", "03 20:00 to 03 23:00"]
    assert "1 with an unreadable start date (line 4)" in notes[0]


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
    [("venue,category\nHall,Music", "needs the columns"), (CALENDAR[:60], "not valid iCal")],
)
def test_refusals(tmp_path, content, cause):
    with pytest.raises(PoiError, match=cause):
        read(tmp_path, content)
