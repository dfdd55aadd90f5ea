"""Tries the chat model on one person, before a whole city is paid for."""

import time
from dataclasses import dataclass

from poi_dagster.checkins.query import Query
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.hotspots import request_for
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.comapoi.brief import HORIZONS, Note
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.methods.comapoi.wording import TITLES
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.evidence.archive import Archive


@dataclass(frozen=True)
class Trial:
    texts: dict[str, Note]
    """By title. One that the model failed to write is the rules', and marked so."""
    counts: dict[str, int]
    failures: list[str]
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        calls, cached, sent, written = (
            self.counts.get(f"llm_{name}", 0)
            for name in ("calls", "cached", "prompt_tokens", "completion_tokens")
        )
        lines = [f"{title}, by {note.writer}:\n{note.text}\n" for title, note in self.texts.items()]
        lines.append(
            f"{calls} calls and {cached} cached answers in {self.seconds:.1f} s; "
            f"{sent:,} tokens sent and {written:,} written."
        )
        return "\n".join(lines + [f"No usable answer: {cause}." for cause in self.failures])


def try_chat_model(query: Query, chat: Chat, archive: Archive, settings: Hotspots) -> Trial:
    """Has the model write the query's hotspot text, profile and pattern, as a run would. The web is not searched."""
    start = time.monotonic()
    hotspot = Agent(settings, archive, chat, None).write(request_for(query, query.history, settings).subject)
    profiler = Profiler("llm", chat_writer(chat), chat.tally)
    texts = {"Hotspot text": Note(hotspot.text, hotspot.writer)}
    texts |= {TITLES[horizon]: profiler.notes([query], horizon)[0] for horizon in HORIZONS}
    return Trial(texts, chat.tally.counts(), list(chat.failures.counts()), time.monotonic() - start)
