"""The events of an iCalendar file, with their repeats spelled out."""

import re
from collections import Counter
from datetime import date, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import pandas as pd
import recurring_ical_events
from dateutil.rrule import rrulestr

from poi_dagster.data.events.rules import YEARS_AHEAD, end_of
from poi_dagster.data.readers import limits
from poi_dagster.data.readers.dates import EARLIEST
from poi_dagster.errors import PoiError

DAY = pd.Timedelta(days=1)


def with_whole_characters(data: bytes) -> bytes:
    """A long line may be folded at any byte, so a fold inside a character has to go before decoding."""
    return re.sub(rb"(?<=[\x80-\xff])(?:\r\n?|\n)[ \t](?=[\x80-\xbf])", b"", data)


def calendar_rows(
    data: bytes, path: Path, zone: str, first: datetime, last: datetime
) -> tuple[list[dict[str, object]], list[str]]:
    """The events between `first` and `last`, and notes on those left out."""
    left_out, rows = Counter[str](), []
    # Spaces at the end of a line count only where the next line continues it.
    text = re.sub(r"[ \t]+\n(?![ \t])", "\n", re.sub(r"\r\n?", "\n", data.decode().strip()))
    try:
        calendars = icalendar.Calendar.from_ical(text, multiple=True)
        if not calendars:
            raise ValueError("it is cut short")
        for calendar in calendars:
            faults = [(part, _fault(part)) for part in calendar.subcomponents]
            left_out.update(fault for _, fault in faults if fault)
            calendar.subcomponents = [part for part, fault in faults if not fault]
            _check_repeats(calendar, path, first, last)
            for event in recurring_ical_events.of(calendar).between(first, last):
                if str(event.get("STATUS")).upper() == "CANCELLED" or calendar.get("METHOD") == "CANCEL":
                    left_out["a cancellation"] += 1
                else:
                    rows.append(_row(event, ZoneInfo(zone), path))
    except (ValueError, KeyError, AttributeError, TypeError, OverflowError) as error:
        raise PoiError(f"{path} is not valid iCalendar ({error}); export it again.") from error
    return rows, [f"events left out: {count:,} with {cause}" for cause, count in left_out.items()]


def _fault(part: Any) -> str | None:
    if part.name != "VEVENT":
        return None
    try:
        start, end = _naive(part["DTSTART"].dt), _naive(part.end)
    except (ValueError, KeyError, AttributeError, OverflowError):
        return "an unreadable start or end"
    # A yearly event may well have begun long ago.
    is_early = start < EARLIEST and "RRULE" not in part
    return "a placeholder for a date" if is_early or end.year > date.today().year + YEARS_AHEAD else None


def _check_repeats(calendar: Any, path: Path, first: datetime, last: datetime) -> None:
    """Repeats are counted before they are built, which takes a hundred times as long."""
    count = 0.0
    for event in calendar.walk("VEVENT"):
        rules = event.get("RRULE", [])
        for rule in rules if isinstance(rules, list) else [rules]:
            stop = min(
                [last, *(_naive(until) + DAY for until in rule.get("UNTIL", []) if until.year <= last.year)]
            )
            endless = icalendar.vRecur({key: value for key, value in rule.items() if key != "UNTIL"})
            starts = rrulestr(endless.to_ical().decode(), dtstart=_naive(event["DTSTART"].dt))
            for start in takewhile(stop.__ge__, starts):
                # A repeat before the period is only stepped over, which is quicker.
                count += 1 if start >= first else 0.1
                if count > limits.MAX_REPEATS:
                    raise PoiError(
                        f"{path}: with '{event.get('SUMMARY', '')}' its events repeat more than "
                        f"{limits.MAX_REPEATS:,} times, the limit; give that one an end, or remove it."
                    )


def _row(event: Any, zone: ZoneInfo, path: Path) -> dict[str, object]:
    def wall(moment: date) -> datetime:
        return _naive(moment.astimezone(zone) if isinstance(moment, datetime) and moment.tzinfo else moment)

    start, end, geo = wall(event.start), wall(event.end), event.get("GEO")
    # DTSTAMP is when the file was exported, which says nothing about when people knew.
    created = event.decoded("CREATED", None)
    is_known = isinstance(created, date) and EARLIEST.year <= created.year <= date.today().year + 1
    return {
        "title": str(event.get("SUMMARY", "Untitled event")),
        "category": ", ".join(event.categories),
        "venue": str(event.get("LOCATION", "")),
        "latitude": geo.latitude if geo else None,
        "longitude": geo.longitude if geo else None,
        "start": start,
        "end": end_of(start, not isinstance(event.start, datetime), max(start, end)),
        "published": wall(created) if is_known else None,
        "source": str(event.get("URL", path.name)),
    }


def _naive(moment: date) -> datetime:
    return datetime(*moment.timetuple()[:6])
