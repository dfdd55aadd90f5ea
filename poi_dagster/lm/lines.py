"""A `lines` prompt: a text, the latest check-ins, the question, and then a line of words for each candidate.

    User: Mostly Bar and Office; Brooklyn; evening.
    Office<id> Friday five pm
    Visit hours later Friday seven pm:
    Bar<id> yesterday fresh walk popular often active major due likely ...
    Gym<id> weeks fresh ride known once dormant minor early unlikely ...
    Answer

The text and the question take a position for each token. A line takes one, which is the sum of its tokens.
The candidates come after the question, so that each can be read in the light of it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.query import Places, Query
from poi_dagster.data.visits import WEEKDAYS, clock
from poi_dagster.data.words import plain
from poi_dagster.lm.pointing import Block, Listing, assembled, columns_of
from poi_dagster.lm.prose import hour_words, wait_word
from poi_dagster.lm.samples import DESCRIPTION_SLOTS, Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.tokens import BLANK
from poi_dagster.lm.vocabulary import Vocabulary

LAST_WORDS = {"ask": "Answer", "long_term": "Habit", "short_term": "Pattern", "predict": "Prediction"}


class Lines:
    def __init__(self, vocabulary: Vocabulary, ids: SemanticIds, max_tokens: int) -> None:
        self.vocabulary, self.ids, self.max_tokens = vocabulary, ids, max_tokens
        self._bins = vocabulary.evidence.bins
        self._words = {fact: self._summed(one["words"]) for fact, one in self._bins.items()}

    def __call__(self, listing: Listing) -> Prompt:
        query, vocabulary = listing.query, self.vocabulary
        visits = query.history[max(len(query.history) - listing.history, 0) :]
        times = self._summed([day_and_hour(local) for local in visits.local.tolist()])
        blocks: list[Block] = [
            (
                self._lines(query.catalog, visits.place, times),
                visits.place if listing.offers_history else None,
            ),
            (vocabulary.encode([_question(query)])[:, None], None),
        ]
        if found := listing.candidates:
            facts = vocabulary.evidence.facts_in_words(listing.evidence, query.time_given)
            values = dict(zip(facts, found.features[:, columns_of(*facts)].T, strict=True))
            words = [self._in_words(fact, value) for fact, value in {**values, **listing.marks}.items()]
            blocks.append((self._lines(query.catalog, found.places, *words), found.places))
        blocks.append((vocabulary.encode([LAST_WORDS[listing.task]])[None], None))
        room = max(self.max_tokens - sum(len(rows) for rows, _ in blocks), 2)
        # A model gives its first position a role of its own, so that is always the same word.
        text = vocabulary.opening([f"User: {listing.text}\n" if listing.text else "User\n"])[:room]
        return assembled((text[:, None], None), *blocks)

    def _lines(self, catalog: Catalog, places: Places, *words: NDArray[np.int32]) -> NDArray[np.int32]:
        described = self._summed([what_it_is(catalog, place) for place in places.tolist()], DESCRIPTION_SLOTS)
        return np.hstack([described, self.vocabulary.own(self.ids.of(places)), *words])

    def _in_words(self, fact: str, values: NDArray) -> NDArray[np.int32]:
        return self._words[fact][np.searchsorted(self._bins[fact]["cuts"], values)]

    def _summed(self, texts: Sequence[str], slots: int | None = None) -> NDArray[np.int32]:
        """A position for each text. With `slots`, exactly that wide."""
        tokens = [self.vocabulary.encode([f" {text}"])[:slots] for text in texts]
        rows = np.full((len(texts), slots or max(map(len, tokens), default=0)), BLANK, np.int32)
        for row, found in zip(rows, tokens, strict=True):
            row[: len(found)] = found
        return rows


def what_it_is(catalog: Catalog, place: int) -> str:
    return plain(f"{catalog.names[place]} {catalog.categories[place]}") or "place"


def day_and_hour(local: int) -> str:
    return f"{WEEKDAYS[clock(local).weekday()]} {hour_words(local)}"


def _question(query: Query) -> str:
    if not query.time_given:
        return "Visit next:\n"
    wait = wait_word(query.waited if len(query.history) else None)
    return f"Visit {wait} later {day_and_hour(query.local_now)}:\n"
