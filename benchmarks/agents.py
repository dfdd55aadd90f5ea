"""What a real chat model makes of the agents' tasks: python -m benchmarks.agents CITY URL MODEL

CITY needs an events file. One venue's events stay in the agent's archive, and the others' are only on the pages of
`page_archive`. Every query is a train query of a different user. Only valid replies are cached, so for a true share of
them, start with an empty POI_HOME/cache/llm.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from benchmarks.page_archive import ArchiveWeb, pages_on, serving
from poi_dagster.common.progress import Tally
from poi_dagster.data.query import Query
from poi_dagster.data.timeline import Examples
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.hotspots import subject_of
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.methods.comapoi.analysis import profile_quality
from poi_dagster.methods.comapoi.profiler import Profiler, chat_writer
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import Horizon
from poi_dagster.methods.comapoi.teacher import teach
from poi_dagster.methods.comapoi.tools import long_history
from poi_dagster.services.chat.model import FAULTS, Chat
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.vectors import VectorStore
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.services import Llm

WORDS, FEWEST_CHECKINS = 80, 20
TEACHER = Comapoi(set_size=3, teacher_offers=1, own_candidates=8)
"""Its pool is the user's own places, since a CPU reads a full pool for minutes."""


def one_query_each(train: Examples, users: int, seed: int) -> Examples:
    drawn, first = train.take(np.random.default_rng(seed).permutation(len(train))[: 20 * users]), {}
    for row, query in enumerate(drawn):
        if len(long_history(query)) >= FEWEST_CHECKINS:
            first.setdefault(query.user_id, row)
    return drawn.take(np.array(list(first.values())[:users]))


def hotspots(chat: Chat, asked: Examples, city: ServedCity) -> None:
    events = city.require("events").table()
    games = events.dropna(subset="latitude")
    on_the_web = games[games["venue"].isin(sorted(set(games["venue"]))[1:])]
    pages = pages_on(on_the_web)
    web = ArchiveWeb(pages, city.cache("page-archive"), chat.tally)
    agent = Agent(Hotspots(words=WORDS), Archive(events.drop(on_the_web.index)), chat, web, VectorStore())

    def write(query: Query) -> Hotspot:
        hotspot = agent.write(subject := subject_of(query))
        show([f"{subject.now:%Y-%m-%d}\n{hotspot.transcript}\n{hotspot.writer}: {hotspot.text}"])
        return hotspot

    with serving(pages):
        written = chat.each(write, list(asked), "hotspot texts")
    lines = [line for one in written for line in one.transcript.splitlines()]
    print("verdicts:", dict(Counter(line.rpartition(": ")[2] for line in lines if line.startswith('    "'))))
    unsound = {page.address for page in pages if not page.is_evidence}
    print("unsound pages cited:", sum(source.origin in unsound for one in written for source in one.sources))
    print(f"texts with a verified source: {sum(bool(one.sources) for one in written if one.writer == 'llm')}")


def notes(chat: Chat, asked: Examples, horizon: Horizon) -> None:
    queries = list(asked)
    written = Profiler("llm", chat_writer(chat), chat.tally).notes(queries, horizon)
    show([f"{note.transcript}\n{note.writer}: {note.text}" for note in written])
    print_truth(queries, [note.text if note.writer == "llm" else "" for note in written])


def teacher(chat: Chat, asked: Examples) -> None:
    table = teach(asked, Retriever(np.empty((0, 0), np.int32), 0, TEACHER.own_candidates), TEACHER, chat)
    went_to = pd.Series(map(asked.timeline.catalog.label, asked.targets), asked.ids)
    show([f"{went_to[r.query_id]}, {r.horizon}\n{r.writer}: {r.text}" for r in table.itertuples()])
    print(f"mean alignment: {table['alignment'].mean():.2f}")


def print_truth(queries: Sequence[Query], texts: list[str]) -> None:
    """A note that the rules had to write counts as untrue."""
    print({name: round(share, 3) for name, share in profile_quality(queries, texts).items()})


def show(texts: list[str]) -> None:
    print("\n\n".join(texts), end="\n\n", flush=True)


def main(
    city: str,
    url: str,
    model: str,
    texts: int = 24,
    profiles: int = 24,
    patterns: int = 4,
    lessons: int = 24,
    seed: int = 0,
    tools: bool = True,
    concurrency: int = 4,
) -> None:
    """TEXTS, PROFILES, PATTERNS and LESSONS are how many users each of the four tasks is given."""
    source = built(city)
    asked = one_query_each(source.data.examples("train"), max(texts, profiles, patterns, lessons), seed)
    llm = Llm(model=model, url=url, tools=tools, concurrency=concurrency, timeout_seconds=3600)
    chat = Chat(llm, source.cache("llm"), Tally())
    print(f"tool calls: {chat.calls_tools()}")
    stages: list[tuple[str, int, Callable[[Examples], Any]]] = [
        ("Hotspot texts", texts, lambda some: hotspots(chat, some, source)),
        ("Profiles", profiles, lambda some: notes(chat, some, "long_term")),
        ("Patterns", patterns, lambda some: notes(chat, some, "short_term")),
        ("Teacher", lessons, lambda some: teacher(chat, some)),
    ]
    for title, users, run in (stage for stage in stages if stage[1]):
        print(f"\n== {title}, for {users} users", flush=True)
        before = Counter(chat.tally.counts())
        run(asked.take(slice(users)))
        counts = Counter(chat.tally.counts()) - before
        replies = counts["llm_calls"] + counts["llm_cached"]
        valid = replies - sum(counts[fault] for fault in (*FAULTS, "llm_refused"))
        print(f"valid replies: {valid} of {replies}\n{dict(counts)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
