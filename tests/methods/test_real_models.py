"""The agents on SmolLM2-135M. Its answers are poor; these tests are about the plumbing."""

from dataclasses import replace

import pytest

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.hotspots import subject_of
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.comapoi.agents import ChatAgents
from poi_dagster.methods.comapoi.method import retriever_of
from poi_dagster.methods.comapoi.pipeline import Comapoi
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.chat.request import conversation
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.services import Llm
from tests.support.cities import examples_of, opened, simulated
from tests.support.gguf_model import write_gguf
from tests.support.programs import free_port, program, running

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = conversation("Answer briefly.", "What is the capital of France?")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    folder, port, binary = tmp_path_factory.mktemp("llama"), free_port(), program("llama-server")
    command = [binary, "-m", write_gguf(MODEL, folder / "model.gguf"), "--port", port, "-t", 1, "-c", 4096]
    # A build for old processors converts 16-bit numbers in software, which is ten times as slow.
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    with running(command, folder / "log", f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture
def chat(llama_server, tmp_path):
    return Chat(
        Llm(model=MODEL, url=llama_server, concurrency=1, retries=0, timeout_seconds=300),
        DiskCache(tmp_path),
        Tally(),
    )


def test_a_local_hugging_face_model_answers(tmp_path):
    assert "Paris" in Chat(Llm(model=MODEL), DiskCache(tmp_path), Tally()).text(CAPITAL, 10, "u")


def test_the_server_answers(chat):
    assert "Paris" in chat.text(CAPITAL, 10, "u")


def test_the_agent_writes_a_hotspot_text(chat):
    query, settings = examples_of()["test"][0], Hotspots(words=40)
    subject = replace(subject_of(query), history=query.history[-5:])
    hotspot = Agent(settings, Archive(simulated().events), chat, None, VectorStore()).write(subject)
    assert hotspot.writer == "llm", chat.tally.counts()
    # This model's chat template has no tools, and the server does not say so.
    assert hotspot.transcript.startswith("Turn 1, in JSON")
    assert 0 < len(hotspot.text.split()) <= 40


def test_comapoi_chats_its_way_to_a_ranking(chat, built_home):
    city = opened(built_home("town"))
    settings = city.settings.comapoi.model_copy(update={"agents": "chat", "set_size": 3})
    profiler = Profiler("llm", chat_writer(chat), chat.tally)
    method = Comapoi(settings, retriever_of(city), profiler, ChatAgents(settings, chat))
    asked = city.examples("test")[:1]
    assert len(set(method.recommend(asked)[0].poi_ids)) == 20
    # So small a model may run on or repeat itself. Then the rules write that note, and it is counted.
    writers = [profiler.notes(asked, horizon)[0].writer for horizon in ("long_term", "short_term")]
    assert writers.count("rules") == chat.tally.counts().get("notes_left_to_rules", 0)
    assert chat.tally.counts()["llm_calls"] >= 5 and "llm_refused" not in chat.tally.counts()
