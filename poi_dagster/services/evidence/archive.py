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
        known = (self._published <= np.datetime64(now)) & (self._start <= np.datetime64(now + WINDOW))
        located = ~np.isnan(self._points[:, 0])
        coming = np.flatnonzero(known & located & (self._end > np.datetime64(now)))
        km = distance_km(self._points[coming, None], points).min(axis=1, initial=np.inf)
        near = coming[np.argsort(km, kind="stable")][: min(MOST_LOCAL, (km <= REACH_KM).sum())]
        general = np.flatnonzero(known & ~located & (self._end > np.datetime64(now - NOTICE)))
        general = general[np.argsort(np.abs(self._start[general] - np.datetime64(now)), kind="stable")]
        city_wide = [self._sources[row] for row in general]
        years = range(now.year, (now + WINDOW).year + 1)
        days = [
            s for year in years for s in _holidays(country, year) if s.end and now < s.end <= now + WINDOW
        ]
        return [self._sources[row] for row in near] + days[:MOST_CITY_WIDE] + city_wide[:MOST_CITY_WIDE]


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
