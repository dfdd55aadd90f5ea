"""Texts that the rules wrote because the chat model failed."""

import pytest

from poi_dagster.cli.chat_check import try_chat_model
from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally, left_to_rules
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.hotspots import hotspot_table, requests_for
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.services import Llm
from tests.support.cities import examples_of, simulated
from tests.support.servers import completion, obliging_model

THINKING = completion("<think>Let me see, the user", "length")


@pytest.fixture
def new_chat(server, tmp_path):
    return lambda: Chat(Llm(model="m", url=server.url), DiskCache(tmp_path), Tally())


@pytest.fixture(scope="module")
def examples():
    return examples_of()["test"].sample(3, 0)


def hotspots(chat, examples, earlier):
    agent = Agent(Hotspots(), Archive(simulated().events), chat, None, VectorStore())
    return hotspot_table(requests_for([examples], Hotspots()), agent, None, [earlier])[0]


def profiles(chat, examples, earlier):
    profiler = Profiler("llm", chat_writer(chat), chat.tally)
    profiler.remember(earlier, retry=True)
    return profiler.table(list(examples), "long_term")


@pytest.mark.parametrize("build", [hotspots, profiles])
def test_they_are_marked_counted_and_asked_for_again(server, new_chat, examples, build):
    server.script(THINKING)
    first = build(chat := new_chat(), examples, None)
    assert set(first["writer"]) == {"rules"} and left_to_rules(chat.tally.counts()) == len(first)
    assert not first["text"].str.contains("think").any()
    server.answer = obliging_model
    second = build(chat := new_chat(), examples, first)
    assert set(second["writer"]) == {"llm"} and left_to_rules(chat.tally.counts()) == 0
    build(chat := new_chat(), examples, second)
    assert chat.tally.counts() == {}


def test_a_trial_on_one_person_shows_the_texts_or_the_cause(server, new_chat, examples):
    def trial():
        text = try_chat_model(examples[0], chat := new_chat(), Archive(simulated().events), Hotspots())
        return text, not chat.failures.counts()

    server.script(THINKING)
    text, passed = trial()
    assert not passed and "was cut off while the model was thinking" in text
    server.answer = obliging_model
    text, passed = trial()
    assert passed and "Pattern, by llm:\nThey like coffee" in text and "5 calls" in text
