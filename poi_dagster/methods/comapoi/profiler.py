"""The Profiler: from the tools' facts to a profile and a mobility pattern (CoMaPOI's section 4.1, Eq. 4 and 5)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.common.progress import Tally
from poi_dagster.data.query import Query
from poi_dagster.data.words import plain
from poi_dagster.methods.comapoi.state import Horizon, Note
from poi_dagster.methods.comapoi.tools import NAMED, TOOLS, current_trajectory, long_history
from poi_dagster.methods.comapoi.wording import (
    NOTE_WORDS,
    note_facts,
    profiler_closing,
    profiler_opening,
    profiler_task,
)
from poi_dagster.methods.transcripts import transcript_in, with_transcripts
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.chat.request import conversation

NOTE_TOKENS, CALL_TOKENS, CALLS_PER_NOTE = 3 * NOTE_WORDS, 200, 2
ROLE = "You describe how people move about a city."
Write = Callable[[Sequence[Query], Horizon], Sequence[str | Note]]
"""Gives a text or a note for each query. An empty text is a failure."""


@dataclass
class Profiler:
    """With no `write`, or where it gives nothing, the note is that of `by_rules`, marked `rules`."""

    writer: str
    write: Write | None
    tally: Tally
    recipe: Any = None
    """Tells one model from another, so that only its own stored notes are reused."""
    by_rules: Callable[[Query, Horizon], str] = note_facts
    _known: dict[str, Note] = field(default_factory=dict)

    def remember(self, table: pd.DataFrame | None, retry: bool = False) -> None:
        """With `retry`, a note that the rules wrote in place of the model is left out, to be asked for again."""
        rows = [] if table is None else table.to_dict("records")
        kept = [row for row in rows if not retry or row["writer"] == self.writer]
        self._known |= {row["inputs"]: Note(row["text"], row["writer"], transcript_in(row)) for row in kept}

    def notes(self, queries: Sequence[Query], horizon: Horizon) -> list[Note]:
        def by_rules(query: Query) -> Note:
            return Note(self.by_rules(query, horizon), "rules")

        if self.write is None:
            return list(map(by_rules, queries))
        keys = self._keys(queries, horizon)
        missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in self._known}
        texts = self.write(list(missing.values()), horizon)
        for (key, query), written in zip(missing.items(), texts, strict=True):
            note = written if isinstance(written, Note) else Note(written, self.writer)
            # An adapter would write the same again, so its failures are no reason to build again.
            self.tally.add(
                "notes_left_to_rules" if self.writer == "llm" else "unfinished_notes", not note.text
            )
            self._known[key] = replace(
                Note(plain(note.text, 2000), note.writer) if note.text else by_rules(query),
                transcript=note.transcript,
            )
        return [self._known[key] for key in keys]

    def table(self, queries: Sequence[Query], horizon: Horizon) -> pd.DataFrame:
        notes = self.notes(queries, horizon)
        columns: Mapping[str, Any] = {
            "user_id": [query.user_id for query in queries],
            "as_of": pd.to_datetime([query.as_of for query in queries], unit="s", utc=True),
            "text": [note.text for note in notes],
            "writer": [note.writer for note in notes],
            "inputs": self._keys(queries, horizon),
        }
        return with_transcripts(pd.DataFrame(columns), (note.transcript for note in notes))

    def _keys(self, queries: Sequence[Query], horizon: Horizon) -> list[str]:
        return [digest([self.writer, self.recipe, profiler_task(query, horizon).text()]) for query in queries]


def chat_writer(chat: Chat) -> Write:
    def write(queries: Sequence[Query], horizon: Horizon) -> list[Note]:
        if len(queries) > 1:
            chat.announce("Profiler", len(queries), CALLS_PER_NOTE * len(queries))
        return chat.each(lambda query: _chat_note(chat, query, horizon), queries, "Profiler")

    return write


def _chat_note(chat: Chat, query: Query, horizon: Horizon) -> Note:
    """Eq. 4 and 5 take all four tools' words, so the model is also given those that it did not call for."""
    visits = long_history(query) if horizon == "long_term" else current_trajectory(query)
    if not len(visits):
        # Asked about no check-ins, a model makes a person up.
        return Note(note_facts(query, horizon), "rules")
    if not chat.calls_tools():
        text = chat.text(conversation(ROLE, profiler_task(query, horizon).text()), NOTE_TOKENS, query.user_id)
        return Note(text or "", "llm", f"Given with no call: {note_facts(query, horizon)}")
    said = {tool.name: tool.describe(visits, query.catalog, NAMED) for tool in TOOLS}
    messages = conversation(ROLE, profiler_opening(query, horizon))
    if (turn := chat.calls(messages, TOOLS, CALL_TOKENS, 1, query.user_id)) is None:
        return Note("", "llm", "The model called no tool.")
    called = [call.name for call in turn.calls]
    skipped = [name for name in said if name not in called]
    chat.tally.add("profiler_tools_called", len(said) - len(skipped))
    chat.tally.add("profiler_tools_skipped", len(skipped))
    then = "\n".join([*(said[name] for name in skipped), profiler_closing(horizon)])
    messages += turn.answered([said[name] for name in called], then)
    steps = [f"{name}{' (run for it)' * (name in skipped)}: {said[name]}" for name in called + skipped]
    return Note(chat.text(messages, NOTE_TOKENS, query.user_id, TOOLS) or "", "llm", "\n".join(steps))
