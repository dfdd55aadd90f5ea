"""What sources say about places: the `--places` table, and lists of place ids."""

import re
from collections.abc import Container

import pandas as pd

from poi_dagster.checkins.place_fields import PLACE_FIELDS, commonest
from poi_dagster.errors import PoiError
from poi_dagster.readers.cells import per_value
from poi_dagster.readers.checks import as_id
from poi_dagster.readers.columns import recognised
from poi_dagster.readers.layouts import PLACE_LAYOUTS
from poi_dagster.readers.loading import read_grid, read_table
from poi_dagster.readers.options import NO_COLUMN, Options
from poi_dagster.readers.positions import read_positions
from poi_dagster.readers.sources import TableSource
from poi_dagster.readers.spellings import FLAGS, PLACE_LIST
from poi_dagster.readers.table import Table
from poi_dagster.settings.source import Reading

LISTED_CATEGORY = (
    re.compile(r"""\[\{.*?['"]name['"]: u?(['"])(.*?)\1[,;}]"""),
    re.compile(r"""\[u?(['"])(.*?)\1[,;\]\s]"""),
    re.compile(r"\[()(.*)\]$"),
)
"""A list that was saved as text: of records, as in Gowalla; of quoted labels; or with no quotes."""


def read_places(source: TableSource, reading: Reading) -> tuple[pd.DataFrame, list[str]]:
    """One row per place, indexed by its id, and what the user should know about the reading."""
    options = Options(
        columns=dict(reading.places_columns.items()),
        borrowed={
            name: header
            for name, header in reading.columns.items()
            if not header.isdecimal() and header != NO_COLUMN
        },
        encoding=reading.encoding,
        column_option="--places-column",
    )
    table = read_table(source, PLACE_LIST, PLACE_LAYOUTS, options, part="places")
    table.require("poi_id")
    # A list names each place once, so if it has both `14` and `14.0`, they are two.
    ids = set(table.cells["poi_id"])
    table.clean_ids("poi_id", ids if len(set(map(as_id, ids))) < len(ids) else ())
    places = place_fields(table).assign(poi_id=table.cells["poi_id"])
    known = commonest(places.replace("", None), PLACE_FIELDS)
    for name in FLAGS:
        known[name] = _flag(table, name).groupby(table.cells["poi_id"]).any()
    if repeats := len(places) - len(known):
        table.notes.append(f"{repeats:,} rows repeat a place id; the commonest values are used")
    if known["latitude"].notna().any() and len(lacking := known.index[known["latitude"].isna()]):
        table.notes.append(
            f"{len(lacking):,} places have no position, and count only if their check-ins give one "
            f"(the first is '{lacking[0]}')"
        )
    return known, table.account()


def read_place_ids(source: TableSource, known: Container[str] = ()) -> list[str]:
    """From a file with one id a line, or a table with a place id column. Each comes once, in order."""
    grid = read_grid(source, Options())
    table = recognised(grid, {"poi_id": PLACE_LIST["poi_id"]}, PLACE_LAYOUTS, Options())
    if "poi_id" not in table.cells and table.ignored.shape[1] <= 1:
        table = recognised(grid, {"poi_id": ()}, (), Options(columns={"poi_id": "1"}))
    if not len(table.cells):
        raise PoiError(f"{table.name} holds no place ids; write one a line.")
    table.require("poi_id")
    if uneven := [row for rows in table.rejected.values() for row in rows]:
        raise table.error(uneven[0], "it has more cells than there are columns; put quotes around the id.")
    table.clean_ids("poi_id", known)
    return table.cells["poi_id"].unique().tolist()


def place_fields(table: Table, known: pd.DataFrame | None = None) -> pd.DataFrame:
    """Name, category, address and position of each row. An unusable position is NaN."""
    texts = {
        "name": table.column("name"),
        "category": per_value(table.column("category"), lambda text: _label(text, table.layout.category)),
        "address": table.column("address"),
    }
    return pd.DataFrame(texts).join(read_positions(table, known))


def _flag(table: Table, name: str) -> pd.Series:
    if (
        name == "closed"
        and table.layout.closed
        and not re.search("(?i)^(is_?)?closed$", table.headers.get(name, ""))
    ):
        return table.column(name).str.fullmatch(table.layout.closed, case=False)
    return table.flag(name)


def _label(text: str, pattern: str | None) -> str:
    if in_list := next(filter(None, (form.match(text) for form in LISTED_CATEGORY)), None):
        text = in_list[2]
    return (label[1] if pattern and (label := re.match(pattern, text)) else text).strip()
