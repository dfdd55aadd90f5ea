"""Reverse-reasoning fine-tuning: each agent's samples, and the order in which the adapters are trained."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.checkins.timeline import Examples
from poi_dagster.checkins.words import within_budget
from poi_dagster.generative.packing import Packer
from poi_dagster.generative.samples import Sample
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.brief import HORIZONS, Brief, Note
from poi_dagster.methods.comapoi.pipeline import Comapoi
from poi_dagster.methods.comapoi.profiler import NOTE_TOKENS
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.teacher import taught_briefs

CHUNK = 256
EARLY_SHARE = 3
"""One train query in this many teaches the first two agents. The Predictor learns from their output on the rest."""
RUNNERS_UP = 4


class Tune(Protocol):
    def __call__(self, name: str, train: Iterable[Sample], validation: Iterable[Sample]) -> float:
        """Trains the adapter `name` and returns its validation loss."""


@dataclass(frozen=True)
class AgentSamples:
    """Only answers, and the Predictor's `teacher` inputs, ever come from `lessons`."""

    method: Comapoi
    prompts: AgentPrompts
    lessons: pd.DataFrame

    def profiler(self, examples: Examples) -> Iterator[Sample]:
        for brief, _ in self._walk(examples, self._taught_without_profiler):
            for horizon, note in brief.notes.items():
                yield Sample(self.prompts.profiler(brief.query, horizon), text=self._as_answer(note.text))

    def forecaster(self, examples: Examples, taught: bool = True) -> Iterator[Sample]:
        """One sample a query, for each horizon in turn."""
        ideal = self.lessons.set_index(["query_id", "horizon"])["places"]
        for row, (brief, target) in enumerate(
            self._walk(examples, lambda chunk: self.method.profiled(list(chunk)))
        ):
            horizon = HORIZONS[row % 2]
            answer = ideal[examples.ids[row], horizon][: 1 + RUNNERS_UP] if taught else [target]
            # It only ever picks from its pool, so a place outside it teaches nothing.
            if target in brief.pool:
                yield Sample(self.prompts.forecaster(brief, horizon), places=np.array(answer, np.int32))

    def predictor(self, examples: Examples, inputs: str) -> Iterator[Sample]:
        make = self.taught if inputs == "teacher" else lambda chunk: self.method.briefs(list(chunk))
        for brief, target in self._walk(examples, make):
            if target >= 0:
                yield Sample(self.prompts.predictor(brief), places=np.array([target], np.int32))

    def packed(self, samples: Iterable[Sample], teach_history: bool) -> Iterable[Sample]:
        prompts = self.prompts
        if prompts.settings.prompt != "prose":
            return samples
        return Packer(prompts.vocabulary, prompts.ids, prompts.settings.max_tokens).singly(
            samples, teach_history
        )

    def _as_answer(self, note: str) -> NDArray[np.int32]:
        """The note and the end-of-text token, cut to whole sentences if the Profiler could not write it all."""
        vocabulary, words = self.prompts.vocabulary, len(note.split())
        while (
            len(tokens := vocabulary.encode([f" {within_budget(note, words)}"])) >= NOTE_TOKENS and words > 1
        ):
            words -= 1
        return np.append(tokens[: NOTE_TOKENS - 1], vocabulary.end).astype(np.int32)

    def taught(self, examples: Examples) -> list[Brief]:
        return taught_briefs(self.method.profiled(list(examples)), examples.ids.tolist(), self.lessons)

    def _taught_without_profiler(self, examples: Examples) -> list[Brief]:
        return taught_briefs(
            rule_briefs(self.method.retriever, examples), examples.ids.tolist(), self.lessons
        )

    def _walk(
        self, examples: Examples, make: Callable[[Examples], list[Brief]]
    ) -> Iterator[tuple[Brief, int]]:
        for start in range(0, len(examples), CHUNK):
            chunk = examples.take(slice(start, start + CHUNK))
            yield from zip(make(chunk), chunk.targets.tolist(), strict=True)


def tune_agents(
    agent_samples: AgentSamples, train: Examples, validation: Examples, tune_on: Tune, roles: dict[str, str]
) -> dict[str, float]:
    """Trains the adapters in order, and returns their validation losses.

    `roles` says which adapter plays each agent. It is filled in as they are trained, because each
    agent learns from the label-blind output of those before it.
    """
    settings = agent_samples.method.settings
    writes, refines = settings.profiler == "adapter", settings.forecaster == "refine"
    first = (np.arange(len(train)) % EARLY_SHARE == 0) & (writes or refines)
    losses, earlier = {}, []

    def tune(name: str, train: Iterable[Sample], validation: Iterable[Sample]) -> float:
        return tune_on(name, agent_samples.packed(train, True), agent_samples.packed(validation, False))

    if writes:
        # No teacher may see a validation label, so the Profiler is checked on lessons that it did not learn.
        held = train.take(np.flatnonzero(~first)[: len(validation)])
        earlier.append(lambda: agent_samples.profiler(train.take(first)))
        losses["profiler"] = tune("profiler", earlier[-1](), agent_samples.profiler(held))
        roles["profiler"] = "profiler"
    if refines:
        earlier.append(lambda: agent_samples.forecaster(train.take(first)))
        losses["forecaster"] = tune(
            "forecaster", earlier[-1](), agent_samples.forecaster(validation, taught=False)
        )
        roles["forecaster"] = "forecaster"
    asked = ["agents", "teacher"] if settings.predictor_inputs == "auto" else [settings.predictor_inputs]
    checks, tried = list(agent_samples.predictor(validation, "agents")), {}
    for inputs in asked if refines else ["agents"]:
        samples = agent_samples.predictor(train.take(~first), inputs)
        if settings.one_adapter:
            samples = chain(*(again() for again in earlier), samples)
        tried[f"predictor_on_{inputs}"] = tune(f"predictor_on_{inputs}", samples, checks)
    best = min(tried, key=tried.__getitem__)
    roles.update(dict.fromkeys([*roles, "predictor"] if settings.one_adapter else ["predictor"], best))
    return losses | tried


def rule_briefs(retriever: Retriever, examples: Examples) -> list[Brief]:
    return [
        replace(retriever(query), notes={h: Note(wording.note_facts(query, h), "rules") for h in HORIZONS})
        for query in examples
    ]


def chat_records(
    examples: Examples, retriever: Retriever, lessons: pd.DataFrame, name: Callable[[int], str], history: int
) -> Iterator[dict[str, Any]]:
    """Every lesson as conversations in the layout that TRL reads."""
    for start in range(0, len(examples), CHUNK):
        chunk = examples.take(slice(start, start + CHUNK))
        blind = rule_briefs(retriever, chunk)
        for brief, ideal, target in zip(
            blind, taught_briefs(blind, chunk.ids.tolist(), lessons), chunk.targets, strict=True
        ):
            turns = [("predictor", wording.predictor_task(ideal, name, history), name(target))]
            for h in HORIZONS:
                turns.append(("profiler", wording.profiler_task(brief.query, h), ideal.notes[h].text))
                turns.append(
                    (
                        "forecaster",
                        wording.forecaster_task(brief, h, name),
                        " ".join(map(name, ideal.sets[h])),
                    )
                )
            for agent, task, answer in turns:
                messages = [
                    {"role": "user", "content": task.text()},
                    {"role": "assistant", "content": answer},
                ]
                yield {"agent": agent, "messages": messages}
