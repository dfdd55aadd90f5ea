"""A file of check-ins, or a folder of train, val and test files, as one clean table."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from poi_dagster.checkins.readers.columns import CHECKIN, Table, read_table
from poi_dagster.checkins.readers.folders import split_files
from poi_dagster.checkins.readers.places import PLACE_FIELDS, commonest, place_fields
from poi_dagster.checkins.readers.times import joined, parse_stamps
from poi_dagster.checkins.readers.zones import settle_times
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading

CHECKIN_COLUMNS = [
    "user_id",
    "poi_id",
    "time",
    "local_time",
    "category",
    "latitude",
    "longitude",
    "name",
    "address",
]
CLOCK_ONLY = r"\d\d?:\d\d.*"


@dataclass(frozen=True)
class Checkins:
    table: pd.DataFrame
    """Sorted by time. A folder adds `split` and `trajectory_id`."""
    notes: list[str]
    """What the user should know: how times were read, and which rows were left out."""


def read_checkins(path: Path, reading: Reading, places: pd.DataFrame | None = None) -> Checkins:
    if not path.is_dir():
        one = _read_file(path, reading, places)
        return Checkins(_by_time(one.table[CHECKIN_COLUMNS]), one.notes)
    parts = {split: _read_file(file, reading, places) for split, file in split_files(path).items()}
    table = pd.concat([part.table.assign(split=split) for split, part in parts.items()])
    return Checkins(_by_time(table), [note for part in parts.values() for note in part.notes])


def read_history(path: Path, reading: Reading, places: pd.DataFrame) -> Checkins:
    """One person's check-ins. The user column is optional, and so is the position of a known place."""
    history = _read_file(path, reading, places, one_person=True)
    if history.table["user_id"].nunique() > 1:
        raise PoiError(f"{path} holds several users; a history is one person's check-ins.")
    return Checkins(_by_time(history.table[CHECKIN_COLUMNS]), history.notes)


def _by_time(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("time", kind="stable", ignore_index=True)


def _read_file(
    path: Path, reading: Reading, places: pd.DataFrame | None, one_person: bool = False
) -> Checkins:
    table = read_table(path, CHECKIN, reading.named, strict=not one_person, may_be_empty=one_person)
    ids = ["poi_id"] if one_person and "user_id" not in table.cells else ["user_id", "poi_id"]
    table.require(*ids, *([] if "date" in table.cells else ["time"]))
    if places is None:
        table.require("latitude", "longitude")
    for name in ids:
        table.check_ids(name)
    stamps = parse_stamps(_time_text(table, reading), path, reading.time_format)
    table.reject(stamps["wall"].isna(), "an unreadable time")
    rows = _with_places(table, places, trusted="latitude" in reading.columns)
    table.reject(rows["latitude"].isna(), "no position for the place")
    table.account()
    rows = rows.loc[table.cells.index]
    times = settle_times(table, stamps.loc[rows.index], rows, reading.timezone)
    others = {name: table.column(name) for name in ("user_id", "trajectory_id")}
    return Checkins(rows.join(times).assign(**others)[[*CHECKIN_COLUMNS, "trajectory_id"]], table.account())


def _time_text(table: Table, reading: Reading) -> pd.Series:
    time, date = table.column("time"), table.column("date")
    if "time" not in table.cells:
        time = date
    elif "date" in table.cells and (
        time.head(100).str.fullmatch(CLOCK_ONLY).any() or "date" in reading.columns
    ):
        time = joined(date, time).where(time != "", "")
    sample = time[time != ""].head(1000)
    dates_only = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?: 00:00:00)?|(?:19|20)\d{6}|\d{5}"
    if len(sample) and sample.str.fullmatch(dates_only).all():
        raise PoiError(
            f"{table.path}: '{sample.iloc[0]}' has no time of day; name the column that has it with "
            "--column time=HEADER (and the day with --column date=HEADER)."
        )
    return time


def _with_places(table: Table, places: pd.DataFrame | None, trusted: bool) -> pd.DataFrame:
    """`--places` beats the rows, and a row with no position borrows its place's."""
    rows = place_fields(table, trusted).assign(poi_id=table.cells["poi_id"])
    if places is not None:
        known = places.reindex(rows["poi_id"]).set_index(rows.index)
        for name in PLACE_FIELDS:
            rows[name] = known[name].where(known[name].notna(), rows[name])
        if len(rows) and not rows["poi_id"].isin(places.index).any():
            table.notes.append("none of its place ids is among the known places")
    position = ["latitude", "longitude"]
    if (missing := rows["latitude"].isna()).any():
        rows.loc[missing, position] = commonest(rows, position).loc[rows.loc[missing, "poi_id"]].to_numpy()
    return rows.astype(dict.fromkeys(position, float))
