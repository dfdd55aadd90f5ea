"""Method `sid`, the papers' ROS row: a prompt with the history and nothing else. Also the backbone's lessons."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.timeline import Examples
from poi_dagster.generative import compact, prose
from poi_dagster.generative.samples import Prompt, Sample
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.progress import tracked
from poi_dagster.settings.training import Generator

Prompter = Callable[[Query], Prompt]
INSTRUCTION = "These are one user's check-ins. Name the id of the place that comes next.\n"


@dataclass(frozen=True)
class HistoryPrompter:
    settings: Generator
    vocabulary: Vocabulary
    ids: SemanticIds

    def __call__(self, query: Query) -> Prompt:
        visits = query.history[-self.settings.history :]
        if self.settings.prompt == "prose":
            lines = prose.visit_lines(visits, query.catalog, self.ids)
            return prose.fitted(
                self.vocabulary, [INSTRUCTION], lines, prose.question(query), self.settings.max_tokens
            )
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
    for place in np.unique(np.linspace(0, catalog.fitted_count - 1, max(most // 2, 1)).astype(np.int32)):
        text = prose.description(catalog, place)
        yield Sample(Prompt(vocabulary.encode([f"{text} has the id "])[:, None]), places=np.array([place]))
        yield Sample(
            Prompt(vocabulary.encode([ids.of(place), " is"])[:, None]), text=vocabulary.encode([f" {text}\n"])
        )


def tokenizer_texts(catalog: Catalog) -> Iterator[str]:
    yield INSTRUCTION
    yield from (f"{prose.description(catalog, place)} has the id " for place in range(catalog.fitted_count))
