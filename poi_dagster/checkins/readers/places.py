"""What files say about places: positions, categories, and the `--places` table."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from poi_dagster.checkins.readers.columns import PLACE, Spellings, Table, read_table
from poi_dagster.checkins.readers.zones import zones_at
from poi_dagster.errors import PoiError

PLACE_FIELDS = ["name", "category", "address", "latitude", "longitude"]
FLAGS: Spellings = {"closed": ("closed isclosed",), "private": ("private isprivate",)}
YES, NO = ("true", "t", "yes", "y", "x", "1", "1.0"), ("false", "f", "no", "n", "", "0", "0.0")
GOWALLA_CATEGORY = re.compile(r"""^\[\{.*?['"]name['"]: u?(['"])(.*?)\1[,;}]""")


def read_places(path: Path, named: Mapping[str, str]) -> tuple[pd.DataFrame, list[str]]:
    """One row per place, indexed by its id, and what the user should know about the reading."""
    table = read_table(path, {**PLACE, **FLAGS, "poi_id": (*PLACE["poi_id"], "id")}, named, strict=False)
    table.require("poi_id")
    table.check_ids("poi_id")
    places = place_fields(table, trusted="latitude" in named).assign(poi_id=table.cells["poi_id"])
    known = commonest(places.replace("", None), PLACE_FIELDS)
    for name in FLAGS:
        known[name] = _flag(table, name).groupby(table.cells["poi_id"]).any()
    if repeats := len(places) - len(known):
        table.notes.append(f"{repeats:,} rows repeat a place id; the commonest values are used")
    return known, table.account()


def place_fields(table: Table, trusted: bool) -> pd.DataFrame:
    """Name, category, address and position of each row. An unusable position is NaN."""
    category = table.column("category")
    labels = {text: _category_label(text) for text in category.unique()}
    texts = {
        "name": table.column("name"),
        "category": category.map(labels),
        "address": table.column("address"),
    }
    return pd.DataFrame(texts).join(read_positions(table, trusted))


def read_positions(table: Table, trusted: bool = False) -> pd.DataFrame:
    """Latitude and longitude. `trusted` columns were named by the user, and are not suspected of a swap."""
    if "latitude" in table.cells or "longitude" in table.cells:
        table.require("latitude", "longitude")
    positions = pd.DataFrame({name: _degrees(table.column(name)) for name in ("latitude", "longitude")})
    positions[(positions == 0).all(axis=1)] = float("nan")
    sample = positions.dropna().drop_duplicates().head(500)
    swapped = sample.set_axis(["longitude", "latitude"], axis=1)
    if not trusted and _share_on_land(sample) < 0.5 <= _share_on_land(swapped):
        latitude, longitude = table.headers["latitude"], table.headers["longitude"]
        raise PoiError(
            f"{table.path}: latitude and longitude look swapped (line {sample.index[0]} has latitude "
            f"{sample['latitude'].iloc[0]}); settle it with --column latitude={longitude.removeprefix('column ')} "
            f"--column longitude={latitude.removeprefix('column ')}, or the reverse if they are right."
        )
    usable = _on_globe(positions)
    if not trusted and _share_on_land(sample) >= 0.5:
        usable &= ~_swapped_rows(positions, sample.median())
    given = table.column("latitude").ne("") | table.column("longitude").ne("")
    if (bad := given & ~usable).any():
        table.notes.append(
            f"{bad.sum():,} positions are 0,0, swapped or unreadable and were ignored (first on line {bad.idxmax()})"
        )
    return positions.where(usable)


def commonest(rows: pd.DataFrame, fields: list[str]) -> pd.DataFrame:
    """Each place's commonest value of each field, ties to the first seen. A position stays a pair."""
    result = pd.DataFrame(index=pd.Index(rows["poi_id"].unique(), name="poi_id"))
    position = [name for name in fields if name in ("latitude", "longitude")]
    for group in [*([name] for name in fields if name not in position), position]:
        counts = (
            rows.groupby(["poi_id", *group], sort=False).size().sort_values(ascending=False, kind="stable")
        )
        result = result.join(counts.reset_index().drop_duplicates("poi_id").set_index("poi_id")[group])
    return result


def _flag(table: Table, name: str) -> pd.Series:
    text = table.column(name).str.casefold()
    if len(unclear := text[~text.isin([*YES, *NO, name])]):
        raise PoiError(
            f"{table.path}, line {unclear.index[0]}: {name} is '{unclear.iloc[0]}'; write true or false."
        )
    return ~text.isin(NO)


def _category_label(text: str) -> str:
    match = GOWALLA_CATEGORY.match(text)
    return match[2].strip() if match else text


def _degrees(cells: pd.Series) -> pd.Series:
    def degrees(cell: str) -> float:
        text = unicodedata.normalize("NFKC", cell).replace("−", "-")
        match = re.fullmatch(r"([+-]?\d*[.,]?\d+(?:[eE][+-]?\d+)?) ?°? ?([NSEW]?)", text)
        return (
            float(match[1].replace(",", ".")) * (-1 if match[2] in ("S", "W") else 1)
            if match
            else float("nan")
        )

    return cells.map({cell: degrees(cell) for cell in cells.unique()}).astype(float)


def _on_globe(positions: pd.DataFrame) -> pd.Series:
    return positions["latitude"].between(-90, 90) & positions["longitude"].between(-180, 180)


def _share_on_land(positions: pd.DataFrame) -> float:
    inhabited = positions[_on_globe(positions) & positions["latitude"].between(-60, 78)]
    return (
        float((~zones_at(inhabited).str.startswith("Etc/")).sum() / len(positions)) if len(inhabited) else 0.0
    )


def _swapped_rows(positions: pd.DataFrame, centre: pd.Series) -> pd.Series:
    """Rows far from the city that would lie inside it the other way round."""
    apart = (positions - centre).abs().max(axis=1)
    apart_if_swapped = (positions.set_axis(["longitude", "latitude"], axis=1) - centre).abs().max(axis=1)
    return (apart > 5) & (apart_if_swapped < 1)
