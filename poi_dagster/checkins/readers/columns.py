"""Finds a file's header, and which of its columns is which."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from poi_dagster.checkins.readers.tables import read_grid
from poi_dagster.errors import PoiError

# For each column, tiers of spellings (lower case, letters and digits only). An earlier tier wins.
Spellings = Mapping[str, tuple[str, ...]]
POSITION: Spellings = {
    "latitude": ("latitude lat poilatitude venuelatitude placelatitude venuelat poilat latitudedeg latdeg",),
    "longitude": (
        "longitude lon lng long poilongitude venuelongitude placelongitude venuelon venuelng poilon "
        "longitudedeg londeg",
    ),
}
PLACE: Spellings = {
    "poi_id": (
        "poiid venueid placeid locationid spotid locid businessid itemid storeid",
        "poi venue place location spot item",
    ),
    **POSITION,
    "category": (
        "category categoryname poicatname poicategory poicategoryname venuecategory venuecategoryname "
        "placecategory spotcategories categories catname",
        "type venuetype placetype poitype cat",
    ),
    "name": ("poiname venuename placename locationname spotname", "name"),
    "address": ("address streetaddress fulladdress addr", "street"),
}
CHECKIN: Spellings = {
    "user_id": (
        "userid uid customerid visitorid memberid personid",
        "user customer visitor username deviceid",
    ),
    "time": (
        "utctime timeutc utctimestamp timestamputc utcdatetime datetimeutc checkintimeutc",
        "time timestamp datetime checkintime checkedinat checkinat visitedat visittime eventtime ts epoch "
        "unixtime timestampms epochms",
        "createdat localtime localdatetime timelocal",
    ),
    "date": ("date checkindate visitdate localdate utcdate",),
    "utc_offset": (
        "utcoffset timezoneoffset tzoffset offset utcoffsetminutes timezoneoffsetinminutes",
        "timezone tz",
    ),
    "trajectory_id": ("trajectoryid pseudosessiontrajectoryid",),
    **PLACE,
}
FOURSQUARE_LAYOUT = ("user_id", "poi_id", None, "category", "latitude", "longitude", "utc_offset", "time")
SNAP_LAYOUT = ("user_id", "time", "latitude", "longitude", "poi_id")
ROWS_SEARCHED_FOR_HEADER = 50
ROUNDED_NUMBER = r"\d[.,]\d+[eE]\+?\d+|\d[eE]\+\d+"


@dataclass
class Table:
    """A file's recognised columns as text, with a record of the rows turned away."""

    path: Path
    cells: pd.DataFrame
    headers: dict[str, str]
    rejected: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)

    def column(self, name: str) -> pd.Series:
        return self.cells[name] if name in self.cells else pd.Series("", self.cells.index, dtype=object)

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.cells:
                found = ", ".join(self.headers.values()) or "none"
                raise PoiError(
                    f"{self.path} has no {name} column (recognised: {found}); "
                    f"rename it, or name it with --column {name}=HEADER or --column {name}=POSITION."
                )

    def reject(self, bad: pd.Series, cause: str) -> None:
        lines = self.cells.index[bad.reindex(self.cells.index, fill_value=False).to_numpy(bool)]
        if len(lines):
            self.rejected[cause] += lines.tolist()
            self.cells = self.cells.drop(lines)

    def check_ids(self, name: str) -> None:
        ids = self.cells[name].drop_duplicates()
        rounded = ids[ids.str.fullmatch(ROUNDED_NUMBER)]
        if len(rounded):
            raise PoiError(
                f"{self.path}, line {rounded.index[0]}: {name} '{rounded.iloc[0]}' was rounded by a "
                "spreadsheet; export that column as text."
            )
        self.reject(self.cells[name] == "", f"no {name}")

    def account(self) -> list[str]:
        """What the user should know about how the file was read. Refuses a file that is mostly bad rows."""
        causes = [
            f"{len(lines):,} with {cause} (line {', '.join(map(str, lines[:5]))}{', ...' if lines[5:] else ''})"
            for cause, lines in self.rejected.items()
        ]
        if sum(map(len, self.rejected.values())) > len(self.cells):
            raise PoiError(
                f"{self.path}: most rows are unusable: {'; '.join(causes)}; "
                "check the columns (--column) and the time format (--time-format)."
            )
        return [f"{self.path.name}: {note}" for note in self.notes + [f"rows left out: {c}" for c in causes]]


def read_table(
    path: Path,
    spellings: Spellings,
    named: Mapping[str, str],
    strict: bool = True,
    may_be_empty: bool = False,
) -> Table:
    """`named` is the user's `--column` choices. Unless `strict`, those that this file lacks are for another."""
    grid = read_grid(path)
    named = {name: source for name, source in named.items() if name in spellings}
    header_line = _header_line(grid, spellings, named)
    header = [] if header_line is None else grid.loc[[header_line]].iloc[0].dropna().tolist()
    body = grid if header_line is None else grid[grid.index > header_line]
    chosen = {}
    for name, source in named.items():
        position = _position(source, header, grid.shape[1] if strict else 0)
        if position is not None:
            chosen[name] = position
        elif strict:
            present = ", ".join(header) or f"1 to {grid.shape[1]}"
            raise PoiError(f"{path} has no column '{source}' for --column {name}; its columns are {present}.")
    if header:
        positions = _by_spelling(header, spellings, chosen, path) | chosen
    else:
        positions = {n: p for n, p in _by_layout(body).items() if p not in chosen.values()} | chosen
    if body.empty and not may_be_empty:
        raise PoiError(f"{path} has a header and no rows; export it again.")
    cells = pd.DataFrame(
        {name: body[position].fillna("") for name, position in positions.items()}, body.index
    )
    table = Table(
        path, cells, {n: header[p] if p < len(header) else f"column {p + 1}" for n, p in positions.items()}
    )
    width = len(header) or int(body.notna().sum(axis=1).mode()[0])
    table.reject((body.iloc[:, width:].fillna("") != "").any(axis=1), "more cells than there are columns")
    return table


def simplified(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.casefold())


def _header_line(grid: pd.DataFrame, spellings: Spellings, named: Mapping[str, str]) -> int | None:
    known = {word for tiers in spellings.values() for tier in tiers for word in tier.split()}
    known |= {simplified(source) for source in named.values() if not source.isdigit()}
    top = grid.head(ROWS_SEARCHED_FOR_HEADER).fillna("")
    matches = top.map(lambda cell: simplified(cell) in known).sum(axis=1)
    return int(matches.idxmax()) if matches.max() >= 2 else None


def _position(source: str, header: list[str], width: int) -> int | None:
    if source in header:
        return header.index(source)
    if source.isdecimal():
        return int(source) - 1 if 1 <= int(source) <= width else None
    return next((p for p, text in enumerate(header) if simplified(text) == simplified(source)), None)


def _by_spelling(
    header: list[str], spellings: Spellings, chosen: dict[str, int], path: Path
) -> dict[str, int]:
    free = {p: simplified(text) for p, text in enumerate(header) if p not in chosen.values()}
    positions = {}
    for name, tiers in spellings.items():
        if name in chosen:
            continue
        matches = next((m for tier in tiers if (m := [p for p in free if free[p] in tier.split()])), [])
        if len(matches) > 1:
            rivals = " and ".join(f"'{header[p]}' (column {p + 1})" for p in matches)
            raise PoiError(f"{path}: {rivals} could each be {name}; choose with --column {name}=POSITION.")
        if matches:
            positions[name] = matches[0]
    return positions


def _by_layout(body: pd.DataFrame) -> dict[str, int]:
    """The two public layouts that have no header, told by their width and the look of their times."""
    top = body.head(ROWS_SEARCHED_FOR_HEADER).replace("", None).dropna(axis=1, how="all").fillna("")
    for layout, look in ((FOURSQUARE_LAYOUT, r"\w{3} \w{3} \d\d \d"), (SNAP_LAYOUT, r"\d{4}-\d\d-\d\dT.*Z")):
        if list(top.columns) == list(range(len(layout))) and top[layout.index("time")].str.match(look).any():
            return {name: position for position, name in enumerate(layout) if name}
    return {}
