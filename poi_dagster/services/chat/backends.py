"""Two ways to reach a chat model."""

import os
import re
import threading
from functools import cached_property
from typing import Any

from poi_dagster.common.progress import Tally
from poi_dagster.errors import PoiError
from poi_dagster.lm.readiness import loading
from poi_dagster.services.chat.replies import Reply
from poi_dagster.services.chat.request_fields import RequestFields
from poi_dagster.settings.services import Llm

KEY_VARIABLE = "POI_LLM_API_KEY"
CAUSE_CHARACTERS = 240
_UNPARSED = re.compile("Failed to parse input at pos|produced output that does not match the expected")
"""The older and the newer words of llama-server's HTTP 500 for one generation that it cannot parse."""
Messages = list[dict[str, str]]


class Refused(Exception):
    """The model will not take this one request, as when it is too long. Its text says why."""


class Endpoint:
    """Any OpenAI-compatible server. The client retries, and waits as long as a rate limit asks."""

    def __init__(self, settings: Llm, tally: Tally) -> None:
        import openai

        self.settings, self.tally, self._optional = settings, tally, RequestFields(settings)
        self.client = openai.OpenAI(
            base_url=settings.url,
            # Never None: the client would then send OPENAI_API_KEY to whatever server is named.
            api_key=os.environ.get(KEY_VARIABLE) or "none",
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_do_not_retry_unparsed]}),
        )

    def reply(self, messages: Messages, max_tokens: int, schema: dict[str, Any] | None) -> Reply:
        import openai

        request: dict[str, Any] = {"model": self.settings.model, "messages": messages}
        if schema:
            request["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema},
            }
        # Errors are raised from None, because servers echo the key that they reject.
        while True:
            fields = self._optional.fields(max_tokens)
            try:
                raw = self.client.chat.completions.with_raw_response.create(**request, extra_body=fields)
                self.tally.add("llm_retries", raw.retries_taken)
                return Reply.from_completion(raw.http_response.json())
            except openai.APIStatusError as error:
                if _is_unparsed(error.response):
                    return Reply("", "llm_unparsed")
                status, cause = error.status_code, self._cause(error)
                if status not in (400, 413, 422):
                    raise self._failure(f"answered HTTP {status}{cause}") from None
                if not self._optional.adapt_to_refusal(fields, cause):
                    raise Refused(f"HTTP {status}{cause}") from None
            except openai.APIConnectionError as error:
                raise self._failure(
                    "timed out" if isinstance(error, openai.APITimeoutError) else "is unreachable"
                ) from None
            except (AttributeError, LookupError, TypeError, ValueError):
                raise self._failure("answered with something other than a chat completion") from None

    def _cause(self, error: Any) -> str:
        """The start of the server's own words, with no key in them."""
        body = error.body
        if error.status_code in (401, 403) or not body:
            return ""
        said = str(body.get("message") or body.get("detail") or body if isinstance(body, dict) else body)
        field = f"{body['param']}: " if isinstance(body, dict) and body.get("param") else ""
        if key := os.environ.get(KEY_VARIABLE):
            said = said.replace(key, "[key]")
        return ": " + re.sub(r"\s+", " ", field + said).strip()[:CAUSE_CHARACTERS]

    def _failure(self, cause: str) -> PoiError:
        return PoiError(
            f"The LLM endpoint {self.settings.url} {cause}; check it, llm.model and {KEY_VARIABLE}, then run "
            "again: the answers so far are cached."
        )


def _is_unparsed(response: Any) -> bool:
    return response.status_code == 500 and bool(_UNPARSED.search(response.read().decode(errors="replace")))


def _do_not_retry_unparsed(response: Any) -> None:
    """The client retries any 500 unless this header forbids it, and the model would write the same again."""
    if _is_unparsed(response):
        response.headers["x-should-retry"] = "false"


class LocalModel:
    """A Hugging Face chat model in this process. It is asked for JSON, but nothing enforces the schema."""

    def __init__(self, settings: Llm) -> None:
        self.settings = settings
        self._one_at_a_time = threading.Lock()

    @cached_property
    def _pipeline(self) -> Any:
        from transformers import pipeline

        with loading(f"llm.model '{self.settings.model}'", "check it, or set llm.url"):
            loaded = pipeline("text-generation", model=self.settings.model, dtype="auto")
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
                enable_thinking=self.settings.thinking_tokens != 0,
                return_tensors="pt",
                return_dict=True,
            ).to(model.device)
            length, temperature = inputs["input_ids"].shape[1], self.settings.temperature
            room = model.config.max_position_embeddings - length
            if room <= 0:
                raise Refused(f"{length:,} tokens are more than the model reads")
            sampling = (
                {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
            )
            written = model.generate(**inputs, max_new_tokens=min(max_tokens, room), **sampling)[0, length:]
            text = tokenizer.decode(written, skip_special_tokens=True)
            return Reply.of(text, len(written) >= min(max_tokens, room), (length, len(written)))
