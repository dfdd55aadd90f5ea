"""Any source as one table of recognised columns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from poi_dagster.data.readers import limits
from poi_dagster.data.readers.cells import as_text
from poi_dagster.data.readers.columns import recognised
from poi_dagster.data.readers.databases import is_url, read_database, shown_name
from poi_dagster.data.readers.layouts import Layout, Spellings
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.sources import TableSource, folder_parts
from poi_dagster.data.readers.table import LINES_PER_FILE, Table
from poi_dagster.data.readers.tables import Grid, file_grid, frame_grid
from poi_dagster.data.readers.text import check_size
from poi_dagster.errors import PoiError

ESSENTIAL = {"user_id", "poi_id", "time", "start", "title"}


def read_table(
    source: TableSource, spellings: Spellings, layouts: Sequence[Layout], options: Options
) -> Table:
    """A folder's files go end to end. Of one that holds check-ins and places, the options pick either."""
    if parts := folder_parts(source):
        folder, tables, rows = Path(str(source)), {}, 0
        files = [file for file in parts if parts[file] == options.part] or list(parts)
        check_size(files, folder)
        for file in [file for file in files if file.stat().st_size] or files:
            tables[file] = recognised(_partition_grid(file, folder, options), spellings, layouts, options)
            rows += len(tables[file].cells)
            limits.check_rows(rows, folder)
        full = {file: table for file, table in tables.items() if _has_rows(table)}
        table = _end_to_end(folder, full or tables)
    else:
        table = recognised(read_grid(source, options), spellings, layouts, options)
        limits.check_rows(len(table.cells), table.name)
    if not _has_rows(table) and not options.may_be_empty:
        state = "has a header and no rows" if table.headers or table.ignored.shape[1] else "is empty"
        raise PoiError(f"{table.name} {state}; export it again.")
    return table


def _has_rows(table: Table) -> bool:
    """A month of Google's that has only journeys has the layout, and none of its columns."""
    return bool((len(table.cells) or table.rejected) and (table.headers or not table.layout.name))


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
    first, names = next(iter(tables.values())), [file.name for file in tables]
    whole = replace(first, name=str(folder), files=list(tables), headers={}, rejected={}, faults=0)
    for number, table in enumerate(tables.values()):
        if ESSENTIAL & (table.headers.keys() ^ first.headers.keys()) or table.clock != first.clock:
            raise PoiError(
                f"{table.name} has other columns ({', '.join(table.headers.values()) or 'none that is known'}) than "
                f"{names[0]} ({', '.join(first.headers.values())}); keep one kind of file in the folder."
            )
        table.cells.index += number * LINES_PER_FILE
        whole.headers |= table.headers
        whole.faults += table.faults
        for cause, lines in table.rejected.items():
            whole.rejected.setdefault(cause, []).extend(line + number * LINES_PER_FILE for line in lines)
    whole.cells = pd.concat([table.cells for table in tables.values()])
    # Files may differ in a column's type, or lack the column.
    whole.cells = whole.cells.apply(lambda cells: as_text(cells) if cells.dtype == object else cells)
    shown = f"{len(names):,}, {names[0]} to {names[-1]}" if names[4:] else ", ".join(names)
    whole.notes = [f"files read: {shown}"]
    for note in dict.fromkeys(note for table in tables.values() for note in table.notes):
        having = [file.name for file, table in tables.items() if note in table.notes]
        others = f" and {len(having) - 1:,} more" if having[1:] else ""
        whole.notes.append(note if len(having) == len(tables) else f"{having[0]}{others}: {note}")
    return whole
