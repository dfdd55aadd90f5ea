"""Everyone's check-ins, indexed so that a statistic can be read as of any moment."""

import copy
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.groups import Groups, GrowingGroups, Rows, nth_of, running_count
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.shares import MOST_A_DAY_AT_A_PLACE, MOST_VOTES, joins_crowd
from poi_dagster.data.visitors import Visitors
from poi_dagster.data.visits import DAY, DAY_TURNS, HOUR, Visits, seconds, weekday_of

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
        ("is_shared", np.bool_),  # the place has had enough visitors that it may be public
        ("is_vote", np.bool_),  # it adds to the place's popularity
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
    visitors: Groups
    """By place, as `Visitors` keeps them."""


class Crowd:
    """Every reading takes the moment `until`, and counts only the rows before it.

    With `is_bounded`, one person's weight is limited as the module `shares` says.
    """

    def __init__(self, rows: pd.DataFrame, catalog: Catalog, is_bounded: bool = False) -> None:
        self.catalog, self._is_bounded = catalog, is_bounded
        self._most_votes = MOST_VOTES if is_bounded else 2**31
        codes, users = pd.factorize(rows["user_id"])
        self._codes = {user_id: code for code, user_id in enumerate(users)}
        visits = visits_of(rows, catalog)
        places = len(catalog)
        # Most of this is sorting and copying, during which NumPy lets another thread run.
        with ThreadPoolExecutor(2) as threads:
            visitors, joins = threads.submit(Visitors, codes, visits, places), self._joins(codes, visits)
            records, is_trip = _records(codes[joins], visits[joins], self._most_votes)
            trips = records.compress(is_trip)
            groupings = (
                (records, np.zeros(len(records), np.int32), 1),
                (records, records["place"], places),
                (records, records["user"], len(users)),
                (trips, trips["origin"], places),
                (trips, catalog.category_codes[trips["origin"]], catalog.category_count),
            )
            indexes = threads.map(lambda grouping: GrowingGroups(*grouping), groupings)
        self._everyone, self._by_place, self._by_user, self._by_origin, self._by_category = indexes
        self._visitors, self._added = visitors.result(), len(records)
        self._end = int(visits.time.max(initial=-1)) + 1
        self._counted = (0, np.zeros(places, np.int64))
        self._popular: tuple[int, NDArray[np.int32], NDArray[np.int64]] | None = None
        self.arrays = self._arrays()
        self.daily: dict[int, Any] = {}
        """What was worked out from the rows before a midnight, by that midnight. A change to those rows drops it."""

    @property
    def end(self) -> int:
        """The first moment at which every row is in the past."""
        return self._end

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
        """The popularity of every place of the catalog: its visits, less those past a person's bound."""
        rows = self.count(until)
        # Queries come in time order, so moving the last count is cheaper than counting again.
        counted, counts = self._counted
        if len(between := self._everyone.of(0)[min(counted, rows) : max(counted, rows)]):
            votes = np.bincount(between["place"][between["is_vote"]], minlength=len(counts))
            counts = counts + np.sign(rows - counted) * votes
            self._counted = (rows, counts)
        return counts

    def next_places(self, origin: int, until: int) -> NDArray[np.int32]:
        """Where people went from `origin`, one entry per trip."""
        return self._by_origin.before(origin, until)["place"]

    def common_next_places(self, origin: int, until: int) -> NDArray[np.int32]:
        """The same, with one entry per person, and only places that enough people went to for nobody to stand out."""
        trips = self._by_origin.before(origin, until)
        places = trips["place"][nth_of(trips["user"], trips["place"]) == 1]
        return places[np.bincount(places)[places] >= MIN_PEOPLE]

    def own_counts(self, users: NDArray[np.int32], until: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many rows each user has before their own `until`."""
        return self._by_user.ends_before(users, until) - self._by_user.starts[users]

    def is_public(self, places: NDArray[np.int32], until: int) -> NDArray[np.bool_]:
        """Which places may be offered to someone who has not been there."""
        return self._visitors.is_public(self.catalog, places, until)

    def other_visitors(self, place: int, user_id: str, until: int, origin: int | None = None) -> int:
        """How many other people have been to the place, or have gone straight there from `origin`."""
        user = self.user_code(user_id)
        if origin is None:
            rows = self._by_place.before(place, until)
            return int(rows["visitors"][-1]) - (user in rows["user"]) if len(rows) else 0
        rows = self._by_origin.before(origin, until)
        return len(set(rows["user"][rows["place"] == place].tolist()) - {user})

    def latest(self, count: int, until: int) -> Rows:
        """The city's latest rows, of type `ROW`."""
        return self._everyone.before(0, until)[-count:]

    def with_catalog(self, catalog: Catalog) -> Self:
        """The same rows on a catalog that has more places. Once either crowd is added to, the other is unusable."""
        other, more = copy.copy(self), np.zeros(len(catalog) - len(self.catalog), np.int64)
        other.catalog, other._visitors = catalog, self._visitors.widened(len(catalog))
        other._by_place = self._by_place.widened(len(catalog))
        other._by_origin = self._by_origin.widened(len(catalog))
        other._by_category = self._by_category.widened(catalog.category_count)
        counted, counts = self._counted
        other._counted, other._popular = (counted, np.append(counts, more)), None
        other.arrays = other._arrays()
        return other

    def update(self, user_id: str, before: Visits, after: Visits) -> None:
        """Replaces a user's stays. Nothing may read the crowd meanwhile.

        The result is that of building the crowd again. A late check-in also corrects the rows that follow it.
        """
        user = self._codes.setdefault(user_id, len(self._codes))
        if user == len(self._by_user.starts):
            self._by_user = self._by_user.widened(user * 5 // 4 + 8)
        before, after = _from_day_of_change(before, after)
        for place, time, _ in _only_in(before, after):
            self._visitors.remove(user, place, time)
        for place, time, _ in _only_in(after, before):
            self._visitors.add(user, place, time)
            self._end = max(self._end, time + 1)
        before, after = (own[self._joins(np.zeros(len(own), np.int32), own)] for own in (before, after))
        removed, added = _only_in(before, after), _only_in(after, before)
        for place, time, _ in removed:
            self._remove(user, place, time)
        for visit in added:
            self._add(user, *visit)
        changed = min((time for _, time, _ in removed + added), default=self._end)
        if max(self.daily, default=0) > changed:
            self.daily = {midnight: kept for midnight, kept in self.daily.items() if midnight <= changed}
        self._popular, self.arrays = None, self._arrays()

    def _joins(self, users: NDArray[np.integer], visits: Visits) -> NDArray[np.bool_]:
        may_exceed = self._is_bounded and len(visits) > MOST_A_DAY_AT_A_PLACE
        return joins_crowd(users, visits) if may_exceed else np.ones(len(visits), bool)

    def _add(self, user: int, place: int, time: int, local: int) -> None:
        """After any others of its second."""
        earlier, own = self._by_user.before(user, time + 1), self._by_user.of(user)
        following = own[len(earlier) : len(earlier) + 1].copy()
        gap = time - int(earlier["time"][-1]) if len(earlier) else NO_GAP
        visits = self._by_place.of(place)
        is_late_there = len(visits) and visits["time"][-1] > time

        row = np.zeros(1, ROW)
        row["time"], row["number"], row["user"], row["place"] = time, self._added, user, place
        row["origin"], self._added = earlier["place"][-1] if len(earlier) else -1, self._added + 1
        _set_clock(row, gap, local)
        nth = 1 + np.count_nonzero(earlier["place"] == place)
        _set_visitors(row, nth, (visits["visitors"][-1] if len(visits) else 0) + (nth == 1), self._most_votes)
        for groups, keys in self._copies(row, of_trips=gap <= DAY):
            groups.insert(keys[0], row[0])

        if len(following):
            self._follow(following, place, int(following["time"][0]) - time)
        counted, counts = self._counted
        if is_late_there:
            self._count_visitors_again(place)
        elif self.count(time + 1) <= counted:
            counts[place] += row["is_vote"][0]
            self._counted = (counted + 1, counts)

    def _remove(self, user: int, place: int, time: int) -> None:
        own = self._by_user.of(user).copy()
        at = int(np.flatnonzero((own["time"] == time) & (own["place"] == place))[0])
        for groups, keys in self._copies(own[at : at + 1], of_trips=own["origin"][at] >= 0):
            groups.remove(keys[0], own[at])
        if at + 1 < len(own):
            gap = int(own["time"][at + 1] - own["time"][at - 1]) if at else NO_GAP
            self._follow(own[at + 1 : at + 2], own["origin"][at], gap)
        self._count_visitors_again(place)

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
        rows, nth = stored.copy(), nth_of(stored["user"])
        _set_visitors(rows, nth, np.cumsum(nth == 1), self._most_votes)
        rows, self._counted = rows[rows != stored], (0, np.zeros(len(self.catalog), np.int64))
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
        return CrowdArrays(*(index.arrays for index in (*indexes, self._visitors)))


def visits_of(rows: pd.DataFrame, catalog: Catalog) -> Visits:
    return Visits(catalog.places_of(rows["poi_id"]), seconds(rows["time"]), seconds(rows["local_time"]))


def _from_day_of_change(before: Visits, after: Visits) -> tuple[Visits, Visits]:
    """Whether a visit joins the crowd depends on its own day alone, so earlier days need no look."""
    common = min(len(before), len(after))
    differs = (before.time[:common] != after.time[:common]) | (before.place[:common] != after.place[:common])
    at = int(differs.argmax()) if differs.any() else common
    first = min((int(some.time[at]) for some in (before, after) if at < len(some)), default=0)
    start = before.time.searchsorted(first // DAY * DAY)
    return before[start:], after[start:]


def _only_in(visits: Visits, others: Visits) -> list[tuple[int, int, int]]:
    """The place, time and clock of each visit that `others` lacks."""
    known = set(zip(others.place.tolist(), others.time.tolist(), strict=True))
    each = zip(visits.place.tolist(), visits.time.tolist(), visits.local.tolist(), strict=True)
    return [visit for visit in each if visit[:2] not in known]


def _records(users: NDArray[np.intp], visits: Visits, most_votes: int) -> tuple[Rows, NDArray[np.bool_]]:
    """The rows, and which of them end a trip."""
    place, time, numbers = visits.place, visits.time, np.arange(len(visits))
    previous = pd.Series(numbers).groupby(users).shift(fill_value=-1).to_numpy()
    gap = np.where(previous >= 0, time - time[previous], NO_GAP)
    rows, nth = np.zeros(len(place), ROW), nth_of(users, place)
    rows["time"], rows["number"], rows["user"], rows["place"] = time, numbers, users, place
    rows["origin"] = np.where(previous >= 0, place[previous], -1)
    _set_clock(rows, gap, visits.local)
    _set_visitors(rows, nth, running_count(nth == 1, place), most_votes)
    return rows, gap <= DAY


def _set_visitors(rows: Rows, nth: Any, visitors: Any, most_votes: int) -> None:
    """`nth` is which of their visits to the place each row is to its user."""
    rows["is_first_visit"], rows["is_vote"] = nth == 1, nth <= most_votes
    rows["visitors"], rows["is_shared"] = visitors, visitors >= MIN_PEOPLE


def _set_clock(rows: Rows, gap: NDArray[np.int64] | int, local: NDArray[np.int64] | int) -> None:
    rows["gap"], rows["hour"] = np.log1p(gap / 60), local % DAY / HOUR
    rows["is_weekend"] = weekday_of(local - DAY_TURNS) >= 5
