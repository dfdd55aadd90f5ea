"""Method `aware`: hotspot texts, prompts and the adapter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

import pandas as pd
import pyarrow.parquet as pq

from poi_dagster.assets.columns import TEXT
from poi_dagster.assets.generative import Ids, backbone_for
from poi_dagster.assets.inputs import Data, LatestTexts, OpenChat, chat_if, sampling_for
from poi_dagster.assets.method import Method
from poi_dagster.assets.tuning import TRAIN, VALIDATION, Tuning, sample_prompt, stored_samples
from poi_dagster.common.cache import DiskCache
from poi_dagster.data.fusion_part import Part
from poi_dagster.data.query import Query
from poi_dagster.evaluation.metrics import METRICS, true_ranks
from poi_dagster.evaluation.predictions import rank_all
from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.lm.prompts import as_trained
from poi_dagster.lm.recommender import GenerativeRecommender
from poi_dagster.lm.sampling import Sampling
from poi_dagster.lm.sid import adapter_samples
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.aware.ablations import aware_variants
from poi_dagster.methods.aware.agent import Agent
from poi_dagster.methods.aware.events import events_part
from poi_dagster.methods.aware.hotspots import (
    HotspotLookup,
    hotspot_table,
    period_of,
    requests_for,
    texts_that_see_too_much,
)
from poi_dagster.methods.aware.prompt import AwarePrompter, ListOrder, with_reading_lessons
from poi_dagster.methods.aware.settings import Aware, Hotspots
from poi_dagster.methods.aware.writers import RulesWriter
from poi_dagster.methods.sid.assets import Load, loader_of
from poi_dagster.services.evidence.service import Evidence
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.services import Web
from poi_dagster.settings.training import Training
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import EVERY_ROW, AssetOutput, asset
from poi_dagster.store.needs import Cache, Counts, LastStored, Out, Resource, Setting, Uses, WhenServed, Work

LATEST_HOTSPOTS = "hotspot_texts.parquet"
WRITING_VERSION = 1
"""Raise it when the same subject and evidence would give another text, so that no stored one is reused."""


def _recipe(settings: Settings) -> Any:
    hotspots = settings.aware.hotspots
    model = settings.llm.identity if settings.writer(hotspots.writer) == "llm" else None
    return [
        WRITING_VERSION,
        [hotspots.model_dump(), model, settings.web.model_dump(include={"enabled", "results"})],
    ]


PromptSettings = Annotated[Aware, Setting(lambda s: s.aware.model_copy(update={"training": Training()}))]
AwareSampling = Annotated[Sampling, sampling_for("aware")]
Backbone = Annotated[Artifact, backbone_for("aware")]


@dataclass(frozen=True)
class Writing:
    """Who writes the city's hotspot texts. `recipe` is what, beside its subject and evidence, makes one reusable."""

    settings: Annotated[Hotspots, Setting("aware.hotspots")]
    recipe: Annotated[Any, Setting(_recipe)]
    chat: Annotated[OpenChat, chat_if(lambda settings: settings.aware.hotspots.writer)]
    evidence: Annotated[Evidence, Resource("evidence")]
    web: Annotated[Web, Setting("web")]
    pages: Annotated[DiskCache, Cache("web")]
    counts: Counts

    def writer(self, events: pd.DataFrame) -> RulesWriter:
        archive = self.evidence.archive(events)
        if self.chat is None:
            return RulesWriter(self.settings, archive)
        return Agent(
            self.settings, archive, self.chat(), self.evidence.web(self.web, self.pages, self.counts)
        )


Writers = Annotated[Writing, Uses(Writing)]


@asset(
    "aware",
    "pandas",
    "openai",
    code_version=2,
    columns={**TEXT, "period": "text", "history_end": "UTC time", "sources": "text"},
    checks=("word_budget", "no_leak"),
)
def hotspot_texts(
    data: Data,
    events: pd.DataFrame,
    sampling: AwareSampling,
    writing: Writers,
    earlier: Annotated[Artifact | None, LastStored("hotspot_texts")],
    refreshed: Annotated[Artifact | None, LastStored("latest_texts")],
    counts: Counts,
) -> AssetOutput:
    """One row per user and period: a paragraph on their habits and what is on near them, with its sources."""
    settings, splits = writing.settings, [data.train_examples(sampling), *data.held_out.values()]
    known = [
        earlier.table() if earlier else None,
        refreshed.optional_table(LATEST_HOTSPOTS) if refreshed else None,
    ]
    table, written = hotspot_table(
        requests_for(splits, settings), writing.writer(events), writing.recipe, known
    )
    counts.add("newly_written", written)
    too_long = table.index[table["text"].str.split().str.len() > settings.words]
    return AssetOutput(
        table,
        {"writers": table["writer"].value_counts().to_dict()},
        {"sample_texts": sample_texts(table)},
        checks={
            "word_budget": [f"row {row}" for row in too_long],
            "no_leak": texts_that_see_too_much(table, splits, settings),
        },
    )


def all_hotspots(hotspot_texts: pd.DataFrame, latest: LatestTexts) -> pd.DataFrame:
    """Those that were trained and scored on, and those that refreshes have added."""
    added = latest.optional_table(LATEST_HOTSPOTS) if latest else None
    if added is None or added.empty:
        return hotspot_texts
    return pd.concat([hotspot_texts, added], ignore_index=True)


def hotspot_lookup(
    texts: Annotated[pd.DataFrame, Uses(all_hotspots)],
    events: Annotated[Artifact | None, WhenServed("events")],
    writing: Writers,
) -> HotspotLookup:
    """In serving, a query that has no stored text gets one written."""
    return HotspotLookup(texts, writing.settings, writing.writer(events.table()) if events else None)


def aware_prompter(
    backbone: Backbone,
    ids: Ids,
    lookup: Annotated[HotspotLookup, Uses(hotspot_lookup)],
    settings: PromptSettings,
) -> AwarePrompter:
    return as_trained(AwarePrompter, backbone.folder)(settings, Vocabulary(backbone.folder), ids, lookup)


@asset("aware", "parquet", code_version=5, personal={TRAIN: EVERY_ROW, VALIDATION: EVERY_ROW})
def aware_samples(
    data: Data,
    backbone: Backbone,
    prompter: Annotated[AwarePrompter, Uses(aware_prompter)],
    sampling: AwareSampling,
    validation_count: Annotated[int, Setting("aware.training.validation_samples")],
    out: Out,
) -> AssetOutput:
    """History, hotspot text, priors and target time as tokens: a sample for each query, or each pack of them."""
    splits = data.train_examples(sampling), data.validation_examples(validation_count)
    train, validation = adapter_samples(*splits, prompter)
    if prompter.settings.teaches_reading:
        train = with_reading_lessons(splits[0], prompter, data.seed)
    stored_samples(out, train, validation)
    facts = {"rows": pq.read_metadata(out / TRAIN).num_rows, "prompt": prompter.settings.prompt}
    return AssetOutput(None, facts, sample_prompt(out, backbone.folder))


@asset("aware", "pytorch", "huggingface", code_version=3, is_model=True)
def aware_lora(
    aware_samples: Artifact,
    backbone: Backbone,
    training: Annotated[Training, Setting("aware.training")],
    tuner: Tuning,
    work: Work,
    out: Out,
) -> AssetOutput:
    """AWARE's PEFT adapter."""
    samples = aware_samples.folder
    return tuner.tune(
        "aware_lora", base=backbone.folder, samples=samples, training=training, work=work, out=out
    )


load_aware = loader_of("aware_lora", backbone_for("aware"), aware_prompter)


def about(hotspot_texts: Artifact, settings: PromptSettings) -> dict[str, str]:
    writers = "+".join(sorted(hotspot_texts.facts["writers"]))
    return {"backbone": settings.backbone_name, "prompt": settings.prompt, "writer": writers}


def details(data: Data, settings: PromptSettings) -> dict[str, Any]:
    """How a prompt's list scores in its own order, with no model."""
    if settings.prompt == "prose":
        return {}
    examples = data.examples("test")
    ranks = true_ranks(rank_all(ListOrder(settings), list(examples), "list order"), examples)
    return {"list_order": {metric: float(of(ranks).mean()) for metric, of in METRICS.items()}}


def explain(recommender: GenerativeRecommender, query: Query, first: str) -> dict[str, Any]:
    hotspot = cast(AwarePrompter, recommender.prompter).hotspot_of(query)
    sources = [f"{s.start or s.published:%Y-%m-%d} {s.title} ({s.origin})" for s in hotspot.sources]
    return {"hotspot_text": {"text": hotspot.text, "writer": hotspot.writer}, "sources": sources}


def parts(
    load: Annotated[Load, Uses(load_aware, lazy=True)],
    load_lookup: Annotated[Callable[[], HotspotLookup], Uses(hotspot_lookup, lazy=True)],
) -> dict[str, Callable[[], Part]]:
    return {"aware": lambda: load().part(), "events": lambda: events_part(load_lookup())}


def refresh(
    queries: Sequence[Query],
    folder: Path,
    hotspot_texts: Artifact,
    stored: Annotated[pd.DataFrame, Uses(all_hotspots)],
    events: Annotated[Artifact, WhenServed("events")],
    writing: Writers,
) -> dict[str, int]:
    have = set(zip(stored["user_id"], stored["period"], strict=True))
    missing = [q for q in queries if (q.user_id, period_of(q.local_now, writing.settings)) not in have]
    added, written = hotspot_table(missing, writing.writer(events.table()), writing.recipe, [])
    kept = [part for part in (stored.iloc[len(hotspot_texts.table()) :], added) if len(part)]
    (pd.concat(kept) if kept else stored.head(0)).to_parquet(folder / LATEST_HOTSPOTS, index=False)
    return {"hotspot_texts": written}


METHOD = Method(
    "aware",
    load_aware,
    code_version=2,
    assets=(hotspot_texts, aware_samples, aware_lora),
    settings=Aware(),
    about=about,
    details=details,
    explain=explain,
    parts=parts,
    refresh=refresh,
    variants=aware_variants,
)
