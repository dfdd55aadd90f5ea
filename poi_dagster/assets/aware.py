"""AWARE: hotspot texts, the samples that hold them, and one adapter."""

from pathlib import Path

import dagster as dg
import pandas as pd

from poi_dagster.assets.language_models import LATER, TRAINED_ON, backbone_asset
from poi_dagster.assets.options import by_city, key_of
from poi_dagster.assets.schemas import TEXT
from poi_dagster.assets.storing import stored
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.methods.aware.method import LATEST_HOTSPOTS, hotspot_writer, write_hotspots, write_samples
from poi_dagster.methods.tuning import TRAIN, VALIDATION, Tuner
from poi_dagster.services import Trainer
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import EVERY_ROW, Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits
from poi_dagster.store.transfer import TrainedOn


@dg.asset(
    **by_city(
        "hotspot_texts",
        settings="hotspots",
        columns={**TEXT, "period": "text", "history_end": "UTC time", "sources": "text"},
        checks=["word_budget", "no_leak"],
    ),
    required_resource_keys={"poi_llm", "poi_evidence", "poi_vectors"},
    group_name="aware",
    op_tags=LATER,
    kinds={"pandas", "openai", "chroma"},
    code_version="3",
)
@stored
def hotspot_texts(build: Build, splits: Splits, events: pd.DataFrame, settings: Settings) -> AssetOutput:
    """One row per user and period: a paragraph on their habits and what is on near them, with its sources."""
    earlier, refreshed = build.earlier("hotspot_texts"), build.earlier("latest_texts")
    known = [
        earlier.table() if earlier else None,
        refreshed.optional_table(LATEST_HOTSPOTS) if refreshed else None,
    ]
    output, written = write_hotspots(splits, hotspot_writer(build, events), settings, known)
    build.tally.add("newly_written", written)
    return output


@dg.asset(
    **by_city(
        "aware_samples",
        settings="aware_prompts",
        ins=TRAINED_ON,
        personal={TRAIN: EVERY_ROW, VALIDATION: EVERY_ROW},
    ),
    # Forgetting anyone empties the samples, also if no other input changes.
    deps=[key_of("sources/corrections")],
    group_name="aware",
    op_tags=LATER,
    kinds={"parquet"},
    code_version="6",
)
@stored
def aware_samples(
    build: Build,
    splits: Splits,
    aware_backbone: Path,
    semantic_ids: Path,
    hotspot_texts: pd.DataFrame,
    events: Artifact,
    trained_on: TrainedOn,
    settings: Settings,
) -> AssetOutput:
    """History, hotspot text, priors and target time as tokens: a sample for each query, or each pack of them."""
    if trained_on:
        return AssetOutput(facts={"empty": "the adapter is another city's"})
    ids = SemanticIds.load(semantic_ids)
    return write_samples(splits.with_events(events), aware_backbone, ids, hotspot_texts, settings, build.out)


@dg.asset(
    **by_city("aware_lora", settings="aware_training", ins=TRAINED_ON),
    group_name="aware",
    op_tags=LATER,
    kinds={"pytorch", "huggingface"},
    code_version="3",
)
@stored
def aware_lora(
    build: Build,
    aware_samples: Path,
    aware_backbone: Path,
    semantic_ids: Path,
    trained_on: TrainedOn,
    settings: Settings,
    poi_trainer: dg.ResourceParam[Trainer],
) -> AssetOutput:
    """AWARE's PEFT adapter."""
    if trained_on:
        return AssetOutput(same_as=trained_on.model(build.home, "aware_lora"))
    return Tuner(semantic_ids, poi_trainer, settings).tune(
        "aware_lora",
        base=aware_backbone,
        samples=aware_samples,
        training=settings.aware.training,
        work=build.work,
        out=build.out,
    )


ASSETS = [backbone_asset("aware", "aware"), hotspot_texts, aware_samples, aware_lora]
