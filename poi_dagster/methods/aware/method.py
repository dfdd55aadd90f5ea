"""Method `aware` (AWARE, arXiv:2605.11807): hotspot texts, prompts and one adapter."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import pandas as pd
import pyarrow.parquet as pq

from poi_dagster.data.fusion_part import Part
from poi_dagster.data.query import Query
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.evaluation.predictions import rank_all, true_ranks
from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.lm.prompts import as_trained
from poi_dagster.lm.recommender import GenerativeRecommender
from poi_dagster.lm.sampling import sampling_of
from poi_dagster.lm.semantic_ids import SemanticIds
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
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.methods.aware.writers import RulesWriter
from poi_dagster.methods.backbones import backbone_of, ids_of
from poi_dagster.methods.chatting import chat_if
from poi_dagster.methods.method import Method
from poi_dagster.methods.sid.method import on_adapter
from poi_dagster.methods.tuning import TRAIN, sample_prompt, stored_samples
from poi_dagster.settings.schema import Settings
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View

LATEST_HOTSPOTS = "hotspot_texts.parquet"
WRITING_VERSION, AGENT_VERSION = 1, 2
"""Raise one when the same subject and evidence would give another text, so that no stored one is reused."""


def hotspot_writer(view: View, events: pd.DataFrame) -> RulesWriter:
    """The agent if the city has a chat model for it, and otherwise the rules."""
    settings, evidence = view.settings.aware.hotspots, view.services["evidence"]
    if (chat := chat_if(view, settings.writer)) is None:
        return RulesWriter(settings, evidence.archive(events))
    web = evidence.web(view.settings.web, view.cache("web"), view.tally)
    return Agent(settings, evidence.archive(events), chat, web, view.services["vectors"])


def write_hotspots(
    data: Splits, writer: RulesWriter, settings: Settings, known: list[pd.DataFrame | None]
) -> tuple[AssetOutput, int]:
    """Also gives how many texts were not among the `known` ones."""
    own = settings.aware.hotspots
    splits = [data.train_examples(sampling_of(settings, "aware")), *data.held_out.values()]
    table, written = hotspot_table(requests_for(splits, own), writer, _recipe(settings), known)
    too_long = table.index[table["text"].str.split().str.len() > own.words]
    output = AssetOutput(
        table,
        {"writers": table["writer"].value_counts().to_dict()},
        {"sample_texts": sample_texts(table)},
        checks={
            "word_budget": [f"row {row}" for row in too_long],
            "no_leak": texts_that_see_too_much(table, splits, own),
        },
    )
    return output, written


def write_samples(
    data: Splits, backbone: Path, ids: SemanticIds, texts: pd.DataFrame, settings: Settings, out: Path
) -> AssetOutput:
    own = settings.aware
    prompter = _prompter(backbone, ids, HotspotLookup(texts, own.hotspots, None), own)
    examples = data.train_examples(sampling_of(settings, "aware"))
    train, validation = adapter_samples(
        examples, data.validation_examples(own.training.validation_samples), prompter
    )
    if own.teaches_reading:
        train = with_reading_lessons(examples, prompter, data.seed)
    stored_samples(out, train, validation)
    facts = {"rows": pq.read_metadata(out / TRAIN).num_rows, "prompt": own.prompt}
    return AssetOutput(None, facts, sample_prompt(out, backbone))


def all_hotspots(view: View) -> pd.DataFrame:
    """Those that were trained and scored on, and those that refreshes have added."""
    texts, latest = view.table("hotspot_texts"), view.served("latest_texts")
    added = latest.optional_table(LATEST_HOTSPOTS) if latest else None
    return texts if added is None or added.empty else pd.concat([texts, added], ignore_index=True)


def hotspot_lookup(view: View) -> HotspotLookup:
    """In serving, a query that has no stored text gets one written."""
    writer = hotspot_writer(view, events.table()) if (events := view.served("events")) else None
    return HotspotLookup(view.once(all_hotspots), view.settings.aware.hotspots, writer)


def load_aware(view: View) -> GenerativeRecommender:
    backbone = backbone_of(view, "aware").folder
    prompter = _prompter(backbone, view.once(ids_of), view.once(hotspot_lookup), view.settings.aware)
    recommender = on_adapter(view, backbone, view.require("aware_lora"), prompter)
    recommender.reads_events = view.settings.aware.hotspots.retrieves
    return recommender


def _prompter(backbone: Path, ids: SemanticIds, lookup: HotspotLookup, settings: Aware) -> AwarePrompter:
    return as_trained(AwarePrompter, backbone)(settings, Vocabulary(backbone), ids, lookup)


def _recipe(settings: Settings) -> Any:
    """What, beside its subject and evidence, makes a stored text reusable."""
    hotspots = settings.aware.hotspots
    agent = [AGENT_VERSION, settings.llm.identity, settings.llm.embedder]
    model = agent if settings.writer(hotspots.writer) == "llm" else None
    return [
        WRITING_VERSION,
        [hotspots.model_dump(), model, settings.web.model_dump(include={"enabled", "results"})],
    ]


def _about(view: View) -> dict[str, str]:
    settings, writers = view.settings.aware, "+".join(sorted(view.facts("hotspot_texts")["writers"]))
    return {"backbone": settings.backbone_name, "prompt": settings.prompt, "writer": writers}


def _details(view: View, data: Splits) -> dict[str, Any]:
    """How a prompt's list scores in its own order, with no model."""
    if view.settings.aware.prompt == "prose":
        return {}
    examples = data.examples("test")
    ranks = true_ranks(rank_all(ListOrder(view.settings.aware), list(examples), "list order"), examples)
    return {"list_order": {metric: float(of(ranks).mean()) for metric, of in METRICS.items()}}


def _explain(recommender: GenerativeRecommender, query: Query, first: str) -> dict[str, Any]:
    hotspot = cast(AwarePrompter, recommender.prompter).hotspot_of(query)
    sources = [f"{s.start or s.published:%Y-%m-%d} {s.title} ({s.origin})" for s in hotspot.sources]
    return {"hotspot_text": {"text": hotspot.text, "writer": hotspot.writer}, "sources": sources}


def _parts(view: View) -> dict[str, Callable[[], Part]]:
    return {
        "aware": lambda: view.once(load_aware).part(),
        "events": lambda: events_part(view.settings.aware.hotspots),
    }


def _refresh(view: View, queries: Sequence[Query], folder: Path) -> dict[str, int]:
    stored, settings = view.once(all_hotspots), view.settings.aware.hotspots
    have = set(zip(stored["user_id"], stored["period"], strict=True))
    missing = [q for q in queries if (q.user_id, period_of(q.local_now, settings)) not in have]
    writer = hotspot_writer(view, view.newest("events").table())
    added, written = hotspot_table(missing, writer, _recipe(view.settings), [])
    kept = [part for part in (stored.iloc[len(view.table("hotspot_texts")) :], added) if len(part)]
    (pd.concat(kept) if kept else stored.head(0)).to_parquet(folder / LATEST_HOTSPOTS, index=False)
    return {"hotspot_texts": written}


AWARE = Method(
    "aware",
    load_aware,
    code_version=3,
    inputs=("semantic_ids", "aware_backbone", "hotspot_texts", "events", "aware_lora"),
    settings=Aware(),
    about=_about,
    details=_details,
    explain=_explain,
    parts=_parts,
    refresh=_refresh,
    variants=aware_variants,
)
