"""A chat model behind any OpenAI-compatible server."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any, cast

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from poi_dagster.common.progress import Tally, log
from poi_dagster.errors import PoiError
from poi_dagster.services.chat.replies import Reply, prompt_was_cut
from poi_dagster.services.chat.request import Refused, Request
from poi_dagster.services.chat.request_fields import RequestFields, blamed
from poi_dagster.settings.services import Llm

KEY_VARIABLE = "POI_LLM_API_KEY"
CAUSE_CHARACTERS = 300
BUSY = (429, 503, 529)
FIRST_WAIT, FIRST_WAIT_IF_BUSY, LONGEST_WAIT = 0.5, 15, 300
"""In seconds, and doubled each time. Most rate limits count by the minute."""
_UNPARSED = re.compile("Failed to parse input at pos|produced output that does not match the expected")
"""The older and the newer words of llama-server's HTTP 500 for one generation that it cannot parse."""


@dataclass(eq=False)
class _Failure(Exception):
    words: str
    """What follows "The LLM endpoint" in a message."""
    status: int | None = None
    """None if no answer came."""
    retry_after: str = ""


class Endpoint:
    def __init__(self, settings: Llm, tally: Tally) -> None:
        import openai

        self.settings, self.tally, self.optional = settings, tally, RequestFields(settings)
        self.client = openai.OpenAI(
            base_url=settings.url,
            # Never None: the client would then send OPENAI_API_KEY to whatever server is named.
            api_key=os.environ.get(KEY_VARIABLE) or "none",
            timeout=settings.timeout_seconds,
            # Its own retries end within seconds, and miss an error inside an HTTP 200.
            max_retries=0,
        )

    def reply(self, request: Request) -> Reply:
        retrying = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(self.settings.retries + 1),
            wait=_seconds_to_wait,
            before_sleep=self._note_retry,
            reraise=True,
        )
        try:
            return retrying(self._negotiated, request)
        except _Failure as failure:
            # From None, because servers echo the key that they reject.
            raise PoiError(
                f"The LLM endpoint {self.settings.url} {failure.words}; check it, llm.model and {KEY_VARIABLE}, "
                "then run again: the answers so far are cached."
            ) from None

    def _negotiated(self, request: Request) -> Reply:
        """Sends the request again for as long as the server refuses a field that it can do without."""
        while True:
            fields = self.optional.fields(request)
            try:
                return self._sent(request, fields)
            except _Failure as failure:
                status, words = failure.status, failure.words
                if status == 500 and _UNPARSED.search(words):
                    return Reply("", "llm_unparsed")
                # OpenRouter answers 404 if no provider takes a field.
                if status in (400, 404, 422) and self.optional.adapt_to_refusal(request, fields, words):
                    continue
                if status in (400, 413, 422) or (request.tools and blamed(words, ["tools"])):
                    raise Refused(words.removeprefix("answered ")) from None
                raise

    def _sent(self, request: Request, fields: dict[str, Any]) -> Reply:
        import openai

        body: dict[str, Any] = {"model": self.settings.model, "messages": request.messages}
        body |= {"tools": request.tools} if request.tools else {}
        try:
            raw = self.client.chat.completions.with_raw_response.create(**body, extra_body=fields)
            completion = raw.http_response.json()
            if error := _error_within(completion):
                code = error.get("code") if isinstance(error, dict) else None
                status = int(str(code)) if re.fullmatch(r"[45]\d\d", str(code)) else 502
                raise _Failure(f"answered error {status} inside an HTTP 200{_cause(error, status)}", status)
            reply = Reply.from_completion(completion)
        except openai.APIStatusError as refusal:
            status, wait = refusal.status_code, refusal.response.headers.get("retry-after", "")
            raise _Failure(f"answered HTTP {status}{_cause(refusal.body, status)}", status, wait) from None
        except openai.APIConnectionError as lost:
            raise _Failure(
                "timed out" if isinstance(lost, openai.APITimeoutError) else "is unreachable"
            ) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise _Failure("answered with something other than a chat completion", 200) from None
        was_cut = prompt_was_cut(request.messages, reply.prompt_tokens)
        return replace(reply, fault="llm_prompt_cut") if was_cut else reply

    def _note_retry(self, state: RetryCallState) -> None:
        self.tally.add("llm_retries")
        if state.upcoming_sleep >= FIRST_WAIT_IF_BUSY:
            words = _failure_of(state).words
            log.info("The LLM endpoint %s; trying again in %.0f s.", words, state.upcoming_sleep)


def _error_within(completion: Any) -> Any:
    """A gateway has sent its status before the model behind it fails."""
    choice = (completion.get("choices") or [{}])[0]
    broke_off = choice.get("finish_reason") in ("error", "insufficient_system_resource")
    return completion.get("error") or choice.get("error") or (broke_off and "the answer broke off")


def _cause(body: Any, status: int) -> str:
    """The start of the server's own words, with no key in them."""
    if status in (401, 403) or not body:
        return ""
    # Gemini puts its error in a list, and OpenRouter puts a provider's words under `metadata`.
    body = body[0] if isinstance(body, list) else body
    body = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(body, dict):
        raw = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
        parts = body.get("param"), body.get("message") or body.get("detail") or body, raw
        body = ": ".join(str(part) for part in parts if part)
    said = str(body)
    if key := os.environ.get(KEY_VARIABLE):
        said = said.replace(key, "[key]")
    return ": " + " ".join(said.split())[:CAUSE_CHARACTERS]


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, _Failure) and (
        error.status in (None, 408, 409, 429) or (error.status or 0) >= 500
    )


def _failure_of(state: RetryCallState) -> _Failure:
    assert state.outcome
    return cast(_Failure, state.outcome.exception())


def _seconds_to_wait(state: RetryCallState) -> float:
    failure = _failure_of(state)
    if re.fullmatch(r"\d+(\.\d+)?", failure.retry_after) and float(failure.retry_after):
        return min(float(failure.retry_after), LONGEST_WAIT)
    first = FIRST_WAIT_IF_BUSY if failure.status in BUSY else FIRST_WAIT
    return min(first * 2.0 ** min(state.attempt_number - 1, 10), LONGEST_WAIT)
