import logging
import threading
import time

import pytest
from pydantic import BaseModel

from poi_dagster.errors import PoiError
from poi_dagster.llm.chat import Chat, conversation
from poi_dagster.progress import Tally
from poi_dagster.settings.city import resolve
from poi_dagster.settings.services import Llm
from poi_dagster.storage import DiskCache
from tests.support.servers import Response, completion

HELLO = conversation("Be brief.", "Hello")


class Count(BaseModel):
    count: int


@pytest.fixture
def chat_with(server, tmp_path):
    return lambda **settings: Chat(Llm(model="m", url=server.url, **settings), DiskCache(tmp_path), Tally())


def test_an_answer_is_counted_and_never_paid_for_twice(server, chat_with):
    server.script(completion("Hi"))
    first, later = chat_with(), chat_with()
    assert first.text(HELLO, 9) == later.text(HELLO, 9) == "Hi"
    assert first.tally.counts() == {"llm_calls": 1, "llm_completion_tokens": 3, "llm_prompt_tokens": 10}
    assert later.tally.counts() == {"llm_cached": 1} and len(server.requests) == 1


def test_a_rate_limit_is_waited_out(server, chat_with, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.script(Response(status=429, headers={"Retry-After": 7}), completion("Hi"))
    chat = chat_with()
    assert chat.text(HELLO, 9) == "Hi"
    assert waits == [7] and chat.tally.counts()["llm_retries"] == 1


@pytest.mark.parametrize(
    ("response", "cause", "tries"),
    [
        (completion("late", delay=30), "timed out", 2),
        (Response(status=500), "answered HTTP 500", 2),
        (Response("<html>"), "other than a chat completion", 1),
    ],
)
def test_a_failing_endpoint_stops_the_run_and_is_not_cached(server, chat_with, response, cause, tries):
    server.script(response)
    with pytest.raises(PoiError, match=cause):
        chat_with(retries=1, timeout_seconds=1).text(HELLO, 9)
    assert len(server.requests) == tries
    server.script(completion("Hi"))
    assert chat_with().text(HELLO, 9) == "Hi"


def test_bad_json_is_asked_for_again_then_counted(server, chat_with):
    server.script(completion("three"), completion('Sure:\n```json\n{"count": 3}\n```'), completion("{"))
    chat = chat_with()
    assert chat.json(HELLO, Count, 9, 1) == Count(count=3)
    assert chat.json(conversation("", "Again"), Count, 9, 1) is None
    assert chat.tally.counts()["llm_bad_json"] == 3


def test_the_budget_is_announced_and_a_rerun_goes_on_from_it(server, chat_with, caplog, monkeypatch):
    server.script(completion("Hi"))
    monkeypatch.setattr(logging.getLogger("poi_dagster"), "propagate", True)

    def run():
        chat = chat_with(max_calls=3, concurrency=1)
        chat.announce("Greetings", 5, 5)
        return chat.each(lambda number: chat.text(conversation("", str(number)), 9), range(5), "")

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
        return chat.text(conversation("", str(number)), 9)

    assert sorted(chat.each(ask, range(6), "")) == list("001122") and len(threads) == 3


def test_only_our_own_key_is_sent_and_no_error_repeats_it(server, chat_with, monkeypatch):
    server.answer = lambda request: Response({"error": request.headers["Authorization"]}, 401)
    monkeypatch.setenv("OPENAI_API_KEY", "for-someone-else")
    for key in ("", "made-up-secret"):
        monkeypatch.setenv("POI_LLM_API_KEY", key)
        with pytest.raises(PoiError, match="HTTP 401") as raised:
            chat_with().text(HELLO, 9)
        assert "made-up-secret" not in str(raised.value) and raised.value.__suppress_context__
    assert [r.headers["Authorization"] for r in server.requests] == ["Bearer none", "Bearer made-up-secret"]


def test_a_key_cannot_be_stored_in_the_address(server):
    with pytest.raises(PoiError, match="must hold no credentials"):
        resolve({"llm": {"model": "m", "url": f"{server.url}?key=secret"}})
