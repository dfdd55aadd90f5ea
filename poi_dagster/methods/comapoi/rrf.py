"""Reverse-reasoning fine-tuning (section 4.2, Eq. 12): each agent's samples, and the order of training."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, cycle
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.timeline import Examples
from poi_dagster.data.words import within_budget
from poi_dagster.lm.packing import Packer
from poi_dagster.lm.samples import Sample
from poi_dagster.methods.comapoi import wording
from poi_dagster.methods.comapoi.pipeline import Comapoi, in_batches
from poi_dagster.methods.comapoi.profiler import NOTE_TOKENS
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Note
from poi_dagster.methods.comapoi.teacher import TeacherAnswer

EARLY_SHARE = 3
"""One train query in this many teaches the first two agents. The Predictor learns from their output on the rest."""
RUNNERS_UP = 4
Tune = Callable[[str, Iterable[Sample], Iterable[Sample]], float]
"""Trains the adapter of this name on train and validation samples, and returns its validation loss."""


class AgentSamples:
    """Only answers, and the Predictor's `teacher` inputs, ever come from `rrf_samples`."""

    def __init__(self, method: Comapoi, prompts: AgentPrompts, rrf_samples: pd.DataFrame) -> None:
        self.method, self.prompts, self.rrf_samples = method, prompts, _by_query(rrf_samples)

    def profiler(self, examples: Examples) -> Iterator[Sample]:
        for query, query_id in zip(examples, examples.ids, strict=True):
            for horizon, (note, _) in self.rrf_samples[query_id].items():
                yield Sample(self.prompts.profiler(query, horizon), text=self._as_answer(note.text))

    def forecaster(self, examples: Examples, taught: bool = True) -> Iterator[Sample]:
        """One sample a query, for each horizon in turn."""
        states = in_batches(self.method.profiled, examples)
        for state, query_id, target, horizon in zip(states, examples.ids, examples.targets, cycle(HORIZONS)):
            answer = self.rrf_samples[query_id][horizon][1][: 1 + RUNNERS_UP] if taught else [target]
            # It only ever picks from its pool, so a place outside it teaches nothing.
            if target in state.pool:
                yield Sample(self.prompts.forecaster(state, horizon), places=np.array(answer, np.int32))

    def predictor(self, examples: Examples, inputs: str) -> Iterator[Sample]:
        states = in_batches(self.method.profiled if inputs == "teacher" else self.method.states, examples)
        for state, query_id, target in zip(states, examples.ids, examples.targets, strict=True):
            if target >= 0:
                given = _taught(state, self.rrf_samples[query_id]) if inputs == "teacher" else state
                yield Sample(self.prompts.predictor(given), places=np.array([target], np.int32))

    def _as_answer(self, note: str) -> NDArray[np.int32]:
        """The note and the end-of-text token, cut to whole sentences if the Profiler could not write it all."""
        vocabulary, words = self.prompts.vocabulary, len(note.split())
        while (
            len(tokens := vocabulary.encode([f" {within_budget(note, words)}"])) >= NOTE_TOKENS and words > 1
        ):
            words -= 1
        return np.append(tokens[: NOTE_TOKENS - 1], vocabulary.end).astype(np.int32)


def tune_agents(
    agent_samples: AgentSamples, train: Examples, validation: Examples, tune_on: Tune, roles: dict[str, str]
) -> dict[str, float]:
    """Trains the adapters in order, and returns their validation losses.

    `roles` says which adapter plays each agent. It is filled in as they are trained, because each
    agent learns from the label-blind output of those before it.
    """
    settings, prompts = agent_samples.method.settings, agent_samples.prompts
    writes, refines = settings.profiler == "adapter", settings.forecaster == "refine"
    first = (np.arange(len(train)) % EARLY_SHARE == 0) & (writes or refines)
    losses, earlier = {}, []

    def tune(name: str, train: Iterable[Sample], validation: Iterable[Sample]) -> float:
        if settings.prompt == "prose":
            pack = Packer(prompts.vocabulary, prompts.ids, settings).singly
            train, validation = pack(train, teach_history=True), pack(validation, teach_history=False)
        return tune_on(name, train, validation)

    if writes:
        # No teacher may see a validation label, so the Profiler is checked on samples that it did not learn.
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


def chat_records(
    examples: Examples,
    retriever: Retriever,
    rrf_samples: pd.DataFrame,
    name: Callable[[int], str],
    history: int,
) -> Iterator[dict[str, Any]]:
    """Every sample as conversations in the layout that TRL reads."""
    proposals = _by_query(rrf_samples)
    for query, query_id, target in zip(examples, examples.ids, examples.targets, strict=True):
        notes = {h: Note(wording.note_facts(query, h), "rules") for h in HORIZONS}
        state = replace(retriever(query), notes=notes)
        ideal = _taught(state, proposals[query_id])
        turns = [("predictor", wording.predictor_task(ideal, name, history), name(target))]
        for h in HORIZONS:
            turns += [
                ("profiler", wording.profiler_task(query, h), ideal.notes[h].text),
                ("forecaster", wording.forecaster_task(state, h, name), " ".join(map(name, ideal.sets[h]))),
            ]
        for agent, task, answer in turns:
            messages = [{"role": "user", "content": task.text()}, {"role": "assistant", "content": answer}]
            yield {"agent": agent, "messages": messages}


def _by_query(rrf_samples: pd.DataFrame) -> dict[int, TeacherAnswer]:
    proposals: dict[int, TeacherAnswer] = defaultdict(dict)
    for row in rrf_samples.to_dict("records"):
        places = np.asarray(row["places"], np.int32)
        proposals[row["query_id"]][row["horizon"]] = Note(row["text"], row["writer"]), places
    return dict(proposals)


def _taught(state: AgentState, proposal: TeacherAnswer) -> AgentState:
    """With the teacher's notes and sets in place of the agents'."""
    return replace(
        state, notes={h: proposal[h][0] for h in state.notes}, sets={h: proposal[h][1] for h in HORIZONS}
    )
