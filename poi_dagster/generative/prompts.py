"""What the makers of prompts share."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Generic, TypeVar

from poi_dagster.checkins.query import Query
from poi_dagster.generative.compact import compact_prompt
from poi_dagster.generative.lines import Lines
from poi_dagster.generative.pointing import Listing
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.showing import Section, prompt_section
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator

OwnSettings = TypeVar("OwnSettings", bound=Generator, covariant=True)


class Prompts(Generic[OwnSettings]):
    """Makes a method's prompts, in the style that its settings name."""

    def __init__(self, settings: OwnSettings, vocabulary: Vocabulary, ids: SemanticIds) -> None:
        self.settings, self.vocabulary, self.ids = settings, vocabulary, ids

    @cached_property
    def written(self) -> Callable[[Listing], Prompt]:
        """Writes a prompt that lists places."""
        if self.settings.prompt == "lines":
            return Lines(self.vocabulary, self.ids, self.settings.max_tokens)
        return partial(compact_prompt, self.vocabulary, self.ids)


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
