"""Check-ins, from any source, as one clean table."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from poi_dagster.data.readers import checks
from poi_dagster.data.readers.cells import per_value
from poi_dagster.data.readers.cities import city_table
from poi_dagster.data.readers.layouts import CHECKIN, CHECKIN_LAYOUTS, WORDS, simplified
from poi_dagster.data.readers.loading import read_table
from poi_dagster.data.readers.options import NO_COLUMN, Options
from poi_dagster.data.readers.places import visited_places
from poi_dagster.data.readers.positions import ANY_POSITION, read_positions
from poi_dagster.data.readers.sources import TableSource, folder_parts
from poi_dagster.data.readers.table import LINES_PER_FILE, Table, listed
from poi_dagster.data.readers.tables import RAW_POSITIONS
from poi_dagster.data.readers.times import has_clock, joined, read_stamps
from poi_dagster.data.readers.zones import settle_times
from poi_dagster.data.visits import seconds
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import CityRows, Reading

COLUMNS = ["user_id", "poi_id", "time", "local_time", "category", "latitude", "longitude", "name", "address"]
BARE_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?: 0?0:00(?::00)?)?"
LIKE_A_CLOCK = r"(?:.*[T ])?\d\d?:\d\d"
LIKE_A_DATE = r"\d+[-/.]\d+[-/.]\d|(?:19|20)\d{6}$|.*[A-Za-z]{3}.* \d{4}"
NOT_A_USER = re.compile(
    "^(?!.*user).*(?:city|country|state|region|postal|zip|categor|type|venue|place|poi|latit|longit|"
    "time|date|day|month|year|hour)"
)
"""A column with such a header describes a visit, and does not say who made it."""


class Checkins(NamedTuple):
    table: pd.DataFrame
    """Sorted by time. A ready-made split adds `split` and `trajectory_id`."""
    notes: list[str]
    """What the user should know: which columns were used, how times were read, and which rows were left out."""


def user_column(source: TableSource, reading: Reading) -> pd.Series:
    """Each row's user id as it would be read, by line or row number."""
    return _table(source, Options(reading, "checkins", may_be_empty=True)).cells["user_id"]


def numbered_checkins(source: TableSource, reading: Reading, places: pd.DataFrame | None) -> pd.DataFrame:
    """Each usable row as it would be read, by line or row number."""
    return _rows(_table(source, Options(reading, "checkins", may_be_empty=True)), places)


def own_positions(source: TableSource, reading: Reading) -> pd.DataFrame:
    """Each row's position, with no help from a table of places."""
    return read_positions(
        read_table(source, CHECKIN, CHECKIN_LAYOUTS, Options(reading, "checkins", may_be_empty=True))
    )


def read_checkins(source: TableSource, reading: Reading, places: pd.DataFrame | None = None) -> Checkins:
    """With `places`, a header is enough: a new app has no check-ins yet."""
    rows_of_city = getattr(reading, "rows", None)
    table = _table(
        source, Options(reading, "checkins", may_be_empty=places is not None), rows_of_city, places
    )
    rows = _rows(table, places)
    is_ahead = pd.Series(checks.is_ahead(seconds(rows["time"])), rows.index)
    table.reject(is_ahead, "a time more than a day ahead")
    rows = _in_time_order(rows.loc[table.cells.index])
    instants = seconds(rows["time"])
    if early := sorted(rows.index[checks.is_far_before(instants, checks.usual_start(instants))]):
        table.notes.append(
            f"{len(early):,} check-ins are far from all the others, over {checks.FAR_YEARS} years before them "
            f"({table.lines(early)}); they are kept, but check the clock that dated them"
        )
    if "train" in (parts := folder_parts(source)).values():
        splits = np.array([parts[file] for file in table.files], object)[rows.index // LINES_PER_FILE]
        rows = _with_validation(table, rows.assign(trajectory_id=table.column("trajectory_id"), split=splits))
    return Checkins(rows.reset_index(drop=True), table.account())


def read_history(source: TableSource, reading: Reading, places: pd.DataFrame | None) -> Checkins:
    """One person's check-ins. The user column is optional, and so is the position of a known place."""
    table = _history_table(source, reading)
    return Checkins(_in_time_order(_rows(table, places)).reset_index(drop=True), table.account())


def history_owner(source: TableSource, reading: Reading) -> str:
    """Their id, or an empty one if the history does not say."""
    return next(iter(_history_table(source, reading).column("user_id")), "")


def _history_table(source: TableSource, reading: Reading) -> Table:
    table = read_table(source, CHECKIN, CHECKIN_LAYOUTS, Options(reading, "history", may_be_empty=True))
    if not table.headers and not table.ignored.shape[1]:
        table.cells = table.cells.assign(poi_id="", time="")
    table.require(
        "date" if "date" in table.cells else "time", "poi_id", hint=" Each row needs a time and a place."
    )
    if not table.ignored.shape[1]:
        table.notes = [note for note in table.notes if "columns used" not in note]
    if "user_id" in table.cells:
        table.clean_ids("user_id")
    if table.column("user_id").nunique() > 1:
        raise PoiError(f"{table.name} holds several users; a history is one person's check-ins.")
    return table


def _table(
    source: TableSource, options: Options, city: CityRows | None = None, places: pd.DataFrame | None = None
) -> Table:
    table = city_table(source, options, city, places)
    table.require("poi_id", hint=f" {RAW_POSITIONS}" if {*ANY_POSITION} & {*table.cells} else "")
    table.require("date" if "date" in table.cells else "time")
    if "user_id" not in table.cells:
        # Many people must not become one because their column has an unknown header. Nor can we tell it from a price.
        candidates = [
            f"{header} ({text.nunique():,} distinct values)"
            for header, text in table.ignored.items()
            if 1 < text.nunique() < len(text)
            and (text != "").mean() > 0.5
            and not NOT_A_USER.search(simplified(str(header)))
        ]
        if candidates and "user_id" not in {*options.columns, *table.layout.columns}:
            raise PoiError(
                f"{table.name} has no user_id column. By its first {len(table.ignored):,} rows, it may be one of "
                f"{listed(candidates)}. Name the one that says who the person is with "
                f"{options.naming(user_id='HEADER')}, or if all rows are one person's, give "
                f"{options.naming(user_id=NO_COLUMN)}."
            )
        table.cells["user_id"] = "me"
        table.notes.append("it has no user column, so it is one person's, whose id is 'me'")
    table.clean_ids("user_id")
    return table


def _rows(table: Table, places: pd.DataFrame | None) -> pd.DataFrame:
    table.clean_ids("poi_id", () if places is None else set(places.index))
    stamps = _stamps(table)
    rows = visited_places(table, places)
    table.account()
    times = settle_times(table, stamps.loc[rows.index], rows)
    if _is_all_midnight(times["local_time"]):
        raise _half_a_time(table, "time")
    rows = rows.join(times)[COLUMNS]
    if "event" in table.cells:
        table.reject(_ends_visit(table.column("event"), rows), "the end of a visit", fault=False)
    return rows.loc[table.cells.index] if len(table.cells) < len(rows) else rows


def _ends_visit(events: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """In a geofence's log, people leave where they were. A tap out of a train is an arrival somewhere else."""
    leaves = per_value(events, lambda text: bool(WORDS["leaving"].fullmatch(simplified(text))), bool)
    rows = _in_time_order(rows)
    before = rows.groupby("user_id")["poi_id"].shift()[leaves].dropna()
    return leaves & ((before == rows["poi_id"][before.index]).mean() >= 0.5)


def _in_time_order(rows: pd.DataFrame) -> pd.DataFrame:
    """A user's rows of one moment keep the source's order, which is reversed if that runs newest first."""
    ordered = rows.sort_values("time", kind="stable")
    tied = ordered.loc[ordered["time"].duplicated(keep=False), ["user_id", "time"]]
    if (tied := tied[tied.duplicated(keep=False)]).empty:
        return ordered
    steps = pd.Series(seconds(rows["time"]), rows.index).groupby(rows["user_id"]).diff()
    if (steps < 0).sum() <= 9 * (steps > 0).sum():
        return ordered
    lines, key = ordered.index.to_series(), ["time", "user_id"]
    lines.loc[tied.sort_values(key).index] = tied[::-1].sort_values(key).index.to_numpy()
    return rows.loc[lines.to_numpy()]


def _stamps(table: Table) -> pd.DataFrame:
    cells = table.cells["time" if "time" in table.cells else "date"]
    if "time" in table.cells and "date" in table.cells:
        cells = joined(table.column("date"), table.column("time"))
    is_day = pd.Series(False, cells.index)
    if cells.dtype == object:
        is_day, sample = ~has_clock(cells) & (cells != ""), cells[cells != ""].head(1000)
        # This comes first, since no order of day and month would make such a table usable.
        if len(sample) > 1 and sample.str.fullmatch(BARE_DAY).all():
            raise _half_a_time(table, "time")
        if sample.str.fullmatch(r"(?i)\d\d?:[\d:.]+ ?(?:[ap]\.? ?m\.?)?").mean() > 0.5:
            raise _half_a_time(table, "date")
    stamps = read_stamps(cells, table.time_rules(years_ahead=1), table.notes)
    wall = stamps["wall"].dropna()
    is_day &= stamps["wall"] == stamps["wall"].dt.normalize()
    if _is_all_midnight(wall) or is_day.sum() > len(wall) / 2:
        raise _half_a_time(table, "time")
    table.reject(stamps["is_placeholder"], "a placeholder for a date", fault=False)
    table.reject(stamps["wall"].isna(), "an unreadable time")
    table.reject(is_day, "a day but no time")
    return stamps


def _is_all_midnight(times: pd.Series) -> bool:
    return len(times) > 1 and bool((times == times.dt.normalize()).all())


def _half_a_time(table: Table, lacking: str) -> PoiError:
    """The table lacks its `time` of day or its `date`. Another column is advised only if no rival fits as well."""
    has, looks = ("date", LIKE_A_CLOCK) if lacking == "time" else ("time", LIKE_A_DATE)
    alone = "no time of day, and days" if lacking == "time" else "no date, and times of day"
    header, fix = table.headers.get(has) or table.headers[lacking], f"export the {lacking}s as well"
    if fits := [str(name) for name, text in table.ignored.items() if text.str.match(looks).mean() > 0.5]:
        naming = {} if has in table.headers else {has: header}
        option = table.options.naming(**naming, **{lacking: "HEADER" if fits[1:] else fits[0]})
        fix = f"if {' or '.join(fits)} has the {lacking}s, give {option}"
        fix = table.options.advice(fix, "call the two columns date and time")
    return table.error(None, f"'{header}' has {alone} alone are not enough to order visits; {fix}.")


def _with_validation(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """A split with no validation file gives it a ninth of train, as in a split of 80, 10 and 10."""
    train, test = rows[rows["split"] == "train"], rows[rows["split"] == "test"]
    if len(train) + len(test) == len(rows):
        rows.loc[(end := train.index[len(train) * 8 // 9 :]), "split"] = "validation"
        table.notes.append(
            f"it has no validation file, so the last {len(end):,} check-ins of train are validation"
        )
    last = train.groupby("user_id")["time"].max().reindex(test["user_id"])
    if (share := (test["time"] < last.array).mean()) > 0:
        table.notes.append(
            f"this split is not by time: {share:.0%} of the test check-ins come before their user's last in train, so "
            "training sees their future"
        )
    return rows
