"""Counts what the generators would read, from their real prompts, with no model and no tokenizer."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from statistics import fmean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.query import Query
from poi_dagster.data.timeline import Examples
from poi_dagster.lm.evidence import FOR_NEW_MODELS
from poi_dagster.lm.prefix_tree import PrefixTree
from poi_dagster.lm.prompts import Prompter
from poi_dagster.lm.readiness import BACKBONE_METHODS, METHOD_OF
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.sampling import sampling_of, train_queries
from poi_dagster.lm.semantic_ids import Codebook, SemanticIds
from poi_dagster.lm.sid import HistoryPrompter, adapter_samples, backbone_samples
from poi_dagster.lm.tokens import BLANK, TOKENS
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.aware.agent import CALLS_PER_TEXT
from poi_dagster.methods.aware.hotspots import period_of
from poi_dagster.methods.aware.prompt import AwarePrompter
from poi_dagster.methods.aware.writers import NO_HOTSPOT, Hotspot
from poi_dagster.methods.comapoi.profiler import CALLS_PER_NOTE
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.retrieval import Retriever
from poi_dagster.methods.comapoi.rrf import EARLY_SHARE
from poi_dagster.methods.comapoi.state import HORIZONS, AgentState, Note
from poi_dagster.methods.comapoi.wording import note_facts, short_note
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.training import Generator, Training

TRAIN_QUERIES_COUNTED, OTHER_QUERIES_COUNTED = 2000, 40
ID_TOKENS, WRITTEN_NOTE_TOKENS = 5, 60
"""Of an id, and of a usual note by the Profiler's adapter."""
_PIECES = re.compile(r" ?[A-Za-z]{1,9}|\d|\s+| ?[^\sA-Za-z\d]")


@dataclass(frozen=True)
class Tokens:
    """Positions that go through a model."""

    trained: float = 0
    """Forwards and backwards, over all epochs."""
    read: float = 0
    """Forwards only: validation and decoding."""

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.trained + other.trained, self.read + other.read)


class RoughVocabulary(Vocabulary):
    """Takes each short word, digit and sign for a token, as the usual tokenizers nearly do."""

    def __init__(self) -> None:
        self.offset, self.start, self.evidence = 0, np.empty(0, np.int32), FOR_NEW_MODELS
        self._ids = np.array([*range(len(TOKENS)), BLANK], np.int32)
        self._encode_text = lru_cache(100_000)(self._encode_text_uncached)

    def _encode_text_uncached(self, text: str) -> NDArray[np.int32]:
        return np.array([len(TOKENS) + zlib.crc32(p.encode()) // 4 for p in _PIECES.findall(text)], np.int32)


class TokenCounter:
    """Each count is scaled up from a sample of the queries. A hotspot text is taken to fill its word budget."""

    def __init__(self, settings: Settings, splits: Mapping[str, Examples]) -> None:
        """`splits` has the train, validation and test queries."""
        self.settings, self.splits, self.vocabulary = settings, splits, RoughVocabulary()
        self.held_out = len(splits["validation"]) + len(splits["test"])
        self.catalog = splits["train"].timeline.catalog
        self.some_queries = splits["validation"].sample(OTHER_QUERIES_COUNTED, 0)

    @cached_property
    def ids(self) -> SemanticIds:
        names = [
            f"<m_{p % 256}><n_{p // 256 % 256}><a_0><b_0><c_{p // 65536}>"
            for p in range(self.catalog.fitted_count)
        ]
        nothing = np.empty(0, np.float32)
        return SemanticIds(pd.DataFrame({"semantic_id": names}), Codebook(nothing, nothing))

    def tokens(self, key: str) -> Tokens:
        """Of an asset that runs a language model."""
        method = METHOD_OF[key]
        if key in BACKBONE_METHODS:
            return self._tuning("backbone") if getattr(self.settings, method).from_backbone else Tokens()
        if key == f"{method}_lora":
            return self._tuning(method)
        if method == "comapoi":
            return Tokens() if self.settings.comapoi.agents == "chat" else self._comapoi.get(key, Tokens())
        if key == "hotspot_texts":
            return Tokens()
        # As if no held-out query shared a prefix with another.
        prompter = self._prompter(method)
        return Tokens(read=self.held_out * (self._mean(prompter) + _beam_tokens(prompter.settings)))

    def llm_calls(self, key: str) -> int:
        hotspots, own, writer = self.settings.aware.hotspots, self.settings.comapoi, self.settings.writer
        if key == "hotspot_texts" and writer(hotspots.writer) == "llm" and hotspots.knowledge != "none":
            asked = chain(self._train_queries("aware"), self.splits["validation"], self.splits["test"])
            return CALLS_PER_TEXT[0] * len({(q.user_id, period_of(q.local_now, hotspots)) for q in asked})
        if key == "rrf_samples" and writer(own.teacher) == "llm":
            return own.teacher_offers * len(self._train_queries("comapoi"))
        if key == "comapoi_loras" and writer(own.profiler) == "llm" and own.reads_notes:
            return 2 * CALLS_PER_NOTE * len(self._train_queries("comapoi"))
        if key in ("user_profiles", "mobility_patterns") and writer(own.profiler) == "llm":
            return CALLS_PER_NOTE * self.held_out
        return 4 * self.held_out if key == "candidate_sets" and own.agents == "chat" else 0

    def _train_queries(self, purpose: str) -> Examples:
        return train_queries(self.splits["train"], sampling_of(self.settings, purpose), self.settings.seed)

    def _tuning(self, purpose: str) -> Tokens:
        """Of `backbone`, `sid` or `aware`."""
        settings, train, prompter = self.settings, self._train_queries(purpose), self._prompter(purpose)
        # Prose queries come in a random order of windows, and neighbours must stay together to share tokens.
        counted = (
            train.take(slice(TRAIN_QUERIES_COUNTED))
            if prompter.settings.prompt == "prose"
            else train.sample(OTHER_QUERIES_COUNTED, 0)
        )
        if purpose == "backbone":
            sequences = HistoryPrompter(settings.sid, self.vocabulary, self.ids)
            aligning = min(settings.backbone.alignment, 2 * self.catalog.fitted_count / max(len(train), 1))
            samples, _ = backbone_samples(counted, counted, sequences, aligning)
        else:
            samples, _ = adapter_samples(counted, counted, prompter)
        lengths = [sample.length for sample in samples] or [0]
        count = len(lengths) * len(train) / max(len(counted), 1)
        training = getattr(settings, purpose).training
        return self._training(training, count, fmean(lengths), self._mean(prompter))

    @cached_property
    def _comapoi(self) -> dict[str, Tokens]:
        """By asset."""
        own, train = self.settings.comapoi, len(self._train_queries("comapoi"))
        prompts = AgentPrompts(own, self.vocabulary, self.ids)
        states = list(map(self._state, self.some_queries))

        def mean(prompts_of: Callable[[AgentState], list[Prompt]]) -> float:
            return fmean(_shared_length(prompts_of(state)) for state in states)

        writes, refines = own.profiler == "adapter", own.forecaster == "refine"
        note, spelling = 0.0, 0.0
        if writes:
            note = mean(lambda b: [prompts.profiler(b.query, h) for h in HORIZONS]) / 2 + WRITTEN_NOTE_TOKENS
        if own.prompt == "prose":
            spelling = 2 * (ID_TOKENS - 1) * fmean(len(state.pool) for state in states)
        sets = (mean(lambda b: [prompts.forecaster(b, h) for h in HORIZONS]) + spelling) * refines
        one_set = mean(lambda b: [prompts.forecaster(b, "long_term")])
        answer = mean(lambda b: [prompts.predictor(b)])
        early, checked = train / EARLY_SHARE * (writes or refines), self._validation_count(own.training)
        tuning = self._training(own.training, 2 * early, note, 2 * note) if writes else Tokens()
        tuning += self._training(own.training, early, one_set, one_set) if refines else Tokens()
        for _ in range(2 if own.predictor_inputs == "auto" and refines else 1):
            tuning += self._training(own.training, train - early, answer, answer)
        # Each agent learns from what those before it write.
        tuning += Tokens(read=(train + checked) * 2 * note + (train - early + checked) * sets)
        # The report's table also asks the Predictor with no sets.
        both = mean(lambda b: [prompts.predictor(b), prompts.predictor(replace(b, sets={}))])
        # Answers in words are kept, so scoring finds them ready.
        again = 0 if own.prompt != "compact" else sets + answer + _beam_tokens(own)
        read = {"candidate_sets": sets + both + 2 * _beam_tokens(own), "predictions/comapoi": again}
        read |= {"user_profiles": note, "mobility_patterns": note}
        return {"comapoi_loras": tuning} | {key: Tokens(read=self.held_out * n) for key, n in read.items()}

    def _training(self, training: Training, samples: float, length: float, checked_length: float) -> Tokens:
        seen = min(training.epochs * samples, (training.max_steps or np.inf) * training.batch_size)
        return Tokens(seen * length, training.checkpoints * self._validation_count(training) * checked_length)

    def _validation_count(self, training: Training) -> int:
        return min(training.validation_samples, len(self.splits["validation"]))

    def _prompter(self, purpose: str) -> Prompter[Generator]:
        if purpose != "aware":
            return HistoryPrompter(self.settings.sid, self.vocabulary, self.ids)
        hotspots = self.settings.aware.hotspots
        text = Hotspot(" word" * (hotspots.words * 4 // 3), "rules", [], [])
        shown = NO_HOTSPOT if hotspots.knowledge == "none" else text
        return AwarePrompter(self.settings.aware, self.vocabulary, self.ids, lambda query: shown)

    def _mean(self, prompter: Prompter) -> float:
        return fmean(len(prompter(query).tokens) for query in self.some_queries)

    def _state(self, query: Query) -> AgentState:
        """With any places for candidates, since only their number matters."""
        own, fitted = self.settings.comapoi, self.catalog.fitted_count
        places = np.arange(min(own.initial_candidates, fitted), dtype=np.int32)
        everywhere = np.broadcast_to(places, (fitted, len(places)))
        state = Retriever(everywhere, len(places), own.own_candidates)(query)
        written = " word" * WRITTEN_NOTE_TOKENS if own.profiler == "adapter" else ""
        notes = {
            h: Note(written or (short_note if own.has_short_notes else note_facts)(query, h), "rules")
            for h in HORIZONS
            if own.reads_notes
        }
        sets = {} if own.forecaster == "none" else dict.fromkeys(HORIZONS, state.pool[: own.set_size])
        return replace(state, notes=notes, sets=sets)


def _beam_tokens(settings: Generator) -> int:
    return settings.beams * (ID_TOKENS - 1)


def _shared_length(prompts: list[Prompt]) -> int:
    if prompts[0].copies:
        return sum(len(prompt.tokens) for prompt in prompts)
    return len(PrefixTree.of([prompt.tokens[:, 0] for prompt in prompts]).tokens)
