"""The places that methods may name."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.geo import to_points
from poi_dagster.data.kinds import kinds_of
from poi_dagster.data.opening_hours import Hours
from poi_dagster.data.own_places import shown_id
from poi_dagster.data.privacy import is_public_category

if TYPE_CHECKING:
    from poi_dagster.data.nearest import Nearest

CATALOG_COLUMNS = [
    "poi_id",
    "name",
    "category",
    "latitude",
    "longitude",
    "address",
    "area",
    "country",
    "fitted",
    "listed",
    "closed",
    "private",
]
NEIGHBOURS = 64


class Catalog:
    """One row per place. Inside the library a place is its row number; users see `poi_id`.

    Fitted places, which models may learn from, come first. The rest follow in order of first
    sighting, so a place that turns up later never renumbers an earlier one.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table.reset_index(drop=True)
        self.poi_ids: NDArray[np.object_] = self.table["poi_id"].to_numpy(object)
        self.names: NDArray[np.object_] = self.table["name"].to_numpy(object)
        self.categories: NDArray[np.object_] = self.table["category"].to_numpy(object)
        self.addresses: NDArray[np.object_] = self.table["address"].to_numpy(object)
        codes, self.category_names = pd.factorize(self.categories)
        self.category_codes: NDArray[np.int32] = codes.astype(np.int32)
        self.category_count = len(self.category_names)
        self.has_public_category = np.array(list(map(is_public_category, self.category_names)), bool)[codes]
        self.latitudes, self.longitudes = self.table[["latitude", "longitude"]].to_numpy(float).T
        self.points = to_points(self.latitudes, self.longitudes)
        self.fitted_count = int(self.table["fitted"].sum())
        self.kinds = kinds_of(self.category_names, self.category_codes, self.fitted_count)
        self.places = np.arange(len(self.table), dtype=np.int32)
        self.listed: NDArray[np.bool_] = self.table["listed"].to_numpy(bool)
        self.closed: NDArray[np.bool_] = self.table["closed"].to_numpy(bool)
        self.private: NDArray[np.bool_] = self.table["private"].to_numpy(bool)
        """Marked so, or a home. A place can also be private by its visits, which `Crowd` knows."""
        self._index = pd.Index(self.poi_ids)
        self._neighbours = np.zeros((len(self), min(NEIGHBOURS, self.fitted_count)), np.int32)
        self._has_neighbours = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.poi_ids)

    def __contains__(self, poi_id: object) -> bool:
        return poi_id in self._numbers

    def places_of(self, poi_ids: pd.Series | NDArray[np.object_] | list[str]) -> NDArray[np.int32]:
        """Row numbers for the user's own ids; -1 where the catalog has no such place."""
        return self._index.get_indexer(poi_ids).astype(np.int32)  # type: ignore[arg-type]

    def place_of(self, poi_id: str) -> int:
        """The same for one id."""
        return self._numbers.get(poi_id, -1)

    def changed_to(self, table: pd.DataFrame) -> "Catalog":
        """For a table with other details, or more places that are not fitted. What still holds is reused."""
        other = Catalog(table)
        if np.array_equal(other.poi_ids[: len(self)], self.poi_ids):
            more = other.poi_ids[len(self) :]
            other._numbers = self._numbers | dict(zip(more, range(len(self), len(other)), strict=True))
            other.shown_ids = np.append(self.shown_ids, _shown_ids(more))
        # Another thread may be finding neighbours. It marks a row only once that is filled.
        known = self.places[self._has_neighbours]
        other._neighbours[: len(self)], other._has_neighbours[known] = self._neighbours, True
        has_moved = (other.points[: len(self)] != self.points).any(axis=1)
        is_stale = has_moved[known]
        if len(moved := np.flatnonzero(has_moved[: self.fitted_count])):
            farthest = self._neighbours[known, -1]
            is_stale |= self.nearest.may_differ(other.nearest, moved, self.points[known], farthest)
        elif "nearest" in vars(self):
            other.nearest = self.nearest
        other._has_neighbours[known[is_stale]] = False
        other.neighbours(known[is_stale])  # No answer should have to wait for them.
        return other

    def is_private(self, poi_id: str) -> bool:
        """Whether it has this place, marked so or as a home."""
        return poi_id in self and bool(self.private[self.place_of(poi_id)])

    def label(self, place: int) -> str:
        """What a person would call the place."""
        return str(self.names[place] or self.categories[place] or "place")

    @cached_property
    def hours(self) -> Hours:
        return Hours(self.table)

    @cached_property
    def areas(self) -> NDArray[np.object_]:
        return self._located["area"].to_numpy(object)

    @cached_property
    def countries(self) -> NDArray[np.object_]:
        return self._located["country"].to_numpy(object)

    @cached_property
    def _located(self) -> pd.DataFrame:
        return with_areas(self.table)

    @cached_property
    def shown_ids(self) -> NDArray[np.object_]:
        """The ids that users know. They differ from `poi_ids` only for a place that `own_places` has split off."""
        return _shown_ids(self.poi_ids)

    @cached_property
    def split_ids(self) -> set[str]:
        """Those that stand for several people's own places."""
        return set(self.shown_ids[self.shown_ids != self.poi_ids])

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return dict(zip(self.poi_ids.tolist(), range(len(self)), strict=True))

    @cached_property
    def central_place(self) -> int:
        """A place in the area that has the most fitted places."""
        return int(self.table[self.table["fitted"]].groupby("area")["area"].transform("size").idxmax())

    @cached_property
    def centre(self) -> tuple[float, float]:
        """The median latitude and longitude."""
        return float(np.median(self.latitudes)), float(np.median(self.longitudes))

    @cached_property
    def nearest(self) -> "Nearest":
        """Finds fitted places. Later places stay out, or they would displace known ones."""
        from poi_dagster.data.nearest import Nearest  # Numba is slow to import

        return Nearest(self.points[: self.fitted_count])

    def neighbours(self, needed: NDArray[np.int32]) -> NDArray[np.int32]:
        """[place, rank]: each place's nearest fitted places. A row is filled in once its place has been `needed`."""
        if not (is_known := self._has_neighbours.take(needed)).all():
            lacking = np.unique(needed[~is_known])
            self._neighbours[lacking] = self.nearest(self.points[lacking], NEIGHBOURS)
            self._has_neighbours[lacking] = True
        return self._neighbours


def _shown_ids(keys: NDArray[np.object_]) -> NDArray[np.object_]:
    return np.array([shown_id(key) if "#" in key else key for key in keys], object)


def with_areas(table: pd.DataFrame) -> pd.DataFrame:
    """Gives each place that lacks them its nearest town or neighbourhood, and its country.

    They come from GeoNames data that ships with the package and takes a second to load, so this is put off.
    """
    if not (is_lacking := table["country"] == "").any():
        return table
    import reverse_geocode

    table, found = (
        table.copy(),
        reverse_geocode.search(table.loc[is_lacking, ["latitude", "longitude"]].to_numpy(float)),
    )
    table.loc[is_lacking, "area"] = [
        ", ".join(filter(None, (town["city"], town.get("state")))) for town in found
    ]
    table.loc[is_lacking, "country"] = [town["country_code"] for town in found]
    return table
