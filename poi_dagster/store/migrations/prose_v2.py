"""Prose as `POI_HOME` format 2 wrote it: it could be brief, and AWARE's marked the check-ins made during an event."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from poi_dagster.data.events.calendar import ARRIVING
from poi_dagster.data.query import Places, Query
from poi_dagster.data.visits import HOUR, clock
from poi_dagster.lm import prose
from poi_dagster.lm.lines import day_and_hour
from poi_dagster.lm.prompts import Prompts
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.sid import HistoryPrompter
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.writers import Hotspot
from poi_dagster.methods.baselines.counting import habit_weights
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.state import AgentState, Horizon
from poi_dagster.methods.comapoi.tools import NAMED, current_trajectory
from poi_dagster.store.migrations.prose_v3 import DatedLines, context, events_in

LATEST_LINES = 4


class HistoryPrompterV2(DatedLines, HistoryPrompter):
    def prose(self, query: Query) -> Prompt:
        lines = _lines(self, query, prose.window_start(len(query.history), self.settings.history))
        return _fitted(self, lines, [], [_question(self, query)])


class AwarePrompterV2(DatedLines, AwarePrompter):
    def prose(self, query: Query) -> Prompt:
        start, hotspot = prose.window_start(len(query.history), self.settings.history), self.hotspot_of(query)
        *marks, now = self._event_marks(query, [*query.history.local[start:], query.local_now], hotspot)
        marked = zip(_lines(self, query, start), marks, strict=True)
        lines = [replace(line, asking=line.asking + mark) for line, mark in marked]
        tail = [
            *prose.latest(lines[-LATEST_LINES:]),
            _question(self, query),
            *(now if query.time_given else []),
        ]
        return _fitted(self, lines[:-LATEST_LINES], ["\n", *self._context(query, start, hotspot)], tail)

    def _context(self, query: Query, start: int, hotspot: Hotspot) -> list[Piece]:
        settings, ids = self.settings, self.ids
        pieces: list[Piece] = [f"Context: {hotspot.text}\n"] if hotspot.text else []

        def todays(priors_given: list[str], text: Hotspot) -> list[Piece]:
            return context(query, start, text, settings.model_copy(update={"priors": priors_given}), ids)

        silent = replace(hotspot, text="", sources=[])
        for prior, title, ranked in (
            ("frequency", "Most visits:", priors.frequent_places),
            ("transition", "Times next after the latest place:", priors.transitions),
        ):
            if prior in settings.priors and not _is_brief(self):
                pieces += todays([prior], silent)
            elif prior in settings.priors and (counted := ranked(query.history)[: settings.prior_places]):
                pieces += [title, *(part for place, n in counted for part in (ids.of(place), f" {n},")), "\n"]
        if "periodic" in settings.priors:
            by_hour = settings.retired.get("periodic") == "hour" and query.time_given
            pieces += self._same_hour(query) if by_hour else todays(["periodic"], silent)
        return pieces + todays([], replace(hotspot, text=""))

    def _same_hour(self, query: Query) -> list[Piece]:
        history, most = query.history, int(self.settings.same_weekday_share * self.settings.history)
        lately = np.isin(history.place, history.place[history.time > query.as_of - 8 * HOUR])
        weights = habit_weights(history, query.local_now) * np.where(lately, 0.1, 1)
        best = np.argsort(-weights[: max(len(history) - LATEST_LINES, 0)], kind="stable")
        rows = sorted(best[: min(most, len(history) // 3)].tolist())
        lines = [_lines(self, replace(query, history=history[: row + 1]), row)[0] for row in rows]
        return ["Similar:", *prose.latest(lines)[1:], "\n"] if lines else []

    def _event_marks(self, query: Query, moments: Sequence[int], hotspot: Hotspot) -> list[list[Piece]]:
        events = [
            (max(source.published or datetime.min, start - ARRIVING), end, venue)
            for source, start, end, venue in events_in(query, hotspot)
        ]
        venues = [
            [venue for start, end, venue in events if start <= now <= end] for now in map(clock, moments)
        ]
        return [
            [" during the event at", self.ids.of(on[0]), " visits the event at"] if on else []
            for on in venues
        ]


class AgentPromptsV2(DatedLines, AgentPrompts):
    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        named = int(self.settings.retired.get("facts_named", NAMED))
        return self.as_prompt(wording.profiler_task(query, horizon, named))

    def forecaster_prose(self, state: AgentState, horizon: Horizon) -> Prompt:
        if not _is_brief(self):
            return super().forecaster_prose(state, horizon)
        task = wording.forecaster_task(
            state, horizon, self.ids.of, _question(self, state.query), for_adapter=True
        )
        return self.as_prompt(replace(task, body=self._candidates(state, state.pool)))

    def predictor_prose(self, state: AgentState) -> Prompt:
        if not _is_brief(self):
            return super().predictor_prose(state)
        query, given = state.query, list[Piece]([wording.notes(state, *state.notes)])
        lines = _lines(
            self, query, len(query.history) - len(current_trajectory(query)[-self.settings.history :])
        )
        for horizon, places in state.sets.items():
            given += [f"Candidates by {wording.TITLES[horizon].lower()}, with visits:\n"]
            given += self._candidates(state, places)
        again = prose.latest(lines[-1:]) if state.notes or state.sets else []
        return _fitted(self, lines, given, [*again, _question(self, query)])

    def _candidates(self, state: AgentState, places: Places) -> list[Piece]:
        visits = Counter(state.query.history.place.tolist())
        order = sorted(state.shuffled(places).tolist(), key=visits.__getitem__)
        return [part for p in order for part in (self.ids.of(p), f" {visits[p]}\n" if visits[p] else "\n")]


def _is_brief(prompts: Prompts) -> bool:
    return bool(prompts.settings.retired.get("detail") == "brief")


def _lines(prompts: Prompts, query: Query, start: int) -> list[prose.Line]:
    if not _is_brief(prompts):
        return prompts.lines(query, start)
    history = query.history
    waits = [None, *np.diff(history.time).tolist()]
    return [
        prose.Line([_asking(waits[row], history.local[row])], place, [prompts.ids.of(place)])
        for row, place in enumerate(history.place[start:].tolist(), start)
    ]


def _question(prompts: Prompts, query: Query) -> str:
    if not (_is_brief(prompts) and query.time_given):
        return prompts.question(query)
    return _asking(query.waited if len(query.history) else None, query.local_now)


def _asking(wait: int | None, local: int) -> str:
    return f" {prose.wait_word(wait)} {day_and_hour(local)}"


def _fitted(
    prompts: Prompts, lines: Sequence[prose.Line], given: Sequence[Piece], tail: Sequence[Piece]
) -> Prompt:
    return prose.fitted(
        prompts.vocabulary, prose.INSTRUCTION, lines, given, tail, prompts.settings.max_tokens
    )
