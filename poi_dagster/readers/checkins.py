"""Check-ins, from any source, as one clean table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from poi_dagster.checkins.place_fields import PLACE_FIELDS, commonest
from poi_dagster.checkins.visits import seconds
from poi_dagster.errors import PoiError
from poi_dagster.readers import checks
from poi_dagster.readers.folders import SPLIT_WORDS, folder_parts
from poi_dagster.readers.layouts import CHECKIN_LAYOUTS
from poi_dagster.readers.loading import as_folder, read_table
from poi_dagster.readers.options import NO_COLUMN, Options
from poi_dagster.readers.places import place_fields
from poi_dagster.readers.positions import POSITION
from poi_dagster.readers.sources import TableSource
from poi_dagster.readers.spellings import CHECKIN, NOT_A_USER, simplified
from poi_dagster.readers.table import LINES_PER_FILE, Table
from poi_dagster.readers.times import has_clock, joined, read_stamps
from poi_dagster.readers.zones import settle_times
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
BARE_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?: 0?0:00(?::00)?)?"
ONLY_USER = "me"
"""The id of the one person in a table that has no user column."""


@dataclass(frozen=True)
class Checkins:
    table: pd.DataFrame
    """Sorted by time. A ready-made split adds `split` and `trajectory_id`."""
    notes: list[str]
    """What the user should know: which columns were used, how times were read, and which rows were left out."""


def _checkin_table(source: TableSource, reading: Reading, may_be_empty: bool = True) -> Table:
    options = Options(
        columns=dict(reading.columns.items()),
        encoding=reading.encoding,
        time_format=reading.time_format,
        column_option="--column",
        format_option="--time-format",
    )
    table = read_table(source, CHECKIN, CHECKIN_LAYOUTS, options, may_be_empty)
    table.require("poi_id", "date" if "date" in table.cells else "time")
    if "user_id" not in table.cells:
        _take_as_one_person(table)
    return table


def user_column(source: TableSource, reading: Reading) -> pd.Series:
    """Each row's user id as it would be read, by line or row number."""
    table = _checkin_table(source, reading)
    table.clean_ids("user_id")
    return table.column("user_id")


def read_checkins(source: TableSource, reading: Reading, places: pd.DataFrame | None = None) -> Checkins:
    """With `places`, a header is enough: a new app has no check-ins yet."""
    table = _checkin_table(source, reading, may_be_empty=places is not None)
    rows = _rows(table, reading, places)
    table.reject(
        checks.is_ahead(pd.Series(seconds(rows["time"]), rows.index)), "a time more than a day ahead"
    )
    rows = rows.loc[table.cells.index]
    instants = seconds(rows["time"])
    if len(early := rows.index[checks.is_far_before(instants, checks.usual_start(instants))]):
        table.notes.append(
            f"{len(early):,} check-ins are far from all the others, over {checks.FAR_YEARS} years before them "
            f"({table.lines(list(early))}); they are kept, but check the clock that dated them"
        )
    parts = folder_parts(folder) if (folder := as_folder(source)) else {}
    if not SPLIT_WORDS.keys() & parts.values():
        return Checkins(_by_time(rows), table.account())
    splits = np.array([parts[file] for file in table.files], object)[rows.index // LINES_PER_FILE]
    rows = rows.assign(trajectory_id=table.column("trajectory_id"), split=splits)
    table.notes += _split_note(rows)
    return Checkins(_by_time(rows), table.account())


def read_history(source: TableSource, reading: Reading, places: pd.DataFrame | None) -> Checkins:
    """One person's check-ins. The user column is optional, and so is the position of a known place."""
    options = Options(
        borrowed=dict(reading.columns.items()), encoding=reading.encoding, borrowed_format=reading.time_format
    )
    table = read_table(source, CHECKIN, CHECKIN_LAYOUTS, options, may_be_empty=True)
    if not table.headers and not table.ignored.shape[1]:
        table.cells = table.cells.assign(poi_id="", time="")
    if not {"time", "date"} & {*table.cells}:
        raise PoiError(
            f"{table.name} has no time column, and each row needs a time; give it the headers poi_id and time."
        )
    table.require("poi_id")
    if not table.ignored.shape[1]:
        table.notes = [note for note in table.notes if "columns used" not in note]
    rows = _rows(table, reading, places)
    if rows["user_id"].nunique() > 1:
        raise PoiError(f"{table.name} holds several users; a history is one person's check-ins.")
    return Checkins(_by_time(rows), table.account())


def _by_time(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("time", kind="stable", ignore_index=True)


def _take_as_one_person(table: Table) -> None:
    """Many people must not become one because their column has an unknown header."""
    options = table.options
    for header, text in table.ignored.items():
        repeats = 1 < text.nunique() < len(text) and (text != "").mean() > 0.5
        if repeats and not NOT_A_USER.search(simplified(str(header))) and "user_id" not in options.columns:
            raise PoiError(
                f"{table.name} has no user_id column; name it, as with {options.naming(user_id=str(header))}, "
                f"or if these are one person's check-ins, say so with {options.naming(user_id=NO_COLUMN)}."
            )
    table.cells["user_id"] = ONLY_USER
    table.notes.append(f"it has no user column, so it is one person's, whose id is '{ONLY_USER}'")


def _rows(table: Table, reading: Reading, places: pd.DataFrame | None) -> pd.DataFrame:
    if "user_id" in table.cells:
        table.clean_ids("user_id")
    table.clean_ids("poi_id", () if places is None else set(places.index))
    stamps = _stamps(table)
    if places is None and not {*POSITION, "geometry"} & {*table.cells}:
        naming = f", or name them with {table.options.naming(latitude='HEADER', longitude='HEADER')}"
        raise PoiError(
            f"{table.name} has no latitude and longitude; give a table of them with --places FILE"
            f"{naming if table.ignored.shape[1] else ''}."
        )
    rows = _with_places(table, places)
    if len(rows) and rows["latitude"].isna().all():
        known = "" if places is None else ", in its rows or among the known places"
        raise table.error(
            rows.index[0],
            f"neither '{rows['poi_id'].iloc[0]}' nor any other place has a position{known}; check the place ids, "
            "and that the positions are a latitude and a longitude in degrees.",
        )
    table.reject(rows["latitude"].isna(), "no position for the place")
    table.account()
    rows = rows.loc[table.cells.index]
    times = settle_times(table, stamps.loc[rows.index], rows, reading.timezone)
    if _is_all_midnight(times["local_time"]):
        raise _days_alone(table)
    return rows.join(times).assign(user_id=table.column("user_id"))[CHECKIN_COLUMNS]


def _stamps(table: Table) -> pd.DataFrame:
    cells = table.cells["time" if "time" in table.cells else "date"]
    if "time" in table.cells and "date" in table.cells:
        cells = joined(table.column("date"), table.column("time"))
    is_day = pd.Series(False, cells.index)
    if cells.dtype == object:
        is_day = ~has_clock(cells) & (cells != "")
        # This comes first, since no order of day and month would make such a table usable.
        sample = cells[cells != ""].head(1000)
        if len(sample) > 1 and sample.str.fullmatch(BARE_DAY).all():
            raise _days_alone(table)
    stamps = read_stamps(cells, table.time_rules(years_ahead=1))
    wall = stamps["wall"].dropna()
    is_day &= stamps["wall"] == stamps["wall"].dt.normalize()
    if _is_all_midnight(wall) or is_day.sum() > len(wall) / 2:
        raise _days_alone(table)
    table.reject(stamps["is_placeholder"], "a placeholder for a date", fault=False)
    table.reject(stamps["wall"].isna(), "an unreadable time")
    table.reject(is_day, "a day but no time")
    return stamps


def _is_all_midnight(times: pd.Series) -> bool:
    return len(times) > 1 and bool((times == times.dt.normalize()).all())


def _days_alone(table: Table) -> PoiError:
    options, day = table.options, table.headers.get("date") or table.headers["time"]
    mend = "export the times as well"
    for header, text in table.ignored.items():
        if text.str.match(r"(?:.*[T ])?\d\d?:\d\d").mean() > 0.5:
            naming = options.naming(date=day, time=str(header))
            mend = options.advice(
                f"if {header} has the times, give {naming}", "call the two columns date and time"
            )
    return PoiError(
        f"{table.name}: '{day}' has no time of day, and days alone are not enough to order visits; {mend}."
    )


def _with_places(table: Table, places: pd.DataFrame | None) -> pd.DataFrame:
    """`--places` beats the rows, and a row with no position borrows its place's."""
    rows = place_fields(table, places).assign(poi_id=table.cells["poi_id"])
    own = rows[POSITION].to_numpy(float)
    if places is not None:
        known = places.reindex(rows["poi_id"]).set_index(rows.index)
        for name in PLACE_FIELDS:
            rows[name] = known[name].where(known[name].notna(), rows[name])
        if len(rows) and not rows["poi_id"].isin(places.index).any():
            table.notes.append("none of its place ids is among the known places")
    usual = commonest(rows, POSITION).loc[rows["poi_id"]].set_index(rows.index).astype(float)
    km = pd.Series(checks.km_too_far(*own.T, *usual.to_numpy().T), rows.index)
    if len(far := km[km > 0].groupby(rows["poi_id"]).idxmax()):
        worst = km[far].nlargest(3).index
        named = ", ".join(
            f"'{rows['poi_id'][row]}' by {km[row]:,.0f} km ({table.where(row)})" for row in worst
        )
        table.notes.append(
            f"{len(far):,} place ids have positions far apart, most of all {named}; each is taken for one place, "
            "so if it is several, give them an id each"
        )
    return rows.assign(**{name: rows[name].astype(float).fillna(usual[name]) for name in POSITION})


def _split_note(rows: pd.DataFrame) -> list[str]:
    train, test = rows[rows["split"] == "train"], rows[rows["split"] == "test"]
    share = (test["time"] < train.groupby("user_id")["time"].max().reindex(test["user_id"]).array).mean()
    if not share > 0:
        return []
    return [
        f"this split is not by time: {share:.0%} of the test check-ins come before their user's last in train, so "
        "training sees their future"
    ]
