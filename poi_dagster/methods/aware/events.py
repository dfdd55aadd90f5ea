"""Today's events in the city's calendar, as a prompt shows them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.events.calendar import ARRIVING
from poi_dagster.data.fusion_part import Part
from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Places, Query
from poi_dagster.data.visits import DAY
from poi_dagster.data.words import plain
from poi_dagster.methods.aware.settings import Hotspots

NEAR_VENUE_KM = 1.5
EVENTS_LISTED, MOST_EVENTS = 3, 12
"""How many a prompt names in words, and how many add their venue to its list."""


class Event(NamedTuple):
    title: str
    venue: str
    place: int
    is_on: bool


def todays_events(query: Query, settings: Hotspots) -> list[Event]:
    """Those that are on come first, and then the nearest."""
    if not settings.retrieves or not (agenda := query.agenda()):
        return []
    calendar, now, points = agenda.calendar, query.local_now, query.catalog.points
    is_today = (calendar.start // DAY <= (now + ARRIVING.seconds) // DAY) & (now // DAY * DAY < calendar.end)
    venues = agenda.venues(events := np.flatnonzero(is_today & agenda.is_published & (calendar.sites >= 0)))
    # A model reads a place's details, and those of an unknown venue may come from later check-ins.
    events, places = events[venues.is_known], venues.places[venues.is_known]
    is_on = (calendar.opens[events] <= now) & (now < calendar.end[events])
    km = np.zeros(len(places)) if query.origin is None else distance_km(points[places], query.origin)
    return [
        Event(calendar.titles[events[row]], calendar.venues[events[row]], int(places[row]), bool(is_on[row]))
        for row in np.lexsort((km, ~is_on))[:MOST_EVENTS]
    ]


def event_sentences(query: Query, events: list[Event]) -> list[str]:
    """A text is written for a whole period, so these say which of its events the user could be heading for."""
    return [
        f"{'On now' if is_on else 'Today'}: {plain(title, 60)} at {plain(venue or query.catalog.label(place), 60)}."
        for title, venue, place, is_on in events
        if is_on or not query.time_given
    ][:EVENTS_LISTED]


def venues_of(events: list[Event]) -> Places:
    return np.array(list(dict.fromkeys(event.place for event in events)), np.int32)


def event_levels(query: Query, events: list[Event], places: Places) -> NDArray[np.float64]:
    """3 at the venue of an event that is on, 2 near it, 1 at a venue at another hour of the day, else 0."""
    levels, points = np.zeros(len(places)), query.catalog.points
    for event in events:
        is_near = distance_km(points[places], points[event.place]) <= NEAR_VENUE_KM
        levels = np.maximum(
            levels, np.select([places == event.place, is_near], [3, 2] if event.is_on else [1, 0])
        )
    return levels


def events_part(settings: Hotspots) -> Part:
    """What today's events offer to `fused`."""

    def events(query: Query) -> list[Event]:
        return todays_events(query, settings)

    return Part(
        lambda queries: [venues_of(events(query)) for query in queries],
        lambda queries, pools: list(map(event_levels, queries, map(events, queries), pools)),
    )
