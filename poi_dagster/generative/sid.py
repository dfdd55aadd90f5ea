"""Method `sid`, the papers' ROS row: a prompt with the history and nothing else. Also the backbone's lessons."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.timeline import Examples
from poi_dagster.common.progress import tracked
from poi_dagster.generative import compact, prose
from poi_dagster.generative.samples import Prompt, Sample
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator
from poi_dagster.upgrades import prose_v1

Prompter = Callable[[Query], Prompt]


@dataclass(frozen=True)
class HistoryPrompter:
    settings: Generator
    vocabulary: Vocabulary
    ids: SemanticIds
    wording: int = prose.WORDING
    """The version of the prose that the model was trained on."""

    def __call__(self, query: Query) -> Prompt:
        settings = self.settings
        if settings.prompt == "prose" and self.wording == 1:
            return prose_v1.sid_prompt(query, settings, self.vocabulary, self.ids)
        if settings.prompt == "prose":
            start = prose.window_start(len(query.history), settings.history)
            lines = prose.visit_lines(query, start, self.ids, settings.detail)
            asking = prose.question(query, settings.detail)
            return prose.fitted(self.vocabulary, prose.INSTRUCTION, lines, [], [asking], settings.max_tokens)
        visits = query.history[-settings.history :]
        rows = compact.visit_rows(query, self.settings.history, self.ids)
        return compact.assembled(
            self.vocabulary, (rows, visits.place), (compact.question_row(query, self.ids), None)
        )


def next_place_samples(examples: Examples, prompter: Prompter) -> Iterator[Sample]:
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
    yield prose_v1.INSTRUCTION
    yield from (f"{prose.description(catalog, place)} has the id " for place in range(catalog.fitted_count))
