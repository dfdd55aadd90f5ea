"""The adapters' prompts. A compact one carries the profile's facts as evidence on each candidate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from poi_dagster.checkins.query import Query
from poi_dagster.generative import prose
from poi_dagster.generative.pointing import Listing, candidates
from poi_dagster.generative.prompts import Prompts
from poi_dagster.generative.samples import Prompt
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Horizon
from poi_dagster.methods.comapoi.profiler import NOTE_TOKENS
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.methods.comapoi.tools import current_trajectory
from poi_dagster.services.chat.replies import loops


class AgentPrompts(Prompts[Comapoi]):
    note_tokens: ClassVar[int] = NOTE_TOKENS
    """How many tokens the Profiler may write."""

    def is_bad_note(self, text: str) -> bool:
        """Whether the rules' note should take the place of this one of the Profiler's."""
        return loops(text)

    def profiler(self, query: Query, horizon: Horizon) -> Prompt:
        return self.as_prompt(wording.profiler_task(query, horizon))

    def forecaster(self, brief: Brief, horizon: Horizon) -> Prompt:
        return self.forecasters(brief, [horizon])[0]

    def forecasters(self, brief: Brief, horizons: Sequence[Horizon] = HORIZONS) -> list[Prompt]:
        """A prompt for each horizon. Their candidates' features are worked out once."""
        if self.settings.prompt == "prose":
            return [self.forecaster_prose(brief, horizon) for horizon in horizons]
        listing = Listing(brief.query, 0, candidates=candidates(brief.query, brief.shuffled(brief.pool)))
        return [
            self.written(
                replace(listing, evidence=self._evidence(h), text=wording.notes(brief, h).strip(), task=h)
            )
            for h in horizons
        ]

    def predictor(self, brief: Brief) -> Prompt:
        if self.settings.prompt == "prose":
            return self.predictor_prose(brief)
        found = candidates(brief.query, brief.shuffled(brief.merged))
        listing = Listing(
            brief.query,
            self.settings.history,
            offers_history=True,
            candidates=found,
            evidence=self._evidence(*HORIZONS),
            marks={f"in_{h}": (found.places[:, None] == brief.sets.get(h, [])).any(axis=1) for h in HORIZONS},
            text=wording.notes(brief, *HORIZONS).strip(),
            task="predict",
        )
        return self.written(listing)

    def forecaster_prose(self, brief: Brief, horizon: Horizon) -> Prompt:
        return self.as_prompt(wording.forecaster_task(brief, horizon, self.ids.of, for_adapter=True))

    def predictor_prose(self, brief: Brief) -> Prompt:
        """The trajectory comes first, as in the backbone's prompts, and before anything that knows all of it."""
        query = brief.query
        start = len(query.history) - len(current_trajectory(query)[-self.settings.history :])
        lines = prose.visit_lines(query, start, self.ids)
        again = prose.latest(lines[-1:]) if brief.notes or brief.sets else []
        return prose.fitted(
            self.vocabulary,
            prose.INSTRUCTION,
            lines,
            wording.predictor_context(brief, self.ids.of, for_adapter=True),
            [*again, prose.question(query)],
            self.settings.max_tokens,
        )

    def as_prompt(self, task: wording.Task) -> Prompt:
        return prose.fitted(self.vocabulary, task.head, [], task.body, [task.tail], self.settings.max_tokens)

    def _evidence(self, *horizons: Horizon) -> tuple[Horizon, ...]:
        """A compact prompt reads no notes, so there these facts are what the Profiler gives."""
        return () if self.settings.profiler == "none" and self.settings.prompt == "compact" else horizons
