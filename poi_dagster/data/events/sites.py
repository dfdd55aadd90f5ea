"""The places that may be an event's venue, and a stand-in for a venue that the catalog lacks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import extended
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.groups import spans
from poi_dagster.data.privacy import is_personal_id
from poi_dagster.data.readers.checks import id_fault

REACH_KM, NAMED_REACH_KM = 0.5, 1.0
"""How far a venue may be from its event's position. Two sources can put a stadium 300 m apart."""
_POSITION = ["latitude", "longitude"]
Numbers = NDArray[np.intp]


class Nearby(NamedTuple):
    """Pairs of a site and a place, in the order of the sites."""

    sites: Numbers
    places: NDArray[np.int32]
    km: NDArray[np.float64]
    """NaN for a site with no position."""
    has_id: NDArray[np.bool_]
    has_name: NDArray[np.bool_]
    """Whether the site's text is the place's id, and whether it is its name."""
    by_place: Numbers
    sorted_places: NDArray[np.int32]

    def of_sites(self, sites: Numbers) -> Numbers:
        return spans(self.sites.searchsorted(sites), self.sites.searchsorted(sites, "right"))

    def of_places(self, places: NDArray[np.int32]) -> tuple[Numbers, Numbers]:
        """The pairs, and for each, which of the places it has."""
        starts, ends = (
            self.sorted_places.searchsorted(places),
            self.sorted_places.searchsorted(places, "right"),
        )
        return self.by_place[spans(starts, ends)], np.arange(len(places)).repeat(ends - starts)


def nearby_places(sites: pd.DataFrame, catalog: Catalog) -> Nearby:
    """`sites` has a `venue` and a position in each row."""
    from scipy.spatial import KDTree  # slow to import

    points, tree = to_points(*sites[_POSITION].to_numpy(float).T), KDTree(catalog.points)
    by_name: dict[str, list[int]] = {}
    for place in np.flatnonzero(catalog.names != "").tolist():
        by_name.setdefault(_folded(catalog.names[place]), []).append(place)
    pairs: list[tuple[int, int, bool, bool]] = []
    for site, (venue, point) in enumerate(zip(sites["venue"], points, strict=True)):
        # A calendar often has the address after the name.
        named = {p for text in (venue, venue.partition(",")[0]) for p in by_name.get(_folded(text), ())}
        same, near = (
            catalog.place_of(venue),
            [] if np.isnan(point[0]) else tree.query_ball_point(point, REACH_KM),
        )
        pairs += [(site, p, p == same, p in named) for p in sorted({*near, *named, same} - {-1})]
    table = np.array(pairs, np.intp).reshape(-1, 4)
    km = distance_km(points[table[:, 0]], catalog.points[table[:, 1]])
    kept = ~(km > NAMED_REACH_KM)
    numbers, places, has_id, has_name = table[kept].T.copy()
    order, places = places.argsort(kind="stable"), places.astype(np.int32)
    return Nearby(numbers, places, km[kept], has_id > 0, has_name > 0, order, places[order])


def with_stand_ins(catalog: Catalog, events: pd.DataFrame, is_unused: NDArray[np.bool_]) -> Catalog:
    """Adds a place for each venue whose text is no place's id, with that text as its id and name.

    It is offered only while no known place is the venue. Earlier ones that are still unused follow their events.
    """
    given = events.dropna(subset="latitude").sort_values("published", kind="stable").drop_duplicates("venue")
    given = given.loc[[not id_fault(venue) and not is_personal_id(venue) for venue in given["venue"]]]
    places = catalog.places_of(given["venue"])
    follows = (places >= 0) & is_unused[places]
    if not follows.any() and (places >= 0).all():
        return catalog
    table = catalog.table.copy()
    table.loc[pd.Index(places[follows]), _POSITION] = given.loc[follows, _POSITION].to_numpy()
    return catalog.changed_to(
        extended(table, given.assign(poi_id=given["venue"], name=given["venue"], category="", address=""))
    )


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
