"""The Profiler: from the tools' facts to a profile and a mobility pattern (Eq. 4 and 5)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.common.progress import Tally
from poi_dagster.data.query import Query
from poi_dagster.data.words import plain
from poi_dagster.methods.comapoi.state import Horizon, Note
from poi_dagster.methods.comapoi.wording import NOTE_WORDS, note_facts, profiler_task
from poi_dagster.services.chat.model import Chat, conversation

NOTE_TOKENS = 3 * NOTE_WORDS
Write = Callable[[Sequence[Query], Horizon], Sequence[str | None]]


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
        self._known |= {row["inputs"]: Note(row["text"], row["writer"]) for row in kept}

    def notes(self, queries: Sequence[Query], horizon: Horizon) -> list[Note]:
        def by_rules(query: Query) -> Note:
            return Note(self.by_rules(query, horizon), "rules")

        if self.write is None:
            return list(map(by_rules, queries))
        keys = self._keys(queries, horizon)
        missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in self._known}
        texts = self.write(list(missing.values()), horizon)
        for (key, query), text in zip(missing.items(), texts, strict=True):
            # An adapter would write the same again, so its failures are no reason to build again.
            self.tally.add("notes_left_to_rules" if self.writer == "llm" else "unfinished_notes", not text)
            self._known[key] = Note(plain(text, 2000), self.writer) if text else by_rules(query)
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
        return pd.DataFrame(columns)

    def _keys(self, queries: Sequence[Query], horizon: Horizon) -> list[str]:
        return [digest([self.writer, self.recipe, profiler_task(query, horizon).text()]) for query in queries]


def chat_writer(chat: Chat) -> Write:
    def write(queries: Sequence[Query], horizon: Horizon) -> list[str | None]:
        def one(query: Query) -> str | None:
            task = profiler_task(query, horizon).text()
            return chat.text(
                conversation("You describe how people move about a city.", task), NOTE_TOKENS, query.user_id
            )

        if len(queries) > 1:
            chat.announce("Profiler", len(queries), len(queries))
        return chat.each(one, queries, "Profiler")

    return write
