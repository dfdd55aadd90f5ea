"""The prompt of `sid`, with the history and nothing else, and the samples that tune a backbone or an adapter."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from poi_dagster.common.progress import tracked
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.query import Query
from poi_dagster.data.timeline import Examples
from poi_dagster.lm import prose
from poi_dagster.lm.packing import Packer
from poi_dagster.lm.pointing import Listing
from poi_dagster.lm.prompts import Prompter
from poi_dagster.lm.samples import Prompt, Sample
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator

Splits = tuple[Iterable[Sample], Iterable[Sample]]
"""Train and validation samples, made as they are read."""


class HistoryPrompter(Prompter[Generator]):
    def prose(self, query: Query) -> Prompt:
        start = prose.window_start(len(query.history), self.settings.history)
        lines = self.lines(query, start)
        return prose.fitted(
            self.vocabulary, prose.INSTRUCTION, lines, [], [self.question(query)], self.settings.max_tokens
        )

    def listing(self, query: Query) -> Listing:
        return Listing(query, self.settings.history, offers_history=True)


def next_place_samples(examples: Examples, prompter: Callable[[Query], Prompt]) -> Iterator[Sample]:
    for query, target in tracked(zip(examples, examples.targets, strict=True), len(examples), "prompts"):
        if target >= 0:
            yield Sample(prompter(query), places=np.array([target], np.int32))


def alignment_samples(
    catalog: Catalog, vocabulary: Vocabulary, ids: SemanticIds, most: int
) -> Iterator[Sample]:
    """From a place's description to its id, and back."""
    for place in np.unique(np.linspace(0, catalog.fitted_count - 1, -(-most // 2)).astype(np.int32)):
        text = prose.description(catalog, place)
        yield Sample(Prompt(vocabulary.opening([f"{text} has the id "])[:, None]), places=np.array([place]))
        yield Sample(
            Prompt(vocabulary.opening([ids.of(place), " is"])[:, None]),
            text=vocabulary.encode([f" {text}\n"]),
        )


def tokenizer_texts(catalog: Catalog) -> Iterator[str]:
    yield "These are one user's check-ins. Name the id of the place that comes next.\n"
    yield from (f"{prose.description(catalog, place)} has the id " for place in range(catalog.fitted_count))


def adapter_samples(train: Examples, validation: Examples, prompter: Prompter[Generator]) -> Splits:
    """Prose samples come as packs. A validation prompt's lines are train check-ins, so only its question counts."""
    taught, checked = next_place_samples(train, prompter), next_place_samples(validation, prompter)
    if prompter.settings.prompt != "prose":
        return taught, checked
    pack = Packer(prompter.vocabulary, prompter.ids, prompter.settings)
    return pack(taught, teach_history=True), pack(checked, teach_history=False)


def backbone_samples(
    train: Examples, validation: Examples, prompter: HistoryPrompter, alignment: float
) -> Splits:
    """Check-in sequences, and `alignment` samples for each that pair an id with its description."""
    sequences, held_out = adapter_samples(train, validation, prompter)
    count = int(alignment * len(train))
    aligning = alignment_samples(train.timeline.catalog, prompter.vocabulary, prompter.ids, count)
    return chain(aligning, sequences), held_out
