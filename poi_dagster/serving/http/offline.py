"""Services that answer at once, so that no request waits on a chat model or the web."""

from typing import Any

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.services import ChatModels, Evidence
from poi_dagster.services.chat.model import Chat
from poi_dagster.settings.services import Llm, Web

RANKED_BY_RULES = ("sets_left_to_rules", "rankings_left_to_rules")
"""Counts that show that a chat model was wanted for the ranking itself, and not only for a text."""


class _Silent(Chat):
    """With no answer, each writer has the rules write its text, marks it as theirs, and counts it."""

    def text(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def json(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def calls_tools(self) -> bool:
        return False

    def announce(self, *arguments: Any, **keywords: Any) -> None:
        return None


class _NoChatModels(ChatModels):
    def chat(self, settings: Llm, cache: DiskCache, tally: Tally) -> Chat:
        return _Silent(settings, cache, tally)


class _NoWeb(Evidence):
    def web(self, settings: Web, cache: DiskCache, tally: Tally) -> None:
        return None


def offline_services() -> dict[str, Any]:
    return {"llm": _NoChatModels(), "evidence": _NoWeb()}
