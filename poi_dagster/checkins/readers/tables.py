"""Any supported file as a grid of text cells, indexed by line number."""

import csv
import io
import json
import lzma
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.io.common import get_handle
from python_calamine import CalamineError, CalamineWorkbook

from poi_dagster.errors import PoiError

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 10_000_000
SEPARATORS = "\t,;|"
Line = tuple[int, list[str]]


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise PoiError(f"{path} is not a file that exists; check the path.")
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            data = bytearray()
            while len(data) <= MAX_BYTES and (block := opened.handle.read(1 << 24)):
                data += block
    except (OSError, EOFError, ValueError, ImportError, BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise PoiError(f"{path} cannot be read ({error}); unpack it or export it again.") from error
    if len(data) > MAX_BYTES:
        raise PoiError(
            f"{path} holds more than {MAX_BYTES >> 30} GiB, the limit; split it by city or by period."
        )
    return bytes(data)


def decode(data: bytes, path: Path) -> str:
    match = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    if match is None:
        raise PoiError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8.")
    return str(match).removeprefix("\ufeff")


def read_grid(path: Path) -> pd.DataFrame:
    """Every row that is not empty, the header and any title included. Cells past a row's end are null."""
    data = read_bytes(path)
    try:
        grid = _grid(_lines(data, path), path)
    except (pa.ArrowException, CalamineError) as error:
        raise PoiError(f"{path} is damaged ({str(error).splitlines()[0]}); export it again.") from error
    if grid.empty:
        raise PoiError(f"{path} is empty; export it again.")
    return grid


def _lines(data: bytes, path: Path) -> Iterator[Line]:
    if data.startswith(b"PAR1"):
        return _parquet_lines(data, path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _sheet_lines(data, path)
    text = decode(data, path)
    return _json_lines(text, path) if text[:1000].lstrip().startswith("{") else _delimited_lines(text, path)


def _grid(lines: Iterable[Line], path: Path) -> pd.DataFrame:
    # Ids, categories and positions repeat endlessly; one object for each keeps memory low.
    shared: dict[str, str] = {}
    numbers, rows = [], []
    for number, cells in lines:
        row = tuple([shared.setdefault(text, text) for text in map(str.strip, cells)])
        if any(row):
            numbers.append(number)
            rows.append(row)
            _refuse_past_limit(len(rows), path)
    return pd.DataFrame(rows, index=numbers, dtype=object)


def _refuse_past_limit(rows: int, path: Path) -> None:
    if rows > MAX_ROWS:
        raise PoiError(f"{path} has more than {MAX_ROWS:,} rows, the limit; split it by city or by period.")


def _delimited_lines(text: str, path: Path) -> Iterator[Line]:
    _refuse_past_limit(text.count("\n"), path)
    separator = _separator(text[:100_000])
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            # A quote that never closes would swallow the rows below it into one cell.
            if reader.line_num > number and _holds_rows(cells, separator):
                raise csv.Error("a quote is never closed")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise PoiError(f"{path}, line {number}: {error}; mend the quotes on that line.") from error


def _holds_rows(cells: list[str], separator: str) -> bool:
    later_lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(line.count(separator) >= max(2, len(cells) - 1) for line in later_lines)


def _separator(sample: str) -> str:
    """The separator that cuts the most lines into one same number of cells; the wider cut breaks ties."""

    def agreement(separator: str) -> tuple[int, int]:
        rows = islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), 200)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    return max(SEPARATORS, key=agreement)


def _json_lines(text: str, path: Path) -> Iterator[Line]:
    header: dict[str, None] = {}
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        try:
            # Numbers stay as written: a 19-digit id does not fit a float.
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        except json.JSONDecodeError as error:
            raise PoiError(
                f"{path}, line {number}: not JSON ({error.msg}); write one object a line."
            ) from error
        if not isinstance(record, dict):
            raise PoiError(f"{path}, line {number}: not a JSON object; write one object a line.")
        header.update(dict.fromkeys(record))
        records.append((number, record))
    yield 0, list(header)
    for number, record in records:
        yield number, [_cell(record.get(key)) for key in header]


def _parquet_lines(data: bytes, path: Path) -> Iterator[Line]:
    file = pq.ParquetFile(pa.BufferReader(data))
    _refuse_past_limit(file.metadata.num_rows, path)
    yield 0, file.schema_arrow.names
    batches = (
        zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in file.iter_batches()
    )
    for number, row in enumerate((row for batch in batches for row in batch), start=1):
        yield number, [_cell(value) for value in row]


def _sheet_lines(data: bytes, path: Path) -> Iterator[Line]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.width > 1]
    if len(sheets) > 1:
        names = ", ".join(sheet.name for sheet in sheets)
        raise PoiError(f"{path} has several sheets with tables ({names}); save the one you mean by itself.")
    for sheet in sheets:
        for number, row in enumerate(sheet.to_python(skip_empty_area=False), start=1):
            yield number, [_cell(value) for value in row]


def _cell(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        # Past 15 digits a spreadsheet has already lost some; the exponent lets the id check see that.
        return str(int(value)) if abs(value) < 1e15 else f"{value:.15E}"
    return value.hex() if isinstance(value, bytes) else str(value)
