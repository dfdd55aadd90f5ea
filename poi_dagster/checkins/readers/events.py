"""Dated events, from a table or an iCalendar file. Every time here is the city's wall clock."""

from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import icalendar
import pandas as pd
import recurring_ical_events

from poi_dagster.checkins.readers.columns import POSITION, Spellings, Table, read_table
from poi_dagster.checkins.readers.places import read_positions
from poi_dagster.checkins.readers.tables import decode, read_bytes
from poi_dagster.checkins.readers.times import joined, parse_stamps
from poi_dagster.errors import PoiError

EVENT_COLUMNS = ["title", "category", "venue", "latitude", "longitude", "start", "end", "published", "source"]
EVENT: Spellings = {
    "date": (
        "start startdate starts begin dtstart startsat startdatetime",
        "date eventdate day datetime when",
    ),
    "time": ("starttime time",),
    "end": ("end enddate ends dtend endsat enddatetime until",),
    "end_time": ("endtime",),
    "title": ("title summary eventname event", "name description"),
    "category": ("category categories type",),
    "venue": ("venue location place",),
    "published": ("published publishedat publicationdate publishdate announced announcedat",),
    "source": ("source", "url link"),
    **POSITION,
}
DEFAULT_LENGTH = pd.Timedelta(hours=3)
DAY = pd.Timedelta(days=1)
HAS_CLOCK = r":|^\d{9}|^\d{5}[.,]\d*[1-9]|[T ]\d\d?\.\d\d\b"
"""A clock, an epoch time, a spreadsheet's day number with a fraction, or a clock written with a dot."""


def read_events(path: Path, zone: str, first: datetime, last: datetime) -> tuple[pd.DataFrame, list[str]]:
    """The events and notes on the reading. Repeating events are spelled out between `first` and `last`."""
    data = read_bytes(path)
    if b"BEGIN:VCALENDAR" in data[:200].replace(b"\0", b"").upper():
        return events_table(_calendar_rows(decode(data, path), path, zone, first, last)), []
    table = read_table(path, EVENT, {})
    if "title" not in table.cells or not {"date", "time"} & set(table.cells):
        raise PoiError(f"{path} needs the columns 'date' and 'title'; rename them in the file.")
    table.reject(table.cells["title"] == "", "no title")
    start_text = joined(table.column("date"), table.column("time"))
    end_day = table.column("end").where(table.column("end") != "", table.column("date"))
    end_clock = table.column("end_time")
    end_text = joined(end_day, end_clock).where(end_clock != "", table.column("end"))
    texts = pd.DataFrame({"start": start_text, "end": end_text, "published": table.column("published")})
    times = _wall_clocks(table, texts, zone)
    timed = texts.apply(lambda text: text.str.contains(HAS_CLOCK) & ~text.str.endswith(" 00:00:00"))
    # A day with no clock means the whole of it.
    times["end"] = times["end"].where(timed["end"], times["end"] + DAY)
    times["end"] = times["end"].fillna(
        times["start"] + timed["start"].map({True: DEFAULT_LENGTH, False: DAY})
    )
    table.reject(times["end"] <= times["start"], "an end before the start")
    words = {name: table.column(name) for name in ("title", "category", "venue", "source")}
    rows = pd.DataFrame(words).join(read_positions(table)).join(times)
    return events_table(rows), table.account()


def events_table(rows: pd.DataFrame | list[dict[str, object]]) -> pd.DataFrame:
    types = dict.fromkeys(["start", "end", "published"], "datetime64[ns]") | {
        "latitude": "float",
        "longitude": "float",
    }
    table = pd.DataFrame(rows, columns=EVENT_COLUMNS).astype(types)
    return table.drop_duplicates().sort_values(["start", "title"], ignore_index=True)


def _wall_clocks(table: Table, texts: pd.DataFrame, zone: str) -> pd.DataFrame:
    times = {}
    for name, text in texts.items():
        stamps = parse_stamps(text, table.path)
        utc = (stamps["wall"] - pd.to_timedelta(stamps["offset"], unit="m")).dt.tz_localize("UTC")
        times[name] = utc.dt.tz_convert(zone).dt.tz_localize(None).fillna(stamps["wall"])
        table.reject(times[name].isna() & ((text != "") | (name == "start")), f"an unreadable {name} date")
    return pd.DataFrame(times)


def _calendar_rows(
    text: str, path: Path, zone: str, first: datetime, last: datetime
) -> list[dict[str, object]]:
    def wall(moment: date) -> pd.Timestamp:
        if isinstance(moment, datetime) and moment.tzinfo:
            moment = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        return pd.Timestamp(moment)

    try:
        rows: list[dict[str, object]] = []
        for event in recurring_ical_events.of(icalendar.Calendar.from_ical(text)).between(first, last):
            start, end, geo = wall(event.start), wall(event.end), event.get("GEO")
            rows.append(
                {
                    "title": str(event.get("SUMMARY", "Untitled event")),
                    "category": ", ".join(event.categories),
                    "venue": str(event.get("LOCATION", "")),
                    "latitude": geo.latitude if geo else None,
                    "longitude": geo.longitude if geo else None,
                    "start": start,
                    "end": start + DEFAULT_LENGTH if end == start else end,
                    # DTSTAMP is when the file was exported, which says nothing about when people knew.
                    "published": wall(event.decoded("CREATED")) if "CREATED" in event else None,
                    "source": str(event.get("URL", path.name)),
                }
            )
    except (ValueError, KeyError, AttributeError) as error:
        raise PoiError(f"{path} is not valid iCalendar ({error}); export it again.") from error
    return rows
