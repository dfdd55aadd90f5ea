"""Dated events, from a table or an iCalendar file. Every time here is the city's wall clock."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from poi_dagster.data.events.calendar import events_table
from poi_dagster.data.events.rules import CANCELLED_TITLE, YEARS_AHEAD, end_of
from poi_dagster.data.readers.calendars import DAY, calendar_rows, with_whole_characters
from poi_dagster.data.readers.databases import is_url
from poi_dagster.data.readers.layouts import EVENT
from poi_dagster.data.readers.loading import read_table
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.positions import read_positions
from poi_dagster.data.readers.sources import TableSource
from poi_dagster.data.readers.table import Table
from poi_dagster.data.readers.text import as_utf8, read_bytes
from poi_dagster.data.readers.times import CLOCK_ONLY, has_clock, joined, read_stamps
from poi_dagster.settings.source import Reading

MARGIN = pd.Timedelta(days=366)
"""How far to either side of the check-ins a calendar is read."""
CLOCK = r"\d\d?(?:[:.]\d\d)?(?: ?[AaPp]\.?[Mm]\.?)?"
SAVED_DAY = r"[T ]00:00:00(?:\.0+)?(?:Z|\+00:?00)?$|^\d{5}(?:[.,]0+)?$"
"""How a spreadsheet or a database writes both a bare day and midnight."""


def read_events(
    source: TableSource, reading: Reading, zone: str, first: datetime, last: datetime
) -> tuple[pd.DataFrame, list[str]]:
    """The events, and notes on the reading. `first` and `last` are the local times that the check-ins span."""
    options = Options(reading, "events")
    if path := _calendar_file(source):
        data, notes = as_utf8(with_whole_characters(read_bytes(path)), path, options)
        rows, left_out = calendar_rows(data, path, zone, first - MARGIN, last + MARGIN)
        events, notes = events_table(rows), [f"{path.name}: {note}" for note in notes + left_out]
    else:
        table = read_table(source, EVENT, (), options)
        events, notes = events_table(_table_rows(table, zone)), table.account(may_be_empty=True)
    if (cancelled := events["title"].astype(str).str.match(CANCELLED_TITLE)).any():
        notes.append(f"events left out: {cancelled.sum():,} whose title says that they are cancelled")
        events = events[~cancelled].reset_index(drop=True)
    within = ((events["start"] <= last) & (events["end"] > first)).sum()
    period = f"the check-ins' period, {first:%Y-%m-%d} to {last:%Y-%m-%d}"
    return events, [*notes, f"{within:,} of {len(events):,} events fall within {period}"]


def _calendar_file(source: TableSource) -> Path | None:
    if isinstance(source, pd.DataFrame) or is_url(source) or not Path(source).is_file():
        return None
    start = read_bytes(Path(source))[:200].replace(b"\0", b"").upper()
    return Path(source) if b"BEGIN:VCALENDAR" in start else None


def _table_rows(table: Table, zone: str) -> pd.DataFrame:
    table.require("title", next((name for name in ("date", "time") if name in table.cells), "start"))
    cancelled = table.flag("cancelled") | table.column("status").str.contains("cancel", case=False)
    table.reject(cancelled, "a cancellation", fault=False)
    table.reject(table.cells["title"] == "", "no title")
    times = _times(table, zone)
    table.reject(times["end"] <= times["start"], "an end before the start")
    words = {name: table.column(name) for name in ("title", "category", "venue", "source")}
    return pd.DataFrame(words).join(read_positions(table)).join(times)


def _texts(table: Table) -> pd.DataFrame:
    """Start, end and publication, each put together from the columns that it is spread over."""
    clock = table.column("time").replace(r"(?i)^all.?day$", "", regex=True)
    span = clock.str.extract(rf"^({CLOCK}) ?(?:[-–]|to) ?({CLOCK})$").dropna().astype(str)
    # In `7-9 PM` the start has no AM or PM of its own, so that row stays unreadable.
    span = span[span[0].str.contains("[Mm]") == span[1].str.contains("[Mm]")]
    start = joined(table.column("date"), table.column("start"))
    end = joined(table.column("end_date"), table.column("end"))
    start = joined(start, span[0].reindex(clock.index).fillna(clock))
    end = joined(end, span[1].reindex(clock.index).fillna(table.column("end_time")))
    return pd.DataFrame({"start": start, "end": end, "published": table.column("published")})


def _times(table: Table, zone: str) -> pd.DataFrame:
    texts = _texts(table)
    ends_by_clock = texts["end"].str.fullmatch(CLOCK_ONLY)
    texts.loc[ends_by_clock, "end"] = "2002-02-02 " + texts["end"]
    stamps = _stamps(table, texts)
    wall = pd.DataFrame({name: stamp["wall"] for name, stamp in stamps.items()})
    saved = pd.DataFrame({name: texts[name].str.contains(SAVED_DAY) for name in texts})
    # Among other clocks, midnight in UTC is only one more: it is 20:00 in New York.
    for name, stamp in stamps.items():
        if not saved[name][stamp["offset"].notna()].all():
            saved[name] &= stamp["offset"].isna()
    is_day = ~saved & pd.DataFrame(
        {name: ~has_clock(texts[name]) & (wall[name] == wall[name].dt.normalize()) for name in texts}
    )
    # After a start with a clock, an end at 00:00:00 is midnight. With no other clock, both are days.
    all_day = (saved["start"] & (saved["end"] | is_day["end"] | (texts["end"] == ""))) | table.flag("all_day")
    if unsure := (all_day & ~table.flag("all_day")).sum():
        table.notes.append(
            f"{unsure:,} events have no time but midnight, and last whole days, their last included"
        )
    is_day["start"] |= all_day
    # An end at 00:00 on the day of the start can only mean the midnight that ends that day.
    is_day["end"] |= all_day | (
        (wall["end"] == wall["start"].dt.normalize()) & stamps["end"]["offset"].isna()
    )
    is_day["published"] |= saved["published"]
    # An end that is only a clock is the first such moment after the start.
    length = (wall["end"] - wall["start"]) % DAY  # type: ignore[operator]
    wall["end"] = wall["end"].mask(ends_by_clock, wall["start"] + length.mask(length == pd.Timedelta(0)))
    stamps["end"]["offset"] = stamps["end"]["offset"].mask(ends_by_clock, stamps["start"]["offset"])
    for name, stamp in stamps.items():
        utc = (wall[name] - pd.to_timedelta(stamp["offset"], unit="m")).dt.tz_localize("UTC")
        local = utc.dt.tz_convert(zone).dt.tz_localize(None).fillna(wall[name])
        wall[name] = local.mask(is_day[name], wall[name].dt.normalize())
    given = [None if pd.isna(end) else end for end in wall["end"]]
    ends = list(map(end_of, wall["start"], is_day["start"], given, is_day["end"]))
    return wall.assign(end=pd.Series(ends, wall.index, wall["end"].dtype))


def _stamps(table: Table, texts: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The three columns are read as one, so that a date in any of them settles the order of day and month."""
    rows = list(texts.index) * texts.shape[1]
    rules = replace(table.time_rules(YEARS_AHEAD), where=lambda n: table.where(rows[n]))
    rules = replace(rules, error=lambda n, cause: table.error(None if n is None else rows[n], cause))
    read = read_stamps(pd.concat([text for _, text in texts.items()], ignore_index=True), rules, table.notes)
    stamps = {}
    for number, name in enumerate(texts.columns):
        stamp = stamps[name] = read.iloc[number * len(texts) :][: len(texts)].set_axis(texts.index).copy()
        if name != "published":
            table.reject(stamp["is_placeholder"], f"a placeholder for the {name}", fault=False)
        given = (texts[name] != "") | (name == "start")
        table.reject(stamp["wall"].isna() & given & ~stamp["is_placeholder"], f"an unreadable {name} date")
    return stamps
