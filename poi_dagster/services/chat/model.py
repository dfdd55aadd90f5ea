"""A chat model with a cache, a budget and counts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally, log, tracked
from poi_dagster.errors import PoiError
from poi_dagster.services.chat.backends import Endpoint, LocalModel, Messages, Refused
from poi_dagster.services.chat.replies import Reply, loops
from poi_dagster.settings.services import Llm

Answer = TypeVar("Answer", bound=BaseModel)
Item = TypeVar("Item")
Result = TypeVar("Result")
TRIES = 2
EXTRA_THINKING_TOKENS = 4096
"""Room for a model that thinks although it was told not to, or for longer than it was told."""
FAILURES_BEFORE_STOPPING = 12
"""A model that has never managed a kind of answer is not asked for a whole city of them."""
FAULTS = {
    "llm_cut_off": "was cut off",
    "llm_empty": "was empty",
    "llm_looping": "repeated itself",
    "llm_bad_json": "was not the JSON asked for",
    "llm_unparsed": "could not be parsed by the server",
}


def conversation(system: str, user: str) -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def at_most(characters: int) -> Any:
    """A bound for a server that enforces schemas: a small model would ramble until its JSON is cut off."""
    return Field(json_schema_extra={"maxLength": characters})


class Chat:
    """A dead endpoint or a spent budget stops the run. A bad reply is asked for again, counted, and never kept."""

    def __init__(self, settings: Llm, cache: DiskCache, tally: Tally, spent: Tally | None = None) -> None:
        """`spent` counts the new calls of all chats that share the budget."""
        self.settings, self.cache, self.tally = settings, cache, tally
        self.failures = Tally()
        """Why answers were given up, in words."""
        self._own = Tally()
        self._spent = spent or self._own
        self._backend = Endpoint(settings, tally) if settings.url else LocalModel(settings)
        self._thinking_room = settings.thinking_tokens or 0

    def text(self, messages: Messages, max_tokens: int, user_id: str) -> str | None:
        """`user_id` is whom the messages are about. It marks the cache's entry, and is not sent."""
        return self._answer(messages, max_tokens, user_id, None, lambda text: "llm_looping" * loops(text))

    def json(
        self, messages: Messages, answer_type: type[Answer], max_tokens: int, max_items: int, user_id: str
    ) -> Answer | None:
        """`max_items` bounds every list, for a server that enforces schemas."""
        schema = answer_type.model_json_schema()
        for model in (schema, *schema.get("$defs", {}).values()):
            for spec in model["properties"].values():
                spec |= {"maxItems": max_items} if spec["type"] == "array" else {}

        def parsed(text: str) -> Answer:
            # Servers that ignore the schema often wrap the object in prose or a code fence.
            return answer_type.model_validate_json(text[text.find("{") : text.rfind("}") + 1])

        def fault_of(text: str) -> str:
            try:
                values = [value for _, value in parsed(text) if isinstance(value, str)]
            except ValidationError:
                return "llm_bad_json"
            return "llm_looping" * any(map(loops, values))

        text = self._answer(messages, max_tokens, user_id, schema, fault_of)
        return None if text is None else parsed(text)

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

    def _answer(
        self,
        messages: Messages,
        max_tokens: int,
        user_id: str,
        schema: dict[str, Any] | None,
        fault_of: Callable[[str], str],
    ) -> str | None:
        """`fault_of` names a key of `FAULTS`, or nothing for a good text."""
        request = [self.settings.identity, messages, max_tokens, schema]
        if (cached := self.cache.get(request, user_id)) is not None:
            self.tally.add("llm_cached")
            return str(cached)
        kind = schema["title"] if schema else "text"
        for _ in range(TRIES):
            try:
                reply = self._call(messages, max_tokens, schema)
            except Refused as refusal:
                self.tally.add("llm_refused")
                cause = f"the request was refused ({refusal})"
                continue
            fault = reply.fault or fault_of(reply.text)
            if not fault:
                self.cache.put(request, reply.text, user_id)
                if self._own.add(f"good {kind}") == 1:
                    self.cache.put(["has answered", self.settings.identity, kind], True)
                return reply.text
            self.tally.add(fault)
            cause = f"the reply {FAULTS[fault]}" + (" while the model was thinking" if reply.thought else "")
            # At temperature 0 the same request would get the same reply.
            messages, max_tokens = _with_reminder(messages, FAULTS[fault], schema), 2 * max_tokens
        self._give_up(kind, cause)
        return None

    def _call(self, messages: Messages, max_tokens: int, schema: dict[str, Any] | None) -> Reply:
        budget = self.settings.max_calls
        if budget is not None and self._spent.add("calls") > budget:
            raise PoiError(
                f"The budget of {budget:,} LLM calls is spent; run again to go on from the cached answers, "
                "or raise llm.max_calls."
            )
        self.tally.add("llm_calls")
        reply = self._backend.reply(messages, max_tokens + self._thinking_room, schema)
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


def _with_reminder(messages: Messages, fault: str, schema: dict[str, Any] | None) -> Messages:
    wanted = "few words"
    if schema:
        wanted = f"one short JSON object that has the keys {', '.join(schema['properties'])}"
    reminder = f"\nAn earlier reply {fault}. Answer in {wanted}."
    return [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + reminder}]
