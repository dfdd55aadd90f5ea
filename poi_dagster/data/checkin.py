"""Single check-ins, as they arrive one at a time, and the way between them and a table."""

import calendar
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd
import tzfpy

from poi_dagster.data.place_fields import with_details_of
from poi_dagster.data.visits import seconds

IDENTITY = ["user_id", "poi_id", "time"]
"""Check-ins that agree in these are the same one."""
Identity = tuple[str, str, int]


class Checkin(NamedTuple):
    """A row of the table `checkins`. Times are epoch seconds; `local_time` reads the wall clock as if it were UTC."""

    user_id: str
    poi_id: str
    time: int
    local_time: int
    category: str
    latitude: float
    longitude: float
    name: str
    address: str


class Sent(NamedTuple):
    checkin: Checkin
    client_id: str | None = None
    """The client's own name for it, by which a retry is known."""


def checkin_table(checkins: Sequence[Checkin]) -> pd.DataFrame:
    table = pd.DataFrame(checkins, columns=list(Checkin._fields))
    table = table.astype({"time": "int64", "local_time": "int64", "latitude": float, "longitude": float})
    return table.assign(
        time=pd.to_datetime(table["time"], unit="s", utc=True),
        local_time=pd.to_datetime(table["local_time"], unit="s"),
    )


def checkins_in(table: pd.DataFrame) -> list[Checkin]:
    table = table.assign(time=seconds(table["time"]), local_time=seconds(table["local_time"]))
    return [Checkin(*row) for row in table[list(Checkin._fields)].itertuples(index=False)]


def with_received(table: pd.DataFrame, received: pd.DataFrame, listed: pd.DataFrame | None) -> pd.DataFrame:
    """Both, oldest first, less the received check-ins that `table` has. `listed` beats their places' details.

    In a ready-made split they belong to no part, so their `split` is empty.
    """
    if received.empty:
        return table
    received = with_details_of(listed, received).astype(table.dtypes[received.columns].to_dict())
    both = pd.concat([table, received.reindex(columns=table.columns, fill_value="")], ignore_index=True)
    keys = both[IDENTITY].assign(time=seconds(both["time"]))
    kept = keys[~keys.duplicated() | (keys.index < len(table))]
    return both.loc[kept.sort_values("time", kind="stable").index].reset_index(drop=True)


def instant_and_clock(when: datetime, latitude: float, longitude: float) -> tuple[int, int]:
    """A time at a position, as an instant and on the wall clock there. With no zone, it is local time.

    One that falls in a change of the clocks is read by the clock before the change, as in a file.
    """
    when = when.to_pydatetime(warn=False) if isinstance(when, pd.Timestamp) else when
    zone = _zone_at(latitude, longitude)
    local = when.astimezone(zone) if when.tzinfo else when.replace(tzinfo=zone, fold=0)
    return calendar.timegm(local.utctimetuple()), calendar.timegm(local.timetuple())


@lru_cache(65536)
def _zone_at(latitude: float, longitude: float) -> ZoneInfo:
    # The map of zones has slivers that belong to none, at the poles and along the date line.
    return ZoneInfo(tzfpy.get_tz(longitude, latitude) or f"Etc/GMT{-round(longitude / 15):+d}")
