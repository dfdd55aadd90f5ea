"""AWARE's prompt, as the paper's prose or in compact form."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.features.pool import candidates
from poi_dagster.features.recipes import Recipe
from poi_dagster.generative import compact, prose
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import Bucketer
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.methods.aware.context import LATEST_LINES, context, event_marks
from poi_dagster.methods.aware.events import event_levels, todays_events, venue_places
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.upgrades import aware_prose_v1 as prose_v1

_TEXT_FACTS = Bucketer("event", "in_text")


class AwarePrompter:
    def __init__(
        self,
        settings: Aware,
        vocabulary: Vocabulary,
        ids: SemanticIds,
        hotspot_of: Callable[[Query], Hotspot],
        wording: int = prose.WORDING,
    ) -> None:
        """`wording` is the version of the prose that the model was trained on."""
        self.wording = wording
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
        settings, ids = self.settings, self.ids
        if self.wording == 1:
            return prose_v1.prompt(query, hotspot, settings, self.vocabulary, ids)
        start = prose.window_start(len(query.history), settings.history)
        lines = prose.visit_lines(query, start, ids, settings.detail)
        *marks, now = event_marks(query, [*query.history.local[start:], query.local_now], hotspot, ids)
        lines = [replace(line, asking=line.asking + mark) for line, mark in zip(lines, marks, strict=True)]
        # The latest lines can read the context, which knows them, so they are not taught.
        return prose.fitted(
            self.vocabulary,
            prose.INSTRUCTION,
            lines[:-LATEST_LINES],
            ["\n", *context(query, start, hotspot, settings, ids)],
            [
                *prose.latest(lines[-LATEST_LINES:]),
                prose.question(query, settings.detail),
                *(now if query.time_given else []),
            ],
            settings.max_tokens,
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


class ListOrder(Recommender):
    """What the order of a compact prompt's list scores with no model, and with no event put first."""

    def __init__(self, settings: Aware) -> None:
        self.settings = settings

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        recipe = Recipe(self.settings.own_candidates, self.settings.new_candidates)
        lists = [candidates(query, recipe).places for query in queries]
        return [(places, -np.arange(len(places), dtype=np.float64)) for places in lists]
