"""The Profiler's four tools: a stretch of check-ins, described in words (CoMaPOI's section 4.1, Eq. 3)."""

from collections import Counter
from collections.abc import Iterable

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.query import Query
from poi_dagster.data.visits import PARTS_OF_DAY, Visits, part_of_day, weekday_of
from poi_dagster.data.words import counted, listing, plain
from poi_dagster.services.chat.request import Tool

NAMED, MORE_STOPS = 5, 3
"""How many values a tool names as a rule, and how many more stops than that are given in order."""


def current_trajectory(query: Query) -> Visits:
    """T^C of Eq. 2. After a break there is none, and the last check-in stands in."""
    current = query.current
    return current if len(current) else query.history[-1:]


def long_history(query: Query) -> Visits:
    """T^H of Eq. 1."""
    return query.history[: len(query.history) - len(current_trajectory(query))]


class Counting(Tool):
    """One of the four tools. It takes no argument, since the check-ins are those of the note being written."""

    @staticmethod
    def describe(visits: Visits, catalog: Catalog, named: int) -> str:
        raise NotImplementedError


class CountPlaces(Counting):
    """Visits to each place."""

    name = "count_places"

    @staticmethod
    def describe(visits: Visits, catalog: Catalog, named: int) -> str:
        counts = Counter(visits.place.tolist())
        top = [
            f"{plain(catalog.label(p))} in {plain(catalog.areas[p])} ({n})"
            for p, n in counts.most_common(named)
        ]
        return f"{counted(len(visits), 'check-in')} at {counted(len(counts), 'place')}, most at {'; '.join(top)}."


class CountCategories(Counting):
    """Visits by category."""

    name = "count_categories"

    @staticmethod
    def describe(visits: Visits, catalog: Catalog, named: int) -> str:
        return f"By category: {_commonest((name or 'unknown' for name in catalog.categories[visits.place]), named)}."


class CountTimes(Counting):
    """Visits by time of day."""

    name = "count_times"

    @staticmethod
    def describe(visits: Visits, catalog: Catalog, named: int) -> str:
        parts = _commonest((PARTS_OF_DAY[part] for part in part_of_day(visits.local)), named)
        return f"By time: {parts}; {int((weekday_of(visits.local) >= 5).sum())} on weekends."


class CountAreas(Counting):
    """Visits by area."""

    name = "count_areas"

    @staticmethod
    def describe(visits: Visits, catalog: Catalog, named: int) -> str:
        return f"By area: {_commonest(catalog.areas[visits.place], named)}."


TOOLS: tuple[type[Counting], ...] = CountPlaces, CountCategories, CountTimes, CountAreas
"""The paper's Tool_freq, Tool_cat, Tool_time and Tool_loc."""


def facts(visits: Visits, catalog: Catalog, named: int = NAMED) -> str:
    """A sentence from each tool."""
    return (
        " ".join(tool.describe(visits, catalog, named) for tool in TOOLS) if len(visits) else "No check-ins."
    )


def _commonest(values: Iterable[str], named: int) -> str:
    return "; ".join(f"{plain(value)} ({count})" for value, count in Counter(values).most_common(named))


def stop_order(visits: Visits, catalog: Catalog, named: int = NAMED) -> str:
    """The latest stops, oldest first. The other tools count, and so lose the order."""
    stops = visits[-named - MORE_STOPS :]
    words = [
        f"{plain(catalog.label(place))} ({PARTS_OF_DAY[part]})"
        for place, part in zip(stops.place, part_of_day(stops.local), strict=True)
    ]
    return f"In order: {', then '.join(words)}."


def summary(visits: Visits, catalog: Catalog) -> str:
    """The commonest kinds of place, area and time of day, in one sentence with no counts."""
    if not len(visits):
        return "No check-ins."
    kinds = Counter(catalog.categories[place] or catalog.label(place) for place in visits.place)
    ((area, _),) = Counter(catalog.areas[visits.place]).most_common(1)
    ((part, _),) = Counter(part_of_day(visits.local).tolist()).most_common(1)
    usual = listing([plain(kind, 40) for kind, _ in kinds.most_common(3)])
    return f"Mostly {usual}; {plain(area, 40)}; {PARTS_OF_DAY[part]}."
