"""Queries about the present, from every check-in that is known, whatever the protocol kept."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import extended, with_list
from poi_dagster.data.checkin import Checkin, instant_and_clock
from poi_dagster.data.crowd import Crowd, visits_of
from poi_dagster.data.events.calendar import Calendar, calendar_of
from poi_dagster.data.events.sites import with_stand_ins
from poi_dagster.data.own_places import own_key, with_own_places
from poi_dagster.data.place_fields import with_details_of
from poi_dagster.data.place_filter import PlaceFilter
from poi_dagster.data.protocols import Protocol, without_duplicates
from poi_dagster.data.query import MAX_HISTORY, Query
from poi_dagster.data.stays import as_stays, stays_of
from poi_dagster.data.timeline import rows_by
from poi_dagster.data.visits import Visits

GONE = "\tgone-"
"""Starts a key that no id can equal."""
QUICK_CHECKINS, QUICK_ROWS = 25, 20_000
NO_VISITS = Visits(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int64))


class Relisting(NamedTuple):
    """A corrected list of places, with the catalog that it gives in place of the one `before`."""

    listed: pd.DataFrame
    catalog: Catalog
    before: Catalog


class Present:
    """`table` is the catalog that the models were trained with; `listed` and `checkins` may be newer.

    `is_bounded` is whether those models saw a crowd in which each person's weight was bounded.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        listed: pd.DataFrame | None,
        checkins: pd.DataFrame,
        protocol: Protocol,
        is_bounded: bool = False,
    ) -> None:
        self.listed, self.protocol = listed, protocol
        rows = without_duplicates(checkins) if protocol == "temporal" else checkins
        table, rows = _placed(with_list(table, listed, rows), rows)
        described = rows.drop_duplicates(["poi_id", "category"]).astype({"poi_id": object, "user_id": object})
        self.catalog = Catalog(with_list(extended(table, described), listed, described))
        stays, visits = as_stays(rows) if protocol == "temporal" else rows, visits_of(rows, self.catalog)
        self.crowd = Crowd(stays, self.catalog, is_bounded)
        self._checkins = {user_id: visits[own] for user_id, own in rows_by(rows, "user_id").items()}
        self._visits: dict[str, Visits] = {}
        """Each user's stays, from when they are first needed."""
        self.checkin_count, self.stay_count = len(rows), len(stays)
        self.last_clock = int(visits.local[-1]) if len(visits) else 0
        """The wall clock at the city's latest check-in."""
        self.guard = self._guard()
        """The filter that every served answer starts from."""
        self.events: Calendar | None = None

    @property
    def user_ids(self) -> list[str]:
        return sorted(self._checkins)

    def __contains__(self, user_id: object) -> bool:
        return user_id in self._checkins

    @property
    def public(self) -> NDArray[np.bool_]:
        """Which places anyone may be told of."""
        assert self.guard.public_today is not None
        return self.guard.public_today

    def checkins(self, user_id: str) -> Visits:
        """Every one that is stored, with no folding into stays."""
        return self._checkins.get(user_id, NO_VISITS)

    def visits(self, user_id: str, more: Sequence[Checkin] = ()) -> Visits:
        """The stays of the user's stored check-ins and of `more`, whose places the catalog must have."""
        if more or user_id not in self._checkins:
            return self._stays(self._with(self.checkins(user_id), more))
        if user_id not in self._visits:
            self._visits[user_id] = self._stays(self._checkins[user_id])
        return self._visits[user_id]

    def own_place(self, user_id: str, poi_id: str) -> int:
        """The place that the user has been to under this id, or -1."""
        own, catalog = self.checkins(user_id).place, self.catalog
        if poi_id in catalog.split_ids and (place := catalog.place_of(own_key(poi_id, user_id))) in own:
            return place
        return place if (place := catalog.place_of(poi_id)) in own else -1

    def is_unused(self, places: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which are neither listed nor visited. One that keeps its id so stands in for an event's venue."""
        return ~self.crowd.has_stays(places) & ~self.catalog.listed[places]

    def has(self, checkin: Checkin) -> bool:
        return (
            checkin.poi_id in self.catalog.shown_ids[_places_at(self.checkins(checkin.user_id), checkin.time)]
        )

    def is_quick_to_add(self, checkins: Sequence[Checkin]) -> bool:
        """Whether it takes a few milliseconds at most: they are few, not very late, and at known places."""
        if len(checkins) > QUICK_CHECKINS:
            return False
        places, since = np.array(list(map(self._place_of, checkins)), np.int32), min(c.time for c in checkins)
        return places.min() >= 0 and self.crowd.rows_to_rework(places, since) <= QUICK_ROWS

    def add(self, checkins: Sequence[Checkin]) -> None:
        """Adds those that it lacks, with no rebuilding. Queries that were made before must not be used after."""
        by_user: dict[str, list[Checkin]] = {}
        arrival: dict[tuple[str, int, int], int] = {}
        end = self.crowd.end
        for checkin in self._with_places(checkins):
            by_user.setdefault(checkin.user_id, []).append(checkin)
            arrival.setdefault(
                (checkin.user_id, self.catalog.place_of(checkin.poi_id), checkin.time), len(arrival)
            )
            if checkin.time >= end - 1:
                end, self.last_clock = checkin.time + 1, checkin.local_time
        self._set(
            {user_id: self._with(self.checkins(user_id), more) for user_id, more in by_user.items()}, arrival
        )

    def delete(self, deletions: Sequence[tuple[str, int, int]]) -> None:
        """Takes out each user's check-ins from one second to another, with no rebuilding."""
        kept, end = dict[str, Visits](), self.crowd.end
        for user_id, first, last in deletions:
            own = kept.get(user_id, self.checkins(user_id))
            kept[user_id] = own[(own.time < first) | (own.time > last)]
        places = np.unique(self._set(kept, {}))
        if any(last >= end - 1 for *_, last in deletions):
            latest = ((int(own.time[-1]), int(own.local[-1])) for own in self._checkins.values())
            self.last_clock = max(latest, default=(0, 0))[1]
        if len(deserted := places[self.is_unused(places)]):
            self._use(_given_up(self.catalog.table, np.isin(self.catalog.places, deserted)))
            if self.events:  # One may have stood in for a venue.
                self.set_events(self.events.table)

    def merge(self, guest: str, account: str) -> None:
        """Gives the account the guest's check-ins, with no rebuilding. It is not for one who `has_split_place`."""
        theirs, own = self.checkins(guest), self.checkins(account)
        rows = zip(theirs.place.tolist(), theirs.time.tolist(), theirs.local.tolist(), strict=True)
        self._set(
            {guest: NO_VISITS, account: _joined(own, {(place, time): local for place, time, local in rows})},
            {},
        )

    def has_split_place(self, user_id: str) -> bool:
        """Whether the user has been to a place whose id stands for several people's own."""
        return not self.catalog.split_ids.isdisjoint(self.catalog.shown_ids[self.checkins(user_id).place])

    def relisting(
        self, corrected: Callable[[pd.DataFrame | None], pd.DataFrame], changed: Sequence[str]
    ) -> Relisting:
        """For a correction of the list that adds or changes these places. It may run beside any other call."""
        before = self.catalog  # It is read first, since `relist` sets it last.
        listed, table = corrected(self.listed), before.table
        places = np.sort([before.place_of(poi_id) for poi_id in changed])
        old = table.iloc[places[places >= 0]]
        # With no category, only its check-ins can tell that a place is a home.
        homes = old.loc[old["private"] & (old["category"] == ""), ["poi_id"]].assign(category="home")
        new = with_list(old.reset_index(drop=True), listed.loc[list(changed)], homes)
        new.index = pd.Index([*old.index, *range(len(table), len(table) + len(new) - len(old))])
        catalog = before.changed_to(pd.concat([table.drop(old.index), new]).sort_index())
        # Both are worked out on first use, which would otherwise be a request's.
        _ = catalog.hours
        if events := self.events:
            events.nearby(catalog)
        return Relisting(listed, catalog, before)

    def relist(self, relisting: Relisting) -> None:
        """Takes one that was made from the catalog as it is now, with no rebuilding."""
        self.listed = relisting.listed
        self._use_catalog(relisting.catalog)

    def set_events(self, table: pd.DataFrame) -> None:
        """Takes the city's whole table of events, with no rebuilding."""
        self.events = calendar_of(table)
        if self.events:
            is_unused = self.is_unused(self.catalog.places)
            self._use_catalog(with_stand_ins(self.catalog, self.events.table, is_unused))

    def _set(
        self, checkins: Mapping[str, Visits], arrival: Mapping[tuple[str, int, int], int]
    ) -> NDArray[np.int32]:
        """Gives these users these check-ins. Returns the places whose stays have changed."""
        stays = {}
        for user_id, own in checkins.items():
            if more := len(own) - len(self.checkins(user_id)):
                before, after = stays[user_id] = self.visits(user_id), self._stays(own)
                self.checkin_count += more
                self.stay_count += len(after) - len(before)
                self._checkins[user_id], self._visits[user_id] = own, after
                if not len(own):
                    del self._checkins[user_id], self._visits[user_id]
        places = self.crowd.update(stays, arrival)
        self.public[places] = self.crowd.is_public(places, self.crowd.end)
        return places

    def _with_places(self, checkins: Sequence[Checkin]) -> list[Checkin]:
        """Adds the places that it lacks, and returns the check-ins under their places' keys."""
        keyed, unsure = list(checkins), []
        for index, checkin in enumerate(checkins):
            if (place := self._place_of(checkin)) >= 0:
                keyed[index] = checkin._replace(poi_id=self.catalog.poi_ids[place])
            else:
                unsure.append(index)
        if unsure:
            rows = pd.DataFrame([checkins[index] for index in unsure], unsure).sort_values(
                "time", kind="stable"
            )
            rows = with_own_places(with_details_of(self.listed, rows), self.catalog.table)
            for index, key in zip(rows.index, rows["poi_id"], strict=True):
                keyed[index] = checkins[index]._replace(poi_id=key)
            self._widen(rows)
        return keyed

    def with_history(self, user_id: str, history: Sequence[Checkin]) -> tuple[Self, Visits]:
        """A view for one answer, and the user's visits in it.

        A history is only the caller's word, so someone else's private place is never taken to be part of it.
        """
        if not history:
            return self, self.visits(user_id)
        other, keyed = copy.copy(self), []
        for checkin in history:
            place, key = self.own_place(user_id, checkin.poi_id), checkin.poi_id
            if place >= 0:
                key = self.catalog.poi_ids[place]
            elif (place := self.catalog.place_of(key)) >= 0 and not self.public[place]:
                key = own_key(key, "")
            keyed.append(checkin._replace(poi_id=key))
        if unknown := [checkin for checkin in keyed if self.catalog.place_of(checkin.poi_id) < 0]:
            other._widen(pd.DataFrame(unknown).sort_values("time", kind="stable"))
        return other, other.visits(user_id, keyed)

    def query(
        self,
        user_id: str,
        visits: Visits,
        when: datetime | None = None,
        time_given: bool = False,
    ) -> Query:
        """About the check-in at `when` if `time_given`, or else the first one after `when`.

        `when` defaults to the latest of the visits, and without a zone is local time.
        """
        if when is not None:
            now, local_now = self._moment(when, visits)
        elif len(visits):
            now, local_now = int(visits.time[-1]), int(visits.local[-1])
        else:
            now, local_now = self.crowd.end, self.last_clock + 1
        end = int(visits.time.searchsorted(now, "left" if time_given else "right"))
        history = visits if end == len(visits) else visits[:end]
        return Query(
            user_id,
            history.latest(MAX_HISTORY),
            now,
            local_now,
            time_given,
            self.crowd,
            now,
            self.guard,
            events=self.events,
        )

    def knows_nothing(self, query: Query) -> bool:
        """Whether the query has no history, no moment of its own, no position and no likes."""
        is_timeless = (query.as_of, query.time_given) == (self.crowd.end, False)
        return is_timeless and not len(query.history) and query.position is None and query.likes is None

    def for_method(self, query: Query) -> Query:
        """Under `last30` no method is told the time, so a query's moment only ends its history."""
        if self.protocol != "last30" or not len(query.history):
            return query
        now, local_now = int(query.history.time[-1]), int(query.history.local[-1])
        return replace(query, as_of=now, local_now=local_now, time_given=False, crowd_until=now)

    def _guard(self) -> PlaceFilter:
        return PlaceFilter(
            guarded=True, public_today=self.crowd.is_public(self.catalog.places, self.crowd.end)
        )

    def _place_of(self, checkin: Checkin) -> int:
        """In the plain cases, and otherwise -1."""
        catalog, place = self.catalog, self.own_place(checkin.user_id, checkin.poi_id)
        if place >= 0 or (place := catalog.place_of(checkin.poi_id)) < 0:
            return place
        is_there = (checkin.latitude, checkin.longitude) == (
            catalog.latitudes[place],
            catalog.longitudes[place],
        )
        return place if is_there else -1

    def _widen(self, rows: pd.DataFrame) -> None:
        if len(rows := rows[self.catalog.places_of(rows["poi_id"]) < 0]):
            listed = None if self.listed is None else self.listed[self.listed.index.isin(rows["poi_id"])]
            described = with_list(extended(self.catalog.table.head(0), rows), listed, rows)
            self._use(pd.concat([self.catalog.table, described], ignore_index=True))

    def _use(self, table: pd.DataFrame) -> None:
        self._use_catalog(self.catalog.changed_to(table))

    def _use_catalog(self, catalog: Catalog) -> None:
        self.catalog, self.crowd = catalog, self.crowd.with_catalog(catalog)
        self.guard = self._guard()
        if self.events:
            self.events.nearby(catalog)  # No answer should have to wait for it.

    def _stays(self, checkins: Visits) -> Visits:
        return stays_of(checkins) if self.protocol == "temporal" else checkins

    def _with(self, own: Visits, more: Sequence[Checkin]) -> Visits:
        """`own`, and those of `more` that are not among them."""
        return _joined(own, {(self.catalog.place_of(c.poi_id), c.time): c.local_time for c in more})

    def _moment(self, when: datetime, visits: Visits) -> tuple[int, int]:
        """The instant and the wall clock, in the zone where the user last was."""
        catalog = self.catalog
        earlier = visits.place[visits.time < pd.Timestamp(when).timestamp()]
        place = earlier[-1] if len(earlier) else catalog.central_place
        now, local_now = instant_and_clock(when, catalog.latitudes[place], catalog.longitudes[place])
        # At a check-in's own moment, the clock that was recorded with it is the better witness.
        same = np.flatnonzero(visits.time == now)
        return now, int(visits.local[same[-1]]) if len(same) else local_now


def _placed(table: pd.DataFrame, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The catalog, and the rows under their places' keys.

    An unlisted place whose check-ins were all deleted gives up its id, so that nobody inherits its details. Its row
    stays, since models count on the row numbers.
    """

    def under_keys(table: pd.DataFrame) -> pd.DataFrame:
        # The ids are compared many times from here on, which as texts would be a third of the work.
        return with_own_places(rows, table).astype({"poi_id": "category", "user_id": "category"}, copy=False)

    keyed = under_keys(table)
    if not (is_deserted := ~table["listed"] & ~table["poi_id"].isin(keyed["poi_id"].cat.categories)).any():
        return table, keyed
    table = _given_up(table, is_deserted)
    return table, under_keys(table)


def _given_up(table: pd.DataFrame, is_deserted: pd.Series | NDArray[np.bool_]) -> pd.DataFrame:
    ids = table["poi_id"].copy()
    ids[is_deserted] = GONE + ids.index[is_deserted].astype(str)
    return table.assign(poi_id=ids)


def _joined(own: Visits, added: Mapping[tuple[int, int], int]) -> Visits:
    """`added` has the local time of each place and second."""
    new = [(*key, local) for key, local in added.items() if key[0] not in _places_at(own, key[1])]
    return own.with_more(*new) if new else own


def _places_at(visits: Visits, second: int) -> NDArray[np.int32]:
    return visits.place[visits.time.searchsorted(second) : visits.time.searchsorted(second, "right")]
