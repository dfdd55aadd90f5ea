"""True reasons for a place, from the query alone. They state facts; they do not open the model."""

from datetime import datetime
from typing import Any

import numpy as np

from poi_dagster.data.geo import distance_km
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.query import Places, Query
from poi_dagster.data.visits import DAY, PARTS_OF_DAY, WEEKDAYS, clock, part_of_day, weekday_of
from poi_dagster.data.words import counted, plain

WEEKS, YEAR = 12, 365
Fact = dict[str, Any]
"""Its `kind`, and the fields that docs/recommending.md lists for that kind."""
_SENTENCES = {
    "routine": "You were here on {times} of the last {weeks} {weekday} {part_of_day}s.",
    "followed": "After {after}, you came here {times} of {out_of} times.",
    "followed_by_others": "{people} other people came here after {after}.",
    "visited_by_others": "{people} other people have been here.",
    "liked": "It is a kind of place that you like: {category}.",
    "new": "This place is new to you.",
    "last_place": "It is where you last checked in.",
    "no_history": "You have no check-ins yet.",
}


def reason(query: Query, place: int) -> str:
    return sentences(reason_facts(query, place))


def reason_facts(query: Query, place: int) -> list[Fact]:
    return facts_of_each(query, np.array([place]))[0]


def facts_of_each(query: Query, places: Places) -> list[list[Fact]]:
    """For a whole answer at once, which is several times as fast."""
    catalog, origin = query.catalog, query.origin
    every = _of_history(query, places) if len(query.history) else [_of_no_history(query, p) for p in places]
    last = query.history.place[-1] if len(query.history) and query.position is None else -1
    kms = [None] * len(places) if origin is None else distance_km(catalog.points[places], origin).tolist()
    events = _events(query)
    for facts, place, km in zip(every, places.tolist(), kms, strict=True):
        if place in events:
            facts.insert(0, events[place])
        if query.likes is not None and query.likes[place]:
            facts.append({"kind": "liked", "category": catalog.categories[place]})
        if km is not None:
            facts.append(
                {"kind": "last_place"} if place == last else {"kind": "distance", "km": round(km, 3)}
            )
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


def _of_no_history(query: Query, place: int) -> list[Fact]:
    return [{"kind": "no_history"}, *filter(None, [_visited_by_others(query, place)])]


def _of_history(query: Query, places: Places) -> list[list[Fact]]:
    own, every = query.history.place, []
    # What follows the last place is no reason once the user has moved on.
    is_still_there = query.here() == own[-1]
    after = own[1:][own[:-1] == own[-1]].tolist() if is_still_there else []
    is_there = own == places[:, None]
    visits, latest = is_there.sum(axis=1).tolist(), query.history.time[::-1][is_there[:, ::-1].argmax(axis=1)]
    for place, count, time in zip(places.tolist(), visits, latest.tolist(), strict=True):
        if count:
            visited = {"kind": "visited", "visits": count, "days_ago": (int(query.as_of) - time) // DAY}
            every.append(
                list(filter(None, [_routine(query, place), _followed(query, place, after)])) or [visited]
            )
        else:
            followed = _followed_by_others(query, place) if is_still_there else None
            every.append([{"kind": "new"}, *filter(None, [followed or _visited_by_others(query, place)])])
    return every


def sentences(facts: list[Fact]) -> str:
    """The facts as an app would put them to the user."""
    return " ".join(map(_sentence, facts))


def _sentence(fact: Fact) -> str:
    match fact["kind"]:
        case "distance":
            km = fact["km"]
            return f"It is {round(km * 1000, -1):.0f} m away." if km < 0.995 else f"It is {km:.1f} km away."
        case "event":
            day, hour = (start := datetime.fromisoformat(fact["start"])).date(), f" at {start:%H:%M}"
            when = f" on {WEEKDAYS[day.weekday()]} {day}" + hour * bool(start.hour or start.minute)
            return f"Happening here{'' if fact['has_started'] else when}: {plain(fact['title'])}."
        case "visited":
            days = fact["days_ago"]
            latest = f"{counted(days, 'day')} ago" if days else "within a day"
            latest = f"over {counted(days // YEAR, 'year')} ago" if days > YEAR else latest
            if fact["visits"] > 1:
                return f"You have been here {fact['visits']} times, last {latest}."
            return f"You were here {latest}."
    return _SENTENCES[fact["kind"]].format_map(fact)


def _routine(query: Query, place: int) -> Fact | None:
    if not query.time_given:
        return None
    history, part = query.history, part_of_day(query.local_now)
    days_back = query.local_now // DAY - history.local // DAY
    weeks = min(WEEKS, int(days_back[0]) // 7)
    alike = (history.place == place) & (days_back % 7 == 0) & (part_of_day(history.local) == part)
    times = len(np.unique(days_back[alike & (days_back > 0) & (days_back <= 7 * weeks)]))
    when = {"weekday": WEEKDAYS[weekday_of(query.local_now)], "part_of_day": PARTS_OF_DAY[part]}
    return {"kind": "routine", "times": times, "weeks": weeks, **when} if times >= 2 else None


def _followed(query: Query, place: int, after: list[int]) -> Fact | None:
    """`after` is where the user went each time from their last place."""
    times = after.count(place)
    return (
        {"kind": "followed", "times": times, "out_of": len(after), **_origin(query)} if times >= 2 else None
    )


def _followed_by_others(query: Query, place: int) -> Fact | None:
    people = query.crowd.other_visitors(place, query.user_id, query.crowd_until, int(query.history.place[-1]))
    return (
        {"kind": "followed_by_others", "people": people, **_origin(query)} if people >= MIN_PEOPLE else None
    )


def _visited_by_others(query: Query, place: int) -> Fact | None:
    people = query.crowd.other_visitors(place, query.user_id, query.crowd_until)
    return {"kind": "visited_by_others", "people": people} if people >= MIN_PEOPLE else None


def _origin(query: Query) -> dict[str, str]:
    catalog, last = query.catalog, query.history.place[-1]
    return {
        "after": catalog.names[last] or catalog.categories[last] or "your last place",
        "after_poi_id": catalog.shown_ids[last],
    }
