"""The agents' prose as release 0.1 wrote it, for the adapters that it stored."""

from collections.abc import Callable

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import moment
from poi_dagster.checkins.words import plain
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.vocabulary import Piece
from poi_dagster.methods.comapoi.brief import Brief, Horizon, Places
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.tools import current_trajectory, facts, long_history
from poi_dagster.methods.comapoi.wording import AIMS, NOTE_WORDS, TITLES
from poi_dagster.upgrades.prose_v1 import fitted, question

Lines = list[list[Piece]]


class AgentPromptsV1(AgentPrompts):
    note_tokens = 2 * NOTE_WORDS

    def is_bad_note(self, text: str) -> bool:
        return False

    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        head = f"In one paragraph of at most {NOTE_WORDS} words, describe {AIMS[horizon]}. Keep to these facts.\n"
        lines = _visit_lines(query, lambda _: "", 29) if horizon == "short_term" else []
        return self._fitted([head, _facts(query, horizon), "\n"], lines, f"{TITLES[horizon]}:")

    def forecaster(self, brief: Brief, horizon: Horizon) -> Prompt:
        if self.settings.prompt == "compact":
            return super().forecaster(brief, horizon)
        head = f"Pick the candidates that this user is likeliest to visit next, judging by {AIMS[horizon]}.\n"
        lines = self._candidate_lines(brief, brief.pool)
        return self._fitted([head, *_notes(brief, horizon), "Candidates:\n"], lines, question(brief.query))

    def predictor(self, brief: Brief) -> Prompt:
        if self.settings.prompt == "compact":
            return super().predictor(brief)
        head: list[Piece] = [
            "Predict this user's next place. It is usually among the candidates, but need not be.\n"
        ]
        head += _notes(brief, *brief.notes)
        for horizon, places in brief.sets.items():
            head += [f"Candidates by {TITLES[horizon].lower()}:\n"]
            head += [piece for line in self._candidate_lines(brief, places) for piece in line]
        lines = _visit_lines(brief.query, self.ids.of, self.settings.history)
        return self._fitted([*head, "Current trajectory:\n"], lines, question(brief.query))

    def _candidate_lines(self, brief: Brief, places: Places) -> Lines:
        catalog = brief.query.catalog
        return [
            [self.ids.of(p), f" {plain(catalog.label(p))} in {plain(catalog.areas[p])}\n"]
            for p in brief.shuffled(places)
        ]

    def _fitted(self, head: list[Piece], lines: Lines, tail: str) -> Prompt:
        return fitted(self.vocabulary, head, lines, tail, self.settings.max_tokens)


def _facts(query: Query, horizon: Horizon) -> str:
    return facts(long_history(query) if horizon == "long_term" else current_trajectory(query), query.catalog)


def _notes(brief: Brief, *horizons: Horizon) -> list[Piece]:
    """The rules' notes are in that release's words too."""
    notes = {h: brief.notes[h] for h in horizons if h in brief.notes}
    return [
        f"{TITLES[h]}: {_facts(brief.query, h) if note.writer == 'rules' else note.text}\n"
        for h, note in notes.items()
    ]


def _visit_lines(query: Query, name: Callable[[int], Piece], count: int) -> Lines:
    visits = current_trajectory(query)[-count:]
    return [
        [moment(local), ": ", name(place), f" {plain(query.catalog.label(place))}\n"]
        for place, local in zip(visits.place, visits.local, strict=True)
    ]
