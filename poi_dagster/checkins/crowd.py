"""Everyone's check-ins, indexed so that a statistic can be read as of any moment."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.privacy import SOLE_VISITOR_SHARE
from poi_dagster.checkins.visits import DAY, DAY_TURNS, HOUR, Visits, seconds, weekday_of

POPULAR_COUNT = 256
NO_GAP = 100 * 365 * DAY
"""Stands in for the gap before a user's first check-in."""
_TIME_BITS = 34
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
        ("is_shared", np.bool_),  # the place's visits, this row included, are not essentially one person's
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

    def count(self, until: int) -> int:
        return int(np.searchsorted(self._visits.time, until))

    def user_code(self, user_id: str) -> int:
        return int(self._users.get_loc(user_id)) if user_id in self._users else -1  # type: ignore[arg-type]

    def popular(self, until: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The most visited places and their counts. Unvisited fitted places fill a short list."""
        rows = self.count(until)
        if self._popular is None or self._popular[0] != rows:
            counts = self.counts(until)
            known = np.flatnonzero((counts > 0) | (np.arange(len(counts)) < self.catalog.fitted_count))
            order = known - counts[known] * len(counts)
            best = np.argpartition(order, min(POPULAR_COUNT, len(known)) - 1)[:POPULAR_COUNT]
            places = known[best[np.argsort(order[best])]].astype(np.int32)
            self._popular = (rows, places, counts[places])
        return self._popular[1:]

    def counts(self, until: int) -> NDArray[np.int64]:
        """The visits to every place of the catalog."""
        rows = self.count(until)
        # Queries come in time order, so moving the last count is cheaper than counting again.
        counted, counts = self._counted
        between = self._visits.place[min(counted, rows) : max(counted, rows)]
        counts = counts + np.sign(rows - counted) * np.bincount(between, minlength=len(counts))
        self._counted = (rows, counts)
        return counts

    def next_places(self, origin: int, until: int) -> NDArray[np.int32]:
        """Where people went from `origin`, one entry per trip."""
        return _before(self.arrays.by_origin, origin, until)["place"]

    def visit_counts(self, places: NDArray[np.int32], until: int) -> NDArray[np.int64]:
        return self._ends(places, until) - self.arrays.by_place.starts[places]

    def is_public(self, places: NDArray[np.int32], until: int) -> NDArray[np.bool_]:
        """Which places may be offered to someone who has not been there."""
        ends, by_place = self._ends(places, until), self.arrays.by_place
        is_shared = (ends > by_place.starts[places]) & by_place.rows["is_shared"][ends - 1]
        return (is_shared | self.catalog.listed[places]) & ~self.catalog.private[places]

    def other_visitors(self, place: int, user_id: str, until: int, origin: int | None = None) -> int:
        """How many other people have been to the place, or have gone straight there from `origin`."""
        rows = _before(
            *((self.arrays.by_place, place) if origin is None else (self.arrays.by_origin, origin)), until
        )
        users = rows["user"][rows["place"] == place]
        return len(np.unique(users[users != self.user_code(user_id)]))

    def latest_gaps(self, count: int, until: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The city's latest gaps between two check-ins of one user, and the clock at their ends, in seconds."""
        end = self.count(until)
        rows = self.arrays.everyone.rows[max(end - count, 0) : end]
        rows = rows[rows["origin"] >= 0]
        return 60 * np.expm1(rows["gap"], dtype=np.float64), HOUR * rows["hour"].astype(np.float64)

    def _ends(self, places: NDArray[np.int32], until: int) -> NDArray[np.int64]:
        """For each place, where its rows before `until` end in `by_place`."""
        moment = min(max(until, 0), 2**_TIME_BITS - 1)
        return np.searchsorted(self._place_then_time, (places.astype(np.int64) << _TIME_BITS) + moment)

    @cached_property
    def _place_then_time(self) -> NDArray[np.int64]:
        rows = self.arrays.by_place.rows
        return (rows["place"].astype(np.int64) << _TIME_BITS) + rows["time"]

    @cached_property
    def arrays(self) -> CrowdArrays:
        place, time, local = self._visits.place, self._visits.time, self._visits.local
        frame = pd.DataFrame({"user": self._user, "place": place, "row": np.arange(len(place))})
        previous = frame.groupby("user")["row"].shift(fill_value=-1).to_numpy()
        gap = np.where(previous >= 0, time - time[previous], NO_GAP)
        is_first_visit = ~frame.duplicated(["user", "place"])
        rows = np.zeros(len(place), ROW)
        rows["time"], rows["user"], rows["place"] = time, self._user, place
        rows["origin"], rows["gap"] = np.where(previous >= 0, place[previous], -1), np.log1p(gap / 60)
        rows["hour"], rows["is_weekend"] = local % DAY / HOUR, weekday_of(local - DAY_TURNS) >= 5
        rows["is_first_visit"], rows["visitors"] = is_first_visit, is_first_visit.groupby(place).cumsum()
        most_by_one = (frame.groupby(["user", "place"]).cumcount() + 1).groupby(place).cummax()
        rows["is_shared"] = most_by_one < SOLE_VISITOR_SHARE * (frame.groupby("place").cumcount() + 1)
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
