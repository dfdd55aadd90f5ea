"""What the makers of prompts share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, TypeVar

from poi_dagster.common.files import read_json
from poi_dagster.data.query import Query
from poi_dagster.lm import prose
from poi_dagster.lm.compact import compact_prompt
from poi_dagster.lm.lines import Lines
from poi_dagster.lm.pointing import Listing
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.showing import Section, prompt_section
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator

WORDING, WORDING_FILE = 4, "wording.json"
"""The version of the prose. A model understands only the sentences that it was trained on, so it stores this.

Raise it when a prose prompt changes, and keep the earlier prompts in `store.migrations`.
"""
EARLIER: dict[int, Callable[[type], type]] = {}
"""By version, what gives the class that takes the place of one of today's. `store.migrations` fills it in."""
Maker = TypeVar("Maker")
OwnSettings = TypeVar("OwnSettings", bound=Generator, covariant=True)


@dataclass(frozen=True, eq=False)
class Prompts(Generic[OwnSettings]):
    """Makes a method's prompts, in the style that its settings name."""

    settings: OwnSettings
    vocabulary: Vocabulary
    ids: SemanticIds

    @cached_property
    def written(self) -> Callable[[Listing], Prompt]:
        """Writes a prompt that lists places."""
        if self.settings.prompt == "lines":
            return Lines(self.vocabulary, self.ids, self.settings.max_tokens)
        return partial(compact_prompt, self.vocabulary, self.ids)

    def lines(self, query: Query, start: int) -> list[prose.Line]:
        """The history in prose, from its check-in number `start`."""
        return prose.visit_lines(query, start, self.ids)

    def question(self, query: Query) -> str:
        return prose.question(query)


class Prompter(Prompts[OwnSettings]):
    """For a method that has one prompt a query."""

    def __call__(self, query: Query) -> Prompt:
        return self.prose(query) if self.settings.prompt == "prose" else self.written(self.listing(query))

    def workings(self, query: Query) -> list[Section]:
        return [prompt_section("Prompt", self(query), self.vocabulary, self.ids, query.catalog)]

    def prose(self, query: Query) -> Prompt:
        raise NotImplementedError

    def listing(self, query: Query) -> Listing:
        raise NotImplementedError


def as_trained(prompts: type[Maker], model: Path) -> type[Maker]:
    """The class `prompts`, or its earlier form if that is what the model knows. The first version had no file."""
    wording = int(read_json(model / WORDING_FILE)) if (model / WORDING_FILE).exists() else 1
    return prompts if wording == WORDING else EARLIER[wording](prompts)
