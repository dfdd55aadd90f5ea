"""Method `comapoi` (CoMaPOI, SIGIR 2025) on its stored adapters, and each agent's output."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.common.progress import tracked
from poi_dagster.data.fusion_part import Part
from poi_dagster.data.query import Query
from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.methods.backbones import backbone_of
from poi_dagster.methods.chatting import chat_of
from poi_dagster.methods.comapoi.ablations import comapoi_variants
from poi_dagster.methods.comapoi.agents import AdapterAgents, ChatAgents
from poi_dagster.methods.comapoi.analysis import candidate_analysis, profile_quality
from poi_dagster.methods.comapoi.pipeline import Comapoi, in_batches
from poi_dagster.methods.comapoi.profiler import Profiler
from poi_dagster.methods.comapoi.retrieval import Retriever, candidate_rows, load_retriever
from poi_dagster.methods.comapoi.settings import Comapoi as ComapoiSettings
from poi_dagster.methods.comapoi.state import HORIZONS, Horizon
from poi_dagster.methods.comapoi.training import agents_on, profiler_with
from poi_dagster.methods.method import Method
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View

NOTE_ASSETS: dict[Horizon, str] = {"long_term": "user_profiles", "short_term": "mobility_patterns"}
AGENT_INPUTS = ("semantic_ids", "comapoi_backbone", "comapoi_loras")
PIPELINE_INPUTS = (*AGENT_INPUTS, "initial_candidates", *NOTE_ASSETS.values())


def retriever_of(view: View) -> Retriever:
    return load_retriever(view.folder("initial_candidates"), view.settings.comapoi)


def stored_agents(view: View) -> AdapterAgents:
    backbone = backbone_of(view, "comapoi")
    loras = view.require("comapoi_loras") if view.settings.comapoi.agents == "adapters" else None
    return agents_on(
        view,
        backbone.folder,
        lambda agent: loras.folder / loras.facts["roles"][agent] if loras else None,
        (loras or backbone).facts["trained_without_time"],
        (loras or backbone).ref.fingerprint,
    )


def stored_profiler(view: View) -> Profiler:
    return profiler_with(view, lambda: view.once(stored_agents))


def write_notes(
    data: Splits, profiler: Profiler, horizon: Horizon, earlier: pd.DataFrame | None
) -> AssetOutput:
    profiler.remember(earlier, retry=True)
    table = pd.concat(
        profiler.table(list(examples), horizon).assign(split=split, query_id=examples.ids)
        for split, examples in data.held_out.items()
    )
    facts: dict[str, Any] = {"writers": table["writer"].value_counts().to_dict()}
    if horizon == "long_term":
        facts |= profile_quality(list(chain(*data.held_out.values())), table["text"].tolist())
    return AssetOutput(table, facts, {"sample_texts": sample_texts(table)})


def load_comapoi(view: View) -> Comapoi:
    settings, profiler, latest = view.settings.comapoi, stored_profiler(view), view.served("latest_texts")
    for key in NOTE_ASSETS.values():
        profiler.remember(view.table(key))
        profiler.remember(latest.optional_table(f"{key}.parquet") if latest else None)
    agents = (
        ChatAgents(settings, view.once(chat_of)) if settings.agents == "chat" else view.once(stored_agents)
    )
    return Comapoi(settings, retriever_of(view), profiler, agents)


def forecast_sets(data: Splits, initial_candidates: pd.DataFrame, method: Comapoi) -> AssetOutput:
    tables, analysis = [initial_candidates], {}
    for split, examples in data.held_out.items():
        if isinstance(method.agents, ChatAgents):
            method.agents.chat.announce(f"CoMaPOI on {split}", 4 * len(examples), 8 * len(examples))
        states = list(tracked(in_batches(method.states, examples), len(examples), "candidate sets"))
        tables += [
            candidate_rows(data, split, h, [state.sets[h] for state in states])
            for h in HORIZONS
            if states[0].sets
        ]
        analysis[split] = candidate_analysis(method.agents, states, examples.targets)
    return AssetOutput(pd.concat(tables), {"analysis": analysis})


def _about(view: View) -> dict[str, str]:
    settings = view.settings.comapoi
    chat_model = view.settings.llm.model if settings.agents == "chat" else None
    writers = {writer for key in NOTE_ASSETS.values() for writer in view.facts(key)["writers"]}
    return {
        "backbone": chat_model or settings.backbone_name,
        "prompt": "chat" if chat_model else settings.prompt,
        "writer": "+".join(sorted(writers)),
    }


def _details(view: View, _: Splits) -> dict[str, Any]:
    return {"candidates": view.facts("candidate_sets")["analysis"]}


def _explain(recommender: Comapoi, query: Query, first: str) -> dict[str, Any]:
    return recommender.context(query, int(query.catalog.places_of([first])[0]))


def _parts(view: View) -> dict[str, Callable[[], Part]]:
    return {
        "comapoi": lambda: view.once(load_comapoi).parts["comapoi"],
        "candidate_sets": lambda: view.once(load_comapoi).parts["candidate_sets"],
    }


def _refresh(view: View, queries: Sequence[Query], folder: Path) -> dict[str, int]:
    profiler, latest, written = view.once(load_comapoi).profiler, view.served("latest_texts"), {}
    for horizon, key in NOTE_ASSETS.items():
        table = profiler.table(queries, horizon)
        table.to_parquet(folder / f"{key}.parquet", index=False)
        before = latest.optional_table(f"{key}.parquet") if latest else None
        written[key] = len(table) if before is None else int((~table["inputs"].isin(before["inputs"])).sum())
    return written


COMAPOI = Method(
    "comapoi",
    load_comapoi,
    inputs=(*PIPELINE_INPUTS, "candidate_sets"),
    code_version=2,
    can_transfer=False,
    settings=ComapoiSettings(),
    about=_about,
    details=_details,
    explain=_explain,
    parts=_parts,
    refresh=_refresh,
    variants=comapoi_variants,
)
