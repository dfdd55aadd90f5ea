"""The adapters' prompts. A compact one carries the profile's facts as evidence on each candidate."""

from dataclasses import dataclass

import numpy as np

from poi_dagster.checkins.query import Query
from poi_dagster.comapoi import wording
from poi_dagster.comapoi.brief import HORIZONS, Brief, Horizon
from poi_dagster.generative import compact, prose
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import Bucketer
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.ranking.features import candidates
from poi_dagster.settings.methods import Comapoi

FACTS: dict[Horizon, tuple[str, ...]] = {
    "long_term": (
        *("visits_sum", "recent_200_share", "hour_day_type_share", "weekday_hour_share", "category_visits"),
        *("km_favourite", "km_own", "peers", "crowd_visitors"),
    ),
    "short_term": (
        *("recent_12_share", "recent_50_share", "after_share", "after_recent_share", "soon_after_share"),
        *("same_context_share", "hour_recent_share", "since_visit", "places_since", "today_sum", "km_last"),
        *("trips_alike", "crowd_month"),
    ),
}
_EVIDENCE = {horizon: compact.Evidence(names) for horizon, names in FACTS.items()}
_ALL_EVIDENCE, _NO_EVIDENCE = compact.Evidence(FACTS["long_term"] + FACTS["short_term"]), compact.Evidence(())
_MEMBERSHIP = Bucketer("in_long_term", "in_short_term")


@dataclass(frozen=True)
class AgentPrompts:
    settings: Comapoi
    vocabulary: Vocabulary
    ids: SemanticIds

    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        return self._prose(wording.profiler_task(query, horizon))

    def forecaster(self, brief: Brief, horizon: Horizon) -> Prompt:
        if self.settings.prompt == "prose":
            return self._prose(wording.forecaster_task(brief, horizon, self.ids.of))
        found = candidates(brief.query, 0, 0, brief.shuffled(brief.pool))
        evidence = _NO_EVIDENCE if self.settings.profiler == "none" else _EVIDENCE[horizon]
        question = compact.question_row(brief.query, self.ids, horizon)
        return compact.assembled(
            self.vocabulary, (evidence.rows(found, self.ids), found.places), (question, None)
        )

    def predictor(self, brief: Brief) -> Prompt:
        query, history = brief.query, self.settings.history
        if self.settings.prompt == "prose":
            return self._prose(wording.predictor_task(brief, self.ids.of, history))
        found = candidates(query, 0, 0, brief.shuffled(brief.merged))
        member = np.stack(
            [np.isin(found.places, brief.sets.get(horizon, [])) for horizon in HORIZONS], axis=1
        )
        evidence = _NO_EVIDENCE if self.settings.profiler == "none" else _ALL_EVIDENCE
        return compact.assembled(
            self.vocabulary,
            (compact.visit_rows(query, history, self.ids), query.history.place[-history:]),
            (evidence.rows(found, self.ids, _MEMBERSHIP(member)), found.places),
            (compact.question_row(query, self.ids, "predict"), None),
        )

    def _prose(self, task: wording.Task) -> Prompt:
        return prose.fitted(self.vocabulary, task.head, task.lines, task.tail, self.settings.max_tokens)
