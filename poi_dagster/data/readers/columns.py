"""Finds a grid's header, and which of its columns is which."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from poi_dagster.data.readers.cells import as_text
from poi_dagster.data.readers.layouts import Layout, Spellings, simplified
from poi_dagster.data.readers.options import NO_COLUMN, Options
from poi_dagster.data.readers.table import Table, listed
from poi_dagster.data.readers.tables import Grid
from poi_dagster.errors import PoiError

CLOCKS = ("time", "start", "date", "end_time", "end")
HOUR = r"(?:^|[ T])(\d\d?)(?:[:.]\d\d){0,2}$"
SAMPLE_ROWS = 5000


def recognised(grid: Grid, spellings: Spellings, layouts: Sequence[Layout], options: Options) -> Table:
    header, body, width = _header_and_body(grid, spellings, layouts, options)
    layout = next((layout for layout in layouts if _fits(layout, header, grid)), Layout())
    # A header that is empty or repeated is known by its position.
    labels = [text if text and header.count(text) == 1 else str(p) for p, text in enumerate(header, 1)]
    labels = labels or [str(p) for p in range(1, width + 1)]
    positions = _positions(grid.name, header or [""] * width, labels, spellings, layout, options)
    cells = pd.DataFrame({name: _cells(body.iloc[:, p], name) for name, p in positions.items()}, body.index)
    cells = cells[_holds_data(cells, body, {name: labels[p] for name, p in positions.items()})].copy()
    is_guess = "category" in positions and "category" not in {*options.columns, *options.borrowed}
    if is_guess and simplified(labels[positions["category"]]) == "type" and _says_kind_of_record(cells):
        del cells["category"], positions["category"]
    sample = body.loc[cells.index[:SAMPLE_ROWS]]
    unused = {p: as_text(sample.iloc[:, p]) for p in range(width) if p not in positions.values()}
    halves = _join_am_pm(cells, body, positions, unused)
    shown = [p for p, text in unused.items() if p not in halves and (text.any() or not labels[p].isdecimal())]
    ignored = pd.DataFrame({labels[p]: unused[p] for p in shown})
    headers = {name: labels[p] for name, p in positions.items()}
    used = [name if label == name else f"{label} as {name}" for name, label in headers.items()]
    used += [f"{labels[p]} as AM or PM" for p in halves]
    note = f"{layout.name} layout; " * bool(layout.name) + f"columns used: {', '.join(used)}"
    notes = [*grid.notes, f"{note}; ignored: {listed(ignored.columns) or 'none'}"]
    table = Table(grid.name, cells, headers, ignored, options, layout, grid.unit, notes)
    for _, spare in body.iloc[:, width:].items():
        table.reject(as_text(spare) != "", "more cells than there are columns")
    return table


def _header_and_body(
    grid: Grid, spellings: Spellings, layouts: Sequence[Layout], options: Options
) -> tuple[list[str], pd.DataFrame, int]:
    if grid.top is None:
        return list(grid.cells.columns), grid.cells, grid.cells.shape[1]
    top = {line: row for line, row in grid.top.items() if any(row)}
    if not top:
        return [], grid.cells.iloc[:0, :0], 0
    known = {word for tiers in spellings.values() for tier in tiers for word in tier.split()}
    known |= {simplified(word) for layout in layouts for word in re.findall("[^ |]+", layout.headers)}
    named = (*options.columns.values(), *options.borrowed.values())
    known |= {simplified(source) for source in named if not source.isdecimal()}
    matches = {line: len(known & set(map(simplified, row))) for line, row in top.items()}
    line = max(matches, key=matches.__getitem__)
    width = Counter(map(len, top.values())).most_common(1)[0][0]
    if matches[line] < 2:
        # With little to go by, a header is a first full row that has no numbers above rows that have some.
        is_list = not any(any(row[1:]) for row in top.values() if len(row) == width)
        line = next(line for line, row in top.items() if len(row) == width and (any(row[1:]) or is_list))
        has_digits = [any(re.search(r"\d", cell) for cell in row) for at, row in top.items() if at >= line]
        if has_digits[0] or not (matches[line] or (width > 1 and any(has_digits))):
            return [], grid.cells, width
    return top[line], grid.cells[grid.cells.index > line], len(top[line])


def _fits(layout: Layout, header: list[str], grid: Grid) -> bool:
    if header:
        present, wanted = {*map(simplified, header)}, layout.headers.split()
        return bool(wanted) and all(present & {*map(simplified, either.split("|"))} for either in wanted)
    width = len(layout.cells)
    return width > 0 and any(
        len(row) >= width and not any(row[width:]) and all(map(re.fullmatch, layout.cells, row))
        for row in (grid.top or {}).values()
    )


def _positions(
    name: str, header: list[str], labels: list[str], spellings: Spellings, layout: Layout, options: Options
) -> dict[str, int]:
    """The user's choices come first, then the layout's, then the spellings."""
    chosen: dict[str, int | None] = {}
    for column, source in options.columns.items():
        chosen[column] = _position(source, header)
        if chosen[column] is None and source != NO_COLUMN and header:
            raise PoiError(
                f"{name} has no column '{source}' for {column}; its columns are {', '.join(labels)}. Name one with "
                f"{options.naming(**{column: 'HEADER'})}, or forget the choice with {options.naming(**{column: ''})}"
            )

    def offer(sources: Mapping[str, Sequence[str]]) -> None:
        for column, texts in sources.items():
            found = [p for text in texts if (p := _position(text, header)) not in (None, *chosen.values())]
            if column in spellings and column not in chosen and (found or NO_COLUMN in texts):
                chosen[column] = next(iter(found), None)

    offer({column: str(sources).split() for column, sources in layout.columns.items()})
    for column, tiers in spellings.items():
        free = {p: simplified(text) for p, text in enumerate(header) if p not in chosen.values()}
        matches = next((m for tier in tiers if (m := [p for p in free if free[p] in tier.split()])), [])
        borrowed = options.borrowed.get(column, "")
        # The check-ins' positions may have been named because they are swapped, which this table's need not be.
        if borrowed and not (matches and column in ("latitude", "longitude")):
            offer({} if borrowed.isdecimal() and any(header) else {column: [borrowed]})
        if matches and column not in chosen:
            if len(matches) > 1:
                rivals = " and ".join(f"'{header[p]}' (column {p + 1})" for p in matches)
                fix = options.advice(f"choose with {options.naming(**{column: 'HEADER'})}", "keep one")
                raise PoiError(f"{name}: {rivals} could each be {column}; {fix}.")
            chosen[column] = matches[0]
    found = {column: p for column, p in chosen.items() if p is not None}
    if "geometry" in options.columns and "geometry" in found:
        found = {column: p for column, p in found.items() if column not in ("latitude", "longitude")}
    elif "latitude" in found and "longitude" in found:
        found.pop("geometry", None)
    return dict(sorted(found.items(), key=lambda item: item[1]))


def _position(source: str, header: list[str]) -> int | None:
    if source in header:
        return header.index(source)
    if source.isdecimal():
        return int(source) - 1 if 1 <= int(source) <= len(header) else None
    return next((p for p, text in enumerate(header) if text and simplified(text) == simplified(source)), None)


def _cells(cells: pd.Series, name: str) -> pd.Series:
    is_number, is_time = pd.api.types.is_numeric_dtype(cells), pd.api.types.is_datetime64_any_dtype(cells)
    keeps_type = is_number if name in ("latitude", "longitude") else name == "time" and (is_number or is_time)
    return cells if keeps_type else as_text(cells)


def _holds_data(cells: pd.DataFrame, body: pd.DataFrame, headers: dict[str, str]) -> pd.Series:
    """False for empty rows, and for the header where files that were joined repeat it."""
    text = cells.select_dtypes(object)
    if not text.shape[1]:
        return pd.Series(True, cells.index)
    first = str(text.columns[0])
    suspects = text[text[first].isin(["", headers[first]])]
    is_empty = pd.Series(True, suspects.index)
    for _, column in body.loc[suspects.index].items():
        is_empty &= as_text(column) == ""
    is_header = suspects.eq([headers[name] for name in text.columns]).all(axis=1) & (text.shape[1] > 1)
    return ~(is_empty | is_header).reindex(cells.index, fill_value=False)


def _says_kind_of_record(cells: pd.DataFrame) -> bool:
    """A column called `type` is a category only if it differs between places, and not within them."""
    if "poi_id" not in cells:
        return False
    kinds = cells[cells["category"] != ""].groupby("poi_id")["category"].agg(["nunique", "size", "first"])
    return kinds["first"].nunique() < 2 or (kinds.loc[kinds["size"] > 1, "nunique"] > 1).mean() > 0.25


def _join_am_pm(
    cells: pd.DataFrame, body: pd.DataFrame, positions: dict[str, int], unused: dict[int, pd.Series]
) -> list[int]:
    """Adds each column of AM and PM to the nearest 12-hour clock, and returns the positions of those added."""
    joined = []
    for half, words in unused.items():
        if not words.any() or not words.str.fullmatch(r"(?i)(?:[ap]\.? ?m\.?)?").all():
            continue
        texts = {name: cells[name] for name in CLOCKS if name in cells and cells[name].dtype == object}
        hours = {name: text.str.extract(HOUR)[0].dropna().astype(int) for name, text in texts.items()}
        clocks = [name for name in hours if len(hours[name]) and hours[name].between(1, 12).all()]
        if clocks:
            name = min(clocks, key=lambda name: abs(half - positions[name] - 0.5))
            text = cells[name] + " " + as_text(body.iloc[:, half]).loc[cells.index]
            cells[name] = text.str.strip().where(cells[name] != "", "")
            joined.append(half)
    return joined
