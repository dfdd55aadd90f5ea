"""Method `sid`, the papers' ROS row: a prompt with the history and nothing else. Also the backbone's lessons."""

from collections.abc import Callable, Iterator

import numpy as np

from poi_dagster.checkins.catalog import Catalog
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.timeline import Examples
from poi_dagster.common.progress import tracked
from poi_dagster.generative import prose
from poi_dagster.generative.pointing import Listing
from poi_dagster.generative.prompts import Prompter
from poi_dagster.generative.samples import Prompt, Sample
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator


class HistoryPrompter(Prompter[Generator]):
    def prose(self, query: Query) -> Prompt:
        lines = prose.visit_lines(
            query, prose.window_start(len(query.history), self.settings.history), self.ids
        )
        return prose.fitted(
            self.vocabulary, prose.INSTRUCTION, lines, [], [prose.question(query)], self.settings.max_tokens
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
