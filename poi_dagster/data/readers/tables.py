"""Any supported file, or a DataFrame, as a grid of cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.cells import cell_text, flattened
from poi_dagster.data.readers.layouts import JSON_LISTS
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.text import JSON_LINES, JSON_START, PARQUET, SPREADSHEET, as_utf8, read_bytes
from poi_dagster.errors import PoiError

SEPARATORS = "\t,;|"
MARKUP = re.compile(rb"(?is)\s*(?:<[?!].*?>\s*)*<(gpx|kml|html)\b|\s*<\?(xml)")
RAW_POSITIONS = 'Raw positions must be made into visits first: see "Raw GPS" in docs/own-data.md.'
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
"""Left to itself, pandas makes floats of integers that have gaps, which rounds long ids."""


@dataclass
class Grid:
    name: str
    cells: pd.DataFrame
    """Indexed by line. Columns keep the types that their source gave them."""
    top: dict[int, list[str]] | None = None
    """The first rows by line, in a format whose header has to be found. Otherwise the columns are named."""
    notes: list[str] = field(default_factory=list)
    unit: str = "line"


def frame_grid(frame: pd.DataFrame, name: str) -> Grid:
    limits.check_rows(len(frame), name)
    if levels := [level for level in frame.index.names if level is not None and level not in frame]:
        frame = frame.reset_index(levels)
    return Grid(name, flattened(frame.set_axis(range(1, len(frame) + 1))), unit="row")


def file_grid(path: Path, options: Options) -> Grid:
    data = read_bytes(path)
    try:
        if data.startswith(PARQUET):
            return _parquet(data, path)
        if data.startswith(SPREADSHEET):
            return _spreadsheet(data, path)
    except (pa.ArrowException, CalamineError, OSError) as error:
        raise PoiError(f"{path} is damaged ({str(error).splitlines()[0]}); export it again.") from error
    data, notes = as_utf8(data, path, options)
    if markup := MARKUP.match(data[:1000]):
        kind = (markup[1] or markup[2]).decode().upper()
        raise PoiError(
            f"{path} is {kind}, which is not read; give CSV, JSON, Parquet or xlsx. {RAW_POSITIONS}"
        )
    grid = _json(data, path) if JSON_START.match(data) else _delimited(data, path)
    grid.notes = notes
    return grid


def _parquet(data: bytes, path: Path) -> Grid:
    file = pq.ParquetFile(pa.BufferReader(data))
    limits.check_rows(file.metadata.num_rows, path)
    frame = file.read().to_pandas(types_mapper=NULLABLE.get, integer_object_nulls=True)
    return frame_grid(frame, str(path))


def _spreadsheet(data: bytes, path: Path) -> Grid:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.width]
    tables = [sheet for sheet in sheets if sheet.width > 1] or sheets
    if len(tables) > 1:
        names = ", ".join(sheet.name for sheet in tables)
        raise PoiError(f"{path} has several sheets with tables ({names}); save the one you mean by itself.")
    # The library gives a cell at midnight as a bare date.
    rows = [
        [f"{cell} 00:00:00" if type(cell) is date else cell for cell in row]
        for sheet in tables
        for row in sheet.to_python(skip_empty_area=False)
    ]
    top = {line: list(map(cell_text, row)) for line, row in enumerate(rows[: limits.TOP_ROWS], 1)}
    return Grid(str(path), pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object), top, unit="row")


def _delimited(data: bytes, path: Path) -> Grid:
    sample = data[:100_000].decode(errors="ignore")
    separator = max(SEPARATORS, key=lambda separator: _agreement(_first_rows(sample, separator)))
    first_rows = _first_rows(sample, separator)
    # One column is spare, to catch the rows that have too many cells.
    width = max(map(len, first_rows), default=0) + 1
    try:
        cells = pd.read_csv(
            io.BytesIO(separator.join(map(str, range(width))).encode() + b"\n" + data),
            sep=separator,
            usecols=range(width),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        row = re.search(r"EOF inside string starting at row (\d+)", str(error))
        cause = f", line {row[1]}: a quote is never closed" if row else f" is not a table ({error})"
        raise PoiError(f"{path}{cause}; mend the quotes there.") from error
    cells.index = _line_numbers(cells, data, separator, path)
    top = zip(cells.index[: limits.TOP_ROWS], first_rows, strict=False)
    return Grid(str(path), cells, {line: [cell.strip() for cell in row] for line, row in top})


def _first_rows(sample: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    return list(islice(rows, 200))


def _agreement(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows are cut into one same number of cells. The wider cut breaks ties."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _line_numbers(cells: pd.DataFrame, data: bytes, separator: str, path: Path) -> pd.Index:
    lines = pd.Series(range(1, len(cells) + 1))
    if b'"' not in data or max(data.count(b"\n", 0, -1), data.count(b"\r", 0, -2)) < len(cells):
        return pd.Index(lines)
    breaks = pd.concat([column[column.str.contains("[\r\n]")] for _, column in cells.items()])
    added = breaks.str.count(r"\r\n?|\n").groupby(level=0).sum().reindex(lines.index, fill_value=0)
    lines += added.cumsum().shift(fill_value=0)
    # Two stray quotes would swallow the rows between them into one cell.
    for row, text in breaks.items():
        if any(line.count(separator) >= max(2, cells.shape[1] - 2) for line in text.splitlines()[1:]):
            raise PoiError(f"{path}, line {lines.loc[row]}: a quote is never closed; mend the quotes there.")
    return pd.Index(lines)


def _json(data: bytes, path: Path) -> Grid:
    records, parts = _json_records(data, path), []
    while batch := dict(islice(records, 100_000)):
        if odd := [line for line, record in batch.items() if not isinstance(record, dict)]:
            raise PoiError(f"{path}, record {odd[0]}: not a JSON object; write an object for each row.")
        # Objects keep a 19-digit id whole, which a float would not.
        rows = [_feature(record) if record.get("type") == "Feature" else record for record in batch.values()]
        parts.append(pd.DataFrame(rows, list(batch), dtype=object))
    return Grid(str(path), flattened(pd.concat(parts)) if parts else pd.DataFrame(), unit="record")


def _json_records(data: bytes, path: Path) -> Iterator[tuple[int, Any]]:
    """From JSON Lines, an array, or an object that wraps one, as GeoJSON and GBFS do."""
    number = 1
    try:
        if JSON_LINES.match(data):
            for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1):
                if line.strip():
                    yield number, json.loads(line.rstrip())
            return
        whole = json.loads(data)
    except json.JSONDecodeError as error:
        number += error.lineno - 1
        raise PoiError(f"{path}, line {number}: not JSON ({error.msg}); export it again.") from error
    if isinstance(whole, dict):
        lists = dict(_lists(whole))
        keys = [keys for name in JSON_LISTS for keys in lists if keys[-1] == name][:1] or list(lists)
        if keys[1:]:
            names = ", ".join(map(".".join, keys))
            raise PoiError(f"{path} holds several lists ({names}); save the one you mean by itself.")
        whole = lists[keys[0]] if keys else [whole]
    # An array of plain values is one column.
    yield from enumerate(({"id": item} if isinstance(item, str | int) else item for item in whole), 1)


def _lists(record: dict[str, Any], *keys: str) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Those that may hold the rows, at any depth, each with the keys that lead to it."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _lists(value, *keys, key)
        elif isinstance(value, list) and (key in JSON_LISTS or (value[1:] and isinstance(value[0], dict))):
            yield (*keys, key), value


def _feature(feature: dict[str, Any]) -> dict[str, Any]:
    own = {key: feature[key] for key in ("id", "geometry") if key in feature}
    return own | (feature.get("properties") or {})
