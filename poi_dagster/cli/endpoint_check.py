"""Sends a chat endpoint each kind of request that a run would, at its real size, about a made-up person."""

import tempfile
from pathlib import Path

import numpy as np

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.readers.demo import simulate
from poi_dagster.data.timeline import Timeline, query_table
from poi_dagster.data.words import counted, listing
from poi_dagster.errors import PoiError
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.hotspots import subject_of
from poi_dagster.methods.comapoi.agents import ChatAgents
from poi_dagster.methods.comapoi.profiler import chat_writer
from poi_dagster.methods.comapoi.state import AgentState
from poi_dagster.methods.comapoi.teacher import chat_answers
from poi_dagster.services.chat.endpoint import Endpoint
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.schema import Settings


def check_endpoint(settings: Settings) -> str:
    """Says how the endpoint takes our requests, or raises `PoiError`. It waits for no retry, and keeps no answer."""
    llm = settings.llm.model_copy(update={"retries": 0, "max_calls": None})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        _ask(chat := Chat(llm, DiskCache(Path(folder)), Tally()), settings)
    if causes := chat.failures.counts():
        raise PoiError(f"{llm.model} gave no usable answer: {'; '.join(causes)}.")
    if not (calls := chat.tally.counts().get("llm_calls")):
        return f"these settings ask nothing of {llm.model}"
    assert isinstance(chat.backend, Endpoint)
    fields = chat.backend.optional
    ways = listing([f"{'' if chat.calls_tools() else 'no '}tool calls", *filter(None, [fields.json_format])])
    refusals = f"; it refuses our first choice of {listing(fields.refused)}" * bool(fields.refused)
    return f"{llm.model} answers a run's requests ({counted(calls, 'call')}), with {ways}{refusals}"


def _ask(chat: Chat, settings: Settings) -> None:
    city, own = simulate(users=20, places=100, days=40), settings.comapoi
    rows, _ = apply_protocol(city.checkins, "temporal")
    timeline = Timeline(rows, Catalog(catalog_table(rows, "temporal")), "temporal", "all")
    query = timeline.examples(query_table(rows, "temporal", "all"), "train")[-1]
    pool = np.resize(np.arange(query.catalog.fitted_count), own.initial_candidates + own.own_candidates)
    state = AgentState(query, pool, pool)
    if settings.writer(settings.aware.hotspots.writer) == "llm":
        Agent(settings.aware.hotspots, Archive(city.events), chat, None, VectorStore()).write(
            subject_of(query)
        )
    if settings.writer(own.profiler) == "llm":
        chat_writer(chat)([query], "short_term")
    if own.agents == "chat":
        ChatAgents(own, chat).forecast([state])
    if own.agents == "adapters" and settings.writer(own.teacher) == "llm":
        chat_answers(state, int(pool[0]), own.model_copy(update={"teacher_offers": 1}), chat)
