"""The Forecaster (CoMaPOI's Eq. 7 and 8) and the Predictor (Eq. 9), on tuned adapters or on a chat model."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import BaseModel

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Progress, Tally
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Scored
from poi_dagster.lm.recommender import SHORTLIST, search
from poi_dagster.lm.samples import Prompt
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Horizon, Places
from poi_dagster.services.chat.model import Chat
from poi_dagster.services.chat.request import at_most, conversation

if TYPE_CHECKING:
    from poi_dagster.lm.decoding import Decoder

CHAT_RANKS, AT_A_TIME = 20, 64


@dataclass(frozen=True)
class AdapterAgents:
    prompts: AgentPrompts
    decoder_of: Callable[[str], "Decoder"]
    trained_without_time: bool
    cache: DiskCache | None = None
    """Keeps the answers, so that a killed run resumes and no stage repeats an earlier one's work."""
    version: str = ""
    """Tells one set of adapters from another."""
    ranks: int = 1
    """How many devices decode."""

    @property
    def at_a_time(self) -> int:
        """Answers are kept after this many, which must be enough to fill every device."""
        return AT_A_TIME * self.ranks

    def write(self, queries: Sequence[Query], horizon: Horizon) -> list[str]:
        prompts, is_bad = (
            [self.prompts.profiler(query, horizon) for query in queries],
            self.prompts.is_bad_note,
        )

        def write(rows: list[int]) -> list[str]:
            asked = [prompts[row] for row in rows]
            texts = self.decoder_of("profiler").write(asked, self.prompts.note_tokens, is_bad)
            return ["" if is_bad(text) else text for text in texts]

        return self._answers("Profiler", queries, map(_content, prompts), write)

    def forecast(self, states: Sequence[AgentState]) -> list[dict[Horizon, Places]]:
        """Both horizons go to the decoder together, so that it reads their shared candidates once."""
        prompts, size = list(map(self.prompts.forecasters, states)), self.prompts.settings.set_size

        def forecast(rows: list[int]) -> list[list[list[int]]]:
            pools = [states[row].pool for row in rows for _ in HORIZONS]
            scores = iter(
                self.decoder_of("forecaster").score([p for row in rows for p in prompts[row]], pools)
            )
            sets = (pool[np.argsort(-next(scores), kind="stable")[:size]].tolist() for pool in pools)
            return [[next(sets) for _ in HORIZONS] for _ in rows]

        requests = ([size, b.pool.tolist(), *map(_content, p)] for b, p in zip(states, prompts, strict=True))
        return [
            {horizon: np.array(places, np.int32) for horizon, places in zip(HORIZONS, sets, strict=True)}
            for sets in self._answers("Forecaster", [state.query for state in states], requests, forecast)
        ]

    def predict(self, states: Sequence[AgentState], k: int) -> list[Scored]:
        queries, prompts = [state.query for state in states], list(map(self.prompts.predictor, states))
        beams = self.prompts.settings.beams

        def predict(rows: list[int]) -> list[list[Any]]:
            asked = [queries[row] for row in rows], [prompts[row] for row in rows]
            found = search(self.decoder_of("predictor"), *asked, k, beams)
            return [[places.tolist(), scores.tolist()] for places, scores in found]

        requests = (
            [
                k,
                beams,
                _content(prompt),
                query.shortlist(SHORTLIST).tolist() if query.filter.narrows else None,
            ]
            for query, prompt in zip(queries, prompts, strict=True)
        )
        answers = self._answers("Predictor", queries, requests, predict)
        return [(np.array(places, np.int32), np.array(scores, np.float64)) for places, scores in answers]

    def _answers(
        self, agent: str, queries: Sequence[Query], requests: Iterable[Any], work: Callable[[list[int]], list]
    ) -> list[Any]:
        """`work` is given the rows that have no answer yet, a batch at a time.

        A request has its prompt's tokens, so an answer is reused only where the model would read the same.
        """
        if self.cache is None:
            return work(list(range(len(queries))))
        keys = [[self.version, agent, request] for request in requests]
        answers = [self.cache.get(key, query.user_id) for key, query in zip(keys, queries, strict=True)]
        missing, progress = [row for row, answer in enumerate(answers) if answer is None], Progress(agent)
        for start in range(0, len(missing), self.at_a_time):
            progress.update(start, len(missing))
            rows = missing[start : start + self.at_a_time]
            for row, answer in zip(rows, work(rows), strict=True):
                answers[row] = answer
                self.cache.put(keys[row], answer, queries[row].user_id)
        return answers


def _content(prompt: Prompt) -> list[Any]:
    return [prompt.tokens.tolist(), prompt.listed.tolist()]


class Picks(BaseModel):
    places: list[int]


class Prediction(BaseModel):
    places: list[int]
    reason: Annotated[str, at_most(240)]


@dataclass(frozen=True)
class ChatAgents:
    """The paper's agents without RRF (section 5.4)."""

    settings: Comapoi
    chat: Chat

    def forecast(self, states: Sequence[AgentState]) -> list[dict[Horizon, Places]]:
        size = self.settings.set_size
        rule = f'Answer in JSON: {{"places": [the numbers of {size} different candidates, likeliest first]}}.'

        def pick(state: AgentState, horizon: Horizon) -> Places:
            task = wording.forecaster_task(state, horizon, wording.by_number).text()
            user_id, pool = state.query.user_id, state.pool.tolist()
            answer = self.chat.json(conversation(rule, task), Picks, 8 * size + 40, size, user_id, pool)
            self.chat.tally.add("sets_left_to_rules", answer is None)
            spare = by_visits(state.query, state.pool)
            return repaired(answer.places if answer else [], state.pool, spare, size, self.chat.tally)

        return self.chat.each(lambda state: {h: pick(state, h) for h in HORIZONS}, states, "Forecaster")

    def predict(self, states: Sequence[AgentState], k: int) -> list[Scored]:
        def rank(state: AgentState) -> Scored:
            answer, query = self._prediction(state), state.query
            self.chat.tally.add("rankings_left_to_rules", answer is None)
            valid = np.union1d(np.arange(query.catalog.fitted_count), query.history.place)
            spare = by_visits(query, state.merged if state.sets else state.pool)
            places = repaired(answer.places if answer else [], valid, spare, CHAT_RANKS, self.chat.tally)
            return places, -np.log(np.arange(1.0, len(places) + 1))

        return self.chat.each(rank, states, "Predictor")

    def explain(self, state: AgentState) -> str | None:
        """The Predictor's own words."""
        answer = self._prediction(state)
        return answer.reason if answer else None

    def _prediction(self, state: AgentState) -> Prediction | None:
        rule = (
            f'Answer in JSON: {{"places": [the numbers of {CHAT_RANKS} different places, likeliest first], '
            '"reason": "one sentence on your first choice"}.'
        )
        task = wording.predictor_task(state, wording.by_number, self.settings.history).text()
        return self.chat.json(
            conversation(rule, task), Prediction, 8 * CHAT_RANKS + 120, CHAT_RANKS, state.query.user_id
        )


Agents = AdapterAgents | ChatAgents


def by_visits(query: Query, places: Places) -> Places:
    counts = Counter(query.history.place.tolist())
    return places[np.argsort([-counts[place] for place in places.tolist()], kind="stable")]


def repaired(answer: list[int], valid: Places, spare: Places, size: int, tally: Tally) -> Places:
    """A chat model's list without invented or repeated ids, filled up from `spare`. Every repair is counted."""
    allowed = set(valid.tolist())
    real = [place for place in answer if place in allowed]
    distinct = list(dict.fromkeys(real))[:size]
    filling = [place for place in spare.tolist() if place not in distinct][: size - len(distinct)]
    tally.add("ids_invented", len(answer) - len(real))
    tally.add("ids_repeated", len(real) - len(set(real)))
    tally.add("ids_missing", len(filling))
    return np.array(distinct + filling, np.int32)
