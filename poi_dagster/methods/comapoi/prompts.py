"""The adapters' prompts. A compact one carries the profile's facts as evidence on each candidate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from poi_dagster.data.query import Query
from poi_dagster.lm import prose
from poi_dagster.lm.pointing import Listing, candidates
from poi_dagster.lm.prompts import Prompts
from poi_dagster.lm.samples import Prompt
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.profiler import NOTE_TOKENS
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Horizon
from poi_dagster.methods.comapoi.tools import current_trajectory
from poi_dagster.services.chat.replies import loops


class AgentPrompts(Prompts[Comapoi]):
    note_tokens: ClassVar[int] = NOTE_TOKENS
    """How many tokens the Profiler may write."""

    @staticmethod
    def is_bad_note(text: str) -> bool:
        """Whether the rules' note should take the place of this one of the Profiler's."""
        return loops(text)

    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        return self.as_prompt(wording.profiler_task(query, horizon))

    def forecaster(self, state: AgentState, horizon: Horizon) -> Prompt:
        return self.forecasters(state, [horizon])[0]

    def forecasters(self, state: AgentState, horizons: Sequence[Horizon] = HORIZONS) -> list[Prompt]:
        """A prompt for each horizon. Their candidates' features are worked out once."""
        if self.settings.prompt == "prose":
            return [self.forecaster_prose(state, horizon) for horizon in horizons]
        listing = Listing(state.query, 0, candidates=candidates(state.query, state.shuffled(state.pool)))
        return [
            self.written(
                replace(listing, evidence=self._evidence(h), text=wording.notes(state, h).strip(), task=h)
            )
            for h in horizons
        ]

    def predictor(self, state: AgentState) -> Prompt:
        if self.settings.prompt == "prose":
            return self.predictor_prose(state)
        found = candidates(state.query, state.shuffled(state.merged))
        listing = Listing(
            state.query,
            self.settings.history,
            offers_history=True,
            candidates=found,
            evidence=self._evidence(*HORIZONS),
            marks={f"in_{h}": (found.places[:, None] == state.sets.get(h, [])).any(axis=1) for h in HORIZONS},
            text=wording.notes(state, *HORIZONS).strip(),
            task="predict",
        )
        return self.written(listing)

    def forecaster_prose(self, state: AgentState, horizon: Horizon) -> Prompt:
        """Eq. 7 for the long term and Eq. 8 for the short: the pool, then the profile or the pattern."""
        return self.as_prompt(
            wording.forecaster_task(state, horizon, self.ids.of, self.question(state.query), for_adapter=True)
        )

    def predictor_prose(self, state: AgentState) -> Prompt:
        """Eq. 9. The trajectory comes first, as in the backbone's prompts, and before anything that knows all of it."""
        query = state.query
        start = len(query.history) - len(current_trajectory(query)[-self.settings.history :])
        lines = self.lines(query, start)
        again = prose.latest(lines[-1:]) if state.notes or state.sets else []
        return prose.fitted(
            self.vocabulary,
            prose.INSTRUCTION,
            lines,
            wording.predictor_context(state, self.ids.of, for_adapter=True),
            [*again, self.question(query)],
            self.settings.max_tokens,
        )

    def as_prompt(self, task: wording.Task) -> Prompt:
        return prose.fitted(self.vocabulary, task.head, [], task.body, [task.tail], self.settings.max_tokens)

    def _evidence(self, *horizons: Horizon) -> tuple[Horizon, ...]:
        """A compact prompt reads no notes, so there these facts are what the Profiler gives."""
        return () if self.settings.profiler == "none" and self.settings.prompt == "compact" else horizons
