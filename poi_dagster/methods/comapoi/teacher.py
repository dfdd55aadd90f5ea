"""Reverse reasoning (CoMaPOI's section 4.2): from the true place back to the ideal profile, pattern and sets."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BaseModel

from poi_dagster.common.progress import tracked
from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Query
from poi_dagster.data.timeline import Examples
from poi_dagster.data.visits import PARTS_OF_DAY, part_of_day
from poi_dagster.data.words import counted, listing, plain
from poi_dagster.lm.prose import distance_word
from poi_dagster.methods.comapoi.agents import repaired
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Horizon, Note, Places
from poi_dagster.methods.comapoi.tools import current_trajectory, long_history
from poi_dagster.methods.comapoi.wording import teacher_task
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.chat.request import at_most, conversation

OTHER_HABITS, LAST_STOPS = 2, 4
ROLE = "You write model answers for trainees who must guess where a person goes next."
TeacherAnswer = dict[Horizon, tuple[Note, Places]]
SAMPLE_COLUMNS = ["query_id", "horizon", "text", "writer", "places", "alignment"]


class TeacherReply(BaseModel):
    profile: Annotated[str, at_most(600)]
    pattern: Annotated[str, at_most(600)]
    by_profile: list[int]
    by_pattern: list[int]


def teach(examples: Examples, retriever: Retriever, settings: Comapoi, chat: Chat | None) -> pd.DataFrame:
    """One row per train query and horizon: the best aligned of the teacher's proposals (Eq. 10 and 11)."""
    if not (examples.timeline.rows["split"].to_numpy()[examples.rows] == "train").all():
        raise ValueError("A teacher may see train labels only.")
    ids, targets = examples.ids, examples.targets

    def rows_of(row: int) -> list[list]:
        state, target = retriever(examples[row]), int(targets[row])
        proposals = chat_answers(state, target, settings, chat) if chat else []
        if chat and not proposals:
            chat.tally.add("samples_left_to_rules")
        proposals = proposals or [_rule_answer(state, target, settings)]
        rows = []
        for horizon in HORIZONS:
            scores = [alignment(*proposal[horizon], state, target) for proposal in proposals]
            note, places = proposals[int(np.argmax(scores))][horizon]
            rows.append([ids[row], horizon, note.text, note.writer, _first(target, places), max(scores)])
        return rows

    every = range(len(examples))
    if chat:
        calls = settings.teacher_offers * len(every)
        chat.announce("RRF teacher", calls, 2 * calls)
        written: Iterable[list] = chat.each(rows_of, every, "RRF teacher")
    else:
        written = tracked(map(rows_of, every), len(every), "RRF teacher")
    return pd.DataFrame([row for rows in written for row in rows], columns=SAMPLE_COLUMNS)


def alignment(note: Note, places: Places, state: AgentState, target: int) -> float:
    """Our S for Eq. 10 and 11: the note names the target's category and area, and the set ranks it high."""
    catalog = state.query.catalog
    named = sum(
        plain(word) in note.text for word in (catalog.categories[target], catalog.areas[target]) if word
    )
    return named + (1 / (places.tolist().index(target) + 1) if target in places else 0.0)


def _first(target: int, places: Places) -> Places:
    return np.append(target, places[places != target])[: max(len(places), 1)].astype(np.int32)


def _rule_answer(state: AgentState, target: int, settings: Comapoi) -> TeacherAnswer:
    """The sets hold the target and the places most like it."""
    query, catalog, pool = state.query, state.query.catalog, state.pool
    likeness = (catalog.category_codes[pool] == catalog.category_codes[target]) - 0.5 * np.log1p(
        distance_km(catalog.points[pool], catalog.points[target])
    )
    proposal: TeacherAnswer = {}
    for horizon, visits in zip(HORIZONS, (long_history(query), current_trajectory(query)), strict=True):
        familiar = np.log1p((visits.place[-300:, None] == pool).sum(axis=0))
        places = _first(
            target, pool[np.argsort(-(likeness + 2 * familiar), kind="stable")[: settings.set_size]]
        )
        proposal[horizon] = Note(ideal_note(query, target, horizon), "rules"), places
    return proposal


def chat_answers(state: AgentState, target: int, settings: Comapoi, chat: Chat) -> list[TeacherAnswer]:
    """The proposals that Eq. 10 and 11 choose among."""
    size, valid = settings.set_size, np.append(state.pool, target)
    proposals: list[TeacherAnswer] = []

    def checked(text: str, places: list[int]) -> tuple[Note, Places]:
        return Note(plain(text, 2000), "llm"), repaired(places, valid, state.pool, size, chat.tally)

    for attempt in range(1, settings.teacher_offers + 1):
        # The drafts differ only at their ends, so a server can reuse its reading of the rest.
        draft = f"This is draft {attempt}; make it differ from the others." * (attempt > 1)
        messages = conversation(ROLE, teacher_task(state, target, size) + draft)
        if answer := chat.json(
            messages, TeacherReply, 400 + 16 * size, size, state.query.user_id, valid.tolist()
        ):
            profile, pattern = (
                checked(answer.profile, answer.by_profile),
                checked(answer.pattern, answer.by_pattern),
            )
            proposals.append({"long_term": profile, "short_term": pattern})
    return proposals


def ideal_note(query: Query, target: int, horizon: Horizon) -> str:
    """The rules' note, worked back from the place that the user really went to next.

    Every count is true of the history. The answer decides which habit leads, and where the pattern points.
    """
    return _profile(query, target) if horizon == "long_term" else _pattern(query, target)


def _kind(query: Query, place: int) -> str:
    return plain(query.catalog.categories[place], 40) or "place"


def _profile(query: Query, target: int) -> str:
    visits, catalog = long_history(query), query.catalog
    kind, area = _kind(query, target), plain(catalog.areas[target], 40)
    alike = visits[catalog.category_codes[visits.place] == catalog.category_codes[target]]
    if len(alike):
        ((part, _),) = Counter(part_of_day(alike.local).tolist()).most_common(1)
        choice = "a place that they know" if target in visits.place else "a place that is new to them"
        lead = (
            f"The habit that counts now is {kind} ({counted(len(alike), 'visit')}), most often in the "
            f"{PARTS_OF_DAY[part]}. They favour {area}, and {choice}."
        )
    else:
        lead = f"They are open to a new kind of place, such as {kind} in {area}."
    kinds = Counter(catalog.categories[visits.place].tolist()).most_common(OTHER_HABITS + 1)
    others = [other for name, _ in kinds if (other := plain(name, 40) or "place") != kind][:OTHER_HABITS]
    return lead + (f" They also keep to {listing(others)}." if others else "")


def _pattern(query: Query, target: int) -> str:
    stops, catalog = current_trajectory(query).place[-LAST_STOPS:], query.catalog
    heading = f"{_kind(query, target)} in {plain(catalog.areas[target], 40)}"
    if not len(stops):
        return f"They start at {heading}."
    km = float(distance_km(catalog.points[stops[-1]], catalog.points[target]))
    route = ", then ".join(_kind(query, place) for place in stops)
    return f"They went to {route}. That leads to {heading}, {distance_word(km)}."
