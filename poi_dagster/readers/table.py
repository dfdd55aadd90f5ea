"""A source's recognised columns, with a record of what was left out."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from poi_dagster.errors import PoiError
from poi_dagster.readers.cells import as_text, per_value
from poi_dagster.readers.checks import ROUNDED, as_id, id_fault
from poi_dagster.readers.dates import TimeRules
from poi_dagster.readers.layouts import Layout
from poi_dagster.readers.options import Options

LINES_PER_FILE = 10**10
"""In a folder, a row's index is its file's number times this, plus its line."""
YES, NO = ("true", "t", "yes", "y", "x", "1", "1.0"), ("false", "f", "no", "n", "na", "", "0", "0.0")


@dataclass
class Table:
    name: str
    cells: pd.DataFrame
    """Text, but for times and positions that their source gave a type."""
    headers: dict[str, str]
    """The header of each recognised column, or its position where there is no header."""
    ignored: pd.DataFrame
    """The other columns' first rows, from which a message can suggest one."""
    options: Options
    layout: Layout
    unit: str = "line"
    files: list[Path] = field(default_factory=list)
    """Of a folder."""
    rejected: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    faults: int = 0
    notes: list[str] = field(default_factory=list)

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

    def error(self, row: int, message: str) -> PoiError:
        return PoiError(f"{self.name}, {self.where(row)}: {message}")

    def time_rules(self, years_ahead: int) -> TimeRules:
        options = self.options
        time_format, is_borrowed = options.time_format or options.borrowed_format, not options.time_format
        return TimeRules(self.name, self.where, time_format, options.format_option, years_ahead, is_borrowed)

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.cells:
                others = (
                    f"its other columns are {listed(self.ignored.columns)}" if self.ignored.shape[1] else ""
                )
                mend = self.options.advice(
                    f"name it with {self.options.naming(**{name: 'HEADER'})}, or by its position",
                    f"give it one with the header {name}",
                )
                raise PoiError(
                    f"{self.name} has no {name} column ({others}); {mend}."
                    if others
                    else f"{self.name} has no {name} column; add one."
                )

    def reject(self, bad: pd.Series, cause: str, fault: bool = True) -> None:
        """A `fault` may mean that the table is being misread. Other rows say themselves that they do not count."""
        chosen = bad.reindex(self.cells.index, fill_value=False).to_numpy(bool)
        if chosen.any():
            self.rejected[cause] += self.cells.index[chosen].tolist()
            self.faults += fault * int(chosen.sum())
            self.cells = self.cells[~chosen].copy()

    def clean_ids(self, name: str, known: Container[str] = ()) -> None:
        ids = self.cells[name].drop_duplicates()
        # A column with gaps is often saved as floats. Where other ids have fractions, `.0` is part of the id.
        if not known and ids.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").any():
            known = set(ids)
        faults = ids.map(id_fault)
        if len(rounded := ids[faults == ROUNDED]):
            raise self.error(rounded.index[0], f"{name} '{rounded.iloc[0]}' {ROUNDED}; export it as text.")
        self.reject(self.cells[name] == "", f"no {name}", fault=False)
        for fault in faults.dropna().unique():
            self.reject(self.cells[name].isin(ids[faults == fault]), f"a {name} that {fault}")
        self.cells[name] = per_value(self.cells[name], lambda text: as_id(text, known))

    def account(self, may_be_empty: bool = False) -> list[str]:
        """What the user should know about the reading. Refuses a table that is mostly bad rows."""
        causes = {
            cause: f"{len(rows):,} with {cause} ({self.lines(rows)})" for cause, rows in self.rejected.items()
        }
        if self.faults > len(self.cells) or (causes and not len(self.cells) and not may_be_empty):
            mend = "mend them"
            if self.options.format_option and any("unreadable" in cause for cause in causes):
                mend += f", or say how the times are written with {self.options.format_option} FORMAT"
            raise PoiError(f"{self.name}: most rows are unusable: {'; '.join(causes.values())}; {mend}.")
        notes = self.notes + [f"rows left out: {cause}" for cause in causes.values()]
        return [f"{Path(self.name).name}: {note}" for note in notes]

    def lines(self, rows: list[int]) -> str:
        more = [self.where(row) if self.files else str(row) for row in rows[1:5]]
        return ", ".join([self.where(rows[0]), *more, *(["..."] if rows[5:] else [])])


def listed(headers: pd.Index) -> str:
    return ", ".join(headers[:30]) + (f" and {len(headers) - 30} more" if len(headers) > 30 else "")
