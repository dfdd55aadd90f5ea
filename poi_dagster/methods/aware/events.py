"""Today's events among a hotspot text's sources, and the places at their venues."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.events.calendar import ARRIVING
from poi_dagster.data.fusion_part import Part
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.query import Query
from poi_dagster.data.visits import clock
from poi_dagster.data.words import plain
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.services.evidence.source import Source

AT_VENUE_KM, NEAR_VENUE_KM = 0.3, 1.5
EVENTS_LISTED = 3


class Event(NamedTuple):
    point: NDArray[np.float64]
    is_on: bool
    source: Source


def todays_events(query: Query, hotspot: Hotspot) -> list[Event]:
    now = clock(query.local_now)
    return [
        Event(to_points(s.latitude, s.longitude), s.start - ARRIVING <= now <= s.end, s)
        for s in hotspot.sources
        if s.start and s.end and s.latitude is not None and s.longitude is not None
        if s.start.date() <= (now + ARRIVING).date() and now.date() <= (s.end - timedelta(seconds=1)).date()
    ]


def event_sentences(query: Query, hotspot: Hotspot) -> list[str]:
    """A text is written for a whole period, so these say which of its events the user could be heading for."""
    sentences = []
    for point, is_on, source in todays_events(query, hotspot):
        if (is_on or not query.time_given) and len(nearest := venue_places(query, [point])):
            venue = plain(source.venue or query.catalog.label(nearest[0]), 60)
            sentences.append(f"{'On now' if is_on else 'Today'}: {plain(source.title, 60)} at {venue}.")
    return sentences[:EVENTS_LISTED]


def venue_places(query: Query, points: Iterable[NDArray[np.float64]]) -> NDArray[np.int32]:
    venues = []
    for point in points:
        (places,) = query.catalog.nearest(point[None], 3)
        venues += places[distance_km(query.catalog.points[places], point) < AT_VENUE_KM].tolist()
    return np.array(list(dict.fromkeys(venues)), np.int32)


def event_levels(query: Query, events: list[Event], places: NDArray[np.int32]) -> NDArray[np.float64]:
    """3 at the venue of an event that is on, 2 near it, 1 at a venue at another hour of the day, else 0."""
    levels = np.zeros(len(places))
    for point, is_on, _ in events:
        km = distance_km(query.catalog.points[places], point)
        levels = np.maximum(
            levels, np.select([km <= AT_VENUE_KM, km <= NEAR_VENUE_KM], [3, 2] if is_on else [1, 0])
        )
    return levels


def events_part(hotspot_of: Callable[[Query], Hotspot]) -> Part:
    """What today's events offer to `fused`."""

    def events(query: Query) -> list[Event]:
        return todays_events(query, hotspot_of(query))

    return Part(
        lambda queries: [venue_places(query, (event.point for event in events(query))) for query in queries],
        lambda queries, pools: list(map(event_levels, queries, map(events, queries), pools)),
    )
