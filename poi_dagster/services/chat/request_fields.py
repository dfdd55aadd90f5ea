"""The optional fields of a request, and how they step down when a server refuses one."""

import re
import threading
from collections import Counter
from typing import Any

from poi_dagster.common.progress import log
from poi_dagster.services.chat.request import Request, strict
from poi_dagster.settings.services import Llm

Fields = dict[str, Any]
Forms = dict[str, list[tuple[str, Any]]]
"""For each option, the fields that it may be sent as, best first. After the last, it is left out."""
FORMATS = ("a JSON schema", "a JSON schema with no bounds", "JSON mode", "plain text")
_IS_ABOUT_A_FIELD = re.compile(
    r"not (\w+ )?(support|permitted|allowed|configured|enabled)|un(supported|known|recognized|expected|available)"
    r"|invalid|should be|must|require|deprecated|mandatory|restricted|only allowed|no endpoints",
    re.IGNORECASE,
)
_NAMED_AS = {
    "max_tokens": r"max_tokens.{0,40}\b(not supported|unsupported)",
    "reasoning_effort": r"reasoning_effort|\breasoning\b|support thinking|budget 0|thinking.(budget|level)\b",
    "thinking": r"""['"`]thinking\b|\bthinking[.:]|: thinking\b""",
    "response_format": r"response_format|schema|json.(object|mode)|structured output",
    **dict.fromkeys(("tool_choice=required", "tool_choice=none"), "tool_choice"),
    "tools": r"\btools\b|tool use|tool choice requires|function calling",
}
"""How refusals speak of an option, where that is not by its name alone."""


class RequestFields:
    """Each server has its own words for thinking, and most ignore the others'. So all are sent at first."""

    def __init__(self, settings: Llm) -> None:
        self._lock, self._refusals = threading.Lock(), Counter[str]()
        self._of_settings = {"temperature": [settings.temperature]} | _thinking(settings.thinking_tokens)
        self.json_format = ""
        """In words, how JSON was last asked for."""

    def fields(self, request: Request) -> Fields:
        with self._lock:
            if request.schema:
                self.json_format = FORMATS[self._refusals["response_format"]]
            return dict(self._current(request).values())

    def adapt_to_refusal(self, request: Request, sent: Fields, cause: str) -> bool:
        """Steps down the option that the refusal names first. False if it is about something else."""
        forms = self._forms(request)
        suspects = [option for option in forms if any(name in sent for name, _ in forms[option])]
        option = blamed(cause, suspects + ["tools"] * bool(request.tools))
        if option not in forms or (option == "max_tokens" and option not in sent):
            return False
        with self._lock:
            # Another thread may have met the same refusal, and stepped down already.
            if (form := self._current(request).get(option)) and form in sent.items():
                self._refusals[option] += 1
                log.info("The LLM endpoint refuses %s, which is changed or left out from now on.", option)
        return True

    @property
    def refused(self) -> list[str]:
        return sorted(self._refusals)

    def _current(self, request: Request) -> dict[str, tuple[str, Any]]:
        forms, step = self._forms(request), self._refusals
        return {option: forms[option][step[option]] for option in forms if step[option] < len(forms[option])}

    def _forms(self, request: Request) -> Forms:
        values = dict(self._of_settings)
        if schema := request.schema:
            schemas = ({"name": "answer", "strict": True, "schema": strict(schema, b)} for b in (True, False))
            formats = [{"type": "json_schema", "json_schema": one} for one in schemas]
            values["response_format"] = [*formats, {"type": "json_object"}]
        if request.tools:
            values["parallel_tool_calls"] = [request.several]
        forms = {name: [(name, one) for one in values[name]] for name in values}
        forms["max_tokens"] = [(name, request.max_tokens) for name in ("max_tokens", "max_completion_tokens")]
        if request.tools:
            # Two options, since a server that cannot force a call may still forbid one.
            choice = "required" if request.must_call else "none"
            forms[f"tool_choice={choice}"] = [("tool_choice", choice)]
        return forms


def blamed(cause: str, options: list[str]) -> str | None:
    """The option that a server's words find fault with, if any."""
    found = {name: re.search(_NAMED_AS.get(name, rf"\b{name}\b"), cause, re.IGNORECASE) for name in options}
    starts = {name: match.start() for name, match in found.items() if match}
    return min(starts, key=starts.__getitem__) if starts and _IS_ABOUT_A_FIELD.search(cause) else None


def _thinking(budget: int | None) -> dict[str, list[Any]]:
    """Each field's values, best first. `docs/llms.md` says which server reads which."""
    if budget is None:
        return {}
    if not budget:
        return {
            "reasoning_effort": ["none", "minimal", "low"],
            "chat_template_kwargs": [{"enable_thinking": False}],
            "enable_thinking": [False],
            "thinking": [{"type": "disabled"}],
        }
    return {
        "reasoning_effort": ["low" if budget <= 1024 else "medium" if budget <= 8192 else "high"],
        "chat_template_kwargs": [{"enable_thinking": True}],
        # Some of DashScope's models think only in a streamed answer, and must be told not to.
        "enable_thinking": [True, False],
        "thinking_token_budget": [budget],
        "thinking_budget_tokens": [budget],
    }
