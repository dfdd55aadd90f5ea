"""The agents' tasks in words. A chat model and a prose adapter read the same text."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from poi_dagster.data.query import Query
from poi_dagster.data.visits import moment
from poi_dagster.data.words import plain
from poi_dagster.lm.vocabulary import Piece
from poi_dagster.methods.comapoi.state import AgentState, Horizon, Places
from poi_dagster.methods.comapoi.tools import (
    NAMED,
    current_trajectory,
    facts,
    long_history,
    stop_order,
    summary,
)

Naming = Callable[[int], Piece]
"""How a place is referred to: by number for a chat model, by semantic id for an adapter."""
NOTE_WORDS, LAST_STOPS = 80, 2
TITLES: dict[Horizon, str] = {"long_term": "Profile", "short_term": "Pattern"}
AIMS: dict[Horizon, str] = {
    "long_term": "this user's lasting habits: the kinds of place, the hours and the areas that they keep to",
    "short_term": "how this user has been moving lately: the main stops, their order and their hours",
}


@dataclass(frozen=True)
class Task:
    """When a prompt is too long, the end of its `body` is dropped."""

    head: str
    body: list[Piece]
    tail: str

    def text(self) -> str:
        return "".join(map(str, [self.head, *self.body, self.tail]))


def by_number(place: int) -> str:
    return f"#{place}"


def note_facts(query: Query, horizon: Horizon, named: int = NAMED) -> str:
    if horizon == "long_term" or not len(stops := current_trajectory(query)):
        return facts(long_history(query), query.catalog, named)
    return f"{stop_order(stops, query.catalog, named)} {facts(stops, query.catalog, named)}"


def short_note(query: Query, horizon: Horizon) -> str:
    """The rules' note for a `lines` prompt, in which every word costs as much as a candidate."""
    stops, catalog = current_trajectory(query), query.catalog
    if horizon == "long_term":
        return summary(long_history(query), catalog)
    route = ", then ".join(plain(catalog.label(place), 40) for place in stops.place[-LAST_STOPS:])
    return f"{summary(stops, catalog)} Last {route}." if route else summary(stops, catalog)


def profiler_task(query: Query, horizon: Horizon, named: int = NAMED) -> Task:
    return Task(f"{_profiler_head(horizon)}\n", [note_facts(query, horizon, named)], f"\n{TITLES[horizon]}:")


def profiler_opening(query: Query, horizon: Horizon) -> str:
    """For a chat model that gets its facts by calling the tools."""
    order = f"{stop_order(current_trajectory(query), query.catalog)} " if horizon == "short_term" else ""
    return f"{order}Call all four tools, to learn {AIMS[horizon]}."


def profiler_closing(horizon: Horizon) -> str:
    return f"Now call no tool. {_profiler_head(horizon)}"


def _profiler_head(horizon: Horizon) -> str:
    return f"In one paragraph of at most {NOTE_WORDS} words, describe {AIMS[horizon]}. Keep to these facts."


def forecaster_task(
    state: AgentState, horizon: Horizon, name: Naming, question: str = "", for_adapter: bool = False
) -> Task:
    """Eq. 7 and 8. The two horizons' tasks differ only in their tails, so a decoder reads the candidates once."""
    head = "Pick the candidates that this user is likeliest to visit next. A number is their visits so far.\n"
    judging = notes(state, horizon) or f"Judge by {AIMS[horizon]}.\n"
    asking = question or _question(state.query)
    return Task(head, _candidates(state, state.pool, name, for_adapter), judging + asking)


def predictor_context(state: AgentState, name: Naming, for_adapter: bool = False) -> list[Piece]:
    """What the other two agents hand the Predictor, in Eq. 9."""
    pieces: list[Piece] = [notes(state, *state.notes)]
    for horizon, places in state.sets.items():
        pieces += [
            f"Candidates by {TITLES[horizon].lower()}, with visits:\n",
            *_candidates(state, places, name, for_adapter),
        ]
    return pieces


def predictor_task(state: AgentState, name: Naming, history: int) -> Task:
    head = "Predict this user's next place. It is usually among the candidates, but need not be.\n"
    visits, catalog = current_trajectory(state.query)[-history:], state.query.catalog
    body: list[Piece] = ["Current trajectory:\n"]
    for place, local in zip(visits.place, visits.local, strict=True):
        body += [f"{moment(local)}: ", name(place), f" {plain(catalog.label(place))}\n"]
    return Task(head, body + predictor_context(state, name), _question(state.query))


def teacher_task(state: AgentState, target: int, size: int) -> str:
    """Section 4.2. The task comes after the lists, or a weak model copies them."""
    query, catalog = state.query, state.query.catalog
    return "".join(
        [
            "Candidates, each with its # and the user's visits so far:\n",
            *map(str, _candidates(state, state.pool, by_number)),
            f"Long history: {note_facts(query, 'long_term')}\n",
            f"Current trajectory: {note_facts(query, 'short_term')}\n",
            f"The user went next to {by_number(target)}, {plain(catalog.label(target))} in ",
            f"{plain(catalog.areas[target])}. Write the notes that would best have led a trainee there. Keep to the ",
            "facts, and do not say that you know the outcome. Answer in JSON with these keys:\n",
            *(f'"{TITLES[h].lower()}": up to {NOTE_WORDS} words, in sentences, on {AIMS[h]}\n' for h in AIMS),
            f'"by_profile", "by_pattern": the # of the {size} likeliest candidates by each, as lists of numbers\n',
        ]
    )


def notes(state: AgentState, *horizons: Horizon) -> str:
    return "".join(f"{TITLES[h]}: {state.notes[h].text}\n" for h in horizons if h in state.notes)


def _candidates(state: AgentState, places: Places, name: Naming, for_adapter: bool = False) -> list[Piece]:
    catalog, visits = state.query.catalog, Counter(state.query.history.place.tolist())
    pieces: list[Piece] = []
    order = state.shuffled(places).tolist()
    # A language model favours what it read last, so an adapter that has had little tuning starts from visit counts.
    for place in sorted(order, key=visits.__getitem__) if for_adapter else order:
        label = f" {plain(catalog.label(place))} in {plain(catalog.areas[place])}"
        pieces += [name(place), f"{label} {visits[place]}\n" if visits[place] else f"{label}\n"]
    return pieces


def _question(query: Query) -> str:
    return f"On {moment(query.local_now)} the user goes to " if query.time_given else "Next the user goes to "
