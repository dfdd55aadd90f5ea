"""Latitudes and longitudes, from two columns or from one geometry."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from poi_dagster.data.readers.cells import per_value
from poi_dagster.data.readers.checks import looks_swapped
from poi_dagster.data.readers.layouts import simplified
from poi_dagster.data.readers.pairs import NUMBER, PAIR, is_longitude_first
from poi_dagster.data.readers.table import GEOMETRIES, Table
from poi_dagster.data.readers.zones import zones_at

POSITION = ["latitude", "longitude"]
ANY_POSITION = (*POSITION, *GEOMETRIES)
QUOTED_NUMBER = re.compile(rf"""["']\s*({NUMBER})\s*["']""")
QUOTED_COORDINATES = re.compile(r'("coordinates":\s*)"\[?([^"\]]*)\]?"')


def read_positions(
    table: Table, known: pd.DataFrame | None = None, nearby: Callable[[], pd.DataFrame | None] = lambda: None
) -> pd.DataFrame:
    """An unusable position is NaN. Columns that the user named are not suspected of a swap.

    `nearby` reads another source's positions, and is called only if the order of a pair is in doubt.
    """
    if "latitude" in table.cells or "longitude" in table.cells:
        table.require(*POSITION)
    positions = pd.DataFrame({name: _degrees(table, name) for name in POSITION})
    if name := next((name for name in GEOMETRIES if name in table.cells), None):
        is_lacking = ~_on_globe(positions) | (positions == 0).all(axis=1)
        cells = per_value(table.column(name)[is_lacking], _unquoted)
        points = _points(
            table, name, cells[cells != ""], lambda: _first_known(positions[~is_lacking], known, nearby)
        )
        positions.loc[points.index] = points
    positions[(positions == 0).all(axis=1)] = np.nan
    usable = _on_globe(positions)
    sample = positions.dropna().drop_duplicates().head(500)
    city = sample if known is None or known["latitude"].isna().all() else known[POSITION].astype(float)
    if (is_on_land := _share_on_land(sample) >= 0.5) or city is not sample:
        usable &= ~looks_swapped(positions["latitude"], positions["longitude"], city.median())
    is_named = {"latitude", *GEOMETRIES} & table.options.columns.keys()
    if not is_on_land and not is_named and _share_on_land(sample.set_axis(POSITION[::-1], axis=1)) >= 0.5:
        cause = f"latitude and longitude look swapped (latitude {sample['latitude'].iloc[0]})"
        raise table.error(sample.index[0], f"{cause}; {_unswapping(table)}.")
    columns = table.cells.filter(ANY_POSITION)[~usable]
    if bad := list(columns.index[(columns.notna() & (columns != "")).any(axis=1)]):
        note = f"{len(bad):,} positions are 0,0, swapped or not in degrees and were ignored"
        table.notes.append(f"{note} ({table.lines(bad)})")
    return positions.where(usable)


def _unquoted(text: str) -> str:
    """GeoJSON's coordinates are numbers, but a file that was made from a CSV often has them as text."""
    return QUOTED_NUMBER.sub(r"\1", QUOTED_COORDINATES.sub(r"\1[\2]", text))


def _first_known(
    own: pd.DataFrame, known: pd.DataFrame | None, nearby: Callable[[], pd.DataFrame | None]
) -> pd.DataFrame:
    others = own if len(own) else nearby() if known is None else known
    return own if others is None else others[POSITION].dropna().astype(float)


def _points(table: Table, name: str, cells: pd.Series, others: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    longitude_first = name == "lon_lat" or (name == "geometry" and is_longitude_first(table, cells, others))
    points = per_value(cells, lambda text: _point(text, longitude_first), complex).to_numpy()
    return pd.DataFrame({"latitude": points.imag, "longitude": points.real}, cells.index)


def _unswapping(table: Table) -> str:
    options, headers = table.options, table.headers
    if "latitude" not in headers:
        name = next(name for name in GEOMETRIES if name in headers)
        keep = f", or if they are right, say so with {options.naming(**{name: headers[name]})}"
        return f"write each point the other way round{options.advice(keep)}"
    swap = options.naming(latitude=headers["longitude"], longitude=headers["latitude"])
    return options.advice(f"settle it with {swap}, or the reverse if they are right", "swap the two headers")


def _degrees(table: Table, name: str) -> pd.Series:
    def degrees(cell: str) -> float:
        text = unicodedata.normalize("NFKC", cell).replace("−", "-")
        match = re.fullmatch(r"([+-]?\d*[.,]?\d+(?:[eE][+-]?\d+)?) ?°? ?([NSEW]?)", text)
        return float(match[1].replace(",", ".")) * (-1 if match[2] in ("S", "W") else 1) if match else np.nan

    cells = table.cells.get(name, table.column(name))
    numbers = per_value(cells, degrees, float) if cells.dtype == object else cells.astype(float)
    # A header such as `latitudeE7` says that the degrees are scaled up to whole numbers.
    scale = re.search(r"(?:lat|lon|lng|tude)e([5-7])$", simplified(table.headers.get(name, "")))
    return numbers.mask(numbers.abs() > 180, numbers / 10 ** int(scale[1])) if scale else numbers


def _point(text: str, longitude_first: bool) -> complex:
    """Longitude + latitude * i, from WKT, WKB in hex, GeoJSON or two numbers. An area gives its centre."""
    import shapely  # slow to import

    # A `geo:` address has the latitude first, by its standard.
    if pair := PAIR.fullmatch(text.removeprefix("geo:")):
        x, y = (pair[2], pair[3]) if longitude_first and not text.startswith("geo:") else (pair[3], pair[2])
        return complex(float(x), float(y))
    parse = {"{": shapely.from_geojson, "0": shapely.from_wkb}.get(text[:1], shapely.from_wkt)
    centre = shapely.centroid(parse(text.removeprefix("SRID=4326;"), on_invalid="ignore"))
    return complex(centre.x, centre.y) if centre else complex(np.nan, np.nan)


def _on_globe(positions: pd.DataFrame) -> pd.Series:
    return positions["latitude"].between(-90, 90) & positions["longitude"].between(-180, 180)


def _share_on_land(positions: pd.DataFrame) -> float:
    inhabited = positions[_on_globe(positions) & positions["latitude"].between(-60, 78)]
    return float((~zones_at(inhabited).str.startswith("Etc/")).sum() / max(len(positions), 1))
