import json
import logging
import threading
import time
import zlib

import pytest
from pydantic import BaseModel

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.errors import PoiError
from poi_dagster.services.chat.model import FAILURES_BEFORE_STOPPING, Chat
from poi_dagster.services.chat.request import conversation
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.services import Llm
from tests.support.servers import Response, completion

HELLO = conversation("Be brief.", "Hello")
UNPARSED = [
    Response({"error": {"code": 500, "message": message, "type": "server_error"}}, 500)
    for message in (
        "Failed to parse input at pos 9: They live at",
        "The model produced output that does not match the expected peg-native format",
    )
]


class Count(BaseModel):
    count: int


@pytest.fixture
def chat_with(server, tmp_path):
    return lambda **settings: Chat(Llm(model="m", url=server.url, **settings), DiskCache(tmp_path), Tally())


def test_an_answer_is_counted_and_never_paid_for_twice(server, chat_with):
    server.script(completion("Hi"))
    first, later = chat_with(), chat_with()
    assert first.text(HELLO, 9, "u") == later.text(HELLO, 9, "u") == "Hi"
    assert first.tally.counts() == {"llm_calls": 1, "llm_completion_tokens": 3, "llm_prompt_tokens": 10}
    assert later.tally.counts() == {"llm_cached": 1} and len(server.requests) == 1


def test_a_rate_limit_is_waited_out(server, chat_with, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.script(Response(status=429, headers={"Retry-After": 7}), completion("Hi"))
    chat = chat_with()
    assert chat.text(HELLO, 9, "u") == "Hi"
    assert waits == [7] and chat.tally.counts()["llm_retries"] == 1


@pytest.mark.parametrize(
    ("response", "cause", "tries"),
    [
        (completion("late", delay=30), "timed out", 2),
        (Response(status=500), "answered HTTP 500", 2),
        (Response({"error": {"message": "Compute error."}}, 500), "HTTP 500: Compute error", 2),
        (Response("<html>"), "other than a chat completion", 1),
    ],
)
def test_a_failing_endpoint_stops_the_run_and_is_not_cached(server, chat_with, response, cause, tries):
    server.script(response)
    with pytest.raises(PoiError, match=cause):
        chat_with(retries=1, timeout_seconds=1).text(HELLO, 9, "u")
    assert len(server.requests) == tries
    server.script(completion("Hi"))
    assert chat_with().text(HELLO, 9, "u") == "Hi"


def test_bad_json_is_asked_for_again_then_counted(server, chat_with):
    server.script(completion("three"), completion('Sure:\n```json\n{"count": 3}\n```'), completion("{"))
    chat = chat_with()
    assert chat.json(HELLO, Count, 9, 1, "u") == Count(count=3)
    assert chat.json(conversation("", "Again"), Count, 9, 1, "u") is None
    assert chat.tally.counts()["llm_bad_json"] == 3


def test_the_budget_is_announced_and_a_rerun_goes_on_from_it(server, chat_with, caplog, monkeypatch):
    server.script(completion("Hi"))
    monkeypatch.setattr(logging.getLogger("poi_dagster"), "propagate", True)

    def run():
        chat = chat_with(max_calls=3, concurrency=1)
        chat.announce("Greetings", 5, 5)
        return chat.each(lambda number: chat.text(conversation("", str(number)), 9, "u"), range(5), "")

    with (
        caplog.at_level("INFO", "poi_dagster"),
        pytest.raises(PoiError, match="budget of 3 LLM calls is spent"),
    ):
        run()
    assert "Greetings: 5 calls to m" in caplog.text and len(server.requests) == 3
    assert run() == ["Hi"] * 5 and len(server.requests) == 5


def test_calls_run_together_up_to_the_limit(server, chat_with):
    together, threads = threading.Barrier(3, timeout=60), set()
    server.answer = lambda request: completion(str(together.wait()))
    chat = chat_with(concurrency=3)

    def ask(number):
        threads.add(threading.get_ident())
        return chat.text(conversation("", str(number)), 9, "u")

    assert sorted(chat.each(ask, range(6), "")) == list("001122") and len(threads) == 3


def test_only_our_own_key_is_sent_and_no_error_repeats_it(server, chat_with, monkeypatch):
    server.answer = lambda request: Response({"error": request.headers["Authorization"]}, 401)
    monkeypatch.setenv("OPENAI_API_KEY", "for-someone-else")
    for key in ("", "made-up-secret"):
        monkeypatch.setenv("POI_LLM_API_KEY", key)
        with pytest.raises(PoiError, match="HTTP 401") as raised:
            chat_with().text(HELLO, 9, "u")
        assert "made-up-secret" not in str(raised.value) and raised.value.__suppress_context__
    assert [r.headers["Authorization"] for r in server.requests] == ["Bearer none", "Bearer made-up-secret"]


def test_a_key_cannot_be_stored_in_the_address(server):
    with pytest.raises(PoiError, match="must hold no credentials"):
        resolve({"llm": {"model": "m", "url": f"{server.url}?key=secret"}})


def sent(server):
    return [json.loads(request.body) for request in server.requests]


@pytest.mark.parametrize(
    ("response", "count"),
    [
        (completion("<think>The user wants", "length"), "llm_cut_off"),
        (completion("<think>The user wants"), "llm_cut_off"),
        (completion("They like to", "length"), "llm_cut_off"),
        (completion(None), "llm_empty"),
        (completion("<think>Done.</think>\n"), "llm_empty"),
        (completion("They go to the bar. " * 6), "llm_looping"),
        (completion("好的" * 30), "llm_looping"),
        (Response({"error": {"message": "The prompt is too long."}}, 400), "llm_refused"),
        *((response, "llm_unparsed") for response in UNPARSED),
    ],
)
def test_a_bad_reply_is_retried_counted_and_never_cached(server, chat_with, response, count):
    server.script(response)
    chat = chat_with()
    assert chat.text(HELLO, 9, "u") is None and chat.tally.counts()[count] == 2
    server.script(completion("Hi"))
    assert chat_with().text(HELLO, 9, "u") == "Hi"


@pytest.mark.parametrize("response", UNPARSED)
def test_a_generation_that_the_server_cannot_parse_is_one_bad_reply(server, chat_with, response):
    server.script(response, completion("Hi"))
    chat = chat_with()
    assert chat.text(HELLO, 9, "u") == "Hi"
    assert chat.tally.counts()["llm_unparsed"] == 1 and "llm_retries" not in chat.tally.counts()
    assert "could not be parsed" in server.requests[1].messages[-1]["content"]


def test_bad_json_is_never_cached_and_a_second_tries_answer_is(server, chat_with):
    server.script(completion("{"))
    assert chat_with().json(HELLO, Count, 9, 1, "u") is None
    server.script(completion("three"), completion({"count": 3}))
    assert [chat_with().json(HELLO, Count, 9, 1, "u") for _ in range(2)] == [Count(count=3)] * 2
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    "content",
    [
        "<think>\nHm {so}.\n</think>\n\nHi",
        "The template opened this.</think>Hi",
        [
            {"type": "thinking", "thinking": "Hm."},
            {"type": "text", "text": "H"},
            {"type": "text", "text": "i"},
        ],
    ],
)
@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 4}, {"completion_tokens": None}])
def test_only_the_answer_is_kept_whatever_its_shape(server, chat_with, content, usage):
    server.script(Response({"choices": [{"message": {"content": content}}], "usage": usage}))
    assert chat_with().text(HELLO, 9, "u") == "Hi"


def test_thinking_is_switched_off_budgeted_or_left_alone(server, chat_with):
    server.script(completion("Hi"))
    for budget in (0, 500, None):
        chat_with(thinking_tokens=budget).text(HELLO, 9, "u")
    off, budgeted, free = sent(server)
    assert (off["reasoning_effort"], off["chat_template_kwargs"]) == ("none", {"enable_thinking": False})
    assert budgeted["thinking_token_budget"] == budgeted["thinking_budget_tokens"] == 500
    assert (budgeted["reasoning_effort"], budgeted["max_tokens"]) == ("low", 509)
    assert set(free) == {"model", "messages", "temperature", "max_tokens"}


@pytest.mark.parametrize(
    "refusal",
    [
        "thinking_token_budget is set but reasoning_config is not configured.",
        "thinking_token_budget is not yet supported by the V2 model runner.",
    ],
)
def test_a_budget_that_vllm_refuses_is_no_longer_sent(server, chat_with, refusal):
    refused = Response({"error": {"message": refusal, "type": "BadRequestError", "param": None}}, 400)
    server.answer = lambda request: refused if b"thinking_token_budget" in request.body else completion("Hi")
    chat = chat_with(thinking_tokens=500)
    assert [chat.text(HELLO, 9, user) for user in "ab"] == ["Hi", "Hi"]
    first, *later = sent(server)
    del first["thinking_token_budget"]
    assert later == [first, first] and "llm_refused" not in chat.tally.counts()


def openai_reasoning_model(request):
    body = json.loads(request.body)
    refusals = {
        "chat_template_kwargs": "Unknown parameter: 'chat_template_kwargs'.",
        "max_tokens": "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
    }
    if body["reasoning_effort"] != "low":
        refusals["reasoning_effort"] = "Unsupported value: that is not supported with the 'o3' model."
    for name in refusals.keys() & body.keys():
        return Response({"error": {"message": refusals[name], "param": name}}, 400)
    return completion("Hi") if body["max_completion_tokens"] > 900 else completion("", "length")


def test_a_model_that_refuses_fields_and_always_thinks_is_learned_once(server, chat_with):
    server.answer, chat = openai_reasoning_model, chat_with()
    assert chat.each(lambda user: chat.text(HELLO, 9, user), "abcd", "") == ["Hi"] * 4
    before = len(server.requests)
    assert chat.text(HELLO, 9, "e") == "Hi" and len(server.requests) == before + 1
    assert "llm_refused" not in chat.tally.counts()


def test_a_hopeless_model_stops_the_run_early_with_the_servers_words(server, chat_with, monkeypatch):
    monkeypatch.setenv("POI_LLM_API_KEY", "made-up-secret")
    server.script(Response({"error": {"message": "No system role for made-up-secret."}}, 400))
    chat = chat_with(concurrency=1)
    with pytest.raises(PoiError, match=r"HTTP 400: No system role for \[key\]"):
        [chat.text(HELLO, 9, str(user)) for user in range(99)]
    assert len(server.requests) == 2 * FAILURES_BEFORE_STOPPING


def test_the_same_model_name_at_another_address_is_asked_anew(server, tmp_path):
    server.answer = lambda request: completion(request.path.split("/")[1])
    chats = [Chat(Llm(model="m", url=f"{server.url}/{path}"), DiskCache(tmp_path), Tally()) for path in "ab"]
    assert [chat.text(HELLO, 9, "u") for chat in chats] == ["a", "b"]


def test_a_users_entries_are_forgotten_without_a_trace(tmp_path):
    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    paris, rome = DiskCache(tmp_path, "paris"), DiskCache(tmp_path, "rome")
    for cache, user in ((paris, "alice"), (paris, "bob"), (rome, "alice")):
        cache.put("question", f"{cache.city} {user[0]}", user)
    compressed = zlib.compress(b'"paris a"', 1)
    assert compressed in stored() and b"alice" not in stored()
    assert paris.forget("alice") == 1
    assert compressed not in stored()
    assert [paris.get("question", "alice"), paris.get("question", "bob")] == [None, "paris b"]
    assert rome.get("question", "alice") == "rome a"


def test_a_damaged_cache_starts_again(tmp_path):
    (tmp_path / "cache.db").write_text("not a database" * 99)
    DiskCache(tmp_path).put("question", "answer")
    assert DiskCache(tmp_path).get("question") == "answer"
