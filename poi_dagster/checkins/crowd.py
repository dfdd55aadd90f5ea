"""Everyone's check-ins, indexed so that a statistic can be read as of any moment."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.visits import DAY, DAY_TURNS, HOUR, Visits, seconds, weekday_of

POPULAR_COUNT = 256
ROW = np.dtype(
    [
        ("time", np.int64),
        ("user", np.int32),
        ("place", np.int32),
        ("origin", np.int32),  # the user's place before this one, or -1
        ("visitors", np.int32),  # how many different people had been to the place, this row included
        ("gap", np.float32),  # since the user's check-in before, as log(1 + minutes)
        ("hour", np.float32),
        ("is_weekend", np.bool_),
        ("is_first_visit", np.bool_),
    ],
    align=True,
)
"""A check-in as compiled code reads it. Each value depends on that row and earlier ones only."""


class Groups(NamedTuple):
    """Group `g` is `rows[starts[g]:starts[g + 1]]`, oldest first."""

    starts: NDArray[np.int64]
    rows: NDArray[np.void]


class CrowdArrays(NamedTuple):
    everyone: Groups
    """One group."""
    by_place: Groups
    by_user: Groups
    by_origin: Groups
    """By the place that the user came from, within a day."""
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
        return _before(self.arrays.by_origin, origin, until)["place"]

    def visits(self, place: int, until: int) -> int:
        return len(_before(self.arrays.by_place, place, until))

    @cached_property
    def arrays(self) -> CrowdArrays:
        place, time, local = self._visits.place, self._visits.time, self._visits.local
        frame = pd.DataFrame({"user": self._user, "place": place, "row": np.arange(len(place))})
        previous = frame.groupby("user")["row"].shift(fill_value=-1).to_numpy()
        gap = np.where(previous >= 0, time - time[previous], 100 * 365 * DAY)
        is_first_visit = ~frame.duplicated(["user", "place"])
        rows = np.zeros(len(place), ROW)
        rows["time"], rows["user"], rows["place"] = time, self._user, place
        rows["origin"], rows["gap"] = np.where(previous >= 0, place[previous], -1), np.log1p(gap / 60)
        rows["hour"], rows["is_weekend"] = local % DAY / HOUR, weekday_of(local - DAY_TURNS) >= 5
        rows["is_first_visit"], rows["visitors"] = is_first_visit, is_first_visit.groupby(place).cumsum()
        trips, categories = rows[gap <= DAY], self.catalog.category_codes
        return CrowdArrays(
            Groups(np.array([0, len(rows)]), rows),
            _groups(rows, place, len(self.catalog)),
            _groups(rows, self._user, len(self._users)),
            _groups(trips, trips["origin"], len(self.catalog)),
            _groups(trips, categories[trips["origin"]], self.catalog.category_count),
        )


def visits_of(rows: pd.DataFrame, catalog: Catalog) -> Visits:
    return Visits(catalog.places_of(rows["poi_id"]), seconds(rows["time"]), seconds(rows["local_time"]))


def _groups(rows: NDArray[np.void], keys: NDArray[np.int32], count: int) -> Groups:
    order = np.argsort(keys, kind="stable")
    return Groups(np.searchsorted(keys[order], np.arange(count + 1)), rows[order])


def _before(groups: Groups, key: int, until: int) -> NDArray[np.void]:
    rows = groups.rows[groups.starts[key] : groups.starts[key + 1]]
    return rows[: np.searchsorted(rows["time"], until)]
