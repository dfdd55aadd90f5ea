"""Everyone's check-ins, indexed so that a statistic can be read as of any moment."""

import copy
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.groups import Groups, GrowingGroups, Rows
from poi_dagster.checkins.privacy import SOLE_VISITOR_SHARE
from poi_dagster.checkins.visits import DAY, DAY_TURNS, HOUR, Visits, seconds, weekday_of

POPULAR_COUNT = 256
NO_GAP = 100 * 365 * DAY
"""Stands in for the gap before a user's first check-in."""
ROW = np.dtype(
    [
        ("time", np.int64),
        ("number", np.int32),  # in order of arrival, which settles the order of equal times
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
        codes, users = pd.factorize(rows["user_id"])
        self._codes = {user_id: code for code, user_id in enumerate(users)}
        records, is_trip, most_by_one = _records(codes, visits_of(rows, catalog))
        trips, places = records[is_trip], len(catalog)
        self._everyone = GrowingGroups(records, np.zeros(len(records), np.int32), 1)
        self._by_place = GrowingGroups(records, records["place"], places)
        self._by_user = GrowingGroups(records, records["user"], len(users))
        self._by_origin = GrowingGroups(trips, trips["origin"], places)
        self._by_category = GrowingGroups(
            trips, catalog.category_codes[trips["origin"]], catalog.category_count
        )
        self._most_by_one = np.zeros(places, np.int64)
        """For each place, the most visits that any one person has made."""
        np.maximum.at(self._most_by_one, records["place"], most_by_one)
        self._counted = (0, np.zeros(places, np.int64))
        self._popular: tuple[int, NDArray[np.int32], NDArray[np.int64]] | None = None
        self.arrays = self._arrays()

    @property
    def end(self) -> int:
        """The first moment at which every row is in the past."""
        rows = self._everyone.of(0)
        return int(rows["time"][-1]) + 1 if len(rows) else 0

    def count(self, until: int) -> int:
        return len(self._everyone.before(0, until))

    def user_code(self, user_id: str) -> int:
        return self._codes.get(user_id, -1)

    def popular(self, until: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The most visited places and their counts. Unvisited fitted places fill a short list."""
        rows, popular = self.count(until), self._popular
        if popular is None or popular[0] != rows:
            counts = self.counts(until)
            known = np.flatnonzero((counts > 0) | (np.arange(len(counts)) < self.catalog.fitted_count))
            order = known - counts[known] * len(counts)
            best = np.argpartition(order, min(POPULAR_COUNT, len(known)) - 1)[:POPULAR_COUNT]
            places = known[best[np.argsort(order[best])]].astype(np.int32)
            popular = self._popular = (rows, places, counts[places])
        return popular[1:]

    def counts(self, until: int) -> NDArray[np.int64]:
        """The visits to every place of the catalog."""
        rows = self.count(until)
        # Queries come in time order, so moving the last count is cheaper than counting again.
        counted, counts = self._counted
        between = self._everyone.of(0)["place"][min(counted, rows) : max(counted, rows)]
        counts = counts + np.sign(rows - counted) * np.bincount(between, minlength=len(counts))
        self._counted = (rows, counts)
        return counts

    def next_places(self, origin: int, until: int) -> NDArray[np.int32]:
        """Where people went from `origin`, one entry per trip."""
        return self._by_origin.before(origin, until)["place"]

    def visit_counts(self, places: NDArray[np.int32], until: int) -> NDArray[np.int64]:
        return self._by_place.ends_before(places, until) - self._by_place.starts[places]

    def is_public(self, places: NDArray[np.int32], until: int) -> NDArray[np.bool_]:
        """Which places may be offered to someone who has not been there."""
        ends, by_place = self._by_place.ends_before(places, until), self._by_place
        is_shared = ends > by_place.starts[places]
        is_shared[is_shared] = by_place.rows["is_shared"][ends[is_shared] - 1]
        return (is_shared | self.catalog.listed[places]) & ~self.catalog.private[places]

    def other_visitors(self, place: int, user_id: str, until: int, origin: int | None = None) -> int:
        """How many other people have been to the place, or have gone straight there from `origin`."""
        user = self.user_code(user_id)
        if origin is None:
            rows = self._by_place.before(place, until)
            return int(rows["visitors"][-1]) - (user in rows["user"]) if len(rows) else 0
        rows = self._by_origin.before(origin, until)
        return len(set(rows["user"][rows["place"] == place].tolist()) - {user})

    def latest_gaps(self, count: int, until: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The city's latest gaps between two check-ins of one user, and the clock at their ends, in seconds."""
        rows = self._everyone.before(0, until)[-count:]
        has_gap = rows["origin"] >= 0
        gaps, hours = rows["gap"][has_gap], rows["hour"][has_gap]
        return 60 * np.expm1(gaps, dtype=np.float64), HOUR * hours.astype(np.float64)

    def with_catalog(self, catalog: Catalog) -> Self:
        """The same rows on a catalog that has more places. Once either crowd is added to, the other is unusable."""
        other, more = copy.copy(self), np.zeros(len(catalog) - len(self.catalog), np.int64)
        other.catalog, other._most_by_one = catalog, np.append(self._most_by_one, more)
        other._by_place = self._by_place.widened(len(catalog))
        other._by_origin = self._by_origin.widened(len(catalog))
        other._by_category = self._by_category.widened(catalog.category_count)
        counted, counts = self._counted
        other._counted, other._popular = (counted, np.append(counts, more)), None
        other.arrays = other._arrays()
        return other

    def add(self, user_id: str, place: int, time: int, local: int) -> None:
        """Adds a check-in, after any others of its second. Nothing may read the crowd meanwhile.

        The result is that of building the crowd again. A late check-in also mends the rows that follow it.
        """
        user = self._codes.setdefault(user_id, len(self._codes))
        if user == len(self._by_user.starts):
            self._by_user = self._by_user.widened(user * 5 // 4 + 8)
        earlier, own = self._by_user.before(user, time + 1), self._by_user.of(user)
        following = own[len(earlier) : len(earlier) + 1].copy()
        gap = time - int(earlier["time"][-1]) if len(earlier) else NO_GAP
        visits_so_far = 1 + int(np.count_nonzero(earlier["place"] == place))
        visits = self._by_place.of(place)
        is_late_there = len(visits) and visits["time"][-1] > time

        row = np.zeros(1, ROW)
        row["time"], row["number"], row["user"], row["place"] = time, len(self._everyone.of(0)), user, place
        row["origin"] = earlier["place"][-1] if len(earlier) else -1
        _set_clock(row, gap, local)
        if not is_late_there:
            most = self._most_by_one[place] = max(self._most_by_one[place], visits_so_far)
            row["is_first_visit"] = visits_so_far == 1
            row["visitors"] = (visits["visitors"][-1] if len(visits) else 0) + (visits_so_far == 1)
            row["is_shared"] = most < SOLE_VISITOR_SHARE * (len(visits) + 1)
        for groups, keys in self._copies(row, of_trips=gap <= DAY):
            groups.insert(keys[0], row[0])

        if len(following):
            self._follow(following, place, int(following["time"][0]) - time)
        if is_late_there:
            self._count_visitors_again(place)
        counted, counts = self._counted
        if self.count(time + 1) <= counted:
            counts[place] += 1
            self._counted = (counted + 1, counts)
        self._popular, self.arrays = None, self._arrays()

    def _follow(self, row: Rows, origin: int, gap: int) -> None:
        """Gives one row another check-in before it."""
        if row["origin"][0] >= 0:
            for groups, keys in self._trip_copies(row):
                groups.remove(keys[0], row[0])
        row["origin"], row["gap"] = origin, np.log1p(gap / 60)
        for groups, keys in self._copies(row, of_trips=False):
            groups.replace(keys, row)
        if gap <= DAY:
            for groups, keys in self._trip_copies(row):
                groups.insert(keys[0], row[0])

    def _count_visitors_again(self, place: int) -> None:
        stored = self._by_place.of(place)
        order = np.argsort(stored["user"], kind="stable")
        users, nth = stored["user"][order], np.empty(len(stored), np.int64)
        nth[order] = np.arange(1, len(users) + 1) - users.searchsorted(users)
        most = np.maximum.accumulate(nth)
        self._most_by_one[place] = most[-1]
        fields = {
            "is_first_visit": nth == 1,
            "visitors": np.cumsum(nth == 1),
            "is_shared": most < SOLE_VISITOR_SHARE * np.arange(1, len(nth) + 1),
        }
        is_changed = np.logical_or.reduce([stored[name] != values for name, values in fields.items()])
        rows = stored[is_changed]
        for name, values in fields.items():
            rows[name] = values[is_changed]
        # A row with no origin is looked for in the last group of trips, and is not found there.
        for groups, keys in self._copies(rows, of_trips=True):
            groups.replace(keys, rows)

    def _copies(self, rows: Rows, of_trips: bool) -> Iterator[tuple[GrowingGroups, NDArray[np.int32]]]:
        """Each index that holds the rows, with their groups in it."""
        yield self._everyone, np.zeros(len(rows), np.int32)
        yield self._by_place, rows["place"]
        yield self._by_user, rows["user"]
        if of_trips:
            yield from self._trip_copies(rows)

    def _trip_copies(self, rows: Rows) -> Iterator[tuple[GrowingGroups, NDArray[np.int32]]]:
        yield self._by_origin, rows["origin"]
        yield self._by_category, self.catalog.category_codes[rows["origin"]]

    def _arrays(self) -> CrowdArrays:
        indexes = self._everyone, self._by_place, self._by_user, self._by_origin, self._by_category
        return CrowdArrays(*(index.arrays for index in indexes))


def visits_of(rows: pd.DataFrame, catalog: Catalog) -> Visits:
    return Visits(catalog.places_of(rows["poi_id"]), seconds(rows["time"]), seconds(rows["local_time"]))


def _records(users: NDArray[np.intp], visits: Visits) -> tuple[Rows, NDArray[np.bool_], NDArray[np.int64]]:
    """The rows, which of them end a trip, and the most visits to each one's place by one person until then."""
    place, time = visits.place, visits.time
    frame = pd.DataFrame({"user": users, "place": place, "row": np.arange(len(place))})
    previous = frame.groupby("user")["row"].shift(fill_value=-1).to_numpy()
    gap = np.where(previous >= 0, time - time[previous], NO_GAP)
    nth = frame.groupby(["user", "place"]).cumcount() + 1
    most_by_one = nth.groupby(place).cummax()
    rows = np.zeros(len(place), ROW)
    rows["time"], rows["number"], rows["user"], rows["place"] = time, frame["row"], users, place
    rows["origin"] = np.where(previous >= 0, place[previous], -1)
    _set_clock(rows, gap, visits.local)
    rows["is_first_visit"], rows["visitors"] = nth == 1, (nth == 1).groupby(place).cumsum()
    rows["is_shared"] = most_by_one < SOLE_VISITOR_SHARE * (frame.groupby("place").cumcount() + 1)
    return rows, gap <= DAY, np.asarray(most_by_one, np.int64)


def _set_clock(rows: Rows, gap: NDArray[np.int64] | int, local: NDArray[np.int64] | int) -> None:
    rows["gap"], rows["hour"] = np.log1p(gap / 60), local % DAY / HOUR
    rows["is_weekend"] = weekday_of(local - DAY_TURNS) >= 5
