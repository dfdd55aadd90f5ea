"""Method `comapoi` on its stored adapters, and each agent's output."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from poi_dagster.assets.columns import QUERY, TEXT
from poi_dagster.assets.inputs import Data, LatestTexts, open_chat
from poi_dagster.assets.method import Method
from poi_dagster.common.progress import tracked
from poi_dagster.data.fusion_part import Part
from poi_dagster.data.query import Query
from poi_dagster.evaluation.tables import sample_texts
from poi_dagster.methods.comapoi import settings as comapoi_settings
from poi_dagster.methods.comapoi.ablations import comapoi_variants
from poi_dagster.methods.comapoi.agents import AdapterAgents, ChatAgents
from poi_dagster.methods.comapoi.analysis import candidate_analysis, profile_quality
from poi_dagster.methods.comapoi.pipeline import Comapoi, in_batches
from poi_dagster.methods.comapoi.profiler import Profiler
from poi_dagster.methods.comapoi.retrieval import (
    CANDIDATES,
    Retrieval,
    candidate_rows,
    initial_candidates,
    poi_index,
)
from poi_dagster.methods.comapoi.state import HORIZONS, Horizon
from poi_dagster.methods.comapoi.training import (
    Backbone,
    ComapoiSettings,
    MakeAgents,
    MakeProfiler,
    comapoi_loras,
    rrf_samples,
)
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Input, LastStored, Setting, Uses

NOTE_ASSETS: dict[Horizon, str] = {"long_term": "user_profiles", "short_term": "mobility_patterns"}


def _loras_if(wanted: Callable[[comapoi_settings.Comapoi], bool]) -> Input:
    return Input(
        "comapoi_loras", choose=lambda settings: "comapoi_loras" if wanted(settings.comapoi) else None
    )


def stored_agents(
    loras: Annotated[Artifact | None, _loras_if(lambda own: own.agents == "adapters")],
    backbone: Backbone,
    make_agents: MakeAgents,
) -> AdapterAgents:
    return make_agents(
        adapter_of=lambda agent: loras.folder / loras.facts["roles"][agent] if loras else None,
        trained_without_time=(loras or backbone).facts["trained_without_time"],
        version=(loras or backbone).ref.fingerprint,
    )


def stored_profiler(
    loras: Annotated[Artifact | None, _loras_if(lambda own: own.profiler == "adapter")],
    agents: Annotated[Any, Uses(stored_agents, when=lambda s: s.comapoi.profiler == "adapter", lazy=True)],
    make_profiler: MakeProfiler,
) -> Profiler:
    return make_profiler(adapters=agents, version=loras.ref.fingerprint if loras else "")


StoredProfiler = Annotated[Profiler, Uses(stored_profiler)]


def _notes(horizon: Horizon, subject: str) -> Asset:
    key = NOTE_ASSETS[horizon]
    description = f"One row per held-out query: the Profiler's account of {subject}."

    @asset(
        "comapoi", "pandas", "openai", code_version=4, key=key, description=description, columns=QUERY | TEXT
    )
    def notes(
        data: Data, profiler: StoredProfiler, earlier: Annotated[Artifact | None, LastStored(key)]
    ) -> AssetOutput:
        profiler.remember(earlier.table() if earlier else None, retry=True)
        table = pd.concat(
            profiler.table(list(examples), horizon).assign(split=split, query_id=examples.ids)
            for split, examples in data.held_out.items()
        )
        facts: dict[str, Any] = {"writers": table["writer"].value_counts().to_dict()}
        if horizon == "long_term":
            facts |= profile_quality(list(chain(*data.held_out.values())), table["text"].tolist())
        return AssetOutput(table, facts, {"sample_texts": sample_texts(table)})

    return notes


def pipeline(
    user_profiles: pd.DataFrame,
    mobility_patterns: pd.DataFrame,
    latest: LatestTexts,
    retriever: Retrieval,
    profiler: StoredProfiler,
    adapters: Annotated[Any, Uses(stored_agents, when=lambda settings: settings.comapoi.agents != "chat")],
    chat: Annotated[Any, Uses(open_chat, when=lambda settings: settings.comapoi.agents == "chat")],
    settings: ComapoiSettings,
) -> Comapoi:
    for key, notes in zip(NOTE_ASSETS.values(), (user_profiles, mobility_patterns), strict=True):
        profiler.remember(notes)
        profiler.remember(latest.optional_table(f"{key}.parquet") if latest else None)
    return Comapoi(settings, retriever, profiler, adapters or ChatAgents(settings, chat))


Pipeline = Annotated[Comapoi, Uses(pipeline)]


@asset("comapoi", "pandas", "parquet", code_version=4, columns=CANDIDATES)
def candidate_sets(data: Data, initial_candidates: pd.DataFrame, method: Pipeline) -> AssetOutput:
    """One row per held-out query, stage and candidate. Its facts are the paper's Table 3 for this run."""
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


def about(
    user_profiles: Artifact,
    mobility_patterns: Artifact,
    settings: ComapoiSettings,
    chat_model: Annotated[str | None, Setting(lambda s: s.llm.model if s.comapoi.agents == "chat" else None)],
) -> dict[str, str]:
    writers = "+".join(sorted({*user_profiles.facts["writers"], *mobility_patterns.facts["writers"]}))
    return {
        "backbone": chat_model or settings.backbone_name,
        "prompt": "chat" if chat_model else settings.prompt,
        "writer": writers,
    }


def details(candidate_sets: Artifact) -> dict[str, Any]:
    return {"candidates": candidate_sets.facts["analysis"]}


def explain(recommender: Comapoi, query: Query, first: str) -> dict[str, Any]:
    return recommender.context(query, int(query.catalog.places_of([first])[0]))


def parts(load: Annotated[Callable[[], Comapoi], Uses(pipeline, lazy=True)]) -> dict[str, Callable[[], Part]]:
    return {
        "comapoi": lambda: load().parts["comapoi"],
        "candidate_sets": lambda: load().parts["candidate_sets"],
    }


def refresh(queries: Sequence[Query], folder: Path, method: Pipeline, latest: LatestTexts) -> dict[str, int]:
    written = {}
    for horizon, key in NOTE_ASSETS.items():
        table = method.profiler.table(queries, horizon)
        table.to_parquet(folder / f"{key}.parquet", index=False)
        before = latest.optional_table(f"{key}.parquet") if latest else None
        written[key] = len(table) if before is None else int((~table["inputs"].isin(before["inputs"])).sum())
    return written


METHOD = Method(
    "comapoi",
    pipeline,
    assets=(
        *(poi_index, initial_candidates, rrf_samples, comapoi_loras),
        *(_notes("long_term", "the user's long history"), _notes("short_term", "the current trajectory")),
        candidate_sets,
    ),
    code_version=2,
    can_transfer=False,
    settings=comapoi_settings.Comapoi(),
    about=about,
    details=details,
    explain=explain,
    parts=parts,
    refresh=refresh,
    variants=comapoi_variants,
)
