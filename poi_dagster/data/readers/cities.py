"""A table that holds several cities: which rows are each one's."""

import copy
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.readers.layouts import CHECKIN, CHECKIN_LAYOUTS
from poi_dagster.data.readers.loading import read_table
from poi_dagster.data.readers.options import Options
from poi_dagster.data.readers.positions import POSITION, read_positions
from poi_dagster.data.readers.sources import TableSource
from poi_dagster.data.readers.table import Table
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import Bounds, CityRows

CITY_KM = 60
"""A city's places are within this of its centre."""
LEAST_SHARE_OF_A_CITY, MOST_CITIES_NAMED = 0.05, 6


def city_name(value: str) -> str:
    """`New York` is the city `new-york`. A value with no letter or digit is in no city."""
    return re.sub(r"\W+", "-", value.lower()).strip("-_")[:63]


def whole_table(source: TableSource, options: Options, column: str | None) -> Table:
    """With `column`, its cells have a column `city`."""
    if column:
        options = copy.copy(options)
        options.columns = options.columns | {"city": column}
    try:
        return read_table(source, CHECKIN, CHECKIN_LAYOUTS, options)
    except PoiError as error:
        cause, is_about_city, rest = str(error).partition(" for city; ")
        if not is_about_city:
            raise
        raise PoiError(f"{cause}; {rest.partition('. Name')[0]}. Give one as city_column.") from None


def city_table(
    source: TableSource, options: Options, city: CityRows | None, places: pd.DataFrame | None
) -> Table:
    """The other cities' rows go before any is checked, so that a fault in one city stops no other."""
    table = whole_table(source, options, city.column if city else None)
    if city:
        table.cells = table.cells[is_in_city(city_keys(table, places), city)].copy()
        if table.cells.empty and not options.may_be_empty:
            where = (
                f"whose {city.column} is {city.name}" if city.column else f"within {list(city.bounds or ())}"
            )
            raise PoiError(f"{table.name} has no row {where}; check datasets.yaml.")
    return table


def city_keys(table: Table, places: pd.DataFrame | None) -> pd.DataFrame:
    """Each row's city if the table names it, and otherwise its position."""
    if "city" in table.cells:
        values = table.cells["city"]
        return (
            values.map({value: city_name(value) for value in values.unique()}).astype("category").to_frame()
        )
    table.require("poi_id")
    positions = read_positions(replace(table, notes=[]))
    known = [] if places is None else [places[POSITION].astype(float)]
    # A place is in one city, so a row that lacks its position, or is a little off, goes with the place's others.
    usual = pd.concat([*known, positions.groupby(table.cells["poi_id"]).median()]).dropna()
    return usual[~usual.index.duplicated()].reindex(table.cells["poi_id"]).set_index(table.cells.index)


def is_in_city(keys: pd.DataFrame, city: CityRows) -> pd.Series:
    return _is_within(keys, city.bounds) if city.bounds else keys["city"] == city.name


def city_places(places: pd.DataFrame, city: CityRows, checkins: pd.DataFrame) -> pd.DataFrame:
    """Of a table of places for all the cities, those within the bounds, or else around the city's check-ins."""
    positions = places[POSITION].astype(float)
    if city.bounds:
        is_near = _is_within(positions, city.bounds).to_numpy()
    else:
        centre = to_points(*checkins[POSITION].median())
        is_near = distance_km(to_points(*positions.to_numpy().T), centre) <= CITY_KM
    return places[is_near | places.index.isin(checkins["poi_id"])]


def several_cities_note(checkins: pd.DataFrame) -> list[str]:
    """Names the clusters of check-ins that lie far apart, if there are several, and each has people of its own."""
    if checkins.empty:
        return []
    rows = checkins.iloc[:: len(checkins) // 20_000 + 1]
    points, cluster = to_points(rows["latitude"], rows["longitude"]), np.full(len(rows), -1)
    cells = pd.Series(pd.MultiIndex.from_frame((rows[POSITION] * 4).round()).factorize()[0])
    centres: list[int] = []
    while len(centres) < MOST_CITIES_NAMED and (is_left := cluster < 0).any():
        centre = int(np.flatnonzero(is_left & (cells == cells[is_left].mode()[0]))[0])
        cluster[is_left & (distance_km(points, points[centre]) <= CITY_KM)] = len(centres)
        centres.append(centre)
    # One city's people may all travel, and that makes no second city.
    homes = pd.crosstab(rows["user_id"].to_numpy(), cluster).idxmax(axis=1) if centres[1:] else pd.Series()
    shares = rows["user_id"].map(homes).value_counts(normalize=True).drop(-1, errors="ignore")
    if len(shares := shares[shares >= LEAST_SHARE_OF_A_CITY]) < 2:
        return []
    import reverse_geocode

    towns = reverse_geocode.search(
        rows[POSITION].iloc[[centres[int(n)] for n in shares.index]].to_numpy(float)
    )
    named = ", ".join(f"{town['city']} ({share:.0%})" for town, share in zip(towns, shares, strict=True))
    return [
        f"These check-ins are of people in several cities, around {named}, and are trained on as one; to give each "
        "its own models, declare the table in datasets.yaml with city_column or bounds (see docs/datasets.md)"
    ]


def _is_within(positions: pd.DataFrame, bounds: Bounds) -> pd.Series:
    south, west, north, east = bounds
    from_west, from_east = positions["longitude"] >= west, positions["longitude"] <= east
    return positions["latitude"].between(south, north) & (
        from_west & from_east if west <= east else from_west | from_east
    )
