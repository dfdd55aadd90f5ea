"""Tries the chat model on one person, before a whole city is paid for."""

import time
from collections import Counter
from textwrap import indent

from poi_dagster.common.progress import Tally
from poi_dagster.data.query import Query
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import printable_lines
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.hotspots import subject_of
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.methods.comapoi.state import HORIZONS, Note
from poi_dagster.methods.comapoi.wording import TITLES
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.vectors import VectorStore
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import Choices, merged, resolve


def try_on_user(city: str, user_id: str, changes: Choices) -> None:
    """Prints what the chat model writes for the user's next query. Its answers are cached as in a run."""
    served = ServedCity.open(city)
    settings, present = resolve(merged(served.home.choices(city), changes)), served.present()
    if not settings.llm.model:
        raise PoiError("There is no chat model to try; set llm.model (and llm.url) in a --config file.")
    if user_id not in present.user_ids:
        raise PoiError(f"{city} has no user '{user_id}'; `poi export {city} checkins FILE` lists them.")
    query = present.for_method(present.query(user_id, present.visits(user_id)))
    chat = Chat(settings.llm, served.home.cache("llm", city), Tally())
    text = try_chat_model(query, chat, Archive(served.newest("events").table()), settings.aware.hotspots)
    print(printable_lines(text))
    if chat.failures.counts():
        raise PoiError(f"{settings.llm.model} did not write every text; the lines above say why.")


def try_chat_model(query: Query, chat: Chat, archive: Archive, settings: Hotspots) -> str:
    """The query's three texts as in a run, with their transcripts and cost. The web is not searched."""
    start = time.monotonic()
    hotspot = Agent(settings, archive, chat, None, VectorStore()).write(subject_of(query))
    profiler = Profiler("llm", chat_writer(chat), chat.tally)
    texts = {"Hotspot text": Note(hotspot.text, hotspot.writer, hotspot.transcript)}
    texts |= {TITLES[horizon]: profiler.notes([query], horizon)[0] for horizon in HORIZONS}
    lines = [
        f"{title}, by {note.writer}:\n{note.text}\n"
        + f"{indent(note.transcript, '  ')}\n" * bool(note.transcript)
        for title, note in texts.items()
    ]
    counts, seconds = Counter(chat.tally.counts()), time.monotonic() - start
    lines.append(
        f"{counts['llm_calls']} calls and {counts['llm_cached']} cached answers in {seconds:.1f} s; "
        f"{counts['llm_prompt_tokens']:,} tokens sent and {counts['llm_completion_tokens']:,} written."
    )
    return "\n".join(lines + [f"No usable answer: {cause}." for cause in chat.failures.counts()])
