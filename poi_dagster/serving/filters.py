"""What a caller may ask of the places in an answer."""

import difflib
import math
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.geo import distance_km, to_points
from poi_dagster.checkins.place_filter import PlaceFilter
from poi_dagster.common.progress import log
from poi_dagster.errors import BadField
from poi_dagster.readers.places import read_place_ids


class Filters(TypedDict, total=False):
    """Each applies to the whole catalog before ranking, and a place must pass them all."""

    new: bool
    """Only places that the user has not been to."""
    category: str | Iterable[str] | None
    """One category or several. Case and accents do not matter."""
    near: tuple[float, float] | None
    """Latitude and longitude. It goes with `within_km`."""
    within_km: float | None
    among: str | Path | pd.DataFrame | Iterable[str] | None
    """Only these places: their ids, or a file or DataFrame that lists them."""
    exclude: str | Iterable[str] | None
    """One place id or several."""


def place_filter(catalog: Catalog, guard: PlaceFilter, filters: Filters) -> PlaceFilter:
    if unknown := sorted(set(filters) - set(Filters.__annotations__)):
        raise TypeError(f"There is no filter '{unknown[0]}'; there are {', '.join(Filters.__annotations__)}.")
    masks = []
    if categories := _texts(filters.get("category")):
        masks.append(_in_categories(catalog, categories))
    if filters.get("near") is not None or filters.get("within_km") is not None:
        masks.append(_within(catalog, filters.get("near"), filters.get("within_km")))
    if (among := filters.get("among")) is not None:
        ids = read_place_ids(among) if isinstance(among, str | Path | pd.DataFrame) else _texts(among)
        masks.append(_named(catalog, ids, "among"))
    if excluded := _texts(filters.get("exclude")):
        masks.append(~_named(catalog, excluded, "exclude"))
    return replace(
        guard, new=bool(filters.get("new")), wanted=np.logical_and.reduce(masks) if masks else None
    )


def _texts(values: str | Iterable[str] | None) -> list[str]:
    if values is None:
        return []
    return [str(values)] if isinstance(values, str | int) else [str(value) for value in values]


def _in_categories(catalog: Catalog, wanted: list[str]) -> NDArray[np.bool_]:
    known = [_folded(name) for name in catalog.category_names]
    for name in wanted:
        if _folded(name) not in known:
            close = difflib.get_close_matches(
                name, [str(other) for other in catalog.category_names if other], 5, 0.5
            )
            mend = f"did you mean {', '.join(close)}?" if close else "the table poi_catalog lists them."
            raise BadField(f"No place has the category '{name}'; {mend}", "category")
    return np.isin(known, [_folded(name) for name in wanted])[catalog.category_codes]


@lru_cache(4096)
def _folded(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.strip().casefold())
    # Only the accents of European scripts go. In Japanese, such a mark makes another word.
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")


def _within(catalog: Catalog, near: tuple[float, float] | None, km: float | None) -> NDArray[np.bool_]:
    if near is None or km is None:
        raise BadField(
            "--near and --within (near and within_km) go together; give both.",
            "near" if near is None else "within_km",
        )
    if len(near) != 2 or not (abs(near[0]) <= 90 and abs(near[1]) <= 180):
        raise BadField(
            f"near is {near}, which is not on the globe; give a latitude, then a longitude.", "near"
        )
    if not 0 < km < math.inf:
        raise BadField(f"The distance to search within is {km} km; give a number above 0.", "within_km")
    return distance_km(catalog.points, to_points(*near)) <= km


def _named(catalog: Catalog, ids: list[str], option: str) -> NDArray[np.bool_]:
    places, mask = catalog.places_of(ids), np.zeros(len(catalog), bool)
    mask[places[places >= 0]] = True
    if unknown := int((places < 0).sum()):
        log.warning("%s: the city has no place for %d of the %d ids.", option, unknown, len(ids))
    return mask
