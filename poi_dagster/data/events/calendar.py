"""A city's events as arrays. Times are seconds on the wall clock, as in `Visits.local`."""

import re
from datetime import timedelta
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.events.sites import Nearby, nearby_places
from poi_dagster.data.geo import to_points
from poi_dagster.data.visits import DAY, seconds

EVENT_COLUMNS = ["title", "category", "venue", "latitude", "longitude", "start", "end", "published", "source"]
NOTICE = timedelta(days=7)
"""An event with no publication date counts as known this long before it starts."""
ARRIVING = timedelta(hours=2)
"""People come this long before an event that has a clock time."""
Events = NDArray[np.intp]
"""Row numbers in a calendar."""
_WEATHER = {"snow": r"\b(?:snow|sleet|blizzard)", "rain": r"\b(?:rain|drizzle|shower|(?:thunder)?storm)"}


class Calendar:
    """It holds events that a query may not know of yet, so read it through `Query.agenda`.

    A site is a venue as the events give it, by its text and its position. `Agenda.venues` says which place that is.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        table = table.sort_values(["start", "title"], kind="stable", ignore_index=True)
        self.table = table = table.assign(
            **{
                name: table[name].astype(object).where(table[name].notna(), "")
                for name in ("title", "category", "venue")
            },
            published=table["published"].fillna(table["start"] - NOTICE),
        )
        self.titles, self.categories, self.venues = self.table[["title", "category", "venue"]].to_numpy().T
        self.start, self.end = seconds(table["start"]), seconds(table["end"])
        self.published = seconds(table["published"])
        self.is_all_day = (self.start % DAY == 0) & (self.end % DAY == 0)
        self.opens = self.start - np.where(self.is_all_day, 0, ARRIVING.seconds)
        """From when a check-in at its venue is one at the event."""
        self.series, self.kinds = _by_words(self.titles), _by_words(self.categories)
        """Events with the same words in their title, or in their category, have the same number. With none, -1."""
        self.points = to_points(table["latitude"].to_numpy(float), table["longitude"].to_numpy(float))
        is_weather = table["category"].str.contains("weather", case=False)
        is_weather |= table["latitude"].isna() & table["title"].str.match("weather\\b", case=False)
        is_general = is_weather | (table["latitude"].isna() & (table["venue"] == ""))
        self.conditions = np.full(len(table), "", object)
        """For an event that concerns the whole city, what kind of day it makes, such as `rain`."""
        for row in np.flatnonzero(is_general):
            self.conditions[row] = _condition(self.titles[row], self.categories[row], is_weather[row])
        where = self.table.loc[self.conditions == "", ["venue", "latitude", "longitude"]]
        self.sites = np.full(len(table), -1)
        self.sites[where.index] = where.groupby(list(where), dropna=False, sort=False).ngroup()
        self.by_site: Events = np.lexsort((self.opens, self.sites))[len(table) - len(where) :]
        """The events that have a site, in the order of their sites and then of their times."""
        self._sites, self._nearby = where.drop_duplicates(), WeakKeyDictionary[Catalog, Nearby]()

    def nearby(self, catalog: Catalog) -> Nearby:
        if (found := self._nearby.get(catalog)) is None:
            found = self._nearby[catalog] = nearby_places(self._sites, catalog)
        return found


def events_table(rows: pd.DataFrame | list[dict[str, object]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=EVENT_COLUMNS).astype({"latitude": float, "longitude": float})
    table = table.astype(dict.fromkeys(["start", "end", "published"], "datetime64[ns]"))
    return table.drop_duplicates().sort_values(["start", "title"], ignore_index=True)


def calendar_of(table: pd.DataFrame) -> Calendar | None:
    """None for a city with no events, so that it pays nothing for them."""
    return Calendar(table) if len(table) else None


def words(text: str) -> tuple[str, ...]:
    """Less the numbers, so that `Quiz night 12` and `Quiz Night #13` are alike."""
    return tuple(re.findall(r"[^\W\d_]+", text.casefold()))


def _by_words(texts: NDArray[np.object_]) -> NDArray[np.intp]:
    codes, distinct = pd.factorize(texts)
    return pd.factorize(np.array([" ".join(words(text)) or None for text in distinct], object))[0][codes]


def _condition(title: str, category: str, is_weather: bool) -> str:
    if is_weather:
        return next((name for name, word in _WEATHER.items() if re.search(word, title.casefold())), "dry")
    return " ".join(words(category) or words(title)) or "event"
