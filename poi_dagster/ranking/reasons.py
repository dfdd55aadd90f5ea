"""A short true reason for a place, from the query alone. It states facts; it does not open the model."""

import numpy as np

from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import DAY, PARTS_OF_DAY, WEEKDAYS, part_of_day, weekday_of
from poi_dagster.checkins.words import counted

WEEKS = 12


def reason(query: Query, place: int) -> str:
    history, catalog = query.history, query.catalog
    if not len(history):
        return "no history, so a popular place"
    if place == history.place[-1]:
        where = "the place of the last check-in"
    else:
        km = float(distance_km(catalog.points[place], catalog.points[history.place[-1]]))
        where = f"{round(km * 1000, -1):.0f} m away" if km < 0.995 else f"{km:.1f} km away"
    facts = (
        [_routine(query, place), _followed(query, place)] if place in history.place else [_new(query, place)]
    )
    return "; ".join([*(list(filter(None, facts)) or [_visited(query, place)]), where])


def _routine(query: Query, place: int) -> str | None:
    history = query.history
    today, part = query.local_now // DAY, part_of_day(query.local_now)
    days_back = today - history.local // DAY
    weeks = min(WEEKS, int(days_back[0]) // 7)
    alike = (history.place == place) & (days_back % 7 == 0) & (part_of_day(history.local) == part)
    times = len(np.unique(days_back[alike & (days_back > 0) & (days_back <= 7 * weeks)]))
    if times < 2 or not query.time_given:
        return None
    return (
        f"here on {times} of the last {weeks} {WEEKDAYS[weekday_of(query.local_now)]} {PARTS_OF_DAY[part]}s"
    )


def _followed(query: Query, place: int) -> str | None:
    own = query.history.place
    after = own[1:][own[:-1] == own[-1]]
    times = int((after == place).sum())
    return (
        f"came next after {query.catalog.label(own[-1])} {times} of {len(after)} times"
        if times >= 2
        else None
    )


def _visited(query: Query, place: int) -> str:
    times = query.history.time[query.history.place == place]
    days = int(query.as_of - times[-1]) // DAY
    latest = f"{counted(days, 'day')} ago" if days else "within a day"
    return f"{counted(len(times), 'visit')}, last {latest}{'' if query.time_given else ' as of the last check-in'}"


def _new(query: Query, place: int) -> str:
    last = int(query.history.place[-1])
    trips = int((query.crowd.next_places(last, query.crowd_until) == place).sum())
    if trips:
        return (
            f"new to this user; {counted(trips, 'trip')} by others from {query.catalog.label(last)} to here"
        )
    return f"new to this user; {counted(query.crowd.visits(place, query.crowd_until), 'check-in')} by others"
