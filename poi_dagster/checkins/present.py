"""Queries about the present, from every check-in that is known, whatever the protocol kept."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Self

import numpy as np
import pandas as pd

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.catalog_table import extended, with_list
from poi_dagster.checkins.checkin import Checkin, instant_and_clock
from poi_dagster.checkins.crowd import Crowd, visits_of
from poi_dagster.checkins.place_filter import PlaceFilter
from poi_dagster.checkins.protocols import Protocol, without_duplicates
from poi_dagster.checkins.query import MAX_HISTORY, Query
from poi_dagster.checkins.timeline import rows_by
from poi_dagster.checkins.visits import Visits

NO_VISITS = Visits(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int64))


class Present:
    """`table` is the catalog that the models were trained with; `listed` and `checkins` may be newer."""

    def __init__(
        self, table: pd.DataFrame, listed: pd.DataFrame | None, checkins: pd.DataFrame, protocol: Protocol
    ) -> None:
        self.listed, self.protocol = listed, protocol
        rows = without_duplicates(checkins) if protocol == "temporal" else checkins
        self.catalog = Catalog(with_list(extended(table, rows), listed, rows))
        self.crowd, visits = Crowd(rows, self.catalog), visits_of(rows, self.catalog)
        self._visits = {user_id: visits[own] for user_id, own in rows_by(rows, "user_id").items()}
        self.last_clock = int(visits.local[-1]) if len(visits) else 0
        """The wall clock at the city's latest check-in."""
        self.guard = self._guard()
        """The filter that every served answer starts from."""

    @property
    def user_ids(self) -> list[str]:
        return sorted(self._visits)

    def knows(self, user_id: str) -> bool:
        return user_id in self._visits

    def has(self, checkin: Checkin) -> bool:
        own = self.visits(checkin.user_id)
        return self.catalog.place_of(checkin.poi_id) in own.place[own.time == checkin.time]

    def add(self, checkins: Sequence[Checkin]) -> None:
        """Adds those that it lacks, with no rebuilding. Queries that were made before must not be used after."""
        self.add_places(checkins)
        public = self.guard.public_today
        assert public is not None
        for checkin in checkins:
            if self.has(checkin):
                continue
            place, own = self.catalog.place_of(checkin.poi_id), self.visits(checkin.user_id)
            if checkin.time >= self.crowd.end - 1:
                self.last_clock = checkin.local_time
            self._visits[checkin.user_id] = _joined(own, self._as_visits([checkin]))
            self.crowd.add(checkin.user_id, place, checkin.time, checkin.local_time)
            public[place] = self.crowd.is_public(self.catalog.places[place : place + 1], self.crowd.end)[0]

    def add_places(self, checkins: Sequence[Checkin]) -> None:
        if unknown := [checkin for checkin in checkins if self.catalog.place_of(checkin.poi_id) < 0]:
            rows = pd.DataFrame(unknown).sort_values("time", kind="stable")
            described = with_list(extended(self.catalog.table.head(0), rows), self.listed, rows)
            self.catalog = self.catalog.with_more(described[described["poi_id"].isin(rows["poi_id"])])
            self.crowd = self.crowd.with_catalog(self.catalog)
            self.guard = self._guard()

    def with_places_of(self, checkins: Sequence[Checkin]) -> Self:
        """A view for one answer, which also has the places of these check-ins."""
        other = copy.copy(self) if checkins else self
        other.add_places(checkins)
        return other

    def visits(self, user_id: str, more: Sequence[Checkin] = ()) -> Visits:
        """The user's stored check-ins, and those of `more` that are not among them."""
        own = self._visits.get(user_id, NO_VISITS)
        if not more:
            return own
        added, seen = self._as_visits(more), set(zip(own.place.tolist(), own.time.tolist(), strict=True))
        is_new = np.zeros(len(added), bool)
        for index, visit in enumerate(zip(added.place.tolist(), added.time.tolist(), strict=True)):
            is_new[index] = visit not in seen
            seen.add(visit)
        return _joined(own, added[is_new])

    def query(
        self,
        user_id: str,
        visits: Visits,
        when: datetime | None = None,
        time_given: bool = False,
        allowed: PlaceFilter | None = None,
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
        history = visits[: int(np.searchsorted(visits.time, now, "left" if time_given else "right"))]
        return Query(
            user_id,
            history[-MAX_HISTORY:],
            now,
            local_now,
            time_given,
            self.crowd,
            now,
            allowed or self.guard,
        )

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

    def _as_visits(self, checkins: Sequence[Checkin]) -> Visits:
        return Visits(
            np.array([self.catalog.place_of(checkin.poi_id) for checkin in checkins], np.int32),
            np.array([checkin.time for checkin in checkins], np.int64),
            np.array([checkin.local_time for checkin in checkins], np.int64),
        )

    def _moment(self, when: datetime, visits: Visits) -> tuple[int, int]:
        """The instant and the wall clock, in the zone where the user last was."""
        catalog = self.catalog
        earlier = visits.place[visits.time < pd.Timestamp(when).timestamp()]
        place = earlier[-1] if len(earlier) else catalog.central_place
        now, local_now = instant_and_clock(when, catalog.latitudes[place], catalog.longitudes[place])
        # At a check-in's own moment, the clock that was recorded with it is the better witness.
        same = np.flatnonzero(visits.time == now)
        return now, int(visits.local[same[-1]]) if len(same) else local_now


def _joined(first: Visits, second: Visits) -> Visits:
    both = Visits(*(np.append(getattr(first, name), getattr(second, name)) for name in Visits.__slots__))
    return both[np.argsort(both.time, kind="stable")]
