"""Turns wall clocks into instants and instants into local time."""

from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import tzfpy

from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.readers.cells import per_value
from poi_dagster.data.readers.options import NO_COLUMN
from poi_dagster.data.readers.table import Table
from poi_dagster.data.readers.times import MAX_OFFSET_MINUTES, offset_minutes

LOCAL = "local"
NIGHT = (2, 4)
"""The hours in which every city is quiet: 02:00 to 04:59. Some have a rush at five."""
MORNING = (6, 10)
"""The hours in which a city wakes up, and a night owl sleeps."""


def zones_at(positions: pd.DataFrame) -> pd.Series:
    """The time zone at each row's latitude and longitude."""
    points = positions["longitude"] + 1j * positions["latitude"]
    return per_value(points, lambda point: tzfpy.get_tz(point.real, point.imag))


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


def settle_times(table: Table, stamps: pd.DataFrame, positions: pd.DataFrame) -> pd.DataFrame:
    """Columns `time` (UTC) and `local_time` for each row of the table."""
    wall, written, timezone = stamps["wall"], stamps["offset"], table.options.timezone
    zones, offset = _offset_column(table)
    zones = zones.where(zones.notna(), zones_at(positions))
    clock, is_all_zero = timezone or table.clock, offset.min() == offset.max() == 0
    if timezone == LOCAL:
        written = written * np.nan
    elif table.clock == LOCAL and (written == 0).all() and to_local(wall, zones).ne(wall).any():
        fix = table.options.advice(
            "if the mark is false, give --timezone local", "remove the mark, or the word"
        )
        raise table.error(None, f"its times are called local but marked as UTC; {fix}.")
    if is_all_zero and clock is None:
        clock = "UTC"
    utc = wall - _minutes(written)
    if (bare := written.isna()).any():
        zone = None if clock == LOCAL else clock
        if zone is None and not is_all_zero:
            utc = utc.fillna(wall - _minutes(offset))
        left = utc.isna()
        instants, in_change = to_utc(wall[left], (pd.Series(zone, wall.index) if zone else zones)[left])
        utc[left] = instants
        cause = "" if timezone == LOCAL else "carry no zone and "
        table.notes.append(f"{bare.sum():,} times {cause}were read as {zone or 'local time'}")
        if changed := list(in_change.index[in_change]):
            note = f"{len(changed):,} times fall in a clock change and were read by the clock before it"
            table.notes.append(f"{note} ({table.lines(changed)})")
    elif timezone and len(wall) and table.options.column_option:
        table.notes.append(f"--timezone {timezone} has no effect: every time has a zone, or is an epoch time")
    local = utc + _minutes(offset * np.nan if is_all_zero else offset)
    if local.isna().any():
        # A stamp in UTC says nothing about the clock where it was made, and neither does one in a server's zone.
        by_position, by_stamp = to_local(utc, zones), (utc + _minutes(written.where(written != 0))).dropna()
        is_servers = by_stamp.ne(by_position[by_stamp.index]).mean() > 0.9
        local = local.fillna(by_position if is_servers else by_stamp).fillna(by_position)
        if is_servers or (is_all_zero and local.ne(utc).any()):
            table.notes.append(
                "its offsets are not those at its positions, so local time comes from the positions"
            )
    if table.options.column_option:
        table.notes += _night_note(local, wall, zones, table.column("user_id"))
    return pd.DataFrame({"time": utc.dt.tz_localize("UTC"), "local_time": local})


def _night_note(local: pd.Series, wall: pd.Series, zones: pd.Series, users: pd.Series) -> list[str]:
    """Real cities have 0 to 4% of their check-ins at night, and over 6% under a false zone."""

    def share_of(hours: tuple[int, int], times: pd.Series) -> float:
        return float(times.dt.hour.between(*hours).mean())

    if len(local) < 20 or (share := share_of(NIGHT, local)) < 0.06:
        return []
    is_night = local.dt.hour.between(*NIGHT)
    # Late nights with quiet mornings are a way of life, and any shift of the clock would empty those nights too.
    sleeps_late = share_of(MORNING, local) < 0.03

    def is_better(other: pd.Series) -> bool:
        is_a_citys_day = users[is_night].nunique() >= MIN_PEOPLE and share_of(MORNING, other) > 0.15
        return share_of(NIGHT, other) < 0.6 * share and (is_a_citys_day or not sleeps_late)

    note = f"the city looks busy at night: {share:.0%} of its check-ins fall between 02:00 and 05:00"
    if is_better(wall):
        return [f"{note}; if the clocks in the source are local, give --timezone local"]
    if local.eq(wall).mean() > 0.5 and is_better(to_local(wall, zones)):
        return [f"{note}; if the clocks in the source are in UTC, give --timezone UTC"]
    return [f"{note}; check the zone of its times, and that AM and PM are not lost"] if share > 0.25 else []


def _minutes(offset: pd.Series) -> pd.Series:
    return pd.Series((offset * 60).to_numpy().astype("timedelta64[s]"), offset.index)


def _offset_column(table: Table) -> tuple[pd.Series, pd.Series]:
    """Zone names and offsets in minutes. A plain number's unit is settled over the whole column."""
    text = per_value(table.column("utc_offset"), lambda cell: "" if cell == "NA" else cell.replace("−", "-"))
    values = pd.Series(text.unique(), text.unique())
    named = values.isin(available_timezones())
    number = pd.to_numeric(values.str.replace(",", ".", regex=False), errors="coerce")
    if values.str.fullmatch(r"[+-]0\d{3}|[+-]1\d[03]0|").all():
        minutes = offset_minutes(values)
    else:
        largest = number.abs().max()
        unit = 60 if largest <= 14 else 1 if largest <= MAX_OFFSET_MINUTES else 1 / 60
        minutes = (number * unit).round(6).fillna(offset_minutes(values))
    is_sound = named | (values == "") | ((minutes % 15 == 0) & (minutes.abs() <= MAX_OFFSET_MINUTES))
    if len(bad := text[text.isin(values[~is_sound])]):
        ignore = table.options.advice(
            f"give {table.options.naming(utc_offset=NO_COLUMN)}", "remove the column"
        )
        fix = f"write minutes, +HH:MM or a zone name, or {ignore}"
        raise table.error(bad.index[0], f"'{bad.iloc[0]}' is not a UTC offset; {fix}.")
    return text.map(values.where(named)), text.map(minutes.where(~named)).astype(float)
