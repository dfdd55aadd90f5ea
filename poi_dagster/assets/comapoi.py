"""CoMaPOI: retrieval, the teacher's samples, the agents' adapters, and what each agent writes."""

from pathlib import Path

import dagster as dg
import pandas as pd

from poi_dagster.assets.language_models import backbone_asset
from poi_dagster.assets.options import by_city
from poi_dagster.assets.schemas import CANDIDATES, QUERY, TEXT
from poi_dagster.assets.storing import stored
from poi_dagster.data.catalog import Catalog
from poi_dagster.methods.chatting import chat_if
from poi_dagster.methods.comapoi.method import (
    AGENT_INPUTS,
    NOTE_ASSETS,
    PIPELINE_INPUTS,
    forecast_sets,
    load_comapoi,
    stored_profiler,
    write_notes,
)
from poi_dagster.methods.comapoi.retrieval import index_places, load_retriever, retrieve_candidates
from poi_dagster.methods.comapoi.state import Horizon
from poi_dagster.methods.comapoi.training import teacher_samples, train_adapters
from poi_dagster.methods.tuning import Tuner
from poi_dagster.services import VectorStore
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits

_UNTUNED = {"empty": "the agents have no adapters under these settings"}
_RRF_SAMPLE = {"query_id": "integer", "horizon": "text", "text": "text", "writer": "text", "places": "list"}


@dg.asset(
    **by_city("poi_index", settings="comapoi_index"),
    group_name="comapoi",
    kinds={"chroma", "huggingface"},
    code_version="1",
)
@stored
def poi_index(
    build: Build, poi_catalog: pd.DataFrame, settings: Settings, poi_vectors: dg.ResourceParam[VectorStore]
) -> AssetOutput:
    """One vector per fitted place, in Chroma. A copy stays here, so a lost collection is restored."""
    folder = build.home.folder(build.city)
    return index_places(Catalog(poi_catalog), settings.comapoi.embedder, poi_vectors, folder, build.out)


@dg.asset(
    **by_city("initial_candidates", settings="comapoi_retrieval", columns=CANDIDATES),
    group_name="comapoi",
    kinds={"chroma", "parquet"},
    code_version="3",
)
@stored
def initial_candidates(
    build: Build,
    splits: Splits,
    poi_index: Path,
    settings: Settings,
    poi_vectors: dg.ResourceParam[VectorStore],
) -> AssetOutput:
    """One row per held-out query and candidate: the nearest neighbours of the current trajectory's places (Eq. 6)."""
    count, folder = settings.comapoi.initial_candidates, build.home.folder(build.city)
    return retrieve_candidates(splits, poi_index, count, poi_vectors, folder, build.out)


@dg.asset(
    **by_city("rrf_samples", settings="comapoi_teacher", columns=_RRF_SAMPLE),
    required_resource_keys={"poi_llm"},
    group_name="comapoi",
    kinds={"pandas", "openai"},
    code_version="4",
)
@stored
def rrf_samples(build: Build, splits: Splits, initial_candidates: Path, settings: Settings) -> AssetOutput:
    """One row per train query and horizon: the note and the set that a teacher who knows the answer wrote."""
    if settings.comapoi.agents != "adapters":
        return AssetOutput(facts=dict(_UNTUNED))
    retriever = load_retriever(initial_candidates, settings.comapoi)
    return teacher_samples(splits, retriever, settings, chat_if(build, settings.comapoi.teacher))


@dg.asset(
    **by_city("comapoi_loras", settings="comapoi_training"),
    required_resource_keys={"poi_llm", "poi_trainer"},
    group_name="comapoi",
    kinds={"pytorch", "huggingface"},
    code_version="5",
)
@stored
def comapoi_loras(
    build: Build,
    splits: Splits,
    rrf_samples: Artifact,
    comapoi_backbone: Path,
    semantic_ids: Path,
    initial_candidates: Path,
    settings: Settings,
) -> AssetOutput:
    """A PEFT adapter for each agent, or one for all, in a folder each."""
    if settings.comapoi.agents != "adapters":
        return AssetOutput(facts=dict(_UNTUNED))
    retriever = load_retriever(initial_candidates, settings.comapoi)
    tuner = Tuner(semantic_ids, build.services["trainer"], settings)
    return train_adapters(build, splits, rrf_samples.table(), comapoi_backbone, retriever, tuner)


def notes_asset(horizon: Horizon, subject: str) -> dg.AssetsDefinition:
    @dg.asset(
        **by_city(
            NOTE_ASSETS[horizon], settings="comapoi", ins={n: n for n in AGENT_INPUTS}, columns=QUERY | TEXT
        ),
        description=f"One row per held-out query: the Profiler's account of {subject}.",
        required_resource_keys={"poi_llm"},
        group_name="comapoi",
        kinds={"pandas", "openai"},
        code_version="5",
    )
    @stored
    def notes(
        build: Build, splits: Splits, settings: Settings, **_loaded_from_build: Artifact
    ) -> AssetOutput:
        earlier = build.earlier(NOTE_ASSETS[horizon])
        return write_notes(splits, stored_profiler(build), horizon, earlier.table() if earlier else None)

    return notes


@dg.asset(
    **by_city("candidate_sets", settings="comapoi", ins={n: n for n in PIPELINE_INPUTS}, columns=CANDIDATES),
    required_resource_keys={"poi_llm"},
    group_name="comapoi",
    kinds={"pandas", "parquet"},
    code_version="4",
)
@stored
def candidate_sets(
    build: Build,
    splits: Splits,
    initial_candidates: pd.DataFrame,
    settings: Settings,
    **_loaded_from_build: Artifact,
) -> AssetOutput:
    """One row per held-out query, stage and candidate. Its facts are the paper's Table 3 for this run."""
    return forecast_sets(splits, initial_candidates, load_comapoi(build))


ASSETS = [
    *(backbone_asset("comapoi", "comapoi"), poi_index, initial_candidates, rrf_samples, comapoi_loras),
    notes_asset("long_term", "the user's long history"),
    notes_asset("short_term", "the current trajectory"),
    candidate_sets,
]
