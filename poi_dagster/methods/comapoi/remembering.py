"""Keeps what a prose adapter works out, so that a killed run resumes and no stage repeats an earlier one's work."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Scored
from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Progress
from poi_dagster.generative.recommender import SHORTLIST
from poi_dagster.generative.samples import Prompt
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Horizon, Places

AT_A_TIME = 64


class RememberingAgents(AdapterAgents):
    """An answer is found by its prompt's tokens, so it is reused only where the model would read the same."""

    def __init__(self, agents: AdapterAgents, cache: DiskCache, version: str) -> None:
        """`version` tells one set of adapters from another."""
        super().__init__(agents.prompts, agents.decoder_of, agents.trained_without_time)
        self._agents, self._cache, self._version = agents, cache, version

    def write(self, queries: Sequence[Query], horizon: Horizon) -> list[str | None]:
        def write(rows: list[int]) -> list[str]:
            return [text or "" for text in self._agents.write([queries[row] for row in rows], horizon)]

        requests = [_content(self.prompts.profiler(query, horizon)) for query in queries]
        return [text or None for text in self._answers("Profiler", queries, requests, write)]

    def forecast(self, briefs: Sequence[Brief]) -> list[dict[Horizon, Places]]:
        def forecast(rows: list[int]) -> list[list[list[int]]]:
            found = self._agents.forecast([briefs[row] for row in rows])
            return [[sets[horizon].tolist() for horizon in HORIZONS] for sets in found]

        size = self.prompts.settings.set_size
        requests = [
            [size, brief.pool.tolist(), *map(_content, self.prompts.forecasters(brief))] for brief in briefs
        ]
        return [
            {horizon: np.array(places, np.int32) for horizon, places in zip(HORIZONS, sets, strict=True)}
            for sets in self._answers("Forecaster", [brief.query for brief in briefs], requests, forecast)
        ]

    def predict(self, briefs: Sequence[Brief], k: int) -> list[Scored]:
        def predict(rows: list[int]) -> list[list[Any]]:
            found = self._agents.predict([briefs[row] for row in rows], k)
            return [[places.tolist(), scores.tolist()] for places, scores in found]

        queries = [brief.query for brief in briefs]
        requests = [
            [
                k,
                _content(self.prompts.predictor(brief)),
                brief.query.shortlist(SHORTLIST).tolist() if brief.query.filter.narrows else None,
            ]
            for brief in briefs
        ]
        return [
            (np.array(places, np.int32), np.array(scores, np.float64))
            for places, scores in self._answers("Predictor", queries, requests, predict)
        ]

    def _answers(
        self,
        agent: str,
        queries: Sequence[Query],
        requests: list[Any],
        work: Callable[[list[int]], list[Any]],
    ) -> list[Any]:
        """`work` is given the rows that have no answer yet, a batch at a time."""
        keys = [[self._version, agent, request] for request in requests]
        answers = [self._cache.get(key, query.user_id) for key, query in zip(keys, queries, strict=True)]
        missing, progress = [row for row, answer in enumerate(answers) if answer is None], Progress(agent)
        for start in range(0, len(missing), AT_A_TIME):
            progress.update(start, len(missing))
            rows = missing[start : start + AT_A_TIME]
            for row, answer in zip(rows, work(rows), strict=True):
                answers[row] = answer
                self._cache.put(keys[row], answer, queries[row].user_id)
        return answers


def _content(prompt: Prompt) -> list[Any]:
    return [prompt.tokens.tolist(), prompt.listed.tolist()]
