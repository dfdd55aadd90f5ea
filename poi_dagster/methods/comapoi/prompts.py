"""The adapters' prompts. A compact one carries the profile's facts as evidence on each candidate."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from poi_dagster.checkins.query import Query
from poi_dagster.features.pool import candidates
from poi_dagster.features.recipes import Recipe
from poi_dagster.generative import compact, prose
from poi_dagster.generative.samples import Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import Bucketer
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Horizon
from poi_dagster.methods.comapoi.profiler import NOTE_TOKENS
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.tools import current_trajectory
from poi_dagster.services.chat.replies import loops

_ONLY_GIVEN = Recipe(own=0, new=0)
_MEMBERSHIP = Bucketer("in_long_term", "in_short_term")


@dataclass(frozen=True)
class AgentPrompts:
    settings: Comapoi
    vocabulary: Vocabulary
    ids: SemanticIds
    note_tokens: ClassVar[int] = NOTE_TOKENS
    """How many tokens the Profiler may write."""

    def is_bad_note(self, text: str) -> bool:
        """Whether the rules' note should take the place of this one of the Profiler's."""
        return loops(text)

    def _evidence(self, *horizons: Horizon) -> compact.Evidence:
        shown = () if self.settings.profiler == "none" else horizons
        return compact.evidence_of(self.vocabulary.evidence.features(*shown))

    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        return self._prose(wording.profiler_task(query, horizon, self.settings.facts_named))

    def forecaster(self, brief: Brief, horizon: Horizon) -> Prompt:
        if self.settings.prompt == "prose":
            return self._prose(wording.forecaster_task(brief, horizon, self.ids.of, self.settings.detail))
        found = candidates(brief.query, _ONLY_GIVEN, brief.shuffled(brief.pool))
        evidence = self._evidence(horizon)
        question = compact.question_row(brief.query, self.ids, horizon)
        return compact.assembled(
            self.vocabulary, (evidence.rows(found, self.ids), found.places), (question, None)
        )

    def predictor(self, brief: Brief) -> Prompt:
        query, history = brief.query, self.settings.history
        if self.settings.prompt == "prose":
            # The trajectory comes first, as in the backbone's prompts, and before anything that knows all of it.
            start = len(query.history) - len(current_trajectory(query)[-history:])
            detail = self.settings.detail
            lines = prose.visit_lines(query, start, self.ids, detail)
            again = prose.latest(lines[-1:]) if brief.notes or brief.sets else []
            return prose.fitted(
                self.vocabulary,
                prose.INSTRUCTION,
                lines,
                wording.predictor_context(brief, self.ids.of, detail),
                [*again, prose.question(query, detail)],
                self.settings.max_tokens,
            )
        found = candidates(query, _ONLY_GIVEN, brief.shuffled(brief.merged))
        member = np.stack(
            [np.isin(found.places, brief.sets.get(horizon, [])) for horizon in HORIZONS], axis=1
        )
        evidence = self._evidence(*HORIZONS)
        return compact.assembled(
            self.vocabulary,
            (compact.visit_rows(query, history, self.ids), query.history.place[-history:]),
            (evidence.rows(found, self.ids, _MEMBERSHIP(member)), found.places),
            (compact.question_row(query, self.ids, "predict"), None),
        )

    def _prose(self, task: wording.Task) -> Prompt:
        return prose.fitted(self.vocabulary, task.head, [], task.body, [task.tail], self.settings.max_tokens)
