"""Prose as release 0.1 wrote it. Its stored adapters understand no other, and nothing new is trained on it."""

from collections.abc import Callable, Sequence

import numpy as np

from poi_dagster.data.catalog import Catalog
from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Query
from poi_dagster.data.visits import Visits, moment, weekday_of
from poi_dagster.data.words import counted, plain
from poi_dagster.lm.prose import description, distance_word
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.sid import HistoryPrompter
from poi_dagster.lm.vocabulary import Piece, Vocabulary
from poi_dagster.methods.aware import priors
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.state import AgentState, Horizon, Places
from poi_dagster.methods.comapoi.tools import current_trajectory, facts, long_history
from poi_dagster.methods.comapoi.wording import AIMS, NOTE_WORDS, TITLES

INSTRUCTION = "These are one user's check-ins. Name the id of the place that comes next.\n"
AWARE_INSTRUCTION = (
    "From this user's habits, surroundings and check-ins, name the id of the place that comes next.\n"
)
PRIOR_PLACES = 10
Lines = list[list[Piece]]


class HistoryPrompterV1(HistoryPrompter):
    def prose(self, query: Query) -> Prompt:
        lines = visit_lines(query.history[-self.settings.history :], query.catalog, self.ids)
        return fitted(self.vocabulary, [INSTRUCTION], lines, question(query), self.settings.max_tokens)


class AwarePrompterV1(AwarePrompter):
    def prose(self, query: Query) -> Prompt:
        hotspot, settings, ids = self.hotspot_of(query), self.settings, self.ids
        history, catalog = query.history, query.catalog
        head: list[Piece] = [AWARE_INSTRUCTION]
        for prior, title, noun, ranked in (
            ("frequency", "Most visited", "visit", priors.frequent_places),
            ("transition", "Went next from the latest place", "time", priors.transitions),
        ):
            if prior in settings.priors:
                head.append(f"{title}:\n")
                for place, count in ranked(history)[:PRIOR_PLACES]:
                    head += [f"{plain(catalog.label(place))} ", ids.of(place), f", {counted(count, noun)}\n"]
        head += [f"Context: {hotspot.text}\n"] if hotspot.text else []
        share = settings.same_weekday_share if "periodic" in settings.priors else 0
        same_day = np.flatnonzero(weekday_of(history.local) == weekday_of(query.local_now))[::-1]
        periodic = same_day[: int(share * settings.history)]
        recent = np.setdiff1d(np.arange(len(history)), periodic)[::-1][: settings.history - len(periodic)]
        lines = visit_lines(history[np.union1d(periodic, recent)], catalog, ids)
        return fitted(self.vocabulary, [*head, "Check-ins:\n"], lines, question(query), settings.max_tokens)


class AgentPromptsV1(AgentPrompts):
    note_tokens = 2 * NOTE_WORDS

    @staticmethod
    def is_bad_note(text: str) -> bool:
        return False

    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        head = f"In one paragraph of at most {NOTE_WORDS} words, describe {AIMS[horizon]}. Keep to these facts.\n"
        lines = _visit_lines(query, lambda _: "", 29) if horizon == "short_term" else []
        return self._fitted([head, _facts(query, horizon), "\n"], lines, f"{TITLES[horizon]}:")

    def forecaster_prose(self, state: AgentState, horizon: Horizon) -> Prompt:
        head = f"Pick the candidates that this user is likeliest to visit next, judging by {AIMS[horizon]}.\n"
        lines = self._candidate_lines(state, state.pool)
        return self._fitted([head, *_notes(state, horizon), "Candidates:\n"], lines, question(state.query))

    def predictor_prose(self, state: AgentState) -> Prompt:
        head: list[Piece] = [
            "Predict this user's next place. It is usually among the candidates, but need not be.\n"
        ]
        head += _notes(state, *state.notes)
        for horizon, places in state.sets.items():
            head += [f"Candidates by {TITLES[horizon].lower()}:\n"]
            head += [piece for line in self._candidate_lines(state, places) for piece in line]
        lines = _visit_lines(state.query, self.ids.of, self.settings.history)
        return self._fitted([*head, "Current trajectory:\n"], lines, question(state.query))

    def _candidate_lines(self, state: AgentState, places: Places) -> Lines:
        catalog = state.query.catalog
        return [
            [self.ids.of(p), f" {plain(catalog.label(p))} in {plain(catalog.areas[p])}\n"]
            for p in state.shuffled(places)
        ]

    def _fitted(self, head: list[Piece], lines: Lines, tail: str) -> Prompt:
        return fitted(self.vocabulary, head, lines, tail, self.settings.max_tokens)


def _facts(query: Query, horizon: Horizon) -> str:
    return facts(long_history(query) if horizon == "long_term" else current_trajectory(query), query.catalog)


def _notes(state: AgentState, *horizons: Horizon) -> list[Piece]:
    """The rules' notes are in that release's words too."""
    notes = {h: state.notes[h] for h in horizons if h in state.notes}
    return [
        f"{TITLES[h]}: {_facts(state.query, h) if note.writer == 'rules' else note.text}\n"
        for h, note in notes.items()
    ]


def _visit_lines(query: Query, name: Callable[[int], Piece], count: int) -> Lines:
    visits = current_trajectory(query)[-count:]
    return [
        [moment(local), ": ", name(place), f" {plain(query.catalog.label(place))}\n"]
        for place, local in zip(visits.place, visits.local, strict=True)
    ]


def visit_lines(visits: Visits, catalog: Catalog, ids: SemanticIds) -> list[list[Piece]]:
    points = catalog.points[visits.place]
    hops = [f", {distance_word(km)}" for km in distance_km(points[1:], points[:-1])]
    return [
        [moment(local), f": {description(catalog, place)} ", ids.of(place), f"{hop}\n"]
        for place, local, hop in zip(visits.place, visits.local, ["", *hops], strict=False)
    ]


def question(query: Query) -> str:
    return f"On {moment(query.local_now)} the user goes to " if query.time_given else "Next the user goes to "


def fitted(
    vocabulary: Vocabulary, head: Sequence[Piece], lines: Sequence[Sequence[Piece]], tail: str, most: int
) -> Prompt:
    """A prompt of at most `most` tokens. The oldest lines go first, and only then the end of the head."""
    first, last = vocabulary.encode(head), vocabulary.encode([tail])
    room = most - len(last) - len(first)
    kept: list[np.ndarray] = []
    for line in reversed(lines):
        tokens = vocabulary.encode(line)
        if (room := room - len(tokens)) < 0:
            break
        kept.insert(0, tokens)
    return Prompt(np.concatenate([first[: most - len(last)], *kept, last])[:, None])
