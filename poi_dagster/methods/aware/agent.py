"""The `llm` writer: AWARE's world-knowledge agent, with its limits enforced in code."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel

from poi_dagster.data.words import within_budget
from poi_dagster.methods.aware import agent_prompts as prompts
from poi_dagster.methods.aware.anchor import Anchor, Subject
from poi_dagster.methods.aware.settings import Hotspots
from poi_dagster.methods.aware.verifier import Claim, support
from poi_dagster.methods.aware.writers import NO_HOTSPOT, Hotspot, RulesWriter
from poi_dagster.services.chat.model import TRIES, Chat, at_most, conversation
from poi_dagster.services.evidence.archive import Archive
from poi_dagster.services.evidence.source import Source

if TYPE_CHECKING:
    from poi_dagster.services.evidence.web import WebEvidence

ROUNDS, SEARCHES_PER_ROUND, THEME_WORDS, ARCHIVE_SOURCES = 2, 3, 4, 12
TURN_TOKENS = 500
PRIVATE_WORDS = frozenset(
    {"home", "homes", "house", "private", "residence", "residential", "apartment", "user"}
)
CALLS_PER_TEXT = (2, TRIES * (ROUNDS + 3))
"""The fewest, and the most when every answer needs a second try."""


class Turn(BaseModel):
    profile: Annotated[str, at_most(200)]
    web_search: list[Annotated[str, at_most(30)]]
    web_fetch: list[int]
    claims: list[Claim]


class Agent(RulesWriter):
    """A text that the model fails to write is written by the rules, marked as theirs, and counted."""

    name = "llm"

    def __init__(self, settings: Hotspots, archive: Archive, chat: Chat, web: "WebEvidence | None") -> None:
        super().__init__(settings, archive)
        self.chat, self.web, self.tally = chat, web, chat.tally

    def write_all(self, subjects: Sequence[Subject]) -> list[Hotspot]:
        self.chat.announce("hotspot texts", *(calls * len(subjects) for calls in CALLS_PER_TEXT))
        return self.chat.each(self.write, subjects, "hotspot texts")

    def write(self, subject: Subject) -> Hotspot:
        if self.settings.knowledge == "none":
            return NO_HOTSPOT
        written = self._write(*self.anchored(subject))
        if written is None:
            self.tally.add("texts_left_to_rules")
        return written or super().write(subject)

    def _write(self, subject: Subject, anchor: Anchor) -> Hotspot | None:
        words = self.settings.words
        turn, sources = Turn(profile="", web_search=[], web_fetch=[], claims=[]), dict[int, Source]()
        if self.settings.knowledge != "no_retrieval":
            if (researched := self._research(subject, anchor)) is None:
                return None
            turn, sources = researched
        if self.settings.knowledge == "no_synthesis":
            snippets = " ".join(f"{source.title}. {source.text[:200]}" for source in sources.values())
            return Hotspot(within_budget(snippets, words), "llm", list(sources.values()), [])
        backing = [(claim.statement, support(claim, sources, subject.now)) for claim in turn.claims]
        verified = [statement for statement, backed in backing if backed]
        self.tally.add("claims_dropped", len(backing) - len(verified))
        self.tally.add("claims_kept", len(verified))
        # A new conversation, so that no page, and nothing unverified that was said after one, reaches the text.
        messages = conversation(
            prompts.synthesis(words), prompts.findings(subject, anchor, turn.profile, verified)
        )
        text = self.chat.text(messages, 3 * words, subject.user_id)
        if text and len(text.split()) > words:
            self.tally.add("texts_rewritten")
            messages += [
                {"role": "assistant", "content": text},
                {"role": "user", "content": prompts.shorten(words)},
            ]
            text = self.chat.text(messages, 3 * words, subject.user_id) or text
            self.tally.add("texts_truncated", len(text.split()) > words)
        cited = list(dict.fromkeys(source for _, backed in backing for source in backed))
        return Hotspot(within_budget(text, words), "llm", cited, anchor.interests) if text else None

    def _research(self, subject: Subject, anchor: Anchor) -> tuple[Turn, dict[int, Source]] | None:
        """The last turn, with the profile of the first, and the numbered sources that the model was shown."""
        messages = conversation(prompts.RESEARCH, prompts.situation(subject, anchor))
        sources: dict[int, Source] = {}
        profile, rounds_done = None, 0
        while turn := self.chat.json(messages, Turn, TURN_TOKENS, SEARCHES_PER_ROUND, subject.user_id):
            profile = turn.profile if profile is None else profile
            wants_more = bool(turn.web_search or turn.web_fetch)
            if not wants_more or rounds_done == ROUNDS:
                self.tally.add("third_rounds_refused", wants_more)
                return turn.model_copy(update={"profile": profile}), sources
            rounds_done += 1
            shown = {number: sources[number] for number in turn.web_fetch if number in sources}
            in_full = set(shown)
            for source in self._search(subject, anchor, turn.web_search[:SEARCHES_PER_ROUND]):
                if source not in sources.values():
                    sources[len(sources) + 1] = source
                    shown[len(sources)] = source
            results = prompts.results(shown, in_full) + f"\n{prompts.LAST_ROUND}" * (rounds_done == ROUNDS)
            messages += [
                {"role": "assistant", "content": turn.model_dump_json()},
                {"role": "user", "content": results},
            ]
        return None

    def _search(self, subject: Subject, anchor: Anchor, themes: list[str]) -> list[Source]:
        archived = self.archive.around(subject.now, anchor.points, anchor.country)
        local = [source for source in archived if source.latitude is not None]
        found = local[:ARCHIVE_SOURCES] + archived[len(local) :]
        if web := self.web:
            public = dict.fromkeys(public_theme(theme, subject) for theme in themes)
            with ThreadPoolExecutor(SEARCHES_PER_ROUND) as pool:
                for pages in pool.map(lambda theme: web.search(anchor.area, theme, subject.now), public):
                    found += pages
        return found


def public_theme(theme: str, subject: Subject) -> str:
    """The model's theme without a number, a home, the user's id, or a word from the names of their places."""

    def words(*texts: str) -> list[str]:
        return re.findall(r"\w+", " ".join(texts).casefold())

    catalog, places = subject.catalog, subject.history.place
    names = set(words(*catalog.names[places], *catalog.addresses[places]))
    names -= set(words(*catalog.categories[places]))
    private = PRIVATE_WORDS | names | set(words(subject.user_id))
    public = [word for word in words(theme) if word.isalpha() and word not in private]
    return " ".join(public[:THEME_WORDS]) or "events"
