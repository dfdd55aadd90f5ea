"""The chat model that a city names."""

from dataclasses import dataclass, field
from typing import Any

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.services.chat.model import Chat
from poi_dagster.settings.services import Llm


@dataclass(frozen=True)
class ChatModels:
    """An OpenAI-compatible endpoint or a local model, cached on disk. One budget covers a whole run."""

    overrides: dict[str, Any] = field(default_factory=dict)
    """Values that take the place of every city's `llm` settings. None of them may change an answer."""
    spent: Tally = field(default_factory=Tally)

    def chat(self, settings: Llm, cache: DiskCache, tally: Tally) -> Chat:
        return Chat(settings.model_copy(update=self.overrides), cache, tally, lambda: self.spent.add("calls"))
