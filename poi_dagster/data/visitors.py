"""Who has been to each place, which decides whether strangers may be offered it."""

import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.groups import Groups, GrowingGroups, Rows
from poi_dagster.data.privacy import HOUSEHOLD_VISITORS, visitors_and_households
from poi_dagster.data.visits import Visits

STAY = np.dtype([("user", np.int32), ("place", np.int32), ("time", np.int64), ("local", np.int64)])
"""One that is added to the crowd, or taken out."""
_VISIT = np.dtype(
    [
        ("time", np.int64),
        ("number", np.int32),
        ("user", np.int32),
        ("visitors", np.int32),  # so far; not kept up past HOUSEHOLD_VISITORS
        ("is_household", np.bool_),
    ],
    align=True,
)


class Visitors:
    """It has every stay, also those that the crowd leaves out: a heavy user's home must stay private too."""

    def __init__(self, users: NDArray[np.integer], visits: Visits, places: int) -> None:
        rows = np.zeros(len(visits), _VISIT)
        rows["time"], rows["number"], rows["user"] = visits.time, np.arange(len(rows)), users
        rows["visitors"], rows["is_household"] = visitors_and_households(users, visits.place)
        self._by_place, self._added = GrowingGroups(rows, visits.place, places), len(rows)

    def is_public(self, catalog: Catalog, places: NDArray[np.int32], until: int) -> NDArray[np.bool_]:
        from poi_dagster.data.crowd_loops import fill_public

        flags, found = (
            (catalog.has_public_category, catalog.listed, catalog.private),
            np.empty(len(places), bool),
        )
        fill_public(tuple(self.arrays), flags, places.astype(np.int32, copy=False), until, found)
        return found

    @property
    def arrays(self) -> Groups:
        return self._by_place.arrays

    def widened(self, places: int) -> Self:
        other = copy.copy(self)
        other._by_place = self._by_place.widened(places)
        return other

    @property
    def end(self) -> int:
        """The first moment at which every stay is in the past."""
        groups = self._by_place
        return int(groups.rows["time"][groups.ends[groups.ends > groups.starts] - 1].max(initial=-1)) + 1

    def has_any(self, places: NDArray[np.int32]) -> NDArray[np.bool_]:
        return self._by_place.ends.take(places) > self._by_place.starts.take(places)

    def update(self, removed: Rows, added: Rows) -> None:
        """Both are of type `STAY`."""
        groups, new = self._by_place, np.zeros(len(added), _VISIT)
        new["time"], new["user"] = added["time"], added["user"]
        new["number"], self._added = self._added + np.arange(len(new)), self._added + len(new)
        # A place that had many visitors before a stay is judged the same with it.
        ends = groups.ends_before(added["place"], added["time"])
        has_earlier = ends > groups.starts.take(added["place"])
        new["visitors"][has_earlier] = groups.rows["visitors"][ends[has_earlier] - 1]
        in_doubt = np.union1d(removed["place"], added["place"][new["visitors"] < HOUSEHOLD_VISITORS])
        old = groups.rows.take(slots_of(groups, removed["place"], removed, "user"))
        groups.splice(old, removed["place"], new, added["place"])
        if len(in_doubt):
            slots, places = groups.slots(in_doubt)
            judged = visitors_and_households(groups.rows["user"][slots], places)
            groups.rows["visitors"][slots], groups.rows["is_household"][slots] = judged


def slots_of(groups: GrowingGroups, keys: NDArray[np.int32], stays: Rows, field: str) -> NDArray[np.int64]:
    """Where each of the stays is in the group of its key: at its second, with its value of the field."""
    if not len(stays):
        return np.empty(0, np.int64)
    slots = groups.ends_before(keys, stays["time"])
    while (is_other := groups.rows[field][slots] != stays[field]).any():
        slots += is_other
    return slots
