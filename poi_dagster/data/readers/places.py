"""What sources say about places: the `--places` table, lists of place ids, and the check-ins' own rows."""

from collections.abc import Callable, Container

import pandas as pd

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.opening_hours import OPENING_HOURS, SYNTAX, cleaned
from poi_dagster.data.place_fields import PLACE_FIELDS, commonest
from poi_dagster.data.privacy import MIN_PEOPLE, is_personal_id
from poi_dagster.data.readers.categories import category_of
from poi_dagster.data.readers.cells import per_value
from poi_dagster.data.readers.checks import km_too_far
from poi_dagster.data.readers.columns import UNEVEN, recognised
from poi_dagster.data.readers.layouts import PLACE_LAYOUTS, PLACE_LIST
from poi_dagster.data.readers.loading import read_grid, read_table
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.positions import ANY_POSITION, POSITION, read_positions
from poi_dagster.data.readers.sources import TableSource
from poi_dagster.data.readers.status import closed_and_private
from poi_dagster.data.readers.table import Table, listed
from poi_dagster.data.words import counted
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Reading

FOOTER = r"(?i)(?:grand )?(?:totals?|sum):?|```"


def read_places(
    source: TableSource, reading: Reading, nearby: Callable[[], pd.DataFrame | None] = lambda: None
) -> tuple[pd.DataFrame, list[str]]:
    """One row per place, indexed by its id, and what the user should know about the reading.

    `nearby` reads the check-ins' own positions, in case they have to settle the order of a pair of numbers.
    """
    table = read_table(source, PLACE_LIST, PLACE_LAYOUTS, Options(reading, "places"))
    table.require("poi_id")
    last = table.cells["poi_id"].tail(1)
    table.reject(last.str.fullmatch(FOOTER) & (table.column("name") == ""), "a footer", fault=False)
    table.clean_ids("poi_id", each_once=True)
    rows = _texts(table).join(read_positions(table, nearby=nearby))
    if (hours := _opening_hours(table)).any():
        rows[OPENING_HOURS] = hours
    known = commonest(rows.replace("", None), [*PLACE_FIELDS, *rows.filter([OPENING_HOURS])])
    known = known.join(closed_and_private(table).groupby(table.cells["poi_id"]).any())
    if repeats := len(table.cells) - len(known):
        table.notes.append(f"{repeats:,} rows repeat a place id; the commonest values are used")
    if 0 < len(lacking := known.index[known["latitude"].isna()]) < len(known):
        table.notes.append(
            f"places with no position count only if a check-in gives one: {listed(lacking, 3)}"
        )
    return known, table.account()


def read_place_ids(source: TableSource, known: Container[str] = ()) -> list[str]:
    """From a file with one id a line, or a table with a place id column. Each comes once, in order."""
    grid = read_grid(source, Options())
    table = recognised(grid, {"poi_id": PLACE_LIST["poi_id"]}, PLACE_LAYOUTS, Options())
    if "poi_id" not in table.cells and table.ignored.shape[1] <= 1:
        table = recognised(grid, {"poi_id": ()}, (), Options(Reading(columns={"poi_id": "1"}), "checkins"))
    if not len(table.cells):
        raise PoiError(f"{table.name} holds no place ids; write one a line.")
    table.require("poi_id")
    if uneven := table.rejected.get(UNEVEN):
        raise table.error(uneven[0], f"it has {UNEVEN}; put quotes around the id.")
    table.clean_ids("poi_id", known)
    return table.cells["poi_id"].unique().tolist()


def visited_places(table: Table, places: pd.DataFrame | None) -> pd.DataFrame:
    """Each check-in's user, place and its details. `places` beats the rows. Those with no position are left out."""
    options, ids = table.options, table.cells["poi_id"]
    if places is None and not {*ANY_POSITION} & {*table.cells}:
        naming = f", or name them with {options.naming(latitude='HEADER', longitude='HEADER')}"
        fix = f"give a table of them with --places FILE{naming if table.ignored.shape[1] else ''}"
        raise PoiError(f"{table.name} has no latitude and longitude; {fix}.")
    if table.layout.cells and ids.head(1000).str.fullmatch(r"-?\d{1,3}[.,]\d{3,}").mean() > 0.5:
        raise table.error(ids.index[0], f"the place id '{ids.iloc[0]}' looks like a coordinate.")
    rows = _texts(table).join(read_positions(table, places)).assign(user_id=table.column("user_id"))
    own = rows[POSITION].to_numpy().T
    if places is not None:
        known = places.reindex(ids).set_index(rows.index)
        for name in PLACE_FIELDS:
            rows[name] = known[name].where(known[name].notna(), rows[name]).astype(rows[name].dtype)
        if len(rows) and not ids.isin(places.index).any():
            table.notes.append("none of its place ids is among the known places")
    usual = commonest(rows, POSITION).loc[ids].set_index(rows.index).astype(float)
    km = pd.Series(km_too_far(*own, *usual.to_numpy().T), rows.index)
    far = km[km[km > 0].groupby(ids).idxmax()].sort_values(ascending=False).index
    if named := [
        f"'{ids[n]}' by {km[n]:,.0f} km ({table.where(n)})" for n in far if not is_personal_id(ids[n])
    ]:
        note = f"place ids with positions far apart: {listed(named, 3)}"
        table.notes.append(f"{note}; if one is two places, give each an id")
    if rows["latitude"].isna().any():
        rows[POSITION] = rows[POSITION].fillna(_borrowed_positions(rows, usual))
    if len(rows) and rows["latitude"].isna().all():
        where = "" if places is None else ", in its rows or among the known places"
        fix = "check the place ids, and that the positions are a latitude and a longitude in degrees"
        raise table.error(
            ids.index[0], f"neither '{ids.iloc[0]}' nor any other place has a position{where}; {fix}."
        )
    table.reject(rows["latitude"].isna(), "no position for the place")
    return rows.loc[table.cells.index]


def _borrowed_positions(rows: pd.DataFrame, usual: pd.DataFrame) -> pd.DataFrame:
    """The user's own for that id, else the one that the others agree on. An id may be each person's own home."""
    ids, points = rows["poi_id"], to_points(*rows[POSITION].to_numpy().T)
    km = distance_km(points, to_points(*usual.to_numpy().T))
    agreeing = rows["user_id"].where(km <= 0.1).groupby(ids).transform("nunique")
    is_shared = (~ids.isin(ids[km > 0.1]) | (agreeing >= MIN_PEOPLE)) & ~per_value(ids, is_personal_id, bool)
    return rows.groupby(["user_id", "poi_id"])[POSITION].transform("first").fillna(usual[is_shared])


def _opening_hours(table: Table) -> pd.Series:
    """OpenStreetMap itself has many that break its syntax, so one of those costs the place only its hours."""
    hours = per_value(table.column(OPENING_HOURS), cleaned)
    if faulty := hours.index[hours.isna()].tolist():
        table.notes.append(
            f"{counted(len(faulty), 'place')} with opening hours that cannot be read ({table.lines(faulty)}), "
            f"which are ignored; write them in {SYNTAX}"
        )
    return hours.fillna("")


def _texts(table: Table) -> pd.DataFrame:
    """Id, name, address and category of each row."""
    texts = {name: table.column(name) for name in ("poi_id", "name", "address")}
    category = per_value(table.column("category"), lambda text: category_of(text, table.layout.category))
    return pd.DataFrame(texts).assign(category=category)
