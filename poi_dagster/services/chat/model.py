"""A chat model with a cache, a budget and counts."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ValidationError

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally, log, tracked
from poi_dagster.errors import PoiError
from poi_dagster.services.chat.endpoint import Endpoint
from poi_dagster.services.chat.local import LocalModel
from poi_dagster.services.chat.replies import Reply, loops
from poi_dagster.services.chat.request import (
    Messages,
    Refused,
    Request,
    Tool,
    at_most,
    conversation,
    schema_of,
)
from poi_dagster.settings.services import Llm

Answer = TypeVar("Answer", bound=BaseModel)
Item = TypeVar("Item")
Result = TypeVar("Result")
TRIES = 2
PROBE_TOKENS = 60
EXTRA_THINKING_TOKENS = 4096
"""Room for a model that thinks although it was told not to, or for longer than it was told."""
FAILURES_BEFORE_STOPPING = 12
"""A model that has never managed a kind of answer is not asked for a whole city of them."""
FAULTS = {
    "llm_cut_off": "was cut off",
    "llm_empty": "was empty",
    "llm_looping": "repeated itself",
    "llm_bad_json": "was not the JSON asked for",
    "llm_bad_call": "was not a call of the tools offered",
    "llm_prompt_cut": "was to a prompt that the server had cut short (for Ollama, raise OLLAMA_CONTEXT_LENGTH)",
    "llm_unparsed": "could not be parsed by the server",
}


@dataclass(frozen=True)
class Calls:
    """One turn in which the model called tools."""

    message: dict[str, Any]
    calls: list[Tool]

    @property
    def text(self) -> str:
        """What the model said beside its calls."""
        return self.message["content"] or ""

    def answered(self, results: Sequence[str], then: str) -> Messages:
        """The turn, a result for each of its calls, and what the model is to do next."""
        ids = [call.get("id") for call in self.message["tool_calls"]]
        answers = (
            {"role": "tool", "tool_call_id": i, "content": r} for i, r in zip(ids, results, strict=True)
        )
        return [self.message, *answers, {"role": "user", "content": then}]


class _Echo(Tool):
    """Says a word back."""

    name = "echo"
    word: Annotated[str, at_most(8)]


class Chat:
    """A dead endpoint or a spent budget stops the run. A bad reply is asked for again, counted, and never kept."""

    def __init__(self, settings: Llm, cache: DiskCache, tally: Tally, spent: Tally | None = None) -> None:
        """`spent` counts the new calls of all chats that share the budget."""
        self.settings, self.cache, self.tally = settings, cache, tally
        self.failures = Tally()
        """Why answers were given up, in words."""
        self._own = Tally()
        self._spent = spent or self._own
        self.backend = Endpoint(settings, tally) if settings.url else LocalModel(settings)
        self._thinking_room = settings.thinking_tokens or 0
        self._probing = threading.Lock()

    def text(
        self, messages: Messages, max_tokens: int, user_id: str, tools: Sequence[type[Tool]] = ()
    ) -> str | None:
        """`user_id` is whom the messages are about. It marks the cache's entry, and is not sent.

        `tools` are those that were called earlier in the conversation.
        """

        def fault_of(reply: Reply) -> str:
            return "llm_empty" if not reply.text else "llm_looping" * loops(reply.text)

        declared = [tool.declared(1) for tool in tools]
        return self._answer(Request(messages, max_tokens, None, declared, False), user_id, fault_of)

    def json(
        self,
        messages: Messages,
        answer_type: type[Answer],
        max_tokens: int,
        max_items: int,
        user_id: str,
        choices: Sequence[int] = (),
    ) -> Answer | None:
        """`max_items` and `choices` bound every list, where schemas are enforced. The messages must describe it."""

        def parsed(text: str) -> Answer:
            # Servers that ignore the schema often wrap the object in prose or a code fence.
            return answer_type.model_validate_json(text[text.find("{") : text.rfind("}") + 1])

        def fault_of(reply: Reply) -> str:
            try:
                values = [value for _, value in parsed(reply.text) if isinstance(value, str)]
            except ValidationError:
                return "llm_bad_json"
            return "llm_looping" * any(map(loops, values))

        text = self._answer(
            Request(messages, max_tokens, schema_of(answer_type, max_items, choices)), user_id, fault_of
        )
        return None if text is None else parsed(text)

    def calls(
        self,
        messages: Messages,
        tools: Sequence[type[Tool]],
        max_tokens: int,
        max_items: int,
        user_id: str,
        several: bool = True,
    ) -> Calls | None:
        """Has the model call a tool. Ask `calls_tools` first. A server may give several calls although told not to."""
        declared = [tool.declared(max_items) for tool in tools]
        request = Request(messages, max_tokens, tools=declared, several=several)
        message = self._answer(
            request, user_id, lambda reply: "" if _calls(reply.calling, tools) else "llm_bad_call"
        )
        return _calls(message, tools)

    def calls_tools(self) -> bool:
        """Whether the server takes the API's tool calls. Some ignore them in silence, so it is tried, once."""
        with self._probing:
            return self._passes_probe

    @cached_property
    def _passes_probe(self) -> bool:
        if not (self.settings.tools and self.settings.url):
            return False
        messages = conversation("Answer by calling the tool.", "Echo the word one.")
        try:
            # Twice, since a server may take a call and refuse its result.
            for _ in range(2):
                reply = self._call(request := Request(messages, PROBE_TOKENS, None, [_Echo.declared(1)]))
                if reply.fault == "llm_cut_off":
                    reply = self._call(request)  # If it was thinking, it now has room for that.
                if not (called := _calls(reply.calling, [_Echo])):
                    raise Refused("it answered with no call")
                messages = [*messages, *called.answered(["one"] * len(called.calls), "Echo the word two.")]
        except Refused as cause:
            log.warning("%s calls no tools (%s), so the agents do without.", self.settings.model, cause)
            self.tally.add("llm_without_tools")
            return False
        return True

    def each(self, work: Callable[[Item], Result], items: Sequence[Item], what: str) -> list[Result]:
        """Runs `work` on at most `llm.concurrency` items at a time, and keeps their order."""
        pool = ThreadPoolExecutor(self.settings.concurrency)
        try:
            return list(tracked(pool.map(work, items), len(items), what))
        finally:
            pool.shutdown(cancel_futures=True)

    def announce(self, what: str, least: int, most: int) -> None:
        calls = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        budget = "none" if self.settings.max_calls is None else f"{self.settings.max_calls:,}"
        log.info(
            "%s: %s calls to %s, less those cached (budget: %s)", what, calls, self.settings.model, budget
        )

    def _answer(self, request: Request, user_id: str, fault_of: Callable[[Reply], str]) -> Any:
        """The text or, if tools must be called, the message. `fault_of` names a key of `FAULTS`, or nothing."""
        key = [self.settings.identity, request.messages, request.max_tokens, request.schema, *request.tools]
        if (cached := self.cache.get(key, user_id)) is not None:
            self.tally.add("llm_cached")
            return cached
        is_call = bool(request.tools and request.must_call)
        kind = "calls" if is_call else request.schema["title"] if request.schema else "text"
        for _ in range(TRIES):
            try:
                reply = self._call(request)
            except Refused as refusal:
                self.tally.add("llm_refused")
                cause = f"the request was refused ({refusal})"
                continue
            fault = reply.fault or fault_of(reply)
            if not fault:
                self.cache.put(key, answer := reply.calling if is_call else reply.text, user_id)
                if self._own.add(f"good {kind}") == 1:
                    self.cache.put(["has answered", self.settings.identity, kind], True)
                return answer
            self.tally.add(fault)
            cause = f"the reply {FAULTS[fault]}" + (" while the model was thinking" if reply.thought else "")
            # At temperature 0 the same request would get the same reply.
            request = _with_reminder(request, FAULTS[fault])
        self._give_up(kind, cause)
        return None

    def _call(self, request: Request) -> Reply:
        budget = self.settings.max_calls
        if budget is not None and self._spent.add("calls") > budget:
            raise PoiError(
                f"The budget of {budget:,} LLM calls is spent; run again to go on from the cached answers, "
                "or raise llm.max_calls."
            )
        self.tally.add("llm_calls")
        reply = self.backend.reply(replace(request, max_tokens=request.max_tokens + self._thinking_room))
        self.tally.add("llm_prompt_tokens", reply.prompt_tokens)
        self.tally.add("llm_completion_tokens", reply.completion_tokens)
        # A reply that is all thinking has no text, even on a server that reports neither.
        if reply.fault == "llm_cut_off" and (reply.thought or not reply.text):
            self._thinking_room = (self.settings.thinking_tokens or 0) + EXTRA_THINKING_TOKENS
        return reply

    def _give_up(self, kind: str, cause: str) -> None:
        model = self.settings.model
        if self.failures.add(cause) == 1 and len(self.failures.counts()) <= len(FAULTS):
            log.warning("%s gave no usable answer in %d tries: %s.", model, TRIES, cause)
        hopeless = self._own.add(f"failed {kind}") >= FAILURES_BEFORE_STOPPING
        if hopeless and not self.cache.get(["has answered", self.settings.identity, kind]):
            raise PoiError(
                f"{model} gave no usable answer to {FAILURES_BEFORE_STOPPING} requests: {cause}; mend the server or "
                "name another model, and try it with: poi doctor CITY --user ID"
            )


@dataclass(frozen=True)
class ChatModels:
    """An OpenAI-compatible endpoint or a local model, cached on disk. One budget covers a whole run."""

    overrides: dict[str, Any] = field(default_factory=dict)
    """Values that take the place of every city's `llm` settings. None of them may change an answer."""
    spent: Tally = field(default_factory=Tally)

    def chat(self, settings: Llm, cache: DiskCache, tally: Tally) -> Chat:
        return Chat(settings.model_copy(update=self.overrides), cache, tally, self.spent)


def _calls(message: Any, tools: Sequence[type[Tool]]) -> Calls | None:
    """None unless the message has calls, and each is to one of the tools, with its arguments."""
    by_name = {tool.name: tool for tool in tools}
    try:
        functions = [call["function"] for call in message["tool_calls"]]
        calls = [by_name[one["name"]].model_validate_json(one.get("arguments") or "{}") for one in functions]
    except (LookupError, TypeError, ValidationError):
        return None
    return Calls(message, calls)


def _with_reminder(request: Request, fault: str) -> Request:
    wanted = "one short tool call" if request.tools and request.must_call else "few words"
    if request.schema:
        wanted = f"one short JSON object that has the keys {', '.join(request.schema['properties'])}"
    *earlier, last = request.messages
    reminded = last | {"content": f"{last['content']}\nAn earlier reply {fault}. Answer in {wanted}."}
    return replace(request, messages=[*earlier, reminded], max_tokens=2 * request.max_tokens)
