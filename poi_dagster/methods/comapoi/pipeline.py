"""Method `comapoi`: Profiler, then Forecaster, then Predictor (CoMaPOI's section 4.1)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.data.fusion_part import FROM_EACH_PART, Part, best_places, once_per_batch
from poi_dagster.data.query import Query
from poi_dagster.data.reasons import reason
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.lm.recommender import is_untrained_for
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.showing import Section, place_name, prompt_section
from poi_dagster.methods.comapoi.agents import AdapterAgents, Agents, ChatAgents
from poi_dagster.methods.comapoi.profiler import Profiler
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.settings import Comapoi as Settings
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Note
from poi_dagster.methods.comapoi.wording import (
    TITLES,
    Task,
    by_number,
    forecaster_task,
    predictor_task,
    profiler_task,
)


@dataclass
class Comapoi(Recommender):
    settings: Settings
    retriever: Retriever
    profiler: Profiler
    agents: Agents
    is_slow = True

    def __post_init__(self) -> None:
        self.gives_log_probabilities = isinstance(self.agents, AdapterAgents)

    def needs_time(self, query: Query) -> bool:
        return isinstance(self.agents, AdapterAgents) and is_untrained_for(
            query, self.agents.trained_without_time
        )

    def profiled(self, queries: Sequence[Query]) -> list[AgentState]:
        states = [self.retriever(query) for query in queries]
        if not self.settings.reads_notes:
            return states
        notes = {horizon: self.profiler.notes(queries, horizon) for horizon in HORIZONS}
        return [
            replace(state, notes={h: notes[h][row] for h in HORIZONS}) for row, state in enumerate(states)
        ]

    def states(self, queries: Sequence[Query]) -> list[AgentState]:
        """All that the Predictor is given."""
        states, size = self.profiled(queries), self.settings.set_size
        if self.settings.forecaster == "none":
            return states
        if self.settings.forecaster == "no_refine":
            return [
                replace(state, sets=dict.fromkeys(HORIZONS, state.initial[: 2 * size])) for state in states
            ]
        return [replace(b, sets=sets) for b, sets in zip(states, self.agents.forecast(states), strict=True)]

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return self.agents.predict(self.states(queries), k)

    @cached_property
    def parts(self) -> dict[str, Part]:
        """What it offers to `fused`: the Predictor's scores, and how many of the sets hold a place."""
        states = once_per_batch(self.states)
        predicted = once_per_batch(lambda queries: self.agents.predict(states(queries), FROM_EACH_PART))
        predictor = Part(
            lambda queries: best_places(queries, predicted(queries)),
            lambda queries, pools: [
                pd.Series(scores, places).reindex(pool).to_numpy(float)
                for (places, scores), pool in zip(predicted(queries), pools, strict=True)
            ],
            self.needs_time,
        )
        membership = Part(
            lambda queries: [np.empty(0, np.int32) for _ in queries],
            lambda queries, pools: [
                np.sum([np.zeros(len(pool)), *(np.isin(pool, one) for one in state.sets.values())], axis=0)
                for state, pool in zip(states(queries), pools, strict=True)
            ],
            self.needs_time,
        )
        return {"comapoi": predictor, "candidate_sets": membership}

    def workings(self, query: Query) -> Iterator[Section]:
        """What each agent read and wrote, for `poi explain`."""
        (state,), catalog, writer = self.states([query]), query.catalog, self.profiler.writer
        adapters = self.agents.prompts if isinstance(self.agents, AdapterAgents) else None

        def shown(title: str, prompt: Prompt | Task) -> Section:
            if isinstance(prompt, Task):
                return title, prompt.text()
            assert adapters
            return prompt_section(title, prompt, adapters.vocabulary, adapters.ids, catalog)

        for horizon, note in state.notes.items():
            title = f"Profiler's prompt for the {TITLES[horizon].lower()}"
            if adapters and writer == "adapter":
                yield shown(title, adapters.profiler(query, horizon))
            elif note.transcript:
                yield f"Profiler's transcript for the {TITLES[horizon].lower()}", note.transcript
            elif writer == "llm":
                yield shown(title, profiler_task(query, horizon))
            yield f"{TITLES[horizon]}, by {note.writer}", note.text
        yield (
            "Pool",
            f"{len(state.initial)} initial candidates, and {len(state.pool)} with the user's own places.",
        )
        for horizon, places in state.sets.items():
            by = TITLES[horizon].lower()
            if self.settings.forecaster == "refine":
                asked = (
                    adapters.forecaster(state, horizon)
                    if adapters
                    else forecaster_task(state, horizon, by_number)
                )
                yield shown(f"Forecaster's prompt by {by}", asked)
            names = (f"{rank}. {place_name(catalog, place)}" for rank, place in enumerate(places.tolist(), 1))
            yield f"Candidates by {by}", "\n".join(names)
        history = self.settings.history
        asked = adapters.predictor(state) if adapters else predictor_task(state, by_number, history)
        yield shown("Predictor's prompt", asked)

    def context(self, query: Query, place: int) -> dict[str, Any]:
        """The notes and sets that the agents worked from, and why the Predictor chose `place`."""
        (state,), catalog = self.states([query]), query.catalog
        context: dict[str, Any] = {
            TITLES[h].lower(): _as_context(self.profiler.notes([query], h)[0]) for h in HORIZONS
        }
        for horizon, places in state.sets.items():
            context[f"candidates_by_{TITLES[horizon].lower()}"] = [
                f"{catalog.label(p)} ({catalog.shown_ids[p]})" for p in places
            ]
        return context | {"prediction": _as_context(self._explanation(state, place))}

    def _explanation(self, state: AgentState, place: int) -> Note:
        """Why the Predictor chose `place`. An adapter only scores, so the rules state the facts for it."""
        if isinstance(self.agents, ChatAgents) and (own_words := self.agents.explain(state)):
            return Note(own_words, "llm")
        ranks = [
            f"rank {places.tolist().index(place) + 1} by {TITLES[horizon].lower()}"
            for horizon, places in state.sets.items()
            if place in places
        ]
        standing = "; ".join(ranks or ["outside the candidate sets"]).capitalize()
        return Note(f"{standing}. {reason(state.query, place)}", "rules")


def _as_context(note: Note) -> dict[str, str]:
    return {"text": note.text, "writer": note.writer}


def in_batches(
    make: Callable[[Sequence[Query]], list[AgentState]], queries: Sequence[Query]
) -> Iterator[AgentState]:
    for start in range(0, len(queries), Comapoi.batch_size):
        yield from make(queries[start : start + Comapoi.batch_size])
