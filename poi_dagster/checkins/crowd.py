"""Everyone's check-ins, indexed so that a statistic can be read as of any moment."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.visits import DAY, Visits, seconds

POPULAR_COUNT = 256


class Groups(NamedTuple):
    """Row numbers by key. Group `g` is `rows[starts[g]:starts[g + 1]]`, oldest first, at `times`."""

    starts: NDArray[np.int64]
    rows: NDArray[np.int64]
    times: NDArray[np.int64]


class CrowdArrays(NamedTuple):
    """The crowd as compiled code reads it. Each value of a row depends on that row and earlier ones only."""

    user: NDArray[np.int32]
    place: NDArray[np.int32]
    time: NDArray[np.int64]
    local: NDArray[np.int64]
    previous: NDArray[np.int64]
    """The same user's row before this one, or -1."""
    visitors: NDArray[np.int32]
    """How many different people had been to the place, this row included."""
    first_visit: NDArray[np.bool_]
    by_place: Groups
    by_user: Groups
    by_origin: Groups
    """Rows by the place that the user came from, within a day."""
    by_origin_category: Groups


class Crowd:
    """Every reading takes the moment `until`, and counts only the rows before it."""

    def __init__(self, rows: pd.DataFrame, catalog: Catalog) -> None:
        self.catalog = catalog
        codes, self._users = pd.factorize(rows["user_id"])
        self._user = codes.astype(np.int32)
        self._visits = visits_of(rows, catalog)
        self._counted = (0, np.zeros(len(catalog), np.int64))
        self._popular: tuple[int, NDArray[np.int32], NDArray[np.int64]] | None = None

    @property
    def end(self) -> int:
        """The first moment at which every row is in the past."""
        return int(self._visits.time[-1]) + 1 if len(self._visits) else 0

    def user_code(self, user_id: str) -> int:
        return int(self._users.get_loc(user_id)) if user_id in self._users else -1  # type: ignore[arg-type]

    def popular(self, until: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The most visited places and their counts. Unvisited fitted places fill a short list."""
        rows = int(np.searchsorted(self._visits.time, until))
        if self._popular is None or self._popular[0] != rows:
            # Queries come in time order, so moving the last count is cheaper than counting again.
            counted, counts = self._counted
            between = self._visits.place[min(counted, rows) : max(counted, rows)]
            counts = counts + np.sign(rows - counted) * np.bincount(between, minlength=len(counts))
            self._counted = (rows, counts)
            known = np.flatnonzero((counts > 0) | (np.arange(len(counts)) < self.catalog.fitted_count))
            order = known - counts[known] * len(counts)
            best = np.argpartition(order, min(POPULAR_COUNT, len(known)) - 1)[:POPULAR_COUNT]
            places = known[best[np.argsort(order[best])]].astype(np.int32)
            self._popular = (rows, places, counts[places])
        return self._popular[1:]

    def next_places(self, origin: int, until: int) -> NDArray[np.int32]:
        """Where people went from `origin`, one entry per trip."""
        return self._visits.place[_before(self.arrays.by_origin, origin, until)]

    def visits(self, place: int, until: int) -> int:
        return len(_before(self.arrays.by_place, place, until))

    @cached_property
    def arrays(self) -> CrowdArrays:
        place, time = self._visits.place, self._visits.time
        frame = pd.DataFrame({"user": self._user, "place": place, "row": np.arange(len(place))})
        previous = frame.groupby("user")["row"].shift(fill_value=-1).to_numpy(np.int64, copy=True)
        first_visit = ~frame.duplicated(["user", "place"])
        is_trip = (previous >= 0) & (time - time[previous] <= DAY)
        categories = self.catalog.category_codes
        return CrowdArrays(
            self._user,
            place,
            time,
            self._visits.local,
            previous,
            first_visit.groupby(frame["place"]).cumsum().to_numpy(np.int32, copy=True),
            first_visit.to_numpy(copy=True),
            _groups(place, len(self.catalog), time),
            _groups(self._user, len(self._users), time),
            _groups(np.where(is_trip, place[previous], -1), len(self.catalog), time),
            _groups(np.where(is_trip, categories[place[previous]], -1), int(categories.max()) + 1, time),
        )


def visits_of(rows: pd.DataFrame, catalog: Catalog) -> Visits:
    return Visits(catalog.places_of(rows["poi_id"]), seconds(rows["time"]), seconds(rows["local_time"]))


def _groups(keys: NDArray[np.int32], count: int, time: NDArray[np.int64]) -> Groups:
    rows = np.argsort(keys, kind="stable")
    return Groups(np.searchsorted(keys[rows], np.arange(count + 1)), rows, time[rows])


def _before(groups: Groups, key: int, until: int) -> NDArray[np.int64]:
    first, last = groups.starts[key], groups.starts[key + 1]
    return groups.rows[first : first + np.searchsorted(groups.times[first:last], until)]
