"""The Forecaster and the Predictor, on tuned adapters or on a chat model."""

from collections.abc import Callable, Sequence
from typing import Annotated, Protocol

import numpy as np
from pydantic import BaseModel

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Scored
from poi_dagster.common.progress import Tally
from poi_dagster.generative.decoding import Decoder
from poi_dagster.generative.recommender import is_untrained_for, search
from poi_dagster.methods.baselines.counting import tally as visit_counts
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Horizon, Places
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.services.chat.model import Chat, at_most, conversation

CHAT_RANKS = 20


class Agents(Protocol):
    gives_log_probabilities: bool

    def needs_time(self, query: Query) -> bool: ...
    def forecast(self, briefs: Sequence[Brief]) -> list[dict[Horizon, Places]]: ...
    def predict(self, briefs: Sequence[Brief], k: int) -> list[Scored]: ...
    def explain(self, brief: Brief) -> str | None:
        """The Predictor's own words, if it has any."""


class AdapterAgents:
    gives_log_probabilities = True

    def __init__(
        self, prompts: AgentPrompts, decoder_of: Callable[[str], Decoder], trained_without_time: bool
    ) -> None:
        self.prompts, self.decoder_of, self.trained_without_time = prompts, decoder_of, trained_without_time

    def needs_time(self, query: Query) -> bool:
        return is_untrained_for(query, self.trained_without_time)

    def write(self, queries: Sequence[Query], horizon: Horizon) -> list[str | None]:
        prompts = [self.prompts.profiler(query, horizon) for query in queries]
        texts = self.decoder_of("profiler").write(prompts, self.prompts.note_tokens, self.prompts.is_bad_note)
        return [None if self.prompts.is_bad_note(text) else text for text in texts]

    def forecast(self, briefs: Sequence[Brief]) -> list[dict[Horizon, Places]]:
        """Both horizons go to the decoder together, so that it reads their shared candidates once."""
        prompts = [prompt for brief in briefs for prompt in self.prompts.forecasters(brief)]
        pools, size = [brief.pool for brief in briefs for _ in HORIZONS], self.prompts.settings.set_size
        scores = iter(self.decoder_of("forecaster").score(prompts, pools))
        return [
            {h: brief.pool[np.argsort(-next(scores), kind="stable")[:size]] for h in HORIZONS}
            for brief in briefs
        ]

    def predict(self, briefs: Sequence[Brief], k: int) -> list[Scored]:
        prompts = [self.prompts.predictor(brief) for brief in briefs]
        return search(
            self.decoder_of("predictor"),
            [brief.query for brief in briefs],
            prompts,
            k,
            self.prompts.settings.beams,
        )

    def explain(self, brief: Brief) -> None:
        return None


class Picks(BaseModel):
    places: list[int]


class Prediction(BaseModel):
    places: list[int]
    reason: Annotated[str, at_most(240)]


class ChatAgents:
    gives_log_probabilities = False

    def __init__(self, settings: Comapoi, chat: Chat) -> None:
        self.settings, self.chat = settings, chat

    def needs_time(self, query: Query) -> bool:
        return False

    def forecast(self, briefs: Sequence[Brief]) -> list[dict[Horizon, Places]]:
        size = self.settings.set_size
        rule = f'Answer in JSON: {{"places": [the numbers of {size} different candidates, likeliest first]}}.'

        def pick(brief: Brief, horizon: Horizon) -> Places:
            task = wording.forecaster_task(brief, horizon, wording.by_number).text()
            answer = self.chat.json(conversation(rule, task), Picks, 8 * size + 40, size, brief.query.user_id)
            self.chat.tally.add("sets_left_to_rules", answer is None)
            spare = by_visits(brief.query, brief.pool)
            return repaired(answer.places if answer else [], brief.pool, spare, size, self.chat.tally)

        return self.chat.each(lambda brief: {h: pick(brief, h) for h in HORIZONS}, briefs, "Forecaster")

    def predict(self, briefs: Sequence[Brief], k: int) -> list[Scored]:
        def rank(brief: Brief) -> Scored:
            answer, query = self._prediction(brief), brief.query
            self.chat.tally.add("rankings_left_to_rules", answer is None)
            valid = np.union1d(np.arange(query.catalog.fitted_count), query.history.place)
            spare = by_visits(query, brief.merged if brief.sets else brief.pool)
            places = repaired(answer.places if answer else [], valid, spare, CHAT_RANKS, self.chat.tally)
            return places, -np.log(np.arange(1.0, len(places) + 1))

        return self.chat.each(rank, briefs, "Predictor")

    def explain(self, brief: Brief) -> str | None:
        answer = self._prediction(brief)
        return answer.reason if answer else None

    def _prediction(self, brief: Brief) -> Prediction | None:
        rule = (
            f'Answer in JSON: {{"places": [the numbers of {CHAT_RANKS} different places, likeliest first], '
            '"reason": "one sentence on your first choice"}.'
        )
        task = wording.predictor_task(brief, wording.by_number, self.settings.history).text()
        return self.chat.json(
            conversation(rule, task), Prediction, 8 * CHAT_RANKS + 120, CHAT_RANKS, brief.query.user_id
        )


def by_visits(query: Query, places: Places) -> Places:
    counts = dict(zip(*visit_counts(query.history.place), strict=True))
    return places[np.argsort([-counts.get(place, 0) for place in places], kind="stable")]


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
