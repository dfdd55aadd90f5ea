"""Any source as one table of recognised columns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from poi_dagster.errors import PoiError
from poi_dagster.readers import limits
from poi_dagster.readers.columns import recognised
from poi_dagster.readers.databases import is_url, read_database, shown_name
from poi_dagster.readers.folders import folder_parts
from poi_dagster.readers.layouts import Layout
from poi_dagster.readers.options import Options
from poi_dagster.readers.sources import TableSource
from poi_dagster.readers.spellings import Spellings
from poi_dagster.readers.table import LINES_PER_FILE, Table
from poi_dagster.readers.tables import Grid, file_grid, frame_grid
from poi_dagster.readers.text import check_size
from poi_dagster.readers.zones import stated_clock


def read_table(
    source: TableSource,
    spellings: Spellings,
    layouts: Sequence[Layout],
    options: Options,
    may_be_empty: bool = False,
    part: str = "checkins",
) -> Table:
    """A folder's files go end to end. In one that holds both, `part` picks its `checkins` or its `places`."""
    if folder := as_folder(source):
        parts = folder_parts(folder)
        files = [file for file in parts if parts[file] == part] or list(parts)
        check_size(files, folder)
        tables, rows = {}, 0
        for file in filter(lambda file: file.stat().st_size, files):
            tables[file] = recognised(_partition_grid(file, folder, options), spellings, layouts, options)
            rows += len(tables[file].cells)
            limits.check_rows(rows, folder)
        table = _end_to_end(folder, tables)
    else:
        table = recognised(read_grid(source, options), spellings, layouts, options)
        limits.check_rows(len(table.cells), table.name)
    if not len(table.cells) and not table.rejected and not may_be_empty:
        state = "has a header and no rows" if table.headers or table.ignored.shape[1] else "is empty"
        raise PoiError(f"{table.name} {state}; export it again.")
    return table


def as_folder(source: TableSource) -> Path | None:
    is_path = not isinstance(source, pd.DataFrame) and not is_url(source)
    return Path(str(source)) if is_path and Path(str(source)).is_dir() else None


def read_grid(source: TableSource, options: Options) -> Grid:
    if isinstance(source, pd.DataFrame):
        return frame_grid(source, "the DataFrame")
    if is_url(source):
        return frame_grid(read_database(str(source)), shown_name(str(source)))
    return file_grid(Path(source), options)


def _partition_grid(file: Path, folder: Path, options: Options) -> Grid:
    """Spark keeps the columns that it partitions by in folder names, as `name=value`."""
    grid = file_grid(file, options)
    pairs = [unquote(name).split("=", 1) for name in file.relative_to(folder).parts[:-1] if "=" in name]
    for name, value in pairs:
        if grid.top is None and name not in grid.cells:
            grid.cells[name] = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
    return grid


def _end_to_end(folder: Path, tables: dict[Path, Table]) -> Table:
    tables = {file: table for file, table in tables.items() if len(table.cells) or table.rejected}
    if not tables:
        raise PoiError(f"{folder} holds no rows; export it again.")
    first = next(iter(tables.values()))
    essential = {"user_id", "poi_id", "time", "start", "title"}
    for table in tables.values():
        if essential & (table.headers.keys() ^ first.headers.keys()) or stated_clock(table) != stated_clock(
            first
        ):
            raise PoiError(
                f"{table.name} has other columns ({', '.join(table.headers.values()) or 'none that is known'}) than "
                f"{Path(first.name).name} ({', '.join(first.headers.values())}); keep one kind of file in the folder."
            )
    headers = {name: header for table in tables.values() for name, header in table.headers.items()}
    columns = {}
    for name in headers:
        types = {str(table.cells[name].dtype) if name in table.cells else "" for table in tables.values()}
        pieces = [table.cells[name] if len(types) == 1 else table.column(name) for table in tables.values()]
        columns[name] = pd.concat(
            [piece.set_axis(piece.index + number * LINES_PER_FILE) for number, piece in enumerate(pieces)]
        )
    names = [file.name for file in tables]
    notes = [
        f"files read: {', '.join(names) if len(names) < 5 else f'{len(names):,}, {names[0]} to {names[-1]}'}"
    ]
    for note in dict.fromkeys(note for table in tables.values() for note in table.notes):
        having = [file.name for file, table in tables.items() if note in table.notes]
        others = f" and {len(having) - 1:,} more" if having[1:] else ""
        notes.append(note if len(having) == len(tables) else f"{having[0]}{others}: {note}")
    rejected = first.rejected.copy()
    for number, table in list(enumerate(tables.values()))[1:]:
        for cause, lines in table.rejected.items():
            rejected[cause] += [line + number * LINES_PER_FILE for line in lines]
    return replace(
        first,
        name=str(folder),
        cells=pd.DataFrame(columns),
        headers=headers,
        files=list(tables),
        rejected=rejected,
        faults=sum(table.faults for table in tables.values()),
        notes=notes,
    )
