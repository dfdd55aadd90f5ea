"""The optional fields of a request, and how they change when a server refuses one."""

import re
import threading
from typing import Any

from poi_dagster.common.progress import log
from poi_dagster.settings.services import Llm

Fields = dict[str, Any]
_IS_ABOUT_A_FIELD = re.compile(
    r"not (\w+ )?(support|permitted|allowed|configured|enabled)"
    r"|unsupported|unknown|unrecognized|unexpected|invalid|should be|requires",
    re.IGNORECASE,
)
_NEXT_EFFORT = {"none": "minimal", "minimal": "low"}


class RequestFields:
    """Each server has its own words for thinking, and most ignore the others'. So all are sent at first.

    `reasoning_effort` is OpenAI's and Ollama's, `chat_template_kwargs` is vLLM's and llama-server's,
    `thinking_token_budget` is vLLM's, and `thinking_budget_tokens` is llama-server's.
    """

    def __init__(self, settings: Llm) -> None:
        budget, self._lock = settings.thinking_tokens, threading.Lock()
        self._limit_name = "max_tokens"
        self._fields: Fields = {"temperature": settings.temperature}
        if budget is not None:
            effort = (
                "none" if not budget else "low" if budget <= 1024 else "medium" if budget <= 8192 else "high"
            )
            self._fields |= {
                "reasoning_effort": effort,
                "chat_template_kwargs": {"enable_thinking": budget > 0},
            }
        if budget:
            self._fields |= {"thinking_token_budget": budget, "thinking_budget_tokens": budget}

    def fields(self, max_tokens: int) -> Fields:
        with self._lock:
            return self._fields | {self._limit_name: max_tokens}

    def adapt_to_refusal(self, sent: Fields, cause: str) -> bool:
        """Changes the field that the refusal names first. False if it is about something else."""
        # Ollama names no field when a model cannot think.
        cause = cause.replace("does not support thinking", "does not support reasoning_effort")
        named = [name for name in sent if name in cause and name != "max_completion_tokens"]
        if not named or not _IS_ABOUT_A_FIELD.search(cause):
            return False
        name = min(named, key=cause.index)
        with self._lock:
            # Another thread may have met the same refusal, and changed the field already.
            if name == self._limit_name:
                self._limit_name = "max_completion_tokens"
            elif name in self._fields and self._fields[name] == sent[name]:
                del self._fields[name]
                if name == "reasoning_effort" and sent[name] in _NEXT_EFFORT:
                    self._fields[name] = _NEXT_EFFORT[sent[name]]
                log.info("The LLM endpoint refuses %s=%s, so that is no longer sent.", name, sent[name])
        return True
