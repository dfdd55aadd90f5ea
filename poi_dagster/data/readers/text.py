"""A file's bytes, unpacked and within the limits, and its text as UTF-8."""

import codecs
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile

from pandas.io.common import get_handle

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.layouts import FOLDER_LAYOUTS
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.sources import NOT_DATA
from poi_dagster.errors import PoiError

PARQUET, SPREADSHEET = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_START = re.compile(rb'(?:(?://|```).*\n)?\s*(?:\{\s*["}]|\[\s*(?:[{\]]|(?:"[^"]*"|\d+)\s*(?:,|\]\s*$)))')
JSON_LINES = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
# The detector uses the web's names, which stand for these wider sets of characters.
CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950", "utf-8-sig": "UTF-8"}
# A zip file with a password, or with a compression that Python lacks, raises a RuntimeError.
UNPACKING_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    ImportError,
    RuntimeError,
    BadZipFile,
    lzma.LZMAError,
    zlib.error,
)


def read_bytes(path: Path) -> bytes:
    check_size([path], path)
    return b"".join(_blocks(path))


def check_size(files: Iterable[Path], name: object) -> None:
    """Files are measured a block at a time, so that a source past a limit costs no memory."""
    size = rows = 0
    for file in files:
        for number, block in enumerate(_blocks(file)):
            if not number:
                count, allowance = _row_counter(block)
                rows -= allowance
            size, rows = size + len(block), rows + count(block)
            limits.check_rows(rows, name)
            limits.check_bytes(size, name)
        rows = max(rows, 0)


def _row_counter(start: bytes) -> tuple[Callable[[bytes], int], int]:
    """A function that counts the rows in a block of this file, and how many of them may be its header."""
    start = start.removeprefix(codecs.BOM_UTF8)
    if start.startswith((PARQUET, *SPREADSHEET)):
        return lambda block: 0, 0
    is_json = JSON_START.match(start) is not None
    if is_json and not JSON_LINES.match(start):
        # An array's records begin alike, however its lines are broken.
        first = re.search(rb'\[\s*(\{\s*"[^"]*")', start)
        record = re.compile(rb",\s*" + re.escape(first[1] if first else b"{"))
        return lambda block: len(record.findall(block)), -1
    return lambda block: max(block.count(b"\n"), block.count(b"\r")), 0 if is_json else limits.TOP_ROWS


def as_utf8(data: bytes, path: Path, options: Options) -> tuple[bytes, list[str]]:
    """The text with no byte-order mark, and a note unless it was UTF-8 already."""
    # The detector leaves byte-order marks and UTF-16 to its caller, and learns nothing from ASCII lines.
    found: str = json.detect_encoding(data)
    if found == "utf-8":
        import chardetng_py  # The install for serving lacks it.

        telling = islice((line for line in io.BytesIO(data) if not line.isascii()), 10_000)
        found = chardetng_py.detect(b"".join(telling), allow_utf8=True)
    found = CODECS.get(found, found)
    # One option serves all of a city's files, so it must not garble those that are in Unicode.
    is_unicode = found.lower().startswith("utf")
    encoding = found if is_unicode else options.encoding or found
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "" if is_unicode else options.advice(", or name its encoding with --encoding NAME")
        raise PoiError(f"{path}, line {line}: this is not {encoding} text; save it as UTF-8{fix}.") from error
    if "\0" in text:
        raise PoiError(f"{path} is not text, Parquet or a spreadsheet; export it again, as CSV.")
    notes = [] if encoding == "UTF-8" else [f"read as {encoding}"]
    if not is_unicode and not options.encoding and (example := re.search(r"[^\0-\x7f]\w{0,9}", text)):
        word = re.split(r"\W", text[max(0, example.start() - 9) : example.start()])[-1] + example[0]
        notes[0] += f", which gives {word!r}" + options.advice(" (if that is wrong, give --encoding NAME)")
    if is_unicode and options.encoding and options.column_option:
        notes.append(f"--encoding has no effect on this file, which is {encoding}")
    return text.encode(), notes


def _blocks(path: Path) -> Iterator[bytes]:
    if not path.is_file():
        raise PoiError(f"{path} is not a file that exists; check the path.")
    try:
        with _unpacked(path) as opened:
            while block := opened.read(1 << 24):
                yield block
    except UNPACKING_ERRORS as error:
        raise PoiError(f"{path} cannot be read ({error}); unpack it or export it again.") from error


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".zip":
        with ZipFile(path) as archive, archive.open(_member(archive, path)) as member:
            yield member
    else:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            yield opened.handle


def _member(archive: ZipFile, path: Path) -> str:
    """An archive's only file with data, or the one that is read of a feed such as GTFS."""
    files = [PurePosixPath(member.filename) for member in archive.infolist() if not member.is_dir()]
    files = [file for file in files if not any(map(NOT_DATA.match, file.parts))] or files
    wanted = {name for layout in FOLDER_LAYOUTS if len(layout) == 1 for name in layout.values()}
    files = [file for file in files if file.name in wanted] or files
    if len(files) != 1:
        raise PoiError(
            f"{path} holds {len(files):,} files with data; unpack it, and give the folder or one file."
        )
    return next(name for name in archive.namelist() if PurePosixPath(name) == files[0])
