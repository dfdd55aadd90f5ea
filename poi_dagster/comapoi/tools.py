"""The Profiler's four tools: a stretch of check-ins, described in words (Eq. 3)."""

from collections import Counter
from collections.abc import Iterable

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import PARTS_OF_DAY, Visits, part_of_day, weekday_of
from poi_dagster.checkins.words import counted, plain

NAMED, STOPS_IN_ORDER = 5, 8


def current_trajectory(query: Query) -> Visits:
    """After a break there is none, and the last check-in stands in."""
    current = query.current
    return current if len(current) else query.history[-1:]


def long_history(query: Query) -> Visits:
    return query.history[: len(query.history) - len(current_trajectory(query))]


def place_frequency(visits: Visits, catalog: Catalog) -> str:
    counts = Counter(visits.place.tolist())
    top = [
        f"{plain(catalog.label(p))} in {plain(catalog.areas[p])} ({n})" for p, n in counts.most_common(NAMED)
    ]
    return f"{counted(len(visits), 'check-in')} at {counted(len(counts), 'place')}, most at {'; '.join(top)}."


def category_distribution(visits: Visits, catalog: Catalog) -> str:
    return f"By category: {_commonest(name or 'unknown' for name in catalog.categories[visits.place])}."


def time_distribution(visits: Visits, catalog: Catalog) -> str:
    weekend = int((weekday_of(visits.local) >= 5).sum())
    return f"By time: {_commonest(PARTS_OF_DAY[part] for part in part_of_day(visits.local))}; {weekend} on weekends."


def location_distribution(visits: Visits, catalog: Catalog) -> str:
    return f"By area: {_commonest(catalog.areas[visits.place])}."


def stop_order(visits: Visits, catalog: Catalog) -> str:
    """The latest stops, oldest first. The other tools count, and so lose the order."""
    stops = visits[-STOPS_IN_ORDER:]
    named = [
        f"{plain(catalog.label(place))} ({PARTS_OF_DAY[part]})"
        for place, part in zip(stops.place, part_of_day(stops.local), strict=True)
    ]
    return f"In order: {', then '.join(named)}."


TOOLS = (place_frequency, category_distribution, time_distribution, location_distribution)


def facts(visits: Visits, catalog: Catalog) -> str:
    return " ".join(tool(visits, catalog) for tool in TOOLS) if len(visits) else "No check-ins."


def _commonest(values: Iterable[str]) -> str:
    return "; ".join(f"{plain(value)} ({count})" for value, count in Counter(values).most_common(NAMED))
