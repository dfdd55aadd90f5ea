"""The chat model that a city names."""

import dagster as dg
from pydantic import PrivateAttr

from poi_dagster.llm.chat import Chat
from poi_dagster.planning.plan import Plan
from poi_dagster.progress import Tally


class LlmResource(dg.ConfigurableResource):
    """An OpenAI-compatible endpoint or a local model, cached on disk. One budget covers a whole run."""

    _spent: Tally = PrivateAttr(default_factory=Tally)

    def chat(self, plan: Plan, tally: Tally) -> Chat:
        return Chat(
            plan.settings.llm, plan.home.cache("llm", plan.city), tally, lambda: self._spent.add("calls")
        )
