"""Method `comapoi`: Profiler, then Forecaster, then Predictor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.checkins.fusion_part import FROM_EACH_PART, Part, best_places, once_per_batch
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.reasons import reason
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.generative.recommender import is_untrained_for
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.showing import Section, place_name, prompt_section
from poi_dagster.methods.comapoi.agents import AdapterAgents, Agents, ChatAgents
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Note
from poi_dagster.methods.comapoi.profiler import Profiler
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.settings import Comapoi as Settings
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

    def profiled(self, queries: Sequence[Query]) -> list[Brief]:
        briefs = [self.retriever(query) for query in queries]
        if not self.settings.reads_notes:
            return briefs
        notes = {horizon: self.profiler.notes(queries, horizon) for horizon in HORIZONS}
        return [
            replace(brief, notes={h: notes[h][row] for h in HORIZONS}) for row, brief in enumerate(briefs)
        ]

    def briefs(self, queries: Sequence[Query]) -> list[Brief]:
        """All that the Predictor is given."""
        briefs, size = self.profiled(queries), self.settings.set_size
        if self.settings.forecaster == "none":
            return briefs
        if self.settings.forecaster == "no_refine":
            return [
                replace(brief, sets=dict.fromkeys(HORIZONS, brief.initial[: 2 * size])) for brief in briefs
            ]
        return [replace(b, sets=sets) for b, sets in zip(briefs, self.agents.forecast(briefs), strict=True)]

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return self.agents.predict(self.briefs(queries), k)

    @cached_property
    def parts(self) -> dict[str, Part]:
        """What it offers to `fused`: the Predictor's scores, and how many of the sets hold a place."""
        briefs = once_per_batch(self.briefs)
        predicted = once_per_batch(lambda queries: self.agents.predict(briefs(queries), FROM_EACH_PART))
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
                np.sum([np.zeros(len(pool)), *(np.isin(pool, one) for one in brief.sets.values())], axis=0)
                for brief, pool in zip(briefs(queries), pools, strict=True)
            ],
            self.needs_time,
        )
        return {"comapoi": predictor, "candidate_sets": membership}

    def workings(self, query: Query) -> Iterator[Section]:
        """What each agent read and wrote, for `poi explain`."""
        (brief,), catalog, writer = self.briefs([query]), query.catalog, self.profiler.writer
        adapters = self.agents.prompts if isinstance(self.agents, AdapterAgents) else None

        def shown(title: str, prompt: Prompt | Task) -> Section:
            if isinstance(prompt, Task):
                return title, prompt.text()
            assert adapters
            return prompt_section(title, prompt, adapters.vocabulary, adapters.ids, catalog)

        for horizon, note in brief.notes.items():
            title = f"Profiler's prompt for the {TITLES[horizon].lower()}"
            if adapters and writer == "adapter":
                yield shown(title, adapters.profiler(query, horizon))
            elif writer == "llm":
                yield shown(title, profiler_task(query, horizon))
            yield f"{TITLES[horizon]}, by {note.writer}", note.text
        yield (
            "Pool",
            f"{len(brief.initial)} initial candidates, and {len(brief.pool)} with the user's own places.",
        )
        for horizon, places in brief.sets.items():
            by = TITLES[horizon].lower()
            if self.settings.forecaster == "refine":
                asked = (
                    adapters.forecaster(brief, horizon)
                    if adapters
                    else forecaster_task(brief, horizon, by_number)
                )
                yield shown(f"Forecaster's prompt by {by}", asked)
            names = (f"{rank}. {place_name(catalog, place)}" for rank, place in enumerate(places.tolist(), 1))
            yield f"Candidates by {by}", "\n".join(names)
        history = self.settings.history
        asked = adapters.predictor(brief) if adapters else predictor_task(brief, by_number, history)
        yield shown("Predictor's prompt", asked)

    def context(self, query: Query, place: int) -> dict[str, Any]:
        """The notes and sets that the agents worked from, and why the Predictor chose `place`."""
        (brief,), catalog = self.briefs([query]), query.catalog
        context: dict[str, Any] = {
            TITLES[h].lower(): vars(self.profiler.notes([query], h)[0]) for h in HORIZONS
        }
        for horizon, places in brief.sets.items():
            context[f"candidates_by_{TITLES[horizon].lower()}"] = [
                f"{catalog.label(p)} ({catalog.shown_ids[p]})" for p in places
            ]
        return context | {"prediction": vars(self._explanation(brief, place))}

    def _explanation(self, brief: Brief, place: int) -> Note:
        """Why the Predictor chose `place`. An adapter only scores, so the rules state the facts for it."""
        if isinstance(self.agents, ChatAgents) and (own_words := self.agents.explain(brief)):
            return Note(own_words, "llm")
        ranks = [
            f"rank {places.tolist().index(place) + 1} by {TITLES[horizon].lower()}"
            for horizon, places in brief.sets.items()
            if place in places
        ]
        standing = "; ".join(ranks or ["outside the candidate sets"]).capitalize()
        return Note(f"{standing}. {reason(brief.query, place)}", "rules")


def in_batches(make: Callable[[Sequence[Query]], list[Brief]], queries: Sequence[Query]) -> Iterator[Brief]:
    for start in range(0, len(queries), Comapoi.batch_size):
        yield from make(queries[start : start + Comapoi.batch_size])
