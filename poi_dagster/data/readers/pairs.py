"""A position that is two numbers in one cell, whose order has to be settled over the whole column."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.readers.table import Table

NUMBER = r"[+-]?\d+(?:\.\d*)?"
PAIR = re.compile(rf"([\[(]?)\s*({NUMBER})°?(?:\s*[,;]\s*|\s+)({NUMBER})°?(?:\s*,\s*{NUMBER})?\s*[\])]?")
SAMPLE = 500
CITY_KM, REMOTE_KM = 100, 50
"""How near another source's positions are in the same city, and how far from any town a position is unlikely."""


def is_longitude_first(table: Table, cells: pd.Series, others: Callable[[], pd.DataFrame]) -> bool:
    """The only order that is on the globe, or else the likelier one, with a note that says where that is."""
    pairs = list(filter(None, map(PAIR.fullmatch, cells.drop_duplicates().head(SAMPLE))))
    numbers = np.array([(float(pair[2]), float(pair[3])) for pair in pairs]).reshape(-1, 2)
    numbers = numbers[
        (abs(numbers).max(axis=1) <= 180) & (abs(numbers).min(axis=1) <= 90) & numbers.any(axis=1)
    ]
    orders = {False: numbers, True: numbers[:, ::-1]}
    orders = {
        first: points for first, points in orders.items() if 2 * (abs(points[:, 0]) <= 90).sum() > len(points)
    }
    if len(orders) < 2:
        return True in orders
    # Brackets are GeoJSON's, which has the longitude first. People and maps write the latitude first.
    usual = pairs[0][1] == "["
    towns = {first: _nearest_town(points) for first, points in orders.items()}
    city = others().drop_duplicates().head(SAMPLE).to_numpy()
    apart = {first: _km_to(city, points) for first, points in orders.items()}
    if min(apart.values()) < CITY_KM:
        first = min(usual, not usual, key=apart.__getitem__)
    else:
        km, other_km = towns[usual][1], towns[not usual][1]
        first = usual != (km > REMOTE_KM and km > 5 * other_km)
    table.notes.append(_note(table, first, towns[first][0]))
    return first


def _km_to(city: np.ndarray, points: np.ndarray) -> float:
    km = distance_km(to_points(*points.T)[:, None], to_points(*city.T))
    return float(np.median(km.min(axis=1, initial=np.inf)))


def _nearest_town(points: np.ndarray) -> tuple[dict[str, Any], float]:
    """The commonest nearest town, and how far it usually is to one."""
    import reverse_geocode  # slow to import

    towns = reverse_geocode.search(points)
    at = to_points(*np.array([(town["latitude"], town["longitude"]) for town in towns]).T)
    return max(towns, key=towns.count), float(np.median(distance_km(to_points(*points.T), at)))


def _note(table: Table, longitude_first: bool, town: dict[str, Any]) -> str:
    order, other = (
        ("longitude, latitude", "lat_lon") if longitude_first else ("latitude, longitude", "lon_lat")
    )
    header, options = table.headers["geometry"], table.options
    fix = options.advice(f"give {options.naming(**{other: header})}", f"call the column {other}")
    return f"'{header}' was read as {order}, which is near {town['city']}, {town['country']}; if that is wrong, {fix}"
