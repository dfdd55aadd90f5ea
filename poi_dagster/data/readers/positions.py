"""Latitudes and longitudes, from two columns or from one geometry."""

import re
import unicodedata

import numpy as np
import pandas as pd

from poi_dagster.data.readers.cells import per_value
from poi_dagster.data.readers.checks import looks_swapped
from poi_dagster.data.readers.layouts import simplified
from poi_dagster.data.readers.table import Table
from poi_dagster.data.readers.zones import zones_at

POSITION = ["latitude", "longitude"]
PAIR = re.compile(r"(?:geo:)?([\[(]?) *(-?[\d.]+)°? *, *(-?[\d.]+)°?(?: *, *-?[\d.]+)? *[\])]?")


def read_positions(table: Table, known: pd.DataFrame | None = None) -> pd.DataFrame:
    """An unusable position is NaN. Columns that the user named are not suspected of a swap."""
    if "geometry" in table.cells:
        points = per_value(table.cells["geometry"], _point, complex).to_numpy()
        positions = pd.DataFrame({"latitude": points.imag, "longitude": points.real}, table.cells.index)
    else:
        if "latitude" in table.cells or "longitude" in table.cells:
            table.require(*POSITION)
        positions = pd.DataFrame({name: _degrees(table, name) for name in POSITION})
    positions[(positions == 0).all(axis=1)] = np.nan
    usable = _on_globe(positions)
    sample = positions.dropna().drop_duplicates().head(500)
    city = sample if known is None or known["latitude"].isna().all() else known[POSITION].astype(float)
    if (is_on_land := _share_on_land(sample) >= 0.5) or city is not sample:
        usable &= ~looks_swapped(positions["latitude"], positions["longitude"], city.median())
    is_named = {"latitude", "geometry"} & table.options.columns.keys()
    if not is_on_land and not is_named and _share_on_land(sample.set_axis(POSITION[::-1], axis=1)) >= 0.5:
        cause = f"latitude and longitude look swapped (latitude {sample['latitude'].iloc[0]})"
        raise table.error(sample.index[0], f"{cause}; {_unswapping(table)}.")
    columns = table.cells.loc[~usable, table.cells.columns.intersection([*POSITION, "geometry"])]
    if bad := list(columns.index[(columns.notna() & (columns != "")).any(axis=1)]):
        note = f"{len(bad):,} positions are 0,0, swapped or not in degrees and were ignored"
        table.notes.append(f"{note} ({table.lines(bad)})")
    return positions.where(usable)


def _unswapping(table: Table) -> str:
    options, headers = table.options, table.headers
    if "geometry" in headers:
        keep = f", or if they are right, say so with {options.naming(geometry=headers['geometry'])}"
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


def _point(text: str) -> complex:
    """Longitude + latitude * i, from WKT, WKB in hex, GeoJSON or two numbers. An area gives its centre."""
    import shapely  # slow to import

    if pair := PAIR.fullmatch(text):
        # Brackets are GeoJSON's, which has the longitude first. People and maps write the latitude first.
        text = f"POINT ({pair[2]} {pair[3]})" if pair[1] == "[" else f"POINT ({pair[3]} {pair[2]})"
    parse = {"{": shapely.from_geojson, "0": shapely.from_wkb}.get(text[:1], shapely.from_wkt)
    centre = shapely.centroid(parse(text.removeprefix("SRID=4326;"), on_invalid="ignore"))
    return complex(centre.x, centre.y) if centre else complex(np.nan, np.nan)


def _on_globe(positions: pd.DataFrame) -> pd.Series:
    return positions["latitude"].between(-90, 90) & positions["longitude"].between(-180, 180)


def _share_on_land(positions: pd.DataFrame) -> float:
    inhabited = positions[_on_globe(positions) & positions["latitude"].between(-60, 78)]
    return float((~zones_at(inhabited).str.startswith("Etc/")).sum() / max(len(positions), 1))
