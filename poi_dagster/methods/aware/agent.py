"""The `llm` writer: AWARE's world-knowledge agent (section 3.1, Eq. 1)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from poi_dagster.data.words import within_budget
from poi_dagster.methods.aware import agent_prompts as prompts
from poi_dagster.methods.aware.anchor import Anchor, Subject
from poi_dagster.methods.aware.research import ROUNDS, Research
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.aware.writers import NO_HOTSPOT, Hotspot, RulesWriter
from poi_dagster.services.chat.model import TRIES, Chat
from poi_dagster.services.chat.request import conversation
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.evidence.passages import Passages
from poi_dagster.services.evidence.source import Source
from poi_dagster.services.vectors import VectorStore

if TYPE_CHECKING:
    from poi_dagster.services.evidence.web import WebEvidence

CALLS_PER_TEXT = (3, TRIES * (ROUNDS + 3))
"""The usual, and the most when every answer needs a second try."""


class Agent(RulesWriter):
    """A text that the model fails to write is written by the rules, marked as theirs, and counted."""

    name = "llm"

    def __init__(
        self,
        settings: Hotspots,
        archive: Archive,
        chat: Chat,
        web: "WebEvidence | None",
        vectors: VectorStore,
    ) -> None:
        super().__init__(settings, archive)
        self.chat, self.web, self.tally = chat, web, chat.tally
        self._passages = Passages(vectors.text_index(chat.settings.embedder))

    def write_all(self, subjects: Sequence[Subject]) -> list[Hotspot]:
        self.chat.announce("hotspot texts", *(calls * len(subjects) for calls in CALLS_PER_TEXT))
        return self.chat.each(self.write, subjects, "hotspot texts")

    def write(self, subject: Subject) -> Hotspot:
        if self.settings.knowledge == "none":
            return NO_HOTSPOT
        shown, anchor = self.anchored(subject)
        research = Research(shown, anchor, self.chat, self.evidence(shown, anchor), self._passages, self.web)
        written = (
            self._written(research) if self.settings.knowledge == "no_retrieval" or research.run() else None
        )
        if written is None:
            self.tally.add("texts_left_to_rules")
            research.transcript.append("The rules wrote the text in the model's place.")
        return replace(
            written or RulesWriter(self.settings, self.archive).write(subject),
            transcript="\n".join(research.transcript),
        )

    def evidence(self, subject: Subject, anchor: Anchor) -> list[Source]:
        """A search by meaning may pick any coming event, and not only the nearest."""
        return self.archive.coming(subject.now) + self.archive.city_wide(subject.now, anchor.country)

    def _written(self, research: Research) -> Hotspot | None:
        """Grounded synthesis, which is stage (iii), and the rewriting and cutting of section 3.1.3."""
        subject, anchor, words = research.subject, research.anchor, self.settings.words
        if self.settings.knowledge == "no_synthesis":
            found = list(research.sources.values())
            snippets = " ".join(f"{source.title}. {source.text[:200]}" for source in found)
            return Hotspot(within_budget(snippets, words), "llm", found, [])
        # A new conversation, so that no page, and nothing unverified that was said after one, reaches the text.
        findings = prompts.findings(subject, anchor, research.profile, [claim for claim, _ in research.kept])
        messages = conversation(prompts.synthesis(words), findings)
        text = self.chat.text(messages, 3 * words, subject.user_id)
        if text and len(text.split()) > words:
            self.tally.add("texts_rewritten")
            research.transcript.append(f"The text had {len(text.split())} words, and was asked for again.")
            messages += [
                {"role": "assistant", "content": text},
                {"role": "user", "content": prompts.shorten(words)},
            ]
            text = self.chat.text(messages, 3 * words, subject.user_id) or text
            self.tally.add("texts_truncated", len(text.split()) > words)
        cited = list(dict.fromkeys(source for _, sources in research.kept for source in sources))
        return Hotspot(within_budget(text, words), "llm", cited, anchor.interests) if text else None
