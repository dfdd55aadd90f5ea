"""Two ways to reach a chat model."""

import os
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from poi_dagster.errors import PoiError
from poi_dagster.progress import Tally
from poi_dagster.settings.services import Llm

KEY_VARIABLE = "POI_LLM_API_KEY"
Messages = list[dict[str, str]]


class Refused(Exception):
    """The model will not take this one request, as when it is too long. Others may still work."""


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    completion_tokens: int


class Backend(Protocol):
    def reply(self, messages: Messages, max_tokens: int, schema: dict[str, Any] | None) -> Reply: ...


class Endpoint:
    """Any OpenAI-compatible server. The client retries, and waits as long as a rate limit asks."""

    def __init__(self, settings: Llm, tally: Tally) -> None:
        import openai

        self.settings, self.tally = settings, tally
        self.client = openai.OpenAI(
            base_url=settings.url,
            # Never None: the client would then send OPENAI_API_KEY to whatever server is named.
            api_key=os.environ.get(KEY_VARIABLE) or "none",
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
        )

    def reply(self, messages: Messages, max_tokens: int, schema: dict[str, Any] | None) -> Reply:
        import openai

        request: dict[str, Any] = {"messages": messages, "max_tokens": max_tokens}
        if schema:
            request["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema},
            }
        # Errors are raised from None and quote no body, because servers echo the key that they reject.
        try:
            raw = self.client.chat.completions.with_raw_response.create(
                model=str(self.settings.model), temperature=self.settings.temperature, **request
            )
            self.tally.add("llm_retries", raw.retries_taken)
            answer = raw.parse()
            text, usage = answer.choices[0].message.content or "", answer.usage
        except openai.APIStatusError as error:
            if error.status_code in (400, 413, 422):
                raise Refused from None
            raise self._failure(f"answered HTTP {error.status_code}") from None
        except openai.APIConnectionError as error:
            raise self._failure(
                "timed out" if isinstance(error, openai.APITimeoutError) else "is unreachable"
            ) from None
        except (AttributeError, IndexError, TypeError, ValueError):
            raise self._failure("answered with something other than a chat completion") from None
        return Reply(text, usage.prompt_tokens if usage else 0, usage.completion_tokens if usage else 0)

    def _failure(self, cause: str) -> PoiError:
        return PoiError(
            f"The LLM endpoint {self.settings.url} {cause}; check it, llm.model and {KEY_VARIABLE}, then run "
            "again: the answers so far are cached."
        )


class LocalModel:
    """A Hugging Face chat model in this process. It is asked for JSON, but nothing enforces the schema."""

    def __init__(self, settings: Llm) -> None:
        self.settings = settings
        self._one_at_a_time = threading.Lock()

    @cached_property
    def _pipeline(self) -> Any:
        from transformers import pipeline

        try:
            loaded = pipeline("text-generation", model=self.settings.model, dtype="auto")
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise PoiError(
                f"llm.model '{self.settings.model}' cannot be loaded ({cause}); check it, or set llm.url."
            ) from error
        if not loaded.tokenizer.chat_template:
            raise PoiError(
                f"llm.model '{self.settings.model}' has no chat template; name an instruction-tuned model."
            )
        return loaded

    def reply(self, messages: Messages, max_tokens: int, schema: dict[str, Any] | None) -> Reply:
        with self._one_at_a_time:
            model, tokenizer = self._pipeline.model, self._pipeline.tokenizer
            inputs = tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=True,
                enable_thinking=False,
                return_tensors="pt",
                return_dict=True,
            ).to(model.device)
            length, temperature = inputs["input_ids"].shape[1], self.settings.temperature
            if length + max_tokens > model.config.max_position_embeddings:
                raise Refused
            sampling = (
                {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
            )
            written = model.generate(**inputs, max_new_tokens=max_tokens, **sampling)[0, length:]
            return Reply(tokenizer.decode(written, skip_special_tokens=True), length, len(written))
