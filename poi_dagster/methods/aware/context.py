"""What a prose prompt of AWARE's says before the latest check-ins: the priors, the hotspot text and today's events."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from poi_dagster.checkins.geo import to_points
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import WEEKDAYS, clock, weekday_of
from poi_dagster.checkins.words import plain
from poi_dagster.generative import prose
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Piece
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.events import ARRIVING, sources_today, venue_places
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot

EVENTS_LISTED = 3
LATEST_LINES = 4
"""This many check-ins follow the context, so that the question follows check-ins as every line does."""


def context(query: Query, start: int, hotspot: Hotspot, settings: Aware, ids: SemanticIds) -> list[Piece]:
    """`start` is the first check-in that the prompt shows. What depends on the target's time comes last."""
    pieces: list[Piece] = [f"Context: {hotspot.text}\n"] if hotspot.text else []
    for prior, title, ranked in (
        ("frequency", "Most visits", priors.frequent_places),
        ("transition", "Times next after the latest place", priors.transitions),
    ):
        if prior in settings.priors and (counted := ranked(query.history)[: settings.prior_places]):
            pieces.append(f"{title}:")
            for place, count in counted:
                label = f" {plain(query.catalog.label(place))}" if settings.detail == "full" else ""
                pieces += [ids.of(place), f"{label} {count},"]
            pieces.append("\n")
    most = int(settings.same_weekday_share * settings.history) if "periodic" in settings.priors else 0
    if settings.periodic == "hour" and query.time_given:
        pieces += _same_hour(query, most, settings, ids)
    elif len(earlier := priors.same_weekday(query, most, start)):
        pieces.append(f"Earlier {WEEKDAYS[weekday_of(query.local_now)]}s:")
        for place, local in zip(earlier.place, earlier.local, strict=True):
            pieces += [f" {prose.hour_words(local)}", ids.of(place)]
        pieces.append("\n")
    return pieces + _events(query, hotspot, ids)


def event_marks(
    query: Query, moments: Sequence[int], hotspot: Hotspot, ids: SemanticIds
) -> list[list[Piece]]:
    """For each local time, words that name the venue of an event of the text's that is on then, if one is.

    They follow the time in a question and in each check-in's line, so every line teaches what an event does.
    """
    events = [
        (max(source.published or datetime.min, source.start - ARRIVING), source.end, int(venue[0]))
        for source in hotspot.sources
        if source.start and source.end and source.latitude is not None and source.longitude is not None
        if len(venue := venue_places(query, [(to_points(source.latitude, source.longitude), True)]))
    ]
    marks: list[list[Piece]] = []
    for now in map(clock, moments):
        venues = [venue for start, end, venue in events if start <= now <= end]
        # A pretrained model repeats what followed the same words before, so it needs little tuning to copy the venue.
        marks.append([" during the event at", ids.of(venues[0]), " visits the event at"] if venues else [])
    return marks


def _same_hour(query: Query, most: int, settings: Aware, ids: SemanticIds) -> list[Piece]:
    """Whole lines, even if the prompt has them already. A small model counts what it reads in a form that it knows."""
    count = len(query.history)
    rows = priors.same_hour(query, min(most, count // 3), max(count - LATEST_LINES, 0))
    lines = [
        line
        for row in rows.tolist()
        for line in prose.visit_lines(
            replace(query, history=query.history[: row + 1]), row, ids, settings.detail
        )
    ]
    return ["Similar:", *prose.spelled(lines), "\n"] if lines else []


def _events(query: Query, hotspot: Hotspot, ids: SemanticIds) -> list[Piece]:
    """A text names a venue in words, and the model answers with an id, so this joins the two."""
    pieces: list[Piece] = []
    for source, event in sorted(sources_today(query, hotspot), key=lambda pair: not pair[1][1])[
        :EVENTS_LISTED
    ]:
        if len(venue := venue_places(query, [event])):
            state = "On now" if event[1] else "Not on now"
            pieces += [f"{state}: {plain(source.title, 60)} at", ids.of(venue[0]), "\n"]
    return pieces
