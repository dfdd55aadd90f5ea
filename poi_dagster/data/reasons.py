"""True reasons for a place, from the query alone. They state facts; they do not open the model."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np

from poi_dagster.data.geo import distance_km
from poi_dagster.data.groups import Rows
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.query import Query
from poi_dagster.data.query_batch import QueryBatch
from poi_dagster.data.visits import PARTS_OF_DAY, WEEKDAYS, clock, part_of_day, weekday_of
from poi_dagster.data.words import counted, plain

YEAR = 365
_NOWHERE = np.full(3, np.nan)
Fact = dict[str, Any]
"""Its `kind`, and the fields that docs/recommending.md lists for that kind."""


def reason(query: Query, place: int) -> str:
    return sentences(reason_facts(query, place))


def reason_facts(query: Query, place: int) -> list[Fact]:
    return facts_of_each(QueryBatch([query], [[place]]))[0]


def facts_of_each(batch: QueryBatch) -> list[list[Fact]]:
    """For each place of the batch."""
    catalog, sizes = batch.crowd.catalog, batch.rows["end_place"] - batch.rows["first_place"]
    origins = [_NOWHERE if (origin := query.origin) is None else origin for query in batch.queries]
    kms = distance_km(catalog.points[batch.places], np.repeat(origins, sizes, axis=0)).round(3)
    rows, every = list(zip(batch.places.tolist(), kms.tolist(), _counts(batch).tolist(), strict=True)), []
    for query, own in zip(batch.queries, batch.by_query(rows), strict=True):
        every += _facts(query, own)
    return every


def _counts(batch: QueryBatch) -> Rows:
    """For each place, a record of type `COUNTS`."""
    from poi_dagster.data.reason_loops import COUNTS, fill_counts

    crowd, counts = batch.crowd.arrays, np.zeros(len(batch.places), COUNTS)
    groups = tuple(crowd.by_place), tuple(crowd.by_user), tuple(crowd.by_origin)
    room = np.zeros(len(crowd.by_place.starts), np.int32), np.zeros(len(crowd.by_user.starts), np.int32)
    fill_counts(batch.histories, batch.rows, batch.places, groups, room, counts)
    return counts


def _facts(query: Query, rows: list[tuple[int, float, tuple[int, ...]]]) -> list[list[Fact]]:
    """Each row is a place, the km to it, and its `COUNTS`."""
    last, events, every = query.history.place.item(-1) if len(query.history) else -1, _events(query), []
    # What follows the last place is no reason once the user has moved on.
    after = _after(query, last) if last >= 0 and query.here() == last else None
    for place, km, (visits, days_ago, followed, out_of, routine, weeks, visitors, followers) in rows:
        facts: list[Fact] = []
        if visits:
            if routine.bit_count() >= 2:
                facts.append(_routine(query, routine.bit_count(), weeks))
            if after and followed >= 2:
                facts.append({"kind": "followed", "times": followed, "out_of": out_of, **after})
            if not facts:
                facts.append({"kind": "visited", "visits": visits, "days_ago": days_ago})
        else:
            facts.append({"kind": "new" if last >= 0 else "no_history"})
            if after and followers >= MIN_PEOPLE:
                facts.append({"kind": "followed_by_others", "people": followers, **after})
            elif visitors >= MIN_PEOPLE:
                facts.append({"kind": "visited_by_others", "people": visitors})
        if place in events:
            facts.insert(0, events[place])
        if query.likes is not None and query.likes[place]:
            facts.append({"kind": "liked", "category": query.catalog.categories[place]})
        if query.position is None and place == last:
            facts.append({"kind": "last_place"})
        elif query.position is not None or last >= 0:
            facts.append({"kind": "distance", "km": km})
        every.append(facts)
    return every


def _events(query: Query) -> dict[int, Fact]:
    """By venue, the event that starts nearest to the query's moment."""
    if not (agenda := query.agenda()):
        return {}
    calendar, events = agenda.calendar, agenda.coming()
    events = events[np.argsort(-np.abs(calendar.start[events] - query.local_now), kind="stable")]
    by_venue: dict[int, int] = dict(zip(agenda.venues(events).places.tolist(), events.tolist(), strict=True))
    return {
        place: {
            "kind": "event",
            "title": calendar.titles[event],
            "start": clock(calendar.start[event]).isoformat(),
            "end": clock(calendar.end[event]).isoformat(),
            "has_started": bool(calendar.start[event] <= query.local_now),
        }
        for place, event in by_venue.items()
    }


def _routine(query: Query, times: int, weeks: int) -> Fact:
    weekday, part = WEEKDAYS[weekday_of(query.local_now)], PARTS_OF_DAY[part_of_day(query.local_now)]
    return {"kind": "routine", "times": times, "weeks": weeks, "weekday": weekday, "part_of_day": part}


def _after(query: Query, last: int) -> dict[str, str]:
    catalog = query.catalog
    return {
        "after": catalog.names[last] or catalog.categories[last] or "your last place",
        "after_poi_id": catalog.shown_ids[last],
    }


def sentences(facts: list[Fact]) -> str:
    """The facts as an app would put them to the user."""
    return " ".join([_SENTENCES[fact["kind"]](fact) for fact in facts])


@lru_cache(2**14)
def _distance_sentence(km: float) -> str:
    return f"It is {round(km * 1000, -1):.0f} m away." if km < 0.995 else f"It is {km:.1f} km away."


@lru_cache(2**14)
def _visited_sentence(visits: int, days: int) -> str:
    latest = f"{counted(days, 'day')} ago" if days else "within a day"
    latest = f"over {counted(days // YEAR, 'year')} ago" if days > YEAR else latest
    return f"You have been here {visits} times, last {latest}." if visits > 1 else f"You were here {latest}."


def _event_sentence(fact: Fact) -> str:
    day, hour = (start := datetime.fromisoformat(fact["start"])).date(), f" at {start:%H:%M}"
    when = f" on {WEEKDAYS[day.weekday()]} {day}" + hour * bool(start.hour or start.minute)
    return f"Happening here{'' if fact['has_started'] else when}: {plain(fact['title'])}."


_SENTENCES: dict[str, Callable[[Fact], str]] = {
    "routine": "You were here on {times} of the last {weeks} {weekday} {part_of_day}s.".format_map,
    "followed": "After {after}, you came here {times} of {out_of} times.".format_map,
    "followed_by_others": "{people} other people came here after {after}.".format_map,
    "visited_by_others": "{people} other people have been here.".format_map,
    "liked": "It is a kind of place that you like: {category}.".format_map,
    "same_category": "It is the same kind of place: {category}.".format_map,
    "same_visitors": "At least {people} people have been to both.".format_map,
    "new": "This place is new to you.".format_map,
    "last_place": "It is where you last checked in.".format_map,
    "no_history": "You have no check-ins yet.".format_map,
    "distance": lambda fact: _distance_sentence(fact["km"]),
    "visited": lambda fact: _visited_sentence(fact["visits"], fact["days_ago"]),
    "event": _event_sentence,
}
