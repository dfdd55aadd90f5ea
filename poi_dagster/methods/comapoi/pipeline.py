"""Method `comapoi`: Profiler, then Forecaster, then Predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.reasons import reason
from poi_dagster.checkins.recommender import Recommender, Scored
from poi_dagster.generative.showing import Section
from poi_dagster.methods.comapoi.agents import Agents
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Note
from poi_dagster.methods.comapoi.profiler import Profiler
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.settings import Comapoi as Settings
from poi_dagster.methods.comapoi.showing import agent_sections
from poi_dagster.methods.comapoi.wording import TITLES


@dataclass
class Comapoi(Recommender):
    settings: Settings
    retriever: Retriever
    profiler: Profiler
    agents: Agents
    is_slow = True

    def __post_init__(self) -> None:
        self.gives_log_probabilities = self.agents.gives_log_probabilities

    def needs_time(self, query: Query) -> bool:
        return self.agents.needs_time(query)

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

    def workings(self, query: Query) -> list[Section]:
        return list(agent_sections(self.briefs([query])[0], self.settings, self.agents, self.profiler.writer))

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
        return context | {"prediction": vars(self.explanation(brief, place))}

    def explanation(self, brief: Brief, place: int) -> Note:
        """Why the Predictor chose `place`. An adapter only scores, so the rules state the facts for it."""
        if own_words := self.agents.explain(brief):
            return Note(own_words, "llm")
        ranks = [
            f"rank {places.tolist().index(place) + 1} by {TITLES[horizon].lower()}"
            for horizon, places in brief.sets.items()
            if place in places
        ]
        standing = "; ".join(ranks or ["outside the candidate sets"]).capitalize()
        return Note(f"{standing}. {reason(brief.query, place)}", "rules")
