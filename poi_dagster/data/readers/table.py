"""A source's recognised columns, with a record of what was left out."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd

from poi_dagster.data.readers.cells import as_text
from poi_dagster.data.readers.checks import ROUNDED, as_id, id_fault
from poi_dagster.data.readers.dates import TimeRules
from poi_dagster.data.readers.layouts import Layout, simplified
from poi_dagster.data.readers.options import Options
from poi_dagster.errors import PoiError

LINES_PER_FILE = 10**10
"""In a folder, a row's index is its file's number times this, plus its line."""
GEOMETRIES = ("lat_lon", "lon_lat", "geometry")
"""The columns that hold a whole position. The first two also say the order of a pair of numbers."""
YES, NO = ("true", "t", "yes", "y", "x", "1", "1.0"), ("false", "f", "no", "n", "na", "", "0", "0.0")


@dataclass
class Table:
    name: str
    cells: pd.DataFrame
    """Text, but for times and positions that their source gave a type."""
    headers: dict[str, str]
    """The header of each recognised column, or its position where there is no header."""
    ignored: pd.DataFrame
    """The other columns' first rows, from which a message can list some."""
    options: Options
    layout: Layout
    unit: str
    notes: list[str]
    files: list[Path] = field(default_factory=list)
    rejected: dict[str, list[int]] = field(default_factory=dict)
    faults: int = 0

    @property
    def clock(self) -> str | None:
        """`UTC` or `local`, if the layout or the header says how to read times that carry no zone."""
        header = simplified(self.headers.get("time", "") + self.headers.get("date", ""))
        if self.layout.clock and (self.layout.clock != "local" or "offset" in header):
            return self.layout.clock
        return "local" if "local" in header else "UTC" if "utc" in header or "gmt" in header else None

    def column(self, name: str) -> pd.Series:
        if name not in self.cells:
            return pd.Series("", self.cells.index, dtype=object)
        return self.cells[name] if self.cells[name].dtype == object else as_text(self.cells[name])

    def flag(self, name: str) -> pd.Series:
        text = self.column(name).str.casefold()
        if len(unclear := text[~text.isin([*YES, *NO])]):
            raise self.error(unclear.index[0], f"{name} is '{unclear.iloc[0]}'; write true or false.")
        return text.isin(YES)

    def where(self, row: int) -> str:
        file, line = divmod(int(row), LINES_PER_FILE)
        return f"{self.unit} {line}" + (f" of {self.files[file].name}" if self.files else "")

    def lines(self, rows: Sequence[int]) -> str:
        more = [self.where(row) if self.files else str(row) for row in rows[1:5]]
        return ", ".join([self.where(rows[0]), *more, *(["..."] if rows[5:] else [])])

    def error(self, row: int | None, message: str) -> PoiError:
        """With no header, the layout is a guess, and may itself be the cause."""
        if self.layout.cells:
            used = ", ".join(f"{name}={position}" for name, position in self.headers.items())
            fix = self.options.advice(f"give positions with {self.options.naming(NAME='NUMBER')}", "add one")
            message += (
                f" With no header, it was taken for the {self.layout.name} layout ({used}); if not, {fix}."
            )
        return PoiError(f"{self.name}{'' if row is None else f', {self.where(row)}'}: {message}")

    def time_rules(self, years_ahead: int) -> TimeRules:
        own, option = self.options.time_format, self.options.format_option
        return TimeRules(
            self.error, self.where, own or self.options.borrowed_format, option, years_ahead, not own
        )

    def require(self, *names: str, hint: str = "") -> None:
        for name in (name for name in names if name not in self.cells):
            option = f"name it with {self.options.naming(**{name: 'HEADER'})}, or by its position"
            fix = self.options.advice(option, f"give it one with the header {name}")
            others = listed(self.ignored.columns)
            rest = f" (its other columns are {others}); {fix}" if others else "; add one"
            raise PoiError(f"{self.name} has no {name} column{rest}.{hint}")

    def reject(self, bad: pd.Series, cause: str, fault: bool = True) -> None:
        """A `fault` may mean that the table is being misread. Other rows say themselves that they do not count."""
        if (chosen := bad.reindex(self.cells.index, fill_value=False).to_numpy(bool)).any():
            self.rejected.setdefault(cause, []).extend(self.cells.index[chosen])
            self.faults += fault * int(chosen.sum())
            self.cells = self.cells[~chosen].copy()

    def clean_ids(self, name: str, known: Container[str] = (), each_once: bool = False) -> None:
        ids = self.cells[name].drop_duplicates()
        # A column with gaps is often saved as floats. Where other ids have fractions, `.0` is part of the id.
        # So it is in a list that names each once, and has both `14` and `14.0`.
        has_twins = each_once and ids.map(as_id).duplicated().any()
        if not known and (has_twins or ids.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").any()):
            # A spreadsheet that gave the positions decimal commas did the same to these.
            has_commas = any("," in str(cell) for cell in islice(self.cells.get("latitude", ()), 100))
            known = set(ids.str.replace(",", ".") if has_commas else ids)
        faults = ids.map(id_fault)
        if len(rounded := ids[faults == ROUNDED]):
            raise self.error(rounded.index[0], f"{name} '{rounded.iloc[0]}' {ROUNDED}; export it as text.")
        self.reject(self.cells[name] == "", f"no {name}", fault=False)
        for fault in faults.dropna().unique():
            self.reject(self.cells[name].isin(ids[faults == fault]), f"a {name} that {fault}")
        meant = {text: as_id(text, known) for text in ids[faults.isna()]}
        if merged := [f"'{text}' as '{to}'" for text, to in meant.items() if to != text and to in meant]:
            self.notes.append(f"some {name}s are written in two ways, so it read {listed(merged, 3)}")
        self.cells[name] = self.cells[name].map(meant).astype(object)

    def account(self, may_be_empty: bool = False) -> list[str]:
        """What the user should know about the reading. Refuses a table that is mostly bad rows."""
        causes = [f"{len(rows):,} with {cause} ({self.lines(rows)})" for cause, rows in self.rejected.items()]
        if self.faults > len(self.cells) or (causes and not len(self.cells) and not may_be_empty):
            fix = self._time_advice() if any("unreadable" in cause for cause in causes) else "fix them"
            raise self.error(None, f"most rows are unusable: {'; '.join(causes)}; {fix}.")
        notes = self.notes + [f"rows left out: {cause}" for cause in causes]
        return [f"{Path(self.name).name}: {note}" for note in notes]

    def _time_advice(self) -> str:
        fix = "write times as YYYY-MM-DD HH:MM"
        if given := self.options.time_format:
            return f"the format '{given}' does not fit them, so correct it, or {fix}"
        return fix + self.options.advice(
            f", or say how they are written with {self.options.format_option} FORMAT"
        )


def listed(words: Iterable[object], most: int = 30) -> str:
    every = list(map(str, words))
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if every[most:] else "")
