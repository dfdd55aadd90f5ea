"""AWARE's prompt: the paper's prose, or a list of places with their priors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poi_dagster.common.progress import tracked
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.data.timeline import Examples
from poi_dagster.data.words import plain
from poi_dagster.lm import prose
from poi_dagster.lm.pointing import Listing, candidates
from poi_dagster.lm.prompts import Prompter
from poi_dagster.lm.samples import Prompt, Sample
from poi_dagster.lm.showing import Section
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.aware.context import LATEST_LINES, context
from poi_dagster.methods.aware.events import event_levels, event_sentences, todays_events, venues_of
from poi_dagster.methods.aware.mentions import places_named
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import Hotspot

SENTENCES = (
    "They plan to go to {}.",
    "Next stop: {}.",
    "{} is where they are heading.",
    "Today there is an offer at {}.",
    "A friend is waiting at the {} now.",
    "On now: Show at {}.",
)
"""For reading lessons, which teach a model to heed the place that a text names. Real texts seldom name the next one."""


@dataclass(frozen=True, eq=False)
class AwarePrompter(Prompter[Aware]):
    hotspot_of: Callable[[Query], Hotspot]

    def workings(self, query: Query) -> list[Section]:
        hotspot = self.hotspot_of(query)
        sources = [
            f"  {s.start or s.published:%Y-%m-%d} {plain(s.title)} ({s.origin})" for s in hotspot.sources
        ]
        text = "\n".join([hotspot.text or "There is none.", *sources])
        steps = [("Agent's transcript", hotspot.transcript)] if hotspot.transcript else []
        return [*steps, (f"Hotspot text, by {hotspot.writer}", text), *super().workings(query)]

    def prose(self, query: Query) -> Prompt:
        """Eq. 4: the history, the text and the priors, the latest check-ins, and the question."""
        start = prose.window_start(len(query.history), self.settings.history)
        lines = self.lines(query, start)
        # The latest lines can read the context, which knows them, so they are not taught.
        return prose.fitted(
            self.vocabulary,
            prose.INSTRUCTION,
            lines[:-LATEST_LINES],
            ["\n", *self.context(query, start)],
            [*prose.latest(lines[-LATEST_LINES:]), self.question(query)],
            self.settings.max_tokens,
        )

    def context(self, query: Query, start: int) -> list[Piece]:
        return context(query, start, self.hotspot_of(query), self.settings, self.ids)

    def listing(self, query: Query) -> Listing:
        """The list has the user's favourites, promising new places, and the places at today's venues."""
        settings, hotspot = self.settings, self.hotspot_of(query)
        events, evidence = todays_events(query, settings.hotspots), ("other", *settings.priors)
        venues = venues_of(events)
        recipe = settings.own_candidates, settings.new_candidates, self.vocabulary.evidence.rough_score
        if settings.prompt == "lines":
            text = " ".join(filter(None, [hotspot.text, *event_sentences(query, events)]))
            # The text's places come last and are not marked, so that only reading can raise one.
            found = candidates(query, pd.unique(np.concatenate([venues, places_named(query, text)])), recipe)
            return Listing(query, settings.history, candidates=found, evidence=evidence, text=text)
        found = candidates(query, venues, recipe)
        if len(venues):
            is_venue = found.places == venues[:, None]
            rows = np.append(is_venue.argmax(axis=1), np.flatnonzero(~is_venue.any(axis=0)))
            found = replace(found, places=found.places[rows], features=found.features[rows])
        marks = {
            "event": event_levels(query, events, found.places),
            "in_text": np.array(
                [kind in hotspot.interests for kind in query.catalog.categories[found.places]]
            ),
        }
        return Listing(query, settings.history, candidates=found, evidence=evidence, marks=marks)


class ListOrder(Recommender):
    """What the order of a prompt's list scores with no model, and with no event put first."""

    def __init__(self, settings: Aware) -> None:
        self.settings = settings

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        recipe = self.settings.own_candidates, self.settings.new_candidates
        lists = [candidates(query, np.empty(0, np.int32), recipe).places for query in queries]
        return [(places, -np.arange(len(places), dtype=np.float64)) for places in lists]


def with_reading_lessons(train: Examples, prompter: AwarePrompter, seed: int) -> Iterator[Sample]:
    """A sample for each query. For some, a sentence is added that names a listed place, and that is the answer."""
    random = np.random.default_rng(seed)
    for query, target in tracked(zip(train, train.targets, strict=True), len(train), "prompts"):
        listing = prompter.listing(query)
        places = listing.candidates.places if listing.candidates else ()
        if len(places) and random.random() < prompter.settings.reading_lessons:
            # Half of them name the true place, so that the priors still decide among the places of one kind.
            named = target if target in places and random.random() < 0.5 else random.choice(places)
            catalog = query.catalog
            if labels := [label for label in (catalog.names[named], catalog.categories[named]) if label]:
                label = plain(random.choice(labels), 60)
                sentence = random.choice(SENTENCES).format(label.lower() if random.random() < 0.5 else label)
                text = " ".join(random.permutation([listing.text, sentence])).strip()
                listing, target = replace(listing, text=text), named
        if target >= 0:
            yield Sample(prompter.written(listing), places=np.array([target], np.int32))
