"""The offline evidence: the user's events, and public holidays."""

from datetime import datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.events.calendar import NOTICE
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.services.evidence.source import WINDOW, Source

REACH_KM = 25.0
MOST_LOCAL, MOST_CITY_WIDE = 40, 3


class Archive:
    def __init__(self, events: pd.DataFrame) -> None:
        events = events.assign(published=events["published"].fillna(events["start"] - NOTICE))
        self._start, self._end, self._published = events[["start", "end", "published"]].to_numpy().T
        self._points = to_points(events["latitude"].to_numpy(), events["longitude"].to_numpy())
        rows = (
            events.astype(object)
            .where(events.notna(), None)  # type: ignore[call-overload]
            .rename(columns={"source": "origin", "category": "text"})
        )
        self._sources = [Source.model_validate({"kind": "archive", **row}) for row in rows.to_dict("records")]

    def around(self, now: datetime, points: NDArray[np.float64], country: str) -> list[Source]:
        """What was known by `now`: coming events near `points`, nearest first, then what concerns the whole city."""
        coming = self._coming(now)
        km = distance_km(self._points[coming, None], points).min(axis=1, initial=np.inf)
        near = coming[np.argsort(km, kind="stable")][: min(MOST_LOCAL, (km <= REACH_KM).sum())]
        return [self._sources[row] for row in near] + self.city_wide(now, country)

    def coming(self, now: datetime) -> list[Source]:
        """The events with a position that were known by `now`, and are on within 30 days of it."""
        return [self._sources[row] for row in self._coming(now)]

    def city_wide(self, now: datetime, country: str) -> list[Source]:
        """The next public holidays, then the events with no position that are nearest in time."""
        is_recent = self._end > np.datetime64(now - NOTICE)
        general = np.flatnonzero(self._known(now) & np.isnan(self._points[:, 0]) & is_recent)
        general = general[np.argsort(np.abs(self._start[general] - np.datetime64(now)), kind="stable")]
        years = range(now.year, (now + WINDOW).year + 1)
        days = [
            s for year in years for s in _holidays(country, year) if s.end and now < s.end <= now + WINDOW
        ]
        return days[:MOST_CITY_WIDE] + [self._sources[row] for row in general[:MOST_CITY_WIDE]]

    def _coming(self, now: datetime) -> NDArray[np.intp]:
        return np.flatnonzero(
            self._known(now) & ~np.isnan(self._points[:, 0]) & (self._end > np.datetime64(now))
        )

    def _known(self, now: datetime) -> NDArray[np.bool_]:
        return (self._published <= np.datetime64(now)) & (self._start <= np.datetime64(now + WINDOW))


@cache
def _holidays(country: str, year: int) -> list[Source]:
    import holidays  # slow to import

    if country not in holidays.list_supported_countries():
        return []
    sources = []
    # The language is fixed, or the names would follow this machine's locale.
    for day, name in sorted(holidays.country_holidays(country, years=year, language="en_US").items()):
        start = datetime.combine(day, datetime.min.time())
        when: dict[str, Any] = {"published": start - WINDOW, "start": start, "end": start + timedelta(days=1)}
        sources.append(Source(kind="archive", title=name, origin="public holidays", **when))
    return sources
