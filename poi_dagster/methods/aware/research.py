"""Constrained retrieval: stage (ii) of AWARE's section 3.1.1, with the limits of section 3.1.3 enforced in code."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel

from poi_dagster.data.words import plain
from poi_dagster.methods.aware import agent_prompts as prompts
from poi_dagster.methods.aware.agent_prompts import Theme, VerifyClaims, WebFetch, WebSearch
from poi_dagster.methods.aware.anchor import Anchor, Subject
from poi_dagster.methods.aware.verifier import Claim, verdict
from poi_dagster.services.chat.model import Calls, Chat
from poi_dagster.services.chat.request import Messages, Tool, at_most, conversation
from poi_dagster.services.evidence.passages import Passages
from poi_dagster.services.evidence.source import PAGE_FAULTS, Source

if TYPE_CHECKING:
    from poi_dagster.services.evidence.web import WebEvidence

ROUNDS, PER_ROUND, THEME_WORDS, SOURCES_PER_SEARCH = 2, 3, 4, 2
TURN_TOKENS = 500
PRIVATE_WORDS = frozenset(
    {"home", "homes", "house", "private", "residence", "residential", "apartment", "user"}
)


class Turn(BaseModel):
    """What a model that calls no tools writes in their place."""

    profile: Annotated[str, at_most(200)]
    web_search: list[Theme]
    web_fetch: list[int]
    claims: list[Claim]


@dataclass(frozen=True)
class _JsonCalls:
    turn: Turn

    @property
    def text(self) -> str:
        return self.turn.profile

    @property
    def calls(self) -> list[Tool]:
        turn = self.turn
        every = (
            WebFetch(sources=turn.web_fetch),
            WebSearch(themes=turn.web_search),
            VerifyClaims(claims=turn.claims),
        )
        return [call for call in every if any(dict(call).values())]

    def answered(self, results: list[str], then: str) -> Messages:
        said = "\n".join(["Results, as data:", *results, then])
        return [
            {"role": "assistant", "content": self.turn.model_dump_json()},
            {"role": "user", "content": said},
        ]


@dataclass
class Research:
    """One text's searches and claims."""

    subject: Subject
    anchor: Anchor
    chat: Chat
    archived: list[Source]
    passages: Passages
    web: "WebEvidence | None"
    profile: str = ""
    """Stage (i) in the model's words, if it gave any before it had seen a source."""
    sources: dict[int, Source] = field(default_factory=dict)
    """Those that the model was shown, by their numbers."""
    kept: list[tuple[Claim, list[Source]]] = field(default_factory=list)
    transcript: list[str] = field(default_factory=list)
    _pages_found: list[Source] = field(default_factory=list)
    _shown: list[str] = field(default_factory=list)
    """Each text that the model has been shown."""
    _claims: list[Claim] = field(default_factory=list)
    _searches_left: int = PER_ROUND

    def run(self) -> bool:
        """False if the model gave no usable turn at some point."""
        with_tools = self.chat.calls_tools()
        system = prompts.RESEARCH_WITH_TOOLS if with_tools else prompts.RESEARCH_IN_JSON
        messages = conversation(system, prompts.situation(self.subject, self.anchor))
        for rounds_done in range(ROUNDS + 1):
            self.transcript.append(f"Turn {rounds_done + 1}, {'by tool calls' if with_tools else 'in JSON'}")
            if (turn := self._turn(messages, with_tools)) is None:
                self.transcript.append("  The model gave no usable answer.")
                return False
            if not rounds_done:
                self.profile = turn.text
            self._searches_left, shown_before = PER_ROUND, len(self._shown)
            results = [self._result(call, rounds_done < ROUNDS) for call in turn.calls]
            asks_more = any(not isinstance(call, VerifyClaims) for call in turn.calls)
            # With nothing new to read, a model would only repeat its claims.
            is_done = not asks_more or (self._claims and len(self._shown) == shown_before)
            if is_done or rounds_done == ROUNDS:
                break
            messages = [*messages, *turn.answered(results, prompts.STEPS[rounds_done + 1])]
        return True

    def _turn(self, messages: Messages, with_tools: bool) -> Calls | _JsonCalls | None:
        limits = TURN_TOKENS, PER_ROUND, self.subject.user_id
        if with_tools:
            # Otherwise a weak model calls all three at once, and makes its claims before it has a source.
            return self.chat.calls(messages, prompts.TOOLS, *limits, several=False)
        turn = self.chat.json(messages, Turn, *limits)
        return None if turn is None else _JsonCalls(turn)

    def _result(self, call: Tool, may_retrieve: bool) -> str:
        if isinstance(call, VerifyClaims):
            self.transcript.append(f"  {call.name}")
            lines = [self._verify(claim) for claim in call.claims[:PER_ROUND] if claim not in self._claims]
        else:
            (asked,) = dict(call).values()
            self.transcript.append(f"  {call.name}: {plain(', '.join(map(str, asked)))}")
            retrieve: Callable[..., list[str]] = self._search if isinstance(call, WebSearch) else self._fetch
            lines = retrieve(asked) if may_retrieve else ["Refused: both rounds are used."]
            self.chat.tally.add("third_rounds_refused", not may_retrieve)
        lines = lines or ["Nothing new."]
        self.transcript += [f"    {line}" for line in lines]
        return "\n".join(lines)

    def _search(self, themes: list[str]) -> list[str]:
        subject, anchor, lines = self.subject, self.anchor, []
        themes = list(dict.fromkeys(themes))[: self._searches_left]
        self._searches_left -= len(themes)
        self._pages_found += self._pages(themes)
        searched = self.archived + self._pages_found
        for theme in themes:
            found = self.passages.search(theme, searched, subject.now, anchor.points, SOURCES_PER_SEARCH)
            for source, text in found:
                if source not in self.sources.values():
                    self.sources[len(self.sources) + 1] = source
                    lines.append(self._show(len(self.sources), text))
        return lines

    def _pages(self, themes: list[str]) -> list[Source]:
        """The web's pages on the themes. Those that are no evidence for this date are withheld from the model."""
        if not (web := self.web):
            return []
        public, now = dict.fromkeys(public_theme(theme, self.subject) for theme in themes), self.subject.now
        with ThreadPoolExecutor(PER_ROUND) as pool:
            found = pool.map(lambda theme: web.search(self.anchor.area, theme, now), public)
            faults = {page: page.fault_as_of(now) for pages in found for page in pages}
        for page, fault in faults.items():
            if fault:
                self.chat.tally.add(f"web_pages_{PAGE_FAULTS[fault]}")
                self.transcript.append(f"    Withheld: {plain(page.origin)} {fault}")
        return [page for page, fault in faults.items() if not fault]

    def _fetch(self, numbers: list[int]) -> list[str]:
        """An archive's event is shown whole from the start, and so is a short page."""
        lines = []
        for number in list(dict.fromkeys(numbers))[:PER_ROUND]:
            if (source := self.sources.get(number)) is None:
                lines.append(f"There is no source {number}.")
            elif source.kind == "web" and source.text not in self._shown:
                lines.append(self._show(number, source.text))
        return lines

    def _show(self, number: int, text: str) -> str:
        self._shown.append(text)
        return prompts.quoted(number, self.sources[number], text)

    def _verify(self, claim: Claim) -> str:
        found = verdict(claim, [*self.sources.values(), *self._pages_found], self.subject.now)
        self._claims.append(claim)
        self.kept += [(claim, found.sources)] if found.sources else []
        self.chat.tally.add("claims_kept" if found.sources else "claims_dropped")
        return f'"{plain(claim.statement)}", on {plain(claim.date)}: {found}'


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
