"""Who has been to each place, which decides whether strangers may be offered it."""

import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.groups import Groups, GrowingGroups
from poi_dagster.data.privacy import HOUSEHOLD_VISITORS, MIN_PEOPLE, visitors_and_households
from poi_dagster.data.visits import Visits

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
        is_shared, rows = np.zeros(len(places), bool), self._by_place.rows
        if len(rows):
            ends = self._by_place.ends_before(places, until)
            latest = rows.take(ends - 1)
            is_shared = (ends > self._by_place.starts.take(places)) & (latest["visitors"] >= MIN_PEOPLE)
            is_shared &= ~latest["is_household"] | catalog.has_public_category.take(places)
        return (is_shared | catalog.listed.take(places)) & ~catalog.private.take(places)

    @property
    def arrays(self) -> Groups:
        return self._by_place.arrays

    def widened(self, places: int) -> Self:
        other = copy.copy(self)
        other._by_place = self._by_place.widened(places)
        return other

    def add(self, user: int, place: int, time: int) -> None:
        earlier = self._by_place.before(place, time + 1)
        visitors = earlier["visitors"][-1] if len(earlier) else 0
        self._by_place.insert(place, np.array([(time, self._added, user, visitors, False)], _VISIT)[0])
        self._added += 1
        if visitors < HOUSEHOLD_VISITORS:
            self._judge_again(place)

    def remove(self, user: int, place: int, time: int) -> None:
        rows = self._by_place.of(place)
        self._by_place.remove(place, rows[(rows["user"] == user) & (rows["time"] == time)][0])
        self._judge_again(place)

    def _judge_again(self, place: int) -> None:
        rows = self._by_place.of(place)
        rows["visitors"], rows["is_household"] = visitors_and_households(
            rows["user"], np.zeros(len(rows), np.int32)
        )
