"""What a prose prompt of AWARE's says before the latest check-ins: the priors, the hotspot text and today's events."""

from poi_dagster.data.query import Query
from poi_dagster.data.visits import WEEKDAYS, weekday_of
from poi_dagster.data.words import plain
from poi_dagster.lm import prose
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.events import EVENTS_LISTED, todays_events, venue_places
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot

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
                pieces += [ids.of(place), f" {plain(query.catalog.label(place))} {count},"]
            pieces.append("\n")
    most = int(settings.same_weekday_share * settings.history) if "periodic" in settings.priors else 0
    if len(earlier := priors.same_weekday(query, most, start)):
        pieces.append(f"Earlier {WEEKDAYS[weekday_of(query.local_now)]}s:")
        for place, local in zip(earlier.place, earlier.local, strict=True):
            pieces += [f" {prose.hour_words(local)}", ids.of(place)]
        pieces.append("\n")
    # A text names a venue in words, and the model answers with an id, so these lines join the two.
    events = sorted(todays_events(query, hotspot), key=lambda event: not event.is_on)
    for point, is_on, source in events[:EVENTS_LISTED]:
        if len(venue := venue_places(query, [point])):
            state = "On now" if is_on else "Not on now"
            pieces += [f"{state}: {plain(source.title, 60)} at", ids.of(venue[0]), "\n"]
    return pieces
