"""A chat model with a cache, a budget and counts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from poi_dagster.errors import PoiError
from poi_dagster.llm.backends import Backend, Endpoint, LocalModel, Messages, Refused
from poi_dagster.progress import Tally, log, tracked
from poi_dagster.settings.services import Llm
from poi_dagster.storage import DiskCache

Answer = TypeVar("Answer", bound=BaseModel)
Item = TypeVar("Item")
Result = TypeVar("Result")
JSON_TRIES = 2


def conversation(system: str, user: str) -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def at_most(characters: int) -> Any:
    """A bound for a server that enforces schemas: a small model would ramble until its JSON is cut off."""
    return Field(json_schema_extra={"maxLength": characters})


class Chat:
    """A dead endpoint or a spent budget stops the run. A bad answer is counted, and comes back as None."""

    def __init__(
        self, settings: Llm, cache: DiskCache, tally: Tally, spend: Callable[[], int] | None = None
    ) -> None:
        """`spend` records one new call and returns how many the run has made."""
        self.settings, self.cache, self.tally = settings, cache, tally
        own = Tally()
        self._spend = spend or (lambda: own.add("calls"))
        self._backend: Backend = Endpoint(settings, tally) if settings.url else LocalModel(settings)

    def text(self, messages: Messages, max_tokens: int, schema: dict[str, Any] | None = None) -> str | None:
        request = [self.settings.model, self.settings.temperature, messages, max_tokens, schema]
        if (cached := self.cache.get(request)) is not None:
            self.tally.add("llm_cached")
            return str(cached) or None
        budget = self.settings.max_calls
        if budget is not None and self._spend() > budget:
            raise PoiError(
                f"The budget of {budget:,} LLM calls is spent; run again to go on from the cached answers, "
                "or raise llm.max_calls."
            )
        self.tally.add("llm_calls")
        try:
            reply = self._backend.reply(messages, max_tokens, schema)
        except Refused:
            self.tally.add("llm_refused")
            return None
        self.tally.add("llm_prompt_tokens", reply.prompt_tokens)
        self.tally.add("llm_completion_tokens", reply.completion_tokens)
        self.cache.put(request, reply.text.strip())
        return reply.text.strip() or None

    def json(
        self, messages: Messages, answer_type: type[Answer], max_tokens: int, max_items: int
    ) -> Answer | None:
        """`max_items` bounds every list, for a server that enforces schemas."""
        schema = answer_type.model_json_schema()
        for model in (schema, *schema.get("$defs", {}).values()):
            for field in model["properties"].values():
                field |= {"maxItems": max_items} if field["type"] == "array" else {}
        for _ in range(JSON_TRIES):
            text = self.text(messages, max_tokens, schema) or ""
            try:
                # Servers that ignore the schema often wrap the object in prose or a code fence.
                return answer_type.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
            except ValidationError:
                self.tally.add("llm_bad_json")
                keys = ", ".join(answer_type.model_fields)
                reminder = (
                    f"That was not the JSON asked for. Answer with one short object that has the keys {keys}."
                )
                messages = [
                    *messages,
                    {"role": "assistant", "content": text},
                    {"role": "user", "content": reminder},
                ]
        return None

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
