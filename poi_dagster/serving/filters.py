"""What a caller may say about the user, and ask of the places in an answer."""

import difflib
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.common.progress import log
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.kinds import kind_of, words_of
from poi_dagster.data.present import Present
from poi_dagster.data.query import Query
from poi_dagster.data.readers.checks import as_id, looks_swapped
from poi_dagster.data.readers.places import read_place_ids
from poi_dagster.errors import BadField
from poi_dagster.serving.spelling import is_usual_kind, looks_mistyped

Mask = NDArray[np.bool_]
Categories = str | Iterable[str] | None
"""One or several. A category is found by whole words, whatever their case or accents."""


class Filters(TypedDict, total=False):
    """A filter applies to the whole catalog before ranking, and a place must pass them all."""

    position: tuple[float, float] | None
    """Where the user is now, as latitude and longitude. The ranking and the reasons start from there."""
    likes: Categories
    """Categories that the user likes. They count for less as the history grows."""
    new: bool
    """Only places that the user has not been to."""
    new_share: float | None
    """At least this share of the list, from 0 to 1, is new to the user."""
    variety: float | None
    """How far new places are varied between users, from 0 to 1. The default is 1, and 0 gives the likeliest."""
    elsewhere: bool
    """Leaves out the place where the user is."""
    category: Categories
    """Only places of these categories. A withheld kind, such as `Hospital`, must be named here or in `likes`."""
    exclude_category: Categories
    """No place of these categories. The city need not have them all, but one that looks mistyped is refused."""
    near: tuple[float, float] | None
    """Latitude and longitude. It goes with `within_km`."""
    within_km: float | None
    """Only places this far from `near`, at most."""
    among: str | Path | pd.DataFrame | Iterable[str] | None
    """Only these places: their ids, or a file or DataFrame that lists them."""
    exclude: str | Iterable[str] | None
    """Never these places: one id or several."""


def settled(filters: Filters, catalog: Catalog) -> Filters:
    """With files read and iterators emptied into lists, so that they can be used again."""
    if unknown := sorted(set(filters) - set(Filters.__annotations__)):
        raise TypeError(f"There is no filter '{unknown[0]}'; there are {', '.join(Filters.__annotations__)}.")
    lists: Any = {
        name: _texts(filters.get(name)) for name in ("likes", "category", "exclude_category", "exclude")
    }
    if (among := filters.get("among")) is not None:
        is_table = isinstance(among, str | Path | pd.DataFrame)
        lists["among"] = read_place_ids(among, catalog) if is_table else _texts(among)  # type: ignore[arg-type]
    return filters | lists


def shaping(present: Present, filters: Filters, visible: Callable[[], Mask]) -> Callable[[Query], Query]:
    """Checks the filters, and gives what applies them to a query. An error may speak only of `visible` places."""
    if not filters:
        return lambda query: query
    catalog, masks, filters = present.catalog, [], settled(filters, present.catalog)
    if categories := _texts(filters.get("category")):
        masks.append(_in_known_categories(catalog, categories, visible(), "category"))
    if categories := _texts(filters.get("exclude_category")):
        masks.append(~_in_known_categories(catalog, categories, visible(), "exclude_category"))
        if masks[-1].all():
            log.warning("exclude_category: the city has no place of these categories.")
    if filters.get("near") is not None or filters.get("within_km") is not None:
        masks.append(_within(catalog, filters.get("near"), filters.get("within_km")))
    if (among := filters.get("among")) is not None:
        masks.append(_named(catalog, _texts(among), "among"))
    if excluded := _texts(filters.get("exclude")):
        masks.append(~_named(catalog, excluded, "exclude"))
    if not 0 <= (share := filters.get("new_share") or 0) <= 1:
        raise BadField(f"The share of new places is {share}; give a number from 0 to 1.", "new_share")
    if not 0 <= (variety := 1.0 if (given := filters.get("variety")) is None else given) <= 1:
        raise BadField(f"The variety is {variety}; give a number from 0 to 1.", "variety")
    liked, position = _texts(filters.get("likes")), filters.get("position")
    allowed = replace(
        present.guard,
        new=bool(filters.get("new")),
        new_share=share,
        variety=variety,
        wanted=np.logical_and.reduce(masks) if masks else None,
        named=_of_named_kinds(catalog, _texts(filters.get("category")) + liked),
    )
    likes = _in_known_categories(catalog, liked, visible(), "likes") if liked else None
    point = None if position is None else _point(catalog, position, "position")

    def shaped(query: Query) -> Query:
        query = replace(query, filter=allowed, position=point, likes=likes)
        return (
            replace(query, filter=replace(allowed, without=query.here()))
            if filters.get("elsewhere")
            else query
        )

    return shaped


def public_categories(present: Present) -> list[dict[str, Any]]:
    """Each category of the places that anyone may be offered, with their number, the commonest first."""
    catalog = present.catalog
    counts = Counter(filter(None, catalog.categories[present.public & ~catalog.closed]))
    return [
        {"category": name, "places": counts[name]} for name in sorted(counts, key=lambda n: (-counts[n], n))
    ]


def _texts(values: Any) -> list[str]:
    if values is None:
        return []
    return [str(values)] if isinstance(values, str | int | float) else [str(value) for value in values]


def _in_categories(catalog: Catalog, wanted: list[str]) -> Mask:
    phrases = [words_of(name) for name in wanted]
    is_found = [any(phrase in words_of(name) for phrase in phrases) for name in catalog.category_names]
    return np.array(is_found, bool)[catalog.category_codes]


def _of_named_kinds(catalog: Catalog, names: list[str]) -> Mask | None:
    """The words must themselves name such a kind: `Bar` does not ask for a `Gay Bar`, nor `Office` for a doctor's."""
    masks = [
        _in_categories(catalog, [name]) & (catalog.kinds <= kind_of(name)) for name in names if kind_of(name)
    ]
    return np.logical_or.reduce(masks) if masks else None


def _in_known_categories(catalog: Catalog, wanted: list[str], visible: Mask, field: str) -> Mask:
    codes = np.flatnonzero(np.bincount(catalog.category_codes[visible]))
    known = tuple(filter(None, catalog.category_names[codes]))
    unknown = [name for name in wanted if not any(words_of(name) in words_of(other) for other in known)]
    # One app may serve many cities, so a city need not have all that a user likes, or anything that the app shuns.
    for name in unknown:
        is_in_vain = unknown == wanted and (field == "likes" or not any(map(is_usual_kind, wanted)))
        if field == "category" or is_in_vain or looks_mistyped(name, known):
            close = difflib.get_close_matches(name, known, 5, 0.5)
            advice = f"did you mean {', '.join(close)}?" if close else "`poi categories` lists them."
            raise BadField(f"No place has the category '{name}'; {advice}", field)
    return _in_categories(catalog, wanted)


def _point(catalog: Catalog, position: tuple[float, float], field: str) -> NDArray[np.float64]:
    if len(position) != 2 or not (abs(position[0]) <= 90 and abs(position[1]) <= 180):
        raise BadField(
            f"{field} is {position}, which is not on the globe; give a latitude, then a longitude.", field
        )
    if not any(position):
        raise BadField(f"{field} is 0, 0, which a device gives when it has no position; leave it out.", field)
    if looks_swapped(*position, catalog.centre):
        raise BadField(f"{field} looks swapped; give a latitude, then a longitude.", field)
    return to_points(*position)


def _within(catalog: Catalog, near: tuple[float, float] | None, km: float | None) -> Mask:
    if near is None or km is None:
        raise BadField(
            "--near and --within (near and within_km) go together; give both.",
            "near" if near is None else "within_km",
        )
    point = _point(catalog, near, "near")
    if not 0 < km < math.inf:
        raise BadField(f"The distance to search within is {km} km; give a number above 0.", "within_km")
    return distance_km(catalog.points, point) <= km


def _named(catalog: Catalog, given: list[str], option: str) -> Mask:
    ids = {as_id(text, catalog) for text in given}
    places, mask = np.array([catalog.place_of(poi_id) for poi_id in ids], int), np.zeros(len(catalog), bool)
    mask[places[places >= 0]] = True
    for poi_id in ids & catalog.split_ids:
        mask |= catalog.shown_ids == poi_id
    if unknown := int((places < 0).sum()):
        log.warning("%s: the city has no place for %d of the %d ids.", option, unknown, len(ids))
    return mask
