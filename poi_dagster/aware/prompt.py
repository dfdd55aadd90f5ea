"""AWARE's prompt, as the paper's prose or in compact form."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from poi_dagster.aware import priors
from poi_dagster.aware.writers import Hotspot
from poi_dagster.checkins.geo import distance_km, to_points
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.checkins.visits import clock
from poi_dagster.checkins.words import counted, plain
from poi_dagster.features.pool import candidates
from poi_dagster.features.recipes import Recipe
from poi_dagster.generative import compact, prose
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import Bucketer
from poi_dagster.generative.vocabulary import Piece, Vocabulary
from poi_dagster.settings.methods import Aware

INSTRUCTION = (
    "From this user's habits, surroundings and check-ins, name the id of the place that comes next.\n"
)
AT_VENUE_KM, NEAR_VENUE_KM = 0.3, 1.5
ARRIVING = timedelta(hours=2)
_TEXT_FACTS = Bucketer("event", "in_text")
Event = tuple[NDArray[np.float64], bool]
"""Where one of today's events is, and whether it is on now."""


class AwarePrompter:
    def __init__(
        self,
        settings: Aware,
        vocabulary: Vocabulary,
        ids: SemanticIds,
        hotspot_of: Callable[[Query], Hotspot],
    ) -> None:
        self.settings, self.vocabulary, self.ids, self.hotspot_of = settings, vocabulary, ids, hotspot_of
        self._evidence = compact.Evidence(vocabulary.evidence.features("other", *settings.priors))
        self._recipe = Recipe(
            settings.own_candidates, settings.new_candidates, vocabulary.evidence.rough_score
        )

    def __call__(self, query: Query) -> Prompt:
        hotspot = self.hotspot_of(query)
        return (
            self._prose(query, hotspot) if self.settings.prompt == "prose" else self._compact(query, hotspot)
        )

    def _prose(self, query: Query, hotspot: Hotspot) -> Prompt:
        settings, catalog = self.settings, query.catalog
        head: list[Piece] = [INSTRUCTION]
        for prior, title, noun, ranked in (
            ("frequency", "Most visited", "visit", priors.frequent_places),
            ("transition", "Went next from the latest place", "time", priors.transitions),
        ):
            if prior in settings.priors:
                head.append(f"{title}:\n")
                for place, count in ranked(query.history):
                    head += [
                        f"{plain(catalog.label(place))} ",
                        self.ids.of(place),
                        f", {counted(count, noun)}\n",
                    ]
        head += [f"Context: {hotspot.text}\n"] if hotspot.text else []
        share = settings.same_weekday_share if "periodic" in settings.priors else 0
        lines = prose.visit_lines(priors.selected_history(query, settings.history, share), catalog, self.ids)
        return prose.fitted(
            self.vocabulary, [*head, "Check-ins:\n"], lines, prose.question(query), settings.max_tokens
        )

    def _compact(self, query: Query, hotspot: Hotspot) -> Prompt:
        events = todays_events(query, hotspot)
        # The places nearest today's venues, then the user's favourites, then promising new places.
        found = candidates(query, self._recipe, venue_places(query, events))
        expected = [category in hotspot.interests for category in query.catalog.categories[found.places]]
        facts = np.stack([event_levels(query, events, found.places), expected], axis=1)
        return compact.assembled(
            self.vocabulary,
            (compact.visit_rows(query, self.settings.history, self.ids), None),
            (self._evidence.rows(found, self.ids, _TEXT_FACTS(facts)), found.places),
            (compact.question_row(query, self.ids), None),
        )


def todays_events(query: Query, hotspot: Hotspot) -> list[Event]:
    now = clock(query.local_now)
    return [
        (to_points(s.latitude, s.longitude), s.start - ARRIVING <= now <= s.end)
        for s in hotspot.sources
        if s.start and s.end and s.latitude is not None and s.longitude is not None
        if s.start.date() <= (now + ARRIVING).date() and now.date() <= (s.end - timedelta(seconds=1)).date()
    ]


def venue_places(query: Query, events: list[Event]) -> NDArray[np.int32]:
    venues = []
    for point, _ in events:
        km, places = query.catalog.fitted_tree.query(point, k=[1, 2, 3], distance_upper_bound=AT_VENUE_KM)
        venues += places[np.isfinite(km)].tolist()
    return np.array(list(dict.fromkeys(venues)), np.int32)


def event_levels(query: Query, events: list[Event], places: NDArray[np.int32]) -> NDArray[np.float64]:
    """3 at the venue of an event that is on, 2 near it, 1 at a venue at another hour of the day, else 0."""
    levels = np.zeros(len(places))
    for point, is_on in events:
        km = distance_km(query.catalog.points[places], point)
        levels = np.maximum(
            levels, np.select([km <= AT_VENUE_KM, km <= NEAR_VENUE_KM], [3, 2] if is_on else [1, 0])
        )
    return levels


class ListOrder(Recommender):
    """What the order of a compact prompt's list scores with no model, and with no event put first."""

    def __init__(self, settings: Aware) -> None:
        self.settings = settings

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        recipe = Recipe(self.settings.own_candidates, self.settings.new_candidates)
        lists = [candidates(query, recipe).places for query in queries]
        return [(places, -np.arange(len(places), dtype=np.float64)) for places in lists]
