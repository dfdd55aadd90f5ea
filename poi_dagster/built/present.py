"""Queries about the present, from every check-in that is known, whatever the protocol kept."""

import numpy as np
import pandas as pd

from poi_dagster.built.city import BuiltCity
from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.catalog_table import extended
from poi_dagster.checkins.crowd import Crowd, visits_of
from poi_dagster.checkins.protocols import without_duplicates
from poi_dagster.checkins.query import MAX_HISTORY, Query
from poi_dagster.checkins.readers.zones import to_local, to_utc, zones_at
from poi_dagster.checkins.timeline import rows_by
from poi_dagster.checkins.visits import HOUR, Visits, seconds
from poi_dagster.errors import PoiError


class Present:
    def __init__(self, city: BuiltCity, checkins: pd.DataFrame, history: pd.DataFrame | None = None) -> None:
        """`history` is a stranger's check-ins, whose places may be new to the city."""
        self.time_given = city.settings.protocol != "last30"
        rows = without_duplicates(checkins) if city.settings.protocol == "temporal" else checkins
        table = extended(city.catalog.table, rows)
        self.catalog = Catalog(table if history is None else extended(table, history))
        self._crowd, self._visits = Crowd(rows, self.catalog), visits_of(rows, self.catalog)
        self._rows_of = rows_by(rows, "user_id")
        self._city = city.plan.city

    @property
    def user_ids(self) -> list[str]:
        return list(self._rows_of)

    def query(self, user_id: str, at: pd.Timestamp | None = None) -> Query:
        if user_id not in self._rows_of:
            raise PoiError(
                f"{self._city} has no user '{user_id}'; check the id, or give their check-ins with --history."
            )
        return self._query(user_id, self._visits[self._rows_of[user_id]], at)

    def stranger(self, history: pd.DataFrame, at: pd.Timestamp | None = None) -> Query:
        return self._query("", visits_of(without_duplicates(history), self.catalog), at)

    def _query(self, user_id: str, visits: Visits, at: pd.Timestamp | None) -> Query:
        if at is not None:
            now, local_now = self._moment(at, visits)
        elif len(visits):
            now, local_now = int(visits.time[-1]) + HOUR, int(visits.local[-1]) + HOUR
        else:
            now, local_now = self._crowd.end + HOUR, int(self._visits.local[-1]) + HOUR
        history = visits[: int(np.searchsorted(visits.time, now))][-MAX_HISTORY:]
        if not self.time_given and len(history):
            # These models were never told the target's time, so `at` only ends the history.
            now, local_now = int(history.time[-1]), int(history.local[-1])
        return Query(user_id, history, now, local_now, self.time_given, self._crowd, now)

    def _moment(self, at: pd.Timestamp, visits: Visits) -> tuple[int, int]:
        """The instant and the wall clock, in the zone where the user last was."""
        earlier = visits.place[visits.time < at.timestamp()]
        zone = zones_at(
            self.catalog.table.iloc[[earlier[-1] if len(earlier) else self.catalog.central_place]]
        )
        given = pd.Series([at.tz_convert(None) if at.tz else at], zone.index)
        utc, local = (given, to_local(given, zone)) if at.tz else (to_utc(given, zone)[0], given)
        return int(seconds(utc)[0]), int(seconds(local)[0])
