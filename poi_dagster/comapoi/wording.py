"""The agents' tasks in words. A chat model and a prose adapter read the same text."""

from collections.abc import Callable
from dataclasses import dataclass

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import moment
from poi_dagster.checkins.words import plain
from poi_dagster.comapoi.brief import Brief, Horizon, Places
from poi_dagster.comapoi.tools import current_trajectory, facts, long_history
from poi_dagster.generative.prose import question
from poi_dagster.generative.vocabulary import Piece

Naming = Callable[[int], Piece]
"""How a place is referred to: by number for a chat model, by semantic id for an adapter."""
NOTE_WORDS = 80
TITLES: dict[Horizon, str] = {"long_term": "Profile", "short_term": "Pattern"}
AIMS: dict[Horizon, str] = {
    "long_term": "this user's lasting habits: the kinds of place, the hours and the areas that they keep to",
    "short_term": "how this user has been moving lately: the main stops, their order and their hours",
}


@dataclass(frozen=True)
class Task:
    """When a prompt is too long, the first `lines` are dropped."""

    head: list[Piece]
    lines: list[list[Piece]]
    tail: str

    def text(self) -> str:
        return "".join(map(str, [*self.head, *(piece for line in self.lines for piece in line), self.tail]))


def by_number(place: int) -> str:
    return f"#{place}"


def note_facts(query: Query, horizon: Horizon) -> str:
    return facts(long_history(query) if horizon == "long_term" else current_trajectory(query), query.catalog)


def profiler_task(query: Query, horizon: Horizon) -> Task:
    head = f"In one paragraph of at most {NOTE_WORDS} words, describe {AIMS[horizon]}. Keep to these facts.\n"
    lines = _visit_lines(query, lambda _: "", 29) if horizon == "short_term" else []
    return Task([head, note_facts(query, horizon), "\n"], lines, f"{TITLES[horizon]}:")


def forecaster_task(brief: Brief, horizon: Horizon, name: Naming) -> Task:
    head = f"Pick the candidates that this user is likeliest to visit next, judging by {AIMS[horizon]}.\n"
    lines = _candidate_lines(brief, brief.pool, name)
    return Task([head, *_notes(brief, horizon), "Candidates:\n"], lines, question(brief.query))


def predictor_task(brief: Brief, name: Naming, history: int) -> Task:
    head: list[Piece] = [
        "Predict this user's next place. It is usually among the candidates, but need not be.\n"
    ]
    head += _notes(brief, *brief.notes)
    for horizon, places in brief.sets.items():
        head += [f"Candidates by {TITLES[horizon].lower()}:\n"]
        head += [piece for line in _candidate_lines(brief, places, name) for piece in line]
    return Task(
        [*head, "Current trajectory:\n"], _visit_lines(brief.query, name, history), question(brief.query)
    )


def teacher_task(brief: Brief, target: int, size: int) -> str:
    query = brief.query
    return "".join(
        [
            "You write model answers for trainees who will not be told the outcome. This user's next place was ",
            f"{by_number(target)}, {plain(query.catalog.label(target))}. Write the profile and the pattern, at most ",
            f"{NOTE_WORDS} words each, that would best have led a trainee there. Keep to the facts, and do not say ",
            f"that you know the outcome. Then list the {size} best candidates by profile and by pattern.\n",
            f"Long history: {note_facts(query, 'long_term')}\n",
            f"Current trajectory: {note_facts(query, 'short_term')}\nCandidates:\n",
            Task([], _candidate_lines(brief, brief.pool, by_number), "").text(),
        ]
    )


def _notes(brief: Brief, *horizons: Horizon) -> list[Piece]:
    return [f"{TITLES[h]}: {brief.notes[h].text}\n" for h in horizons if h in brief.notes]


def _candidate_lines(brief: Brief, places: Places, name: Naming) -> list[list[Piece]]:
    catalog = brief.query.catalog
    return [
        [name(p), f" {plain(catalog.label(p))} in {plain(catalog.areas[p])}\n"]
        for p in brief.shuffled(places)
    ]


def _visit_lines(query: Query, name: Naming, count: int) -> list[list[Piece]]:
    visits = current_trajectory(query)[-count:]
    return [
        [moment(local), ": ", name(place), f" {plain(query.catalog.label(place))}\n"]
        for place, local in zip(visits.place, visits.local, strict=True)
    ]
