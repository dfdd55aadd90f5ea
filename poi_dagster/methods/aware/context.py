"""What a prose prompt of AWARE's says before the latest check-ins: the priors, the hotspot text and today's events.

These are w, F and T of Eq. 4, and the same-weekday part of H (section 3.2).
"""

from poi_dagster.data.query import Query
from poi_dagster.data.words import plain
from poi_dagster.lm import prose
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.events import EVENTS_LISTED, todays_events
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot

LATEST_LINES = 4
"""This many check-ins follow the context, so that the question follows check-ins as every line does."""


def context(query: Query, start: int, hotspot: Hotspot, settings: Aware, ids: SemanticIds) -> list[Piece]:
    """`start` is the first check-in that the prompt shows. What depends on the target's time comes last."""
    pieces: list[Piece] = [f"Context: {hotspot.text}\n"] if hotspot.text else []
    for prior, title, ranked, counted_as in (
        ("frequency", "Most visits", priors.frequent_places, "visits"),
        ("transition", "Times next after the latest place", priors.transitions, "times"),
    ):
        if prior in settings.priors and (counted := ranked(query.history)[: settings.prior_places]):
            pieces.append(f"{title}:")
            # What is known of a place comes before its id, since the id's tokens cannot see what follows them.
            for place, count in counted:
                pieces += [f" {count} {counted_as}", ids.of(place), f" {plain(query.catalog.label(place))},"]
            pieces.append("\n")
    most = int(settings.same_weekday_share * settings.history) if "periodic" in settings.priors else 0
    if len(earlier := priors.same_weekday(query, most, start)):
        pieces.append("Earlier:")
        for place, local in zip(earlier.place, earlier.local, strict=True):
            pieces += [f" {prose.time_words(local)}", ids.of(place)]
        pieces.append("\n")
    return pieces + event_lines(query, settings, ids)


def event_lines(query: Query, settings: Aware, ids: SemanticIds) -> list[Piece]:
    """A text names a venue in words, and the model answers with an id, so these lines join the two."""
    pieces: list[Piece] = []
    for title, _, place, is_on in todays_events(query, settings.hotspots)[:EVENTS_LISTED]:
        pieces += [f"{'On now' if is_on else 'Not on now'}: {plain(title, 60)} at", ids.of(place), "\n"]
    return pieces
