"""When places are closed, by the hours that they were given in OpenStreetMap's syntax. Times are on the wall clock."""

import calendar
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from opening_hours import OpeningHours, State, validate

from poi_dagster.data.visits import DAY, clock

OPENING_HOURS = "opening_hours"
"""A column that the list of places and the catalog have only if some place was given hours."""
SYNTAX = "OpenStreetMap's syntax, such as 'Mo-Fr 08:00-18:00; Sa 10:00-14:00'"
SOON = 7 * DAY
"""With no time given, one of the user's own places counts as open if it opens within this long."""
_NEEDS_POSITION = re.compile(r"(?i)[ps]h|sun|dawn|dusk")


class Schedule(NamedTuple):
    text: str
    position: tuple[float, float] | None
    """For holidays and the sun. Most hours need none, and can then be shared between places."""


class Hours:
    """Of a catalog's places."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.schedules: dict[int, Schedule] = {}
        if OPENING_HOURS in table:
            rows = table[[OPENING_HOURS, "latitude", "longitude"]].dropna().round(2).itertuples()
            self.schedules = {
                place: Schedule(text, (latitude, longitude) if _NEEDS_POSITION.search(text) else None)
                for place, text, latitude, longitude in rows
                if text
            }
        self.are_given = np.zeros(len(table), bool)
        self.are_given[list(self.schedules)] = True

    def waits(self, places: NDArray[np.int32], local: int) -> NDArray[np.int64]:
        """The seconds until each place opens, or 0 if it is not closed. A wait over `SOON` is cut short."""
        waits, are_given = np.zeros(len(places), np.int64), self.are_given.take(places)
        waits[are_given] = [_wait(self.schedules[place], local) for place in places[are_given].tolist()]
        return waits

    def next_open(self, place: int, local: int, now: int) -> int:
        """The first moment from `local` on at which the place is open. If that is not soon, the first from `now` on."""
        if not (schedule := self.schedules.get(place)):
            return local
        return local + wait if (wait := _wait(schedule, local)) <= SOON else now + _wait(schedule, now)


def cleaned(text: str) -> str | None:
    """Without the slips that editors and spreadsheets add. None if it cannot be read, and empty for no hours."""
    text = " ".join(re.sub("[\u2010-\u2015]", "-", text).split()).rstrip("; ")
    return text if not text or validate(text) else None


def closed_spans(schedule: Schedule, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A time that the hours call `unknown` is not closed."""
    since = until = None
    for first, last, state, _ in _parsed(schedule).intervals(clock(start), clock(end)):
        if state == State.CLOSED:
            # The library starts a new span wherever the comment changes.
            since, until = since or first, last
        elif since and until:
            yield calendar.timegm(since.timetuple()), calendar.timegm(until.timetuple())
            since = None
    if since:
        yield calendar.timegm(since.timetuple()), end


def _wait(schedule: Schedule, local: int) -> int:
    changes = _changes(schedule, local // DAY)
    at = bisect_right(changes, local)
    return changes[at] - local if at % 2 else 0


@lru_cache(2**16)
def _changes(schedule: Schedule, day: int) -> list[int]:
    """When it closes and opens, in turn, from that day until over `SOON` after it."""
    return [moment for span in closed_spans(schedule, day * DAY, (day + 1) * DAY + SOON) for moment in span]


@lru_cache(2**16)
def _parsed(schedule: Schedule) -> OpeningHours:
    return OpeningHours(schedule.text, coords=schedule.position)
