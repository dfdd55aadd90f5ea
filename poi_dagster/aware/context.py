"""What a prose prompt of AWARE's adds to the check-ins: the priors, the hotspot text and today's events."""

from collections.abc import Sequence
from datetime import datetime

from poi_dagster.aware import priors
from poi_dagster.aware.events import ARRIVING, sources_today, venue_places
from poi_dagster.aware.writers import Hotspot
from poi_dagster.checkins.geo import to_points
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import WEEKDAYS, clock, weekday_of
from poi_dagster.checkins.words import plain
from poi_dagster.generative import prose
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Piece
from poi_dagster.settings.methods import Aware

EVENTS_LISTED = 3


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
    if len(earlier := priors.same_weekday(query, most, start)):
        pieces.append(f"Earlier {WEEKDAYS[weekday_of(query.local_now)]}s:")
        for place, local in zip(earlier.place, earlier.local, strict=True):
            pieces += [f" {prose.hour_words(local)}", ids.of(place)]
        pieces.append("\n")
    return pieces + _events(query, hotspot, ids)


def hints(query: Query, start: int, hotspot: Hotspot, settings: Aware, ids: SemanticIds) -> list[list[Piece]]:
    """What follows the time in each line from number `start`, and last in the question.

    Each is what was known just before that check-in, so every line teaches what a hint is worth.
    """
    history = query.history
    times, locals_ = [*history.time[start:], query.as_of], [*history.local[start:], query.local_now]
    found = _event_marks(query, locals_, hotspot, ids)
    if settings.priors_in_lines:
        found = [
            _prior_marks(priors.favourites(history[:row], time, local), settings, ids) + event
            for row, (time, local, event) in enumerate(zip(times, locals_, found, strict=True), start)
        ]
    return [[*pieces, " visits"] if pieces else [] for pieces in found]


def _prior_marks(favourites: dict[str, int], settings: Aware, ids: SemanticIds) -> list[Piece]:
    pieces: list[Piece] = []
    named = None
    for prior, word in (("periodic", " usually"), ("transition", " or")):
        if prior in settings.priors and prior in favourites:
            pieces += [" surely"] if favourites[prior] == named else [word, ids.of(favourites[prior])]
            named = favourites[prior]
    return pieces


def _event_marks(
    query: Query, moments: Sequence[int], hotspot: Hotspot, ids: SemanticIds
) -> list[list[Piece]]:
    """For each local time, words that name the venue of an event of the text's that is on then, if one is."""
    events = [
        (max(source.published or datetime.min, source.start - ARRIVING), source.end, int(venue[0]))
        for source in hotspot.sources
        if source.start and source.end and source.latitude is not None and source.longitude is not None
        if len(venue := venue_places(query, [(to_points(source.latitude, source.longitude), True)]))
    ]
    marks: list[list[Piece]] = []
    for now in map(clock, moments):
        venues = [venue for start, end, venue in events if start <= now <= end]
        marks.append([" during an event at", ids.of(venues[0])] if venues else [])
    return marks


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
