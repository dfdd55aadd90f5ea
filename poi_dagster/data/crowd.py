"""Everyone's check-ins, indexed so that a statistic can be read as of any moment."""

import copy
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.groups import Groups, GrowingGroups, Rows, joined, nth_of, running_count, spans
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.shares import MOST_A_DAY_AT_A_PLACE, MOST_VOTES, joins_crowd
from poi_dagster.data.visitors import STAY, Visitors, slots_of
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
            records = _records(codes[joins], visits[joins], self._most_votes)
            trips = _trips(records)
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

    def counts_by(self, moments: NDArray[np.int64], until: int) -> NDArray[np.int64]:
        """How many rows the city had before each moment."""
        return self._everyone.ends_before(np.zeros(1, np.int32), np.minimum(moments, until))

    def visitors_by(self, places: NDArray[np.int32], moments: ArrayLike, until: int) -> NDArray[np.int64]:
        """How many people had been to each place before its moment."""
        groups = self._by_place
        ends = groups.ends_before(places, np.minimum(moments, until))
        visitors, has_any = np.zeros(ends.shape, np.int64), ends > groups.starts.take(places)
        visitors[has_any] = groups.rows["visitors"][ends[has_any] - 1]
        return visitors

    def visits_between(
        self, places: NDArray[np.int32], moments: NDArray[np.int64], until: int
    ) -> tuple[Rows, NDArray[np.intp]]:
        """The rows of each place from its moment in `moments[0]` to that in `moments[1]`, and whose each is."""
        starts, ends = self._by_place.ends_before(places, np.minimum(moments, until))
        return self._by_place.rows.take(spans(starts, ends)), np.arange(len(places)).repeat(ends - starts)

    def latest(self, count: int, until: int) -> Rows:
        """The city's latest rows, of type `ROW`."""
        return self._everyone.before(0, until)[-count:]

    def has_stays(self, places: NDArray[np.int32]) -> NDArray[np.bool_]:
        return self._visitors.has_any(places)

    def rows_to_rework(self, places: NDArray[np.int32], since: int) -> int:
        """About how many rows an `update` goes over, for stays at these places from that moment on."""
        at_places = self._by_place.ends.take(places) - self._by_place.starts.take(places)
        return self.count(self._end) - self.count(since) + int(at_places.sum())

    def with_catalog(self, catalog: Catalog) -> Self:
        """The same rows on a catalog with more places or other details.

        If a place's category changes, this one is unusable. Otherwise one is, once the other is updated.
        """
        other, more = copy.copy(self), np.zeros(len(catalog) - len(self.catalog), np.int64)
        other.catalog, other._visitors = catalog, self._visitors.widened(len(catalog))
        other._by_place = self._by_place.widened(len(catalog))
        other._by_origin = self._by_origin.widened(len(catalog))
        other._by_category = self._by_category_of(catalog)
        counted, counts = self._counted
        other._counted, other._popular = (counted, np.append(counts, more)), None
        other.arrays = other._arrays()
        return other

    def _by_category_of(self, catalog: Catalog) -> GrowingGroups:
        """Only the trips from a place whose category has changed go to another group."""
        old, new = self.catalog, catalog
        if np.array_equal(new.category_codes[: len(old)], old.category_codes):
            return self._by_category.widened(new.category_count)
        codes = pd.Index(new.category_names).get_indexer(old.category_names)  # type: ignore[arg-type]
        slots, origins = self._by_origin.slots(
            old.places[codes[old.category_codes] != new.category_codes[: len(old)]]
        )
        trips = self._by_origin.rows.take(slots)
        self._by_category.splice(trips, old.category_codes[origins], trips[:0], origins[:0])
        groups = self._by_category.renumbered(codes, new.category_count)
        groups.splice(trips[:0], origins[:0], trips, new.category_codes[origins])
        return groups

    def update(
        self, changes: Mapping[str, tuple[Visits, Visits]], arrival: Mapping[tuple[str, int, int], int]
    ) -> NDArray[np.int32]:
        """Replaces some users' stays, and returns the places whose stays changed. Nothing may read it meanwhile.

        The result is that of building the crowd again. Each index is changed once, however many stays come late.

        Args:
            changes: By user, their stays before and after.
            arrival: By user, place and second, the order of the new ones. It settles the order of equal times.
        """
        found: tuple[list[tuple[int, ...]], ...] = [], [], [], []
        for user_id, both in changes.items():
            user, days = self._codes.setdefault(user_id, len(self._codes)), _days_of_change(*both)
            before, after = (own[self._joins(np.zeros(len(own), np.int32), own)] for own in days)
            for stays, pair in zip(found, (days, days[::-1], (before, after), (after, before)), strict=True):
                stays += [(arrival.get((user_id, *one[:2]), -1), user, *one) for one in _only_in(*pair)]
        lost, new, lost_rows, new_rows = (np.array([one[1:] for one in sorted(some)], STAY) for some in found)
        if len(self._codes) > len(self._by_user.starts):
            self._by_user = self._by_user.widened(len(self._codes) * 5 // 4 + 8)
        self._visitors.update(lost, new)
        self._end = self._visitors.end if len(lost) else int(new["time"].max(initial=self._end - 1)) + 1
        if len(lost_rows) or len(new_rows):
            self._change_rows(lost_rows, new_rows)
        self._popular, self.arrays = None, self._arrays()
        return np.concatenate([lost["place"], new["place"]])

    def _joins(self, users: NDArray[np.integer], visits: Visits) -> NDArray[np.bool_]:
        may_exceed = self._is_bounded and len(visits) > MOST_A_DAY_AT_A_PLACE
        return joins_crowd(users, visits) if may_exceed else np.ones(len(visits), bool)

    def _change_rows(self, lost: Rows, added: Rows) -> None:
        """Both are of type `STAY`. The rows that follow them, by user and by place, are corrected too."""
        both = joined(lost, added)
        since = int(both["time"].min())
        if self._counted[0] > self.count(since):
            self.counts(since)  # What is counted up to there stays true.
        self.daily = {midnight: kept for midnight, kept in self.daily.items() if midnight <= since}
        removed = self._by_user.rows.take(slots_of(self._by_user, lost["user"], lost, "place"))
        new = np.zeros(len(added), ROW)
        new["time"], new["user"], new["place"] = added["time"], added["user"], added["place"]
        new["number"], self._added = self._added + np.arange(len(new)), self._added + len(new)
        _set_clock(new, added["local"])

        self._by_user.splice(removed, removed["user"], new, new["user"])
        old, new = self._linked_again(both)
        old = joined(removed, old[old["number"] < self._added - len(added)])
        self._by_place.splice(old, old["place"], new, new["place"])
        stale, new = self._counted_again(np.unique(joined(old, new)["place"]), new["number"])
        self._by_user.rows[slots_of(self._by_user, new["user"], new, "number")] = new

        old = joined(old, stale[stale["number"] < self._added - len(added)])
        self._everyone.splice(old, np.zeros(len(old), np.int32), new, np.zeros(len(new), np.int32))
        old, new, categories = _trips(old), _trips(new), self.catalog.category_codes
        self._by_origin.splice(old, old["origin"], new, new["origin"])
        self._by_category.splice(old, categories[old["origin"]], new, categories[new["origin"]])

    def _linked_again(self, stays: Rows) -> tuple[Rows, Rows]:
        """Each user's rows at the seconds of these stays, and the next: as they were, and with origin and gap."""
        groups, users, times = self._by_user, stays["user"], stays["time"]
        ends = np.minimum(groups.ends_before(users, times + 1) + 1, groups.ends.take(users))
        slots = np.unique(spans(groups.ends_before(users, times), ends))
        old, earlier = groups.rows.take(slots), groups.rows.take(slots - 1)
        new, is_first = groups.rows.take(slots), slots == groups.starts.take(old["user"])
        new["origin"] = np.where(is_first, -1, earlier["place"])
        new["gap"] = _as_gap(np.where(is_first, NO_GAP, new["time"] - earlier["time"]))
        return old, new

    def _counted_again(self, places: NDArray[np.int32], numbers: NDArray[np.int32]) -> tuple[Rows, Rows]:
        """Counts these places' visitors. Returns the rows that change or have these numbers, before and after."""
        rows, (slots, owners) = self._by_place.rows, self._by_place.slots(places)
        nth = nth_of(owners, rows["user"][slots])
        visitors = running_count(nth == 1, owners)
        differs = (rows["visitors"][slots] != visitors) | (rows["is_first_visit"][slots] != (nth == 1))
        differs |= (rows["is_vote"][slots] != (nth <= self._most_votes)) | np.isin(
            rows["number"][slots], numbers
        )
        old, new = rows.take(slots[differs]), rows.take(slots[differs])
        _set_visitors(new, nth[differs], visitors[differs], self._most_votes)
        rows[slots[differs]] = new
        return old, new

    def _arrays(self) -> CrowdArrays:
        indexes = self._everyone, self._by_place, self._by_user, self._by_origin, self._by_category
        return CrowdArrays(*(index.arrays for index in (*indexes, self._visitors)))


def visits_of(rows: pd.DataFrame, catalog: Catalog) -> Visits:
    return Visits(catalog.places_of(rows["poi_id"]), seconds(rows["time"]), seconds(rows["local_time"]))


def _days_of_change(before: Visits, after: Visits) -> tuple[Visits, Visits]:
    """Whether a visit joins the crowd depends on its own day alone, so earlier and later days need no look."""
    common = min(len(before), len(after))

    def same(step: int) -> int:
        part = slice(common) if step > 0 else slice(-1, -1 - common, -1)
        differs = (before.time[part] != after.time[part]) | (before.place[part] != after.place[part])
        return int(differs.argmax()) if differs.any() else common

    start = same(1)
    end = min(same(-1), common - start) if start < common else 0
    times = [time for own in (before, after) for time in own.time[start : len(own) - end].tolist()]
    days = (min(times) // DAY * DAY, (max(times) // DAY + 1) * DAY) if times else (0, 0)
    return before[slice(*before.time.searchsorted(days))], after[slice(*after.time.searchsorted(days))]


def _only_in(visits: Visits, others: Visits) -> list[tuple[int, int, int]]:
    """The place, time and clock of each visit that `others` lacks."""
    known = set(zip(others.place.tolist(), others.time.tolist(), strict=True))
    each = zip(visits.place.tolist(), visits.time.tolist(), visits.local.tolist(), strict=True)
    return [visit for visit in each if visit[:2] not in known]


def _records(users: NDArray[np.intp], visits: Visits, most_votes: int) -> Rows:
    place, time, numbers = visits.place, visits.time, np.arange(len(visits))
    previous = pd.Series(numbers).groupby(users).shift(fill_value=-1).to_numpy()
    gap = np.where(previous >= 0, time - time[previous], NO_GAP)
    rows, nth = np.zeros(len(place), ROW), nth_of(users, place)
    rows["time"], rows["number"], rows["user"], rows["place"] = time, numbers, users, place
    rows["origin"] = np.where(previous >= 0, place[previous], -1)
    rows["gap"] = _as_gap(gap)
    _set_clock(rows, visits.local)
    _set_visitors(rows, nth, running_count(nth == 1, place), most_votes)
    return rows


def _trips(rows: Rows) -> Rows:
    """Those that came within a day of their user's last."""
    return rows.compress(rows["gap"] <= np.float32(_as_gap(DAY)))


def _as_gap(seconds: Any) -> Any:
    return np.log1p(seconds / 60)


def _set_visitors(rows: Rows, nth: Any, visitors: Any, most_votes: int) -> None:
    """`nth` is which of their visits to the place each row is to its user."""
    rows["is_first_visit"], rows["is_vote"] = nth == 1, nth <= most_votes
    rows["visitors"], rows["is_shared"] = visitors, visitors >= MIN_PEOPLE


def _set_clock(rows: Rows, local: NDArray[np.int64]) -> None:
    rows["hour"] = local % DAY / HOUR
    rows["is_weekend"] = weekday_of(local - DAY_TURNS) >= 5
