"""Settings of the services that a city may use. By default it uses none."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from poi_dagster.settings.base import Section


def _bare_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an http or https address")
    if parts.username or parts.password or parts.query:
        raise ValueError("must hold no credentials or query, since settings are stored and shown")
    return url.rstrip("/")


Url = Annotated[str, AfterValidator(_bare_url)]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Writer = Literal["auto", "rules", "llm"]
"""`auto` is `llm` once `llm.model` is set, and `rules` until then."""


class Llm(Section):
    """The key is read from POI_LLM_API_KEY, and is never a setting."""

    no_effect = frozenset({"concurrency", "timeout_seconds", "retries", "max_calls"})

    model: str | None = None
    """The model's name at `url`; with no `url`, a Hugging Face model to run here."""
    url: Url | None = None
    """An OpenAI-compatible endpoint, such as http://localhost:8000/v1."""
    temperature: NonNegativeFloat = 0
    thinking_tokens: NonNegativeInt | None = 0
    """How long a reasoning model may think before each answer. 0 switches it off; null leaves it to the server."""
    tools: bool = True
    """Whether the agents use the API's tool calls, where the server has them."""
    embedder: str = MINILM
    """Embeds the evidence that AWARE's agent searches."""
    concurrency: PositiveInt = 4
    """Requests at a time."""
    timeout_seconds: PositiveFloat = 120
    """For one request."""
    retries: NonNegativeInt = 4
    """Of a request that fails. After a rate limit the waits are 15 s, 30 s and so on, unless the server says."""
    max_calls: NonNegativeInt | None = 20_000
    """A run stops before it makes more new calls than this; null has no limit. Cached answers are free."""

    @property
    def identity(self) -> list[Any]:
        """The settings that change an answer. Two servers may give one name to different models."""
        return [self.model, self.url, self.temperature, self.thinking_tokens] + ["no tools"] * (
            not self.tools
        )

    @model_validator(mode="after")
    def _url_has_a_model(self) -> "Llm":
        if self.url and not self.model:
            raise ValueError("llm.url needs llm.model")
        return self


class Web(Section):
    no_effect = frozenset({"timeout_seconds", "max_bytes", "retries", "pause_seconds"})

    enabled: bool = False
    """Whether hotspot texts may draw on a web search. It needs a chat model."""
    results: PositiveInt = 4
    """Pages read per search."""
    timeout_seconds: PositiveFloat = 10
    max_bytes: PositiveInt = 2_000_000
    """Of one page."""
    retries: NonNegativeInt = 2
    pause_seconds: NonNegativeFloat = 2
    """Before the first retry of a search; it doubles each time."""


class Geocoding(Section):
    no_effect = frozenset({"pause_seconds"})

    nominatim_url: Url | None = None
    """A server that is sent each place's position and answers with a street address."""
    pause_seconds: NonNegativeFloat = 1
    """Between requests."""
