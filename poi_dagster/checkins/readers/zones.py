"""Turns wall clocks into instants and instants into local time."""

from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import tzfpy

from poi_dagster.checkins.readers.columns import Table, simplified
from poi_dagster.checkins.readers.times import offset_minutes
from poi_dagster.errors import PoiError

MAX_OFFSET_MINUTES = 14 * 60


def zones_at(positions: pd.DataFrame) -> pd.Series:
    """The time zone at each row's latitude and longitude."""
    codes, distinct = pd.factorize(positions["longitude"].to_numpy() + 1j * positions["latitude"].to_numpy())
    zones = np.array([tzfpy.get_tz(point.real, point.imag) for point in distinct], object)
    return pd.Series(zones[codes], positions.index)


def to_local(utc: pd.Series, zones: pd.Series) -> pd.Series:
    local = utc.copy()
    for zone, times in utc.groupby(zones):
        local[times.index] = times.dt.tz_localize("UTC").dt.tz_convert(str(zone)).dt.tz_localize(None)
    return local


def to_utc(wall: pd.Series, zones: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Instants, and which fell in a clock change. Those are read by the clock in force before it."""
    utc, in_change = wall.copy(), pd.Series(False, wall.index)
    for zone, times in wall.groupby(zones):
        instant = times.dt.tz_localize(str(zone), ambiguous="NaT", nonexistent="NaT")
        unclear = times[instant.isna()]
        instant = instant.dt.tz_convert(None).copy()
        for line, stamp in unclear.items():
            day_before = (stamp - pd.Timedelta(days=1)).tz_localize(str(zone))
            instant[line] = stamp - day_before.utcoffset()
        utc[times.index], in_change[unclear.index] = instant, True
    return utc, in_change


def settle_times(
    table: Table, stamps: pd.DataFrame, positions: pd.DataFrame, timezone: str | None
) -> pd.DataFrame:
    """Columns `time` (UTC) and `local_time` for each row of the table."""
    header = simplified(table.headers.get("time", "") + table.headers.get("date", ""))
    wall, written = stamps["wall"], stamps["offset"]
    zones, offset = _offset_column(table)
    zones = zones.fillna(zones_at(positions))
    if "local" in header and (written == 0).all() and to_local(wall, zones).ne(wall).any():
        raise PoiError(
            f"{table.path}: '{table.headers['time']}' is called local but marked as UTC; name a UTC column with "
            "--column time=HEADER, or match the mark as plain text with --time-format '%Y-%m-%d %H:%M:%S+00:00'."
        )
    utc = wall - pd.to_timedelta(written, unit="m")
    bare = written.isna()
    if bare.any():
        zone = timezone or ("UTC" if "utc" in header else None)
        if zone is None:
            utc = utc.fillna(wall - pd.to_timedelta(offset, unit="m"))
        bare_zones = zones if zone is None else pd.Series(zone, wall.index)
        instants, in_change = to_utc(wall[utc.isna()], bare_zones[utc.isna()])
        utc[instants.index] = instants
        reading = f"as {zone}" if zone else "as local time (--timezone says otherwise)"
        table.notes.append(f"{bare.sum():,} times carry no zone and were read {reading}")
        if in_change.any():
            table.notes.append(
                f"{in_change.sum():,} times fall in a clock change and were read by the clock before it "
                f"(first on line {in_change.idxmax()})"
            )
    # A stamp in UTC says nothing about the clock where it was made.
    offset = offset.fillna(written.where(written != 0))
    local = (utc + pd.to_timedelta(offset, unit="m")).fillna(to_local(utc, zones))
    return pd.DataFrame({"time": utc.dt.tz_localize("UTC"), "local_time": local})


def _offset_column(table: Table) -> tuple[pd.Series, pd.Series]:
    """Zone names and offsets in minutes. A plain number's unit is settled over the whole column."""
    text = table.column("utc_offset").str.replace("−", "-", regex=False)
    values = pd.Series(text.unique(), text.unique())
    named = values.isin(available_timezones())
    number = pd.to_numeric(values.str.replace(",", ".", regex=False), errors="coerce")
    if values.str.fullmatch(r"[+-]0\d{3}|[+-]1\d[03]0|").all():
        minutes = offset_minutes(values)
    else:
        largest = number.abs().max()
        unit = 60 if largest <= 14 else 1 if largest <= MAX_OFFSET_MINUTES else 1 / 60
        minutes = (number * unit).round(6).fillna(offset_minutes(values))
    unreadable = values[
        ~named & (values != "") & ~((minutes % 15 == 0) & (minutes.abs() <= MAX_OFFSET_MINUTES))
    ]
    if len(unreadable):
        raise PoiError(
            f"{table.path}, line {text.isin(unreadable).idxmax()}: '{text[text.isin(unreadable)].iloc[0]}' is not a "
            "UTC offset; write minutes, +HH:MM or a zone name, or remove the column."
        )
    return text.map(values.where(named)), text.map(minutes.where(~named)).astype(float)
