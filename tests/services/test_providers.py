"""Every agent against an imitation of each hosted server."""

import re
import time

import pytest

from poi_dagster.cli.endpoint_check import check_endpoint
from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.errors import PoiError
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.chat.replies import prompt_was_cut
from poi_dagster.services.chat.request import conversation
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.services import Llm
from tests.support import providers
from tests.support.providers import refusal
from tests.support.servers import Response, completion, obliging_model

HELLO = conversation("Be brief.", "Hello")
pytestmark = pytest.mark.usefixtures("quick_embedder")


def checked(server, comapoi=None, **llm):
    return check_endpoint(
        resolve({"llm": {"model": "m", "url": server.url, **llm}, "comapoi": comapoi or {}})
    )


@pytest.fixture
def chat(server, tmp_path):
    return Chat(Llm(model="m", url=server.url), DiskCache(tmp_path), Tally())


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seconds := []).append)
    return seconds


@pytest.mark.parametrize(
    ("provider", "way", "refused"),
    [
        (
            "openai",
            "tool calls and a JSON schema",
            "chat_template_kwargs enable_thinking max_tokens reasoning_effort temperature thinking",
        ),
        ("openai_without_tools", "no tool calls and a JSON schema", None),
        ("anthropic", "tool calls and a JSON schema with no bounds", "response_format temperature"),
        ("deepseek", "tool calls and JSON mode", "response_format"),
        ("dashscope", "tool calls and a JSON schema", ""),
        ("openrouter", "no tool calls and plain text", "reasoning_effort response_format"),
        (
            "gemini",
            "tool calls and a JSON schema with no bounds",
            "chat_template_kwargs enable_thinking reasoning_effort response_format thinking",
        ),
        ("ollama", "no tool calls and a JSON schema", ""),
        ("vllm", "no tool calls and a JSON schema", "tool_choice=required"),
    ],
)
def test_every_agent_works_with_default_settings(server, provider, way, refused):
    server.answer = getattr(providers, provider)
    works, _, refusals = checked(server).partition("; it refuses our first choice of ")
    assert works.endswith(f"calls), with {way}")
    assert refused is None or re.findall(r"[\w=]+", refusals.replace(" and ", " ")) == refused.split()
    asked = b"".join(request.body for request in server.requests)
    assert all(words in asked for words in (b"web_search", b"By category: ", b"by_profile"))


@pytest.mark.parametrize("provider", ["deepseek", "dashscope", "gemini"])
def test_tool_calls_also_work_for_a_model_that_may_think(server, provider):
    server.answer = getattr(providers, provider)
    assert "with tool calls" in checked(server, thinking_tokens=500)


def test_a_server_that_ignores_tools_or_is_told_to_use_none_gets_json_turns(server):
    server.answer = obliging_model
    assert "with no tool calls" in checked(server)
    server.requests, server.answer = [], providers.dashscope
    assert "with no tool calls" in checked(server, tools=False)
    assert not any("tools" in request.json for request in server.requests)


def test_the_doctor_fails_a_server_that_takes_only_a_greeting(server):
    server.answer = lambda request: refusal("Too long.") if len(request.body) > 900 else completion("OK")
    with pytest.raises(PoiError, match=r"no usable answer: the request was refused \(HTTP 400: Too long"):
        checked(server)


def test_a_prompt_that_ollama_cuts_is_found_and_its_answer_is_not_used(server):
    server.answer = providers.ollama
    with pytest.raises(PoiError, match=r"cut short \(for Ollama, raise OLLAMA_CONTEXT_LENGTH\)"):
        checked(server, {"initial_candidates": 250})


@pytest.mark.parametrize(
    ("words", "tokens_read", "was_cut"),
    [
        (4000, 4096, True),
        (4000, 2050, True),
        (4000, 900, True),
        (4000, 4400, False),
        (4000, 0, False),
        (300, 120, False),
    ],
)
def test_a_cut_shows_in_the_count_of_tokens(words, tokens_read, was_cut):
    assert prompt_was_cut(conversation("", "word " * words), tokens_read) == was_cut


@pytest.mark.parametrize(
    "failure",
    [
        refusal("The model is down.", 200, code=502),
        completion("They like", "error"),
        Response(
            {"choices": [{"message": {"content": "They like"}, "error": {"code": 502, "message": "Lost."}}]}
        ),
    ],
)
def test_an_error_inside_a_200_is_retried_and_never_cached(server, chat, waits, failure):
    server.script(failure)
    with pytest.raises(PoiError, match="error 502 inside an HTTP 200"):
        chat.text(HELLO, 9, "u")
    server.script(failure, completion("Hi"))
    assert chat.text(HELLO, 9, "u") == "Hi" and chat.tally.counts()["llm_retries"] == 5


@pytest.mark.parametrize("limit", [refusal("Slow down.", 429), refusal("Slow down.", 200, code=429)])
def test_retries_outlast_a_limit_by_the_minute(server, chat, waits, limit):
    server.answer = lambda request: limit if sum(waits) < 120 else completion("Hi")
    assert chat.text(HELLO, 9, "u") == "Hi" and waits == [15, 30, 60, 120]


def test_a_refusal_that_is_about_the_prompt_changes_no_field(server, chat):
    server.script(refusal("'max_tokens' is too large: the prompt must be shorter than the context."))
    assert chat.text(HELLO, 9, "u") is None and chat.backend.optional.refused == []
