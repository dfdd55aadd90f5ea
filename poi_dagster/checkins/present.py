"""Queries about the present, from every check-in that is known, whatever the protocol kept."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.catalog_table import extended, with_list
from poi_dagster.checkins.crowd import Crowd, visits_of
from poi_dagster.checkins.place_filter import PlaceFilter
from poi_dagster.checkins.protocols import Protocol, without_duplicates
from poi_dagster.checkins.query import MAX_HISTORY, Query
from poi_dagster.checkins.readers.zones import to_local, to_utc, zones_at
from poi_dagster.checkins.timeline import rows_by
from poi_dagster.checkins.visits import Visits, seconds


class Present:
    """`table` is the catalog that the models were trained with; `listed` and `checkins` may be newer."""

    def __init__(
        self, table: pd.DataFrame, listed: pd.DataFrame | None, checkins: pd.DataFrame, protocol: Protocol
    ) -> None:
        self.listed, self.protocol = listed, protocol
        self.rows = without_duplicates(checkins) if protocol == "temporal" else checkins
        self.catalog = Catalog(with_list(extended(table, self.rows), listed, self.rows))
        self.crowd, self._visits = Crowd(self.rows, self.catalog), visits_of(self.rows, self.catalog)
        self._rows_of = rows_by(self.rows, "user_id")

    @property
    def user_ids(self) -> list[str]:
        return list(self._rows_of)

    def knows(self, user_id: str) -> bool:
        return user_id in self._rows_of

    def with_places_of(self, history: pd.DataFrame) -> "Present":
        """Itself, unless the history has places that the city lacks."""
        if (self.catalog.places_of(history["poi_id"]) >= 0).all():
            return self
        return Present(extended(self.catalog.table, history), self.listed, self.rows, self.protocol)

    @cached_property
    def guard(self) -> PlaceFilter:
        """The filter that every served answer starts from."""
        return PlaceFilter(
            guarded=True, public_today=self.crowd.is_public(self.catalog.places, self.crowd.end)
        )

    def visits(self, user_id: str, more: pd.DataFrame | None = None) -> Visits:
        """The user's stored check-ins, and those of `more` that are not among them."""
        own = self._rows_of.get(user_id, np.empty(0, np.intp))
        if more is None or more.empty:
            return self._visits[own]
        columns = ["poi_id", "time", "local_time"]
        both = pd.concat([part[columns] for part in (self.rows.iloc[own], more) if len(part)])
        repeated = both.duplicated(["poi_id", "time"]) & (np.arange(len(both)) >= len(own))
        return visits_of(both[~repeated].sort_values("time", kind="stable"), self.catalog)

    def query(
        self,
        user_id: str,
        visits: Visits,
        when: pd.Timestamp | None = None,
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
            now, local_now = self.crowd.end, int(self._visits.local[-1]) + 1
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

    def _moment(self, when: pd.Timestamp, visits: Visits) -> tuple[int, int]:
        """The instant and the wall clock, in the zone where the user last was."""
        earlier = visits.place[visits.time < when.timestamp()]
        zone = zones_at(
            self.catalog.table.iloc[[earlier[-1] if len(earlier) else self.catalog.central_place]]
        )
        given = pd.Series([when.tz_convert(None) if when.tz else when], zone.index)
        utc, local = (given, to_local(given, zone)) if when.tz else (to_utc(given, zone)[0], given)
        now, local_now = int(seconds(utc)[0]), int(seconds(local)[0])
        # At a check-in's own moment, the clock that was recorded with it is the better witness.
        same = np.flatnonzero(visits.time == now)
        return now, int(visits.local[same[-1]]) if len(same) else local_now
