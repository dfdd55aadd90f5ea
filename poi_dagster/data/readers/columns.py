"""Finds a grid's header, and which of its columns is which."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from poi_dagster.data.readers.cells import LISTS, NOT_A_NAME, as_text, item_texts
from poi_dagster.data.readers.contents import columns_by_content
from poi_dagster.data.readers.layouts import Layout, Spellings, simplified
from poi_dagster.data.readers.options import NO_COLUMN, Options
from poi_dagster.data.readers.table import GEOMETRIES, Table, listed
from poi_dagster.data.readers.tables import Grid
from poi_dagster.errors import PoiError

CLOCKS = ("time", "start", "date", "end_time", "end")
HOUR = r"(?:^|[ T])(\d\d?)(?:[:.]\d\d){0,2}$"
SAMPLE_ROWS = 5000
UNEVEN = "more cells than there are columns"
VAGUE = {"category": ("type",), "name": ("title", "station", "store", "shop", "stop", "venue", "place")}
"""Headers that may describe the row as well as its place."""


def recognised(grid: Grid, spellings: Spellings, layouts: Sequence[Layout], options: Options) -> Table:
    header, body, width = _header_and_body(grid, spellings, layouts, options)
    layout = next((layout for layout in layouts if _fits(layout, header, grid)), Layout())
    # A header that is empty or repeated is known by its position.
    labels = [text if text and header.count(text) == 1 else str(p) for p, text in enumerate(header, 1)]
    labels = labels or [str(p) for p in range(1, width + 1)]
    positions = _positions(
        replace(grid, cells=body), header or [""] * width, labels, spellings, layout, options
    )
    cells = pd.DataFrame({name: _cells(body.iloc[:, p], name) for name, p in positions.items()}, body.index)
    cells = cells[_holds_data(cells, body, {name: labels[p] for name, p in positions.items()})].copy()
    for name in VAGUE.keys() & positions.keys() - {*options.columns, *options.borrowed}:
        if simplified(labels[positions[name]]) in VAGUE[name] and _describes_rows(cells, name):
            del cells[name], positions[name]
    if "poi_id" not in cells and "name" in cells:
        # It may be all that tells places apart, so the refusal should list it among the candidates.
        del cells["name"], positions["name"]
    sample = body.loc[cells.index[:SAMPLE_ROWS]]
    unused = {p: as_text(sample.iloc[:, p]) for p in range(width) if p not in positions.values()}
    refused = {name for name, source in options.borrowed.items() if source == NO_COLUMN}
    for name, p in columns_by_content(unused, cells, spellings.keys() - {*options.columns, *refused}).items():
        cells[name], positions[name] = as_text(body.iloc[:, p]).loc[cells.index], p
        del unused[p]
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
        table.reject(as_text(spare) != "", UNEVEN)
    if layout.left_out and (kind := _position(layout.left_out[0], header)) is not None:
        table.reject(
            as_text(body.iloc[:, kind]).str.fullmatch(layout.left_out[1]), layout.left_out[2], fault=False
        )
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
    grid: Grid, header: list[str], labels: list[str], spellings: Spellings, layout: Layout, options: Options
) -> dict[str, int]:
    """The user's choices come first, then the layout's, then the spellings."""
    chosen: dict[str, int | None] = {}
    for column, source in options.columns.items():
        chosen[column] = _position(source, header)
        if chosen[column] is None and source != NO_COLUMN and header:
            raise PoiError(
                f"{grid.name} has no column '{source}' for {column}; its columns are {', '.join(labels)}. "
                f"Name one with {options.naming(**{column: 'HEADER'})}, or forget the choice with "
                f"{options.naming(**{column: ''})}"
            )

    def offer(sources: Mapping[str, Sequence[str]]) -> None:
        for column, texts in sources.items():
            found = [p for text in texts if (p := _position(text, header)) not in (None, *chosen.values())]
            if column in spellings and column not in chosen and (found or NO_COLUMN in texts):
                chosen[column] = next(iter(found), None)

    offer({column: str(sources).split() for column, sources in layout.columns.items()})
    for column, tiers in spellings.items():
        free = {p: simplified(text) for p, text in enumerate(header) if p not in chosen.values()}
        by_tier = [[p for p in free if free[p] in tier.split()] for tier in tiers]
        if column in VAGUE:
            # Flags and numbers are no category, but under our own header they are codes, if nothing is better.
            doubted = [
                p for tier in by_tier for p in tier if column == "category" or free[p] in VAGUE[column]
            ]
            nameless = [p for p in doubted if _is_nameless(grid.cells.iloc[:SAMPLE_ROWS, p])]
            by_tier = [[p for p in tier if p not in nameless] for tier in by_tier]
            by_tier.append([p for p in nameless if free[p] == column])
        matches = next(filter(None, by_tier), [])
        borrowed = options.borrowed.get(column, "")
        # The check-ins' positions may have been named because they are swapped, which this table's need not be.
        if borrowed and not (matches and column in ("latitude", "longitude")):
            offer({} if borrowed.isdecimal() and any(header) else {column: [borrowed]})
        if matches and column not in chosen:
            if len(matches) > 1:
                rivals = " and ".join(f"'{header[p]}' (column {p + 1})" for p in matches)
                fix = options.advice(f"choose with {options.naming(**{column: 'HEADER'})}", "keep one")
                raise PoiError(f"{grid.name}: {rivals} could each be {column}; {fix}.")
            chosen[column] = matches[0]
    found = {column: p for column, p in chosen.items() if p is not None}
    found = _with_one_geometry(grid.name, found, options)
    return dict(sorted(found.items(), key=lambda item: item[1]))


def _with_one_geometry(name: str, found: dict[str, int], options: Options) -> dict[str, int]:
    """What the user named is the only position. Otherwise a geometry may fill the gaps in two columns."""
    named = [column for column in GEOMETRIES if column in found and column in options.columns]
    if "lat_lon" in named and "lon_lat" in named:
        fix = f"forget one, as with {options.naming(lat_lon='')}"
        raise PoiError(f"{name} has a column named for lat_lon and one for lon_lat; {fix}")
    if named:
        kept = named[:1]
    else:
        kept = [column for column in GEOMETRIES if column in found][:1]
        if {"latitude", "longitude"} <= found.keys():
            kept = ["latitude", "longitude", *([] if "latitude" in options.columns else kept)]
    dropped = {"latitude", "longitude", *GEOMETRIES} - {*kept} if kept else set()
    return {column: p for column, p in found.items() if column not in dropped}


def _is_nameless(cells: pd.Series) -> bool:
    texts = set(as_text(cells)) - {""}
    return bool(texts) and all(map(NOT_A_NAME.fullmatch, texts))


def _position(source: str, header: list[str]) -> int | None:
    if source in header:
        return header.index(source)
    if source.isdecimal():
        return int(source) - 1 if 1 <= int(source) <= len(header) else None
    return next((p for p, text in enumerate(header) if text and simplified(text) == simplified(source)), None)


def _cells(cells: pd.Series, name: str) -> pd.Series:
    if name == "status" and cells.dtype == object:
        # Of any other list, the first item is enough.
        cells = cells.map(lambda cell: ", ".join(item_texts(cell)) if isinstance(cell, LISTS) else cell)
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


def _describes_rows(cells: pd.DataFrame, name: str) -> bool:
    """What describes places differs between them, and not within them."""
    if "poi_id" not in cells:
        return False
    kinds = cells[cells[name] != ""].groupby("poi_id")[name].agg(["nunique", "size", "first"])
    is_constant = kinds["first"].nunique() < 2 and (name == "category" or len(kinds) > 1)
    return is_constant or (kinds.loc[kinds["size"] > 1, "nunique"] > 1).mean() > 0.25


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
