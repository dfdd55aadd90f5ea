"""What the generative methods share, semantic ids and a backbone, and the simplest of them: `sid`."""

from pathlib import Path

import dagster as dg
import pandas as pd

from poi_dagster.assets.options import by_city
from poi_dagster.assets.storing import stored
from poi_dagster.methods.backbones import assign_ids, backbone_of, pretrain
from poi_dagster.methods.sid.method import train_adapter
from poi_dagster.methods.tuning import Tuner
from poi_dagster.resources.store import SHARED_BY
from poi_dagster.services import Trainer, VectorStore
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.sections import BACKBONES
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits
from poi_dagster.store.transfer import TrainedOn

TRAINED_ON = {"trained_on": "sources/trained_on"}
BACKBONE_TAG = "poi/backbone"
"""On the backbones' steps. Methods usually share one, so a second at the same time would only wait for the first."""
LATER = {"dagster/priority": "-1"}
"""On the steps of `sid` and `aware`. CoMaPOI's chain is the longest, so it should start first."""


@dg.asset(
    **by_city(
        "semantic_ids",
        settings="semantic_ids",
        ins=TRAINED_ON,
        columns={"poi_id": "unique text", "semantic_id": "text"},
        checks=["unique_ids"],
    ),
    group_name="language_models",
    kinds={"huggingface", "parquet"},
    code_version="2",
)
@stored
def semantic_ids(
    build: Build,
    poi_catalog: pd.DataFrame,
    trained_on: TrainedOn,
    settings: Settings,
    poi_vectors: dg.ResourceParam[VectorStore],
) -> AssetOutput:
    """One row per fitted place: two S2 tokens, two cluster tokens and a collision token."""
    other_ids = other.find("semantic_ids") if (other := trained_on.one_city(build.home)) else None
    return assign_ids(poi_catalog, other_ids, settings, poi_vectors, build.out)


def backbone_asset(method: str, group: str) -> dg.AssetsDefinition:
    @dg.asset(
        **by_city(
            BACKBONES[method],
            settings=BACKBONES[method],
            ins=TRAINED_ON,
            metadata={SHARED_BY: [*BACKBONES.values()]},
        ),
        description=f"The causal LM that {method} starts from, with our tokens, pretrained on id-text alignment and "
        "check-in sequences. Methods that name the same model share one, which is trained once.",
        group_name=group,
        kinds={"pytorch", "huggingface"},
        code_version="6",
        op_tags={BACKBONE_TAG: "true", **({} if method == "comapoi" else LATER)},
    )
    @stored
    def backbone(
        build: Build,
        splits: Splits,
        semantic_ids: Path,
        trained_on: TrainedOn,
        settings: Settings,
        poi_trainer: dg.ResourceParam[Trainer],
    ) -> AssetOutput:
        if other := trained_on.one_city(build.home):
            return AssetOutput(same_as=backbone_of(other, method))
        if settings.comapoi.agents == "chat":
            return AssetOutput(facts={"empty": "the agents run on a chat model"})
        return pretrain(splits, Tuner(semantic_ids, poi_trainer, settings), build.work, build.out)

    return backbone


@dg.asset(
    **by_city("sid_lora", settings="sid_training", ins=TRAINED_ON),
    group_name="language_models",
    kinds={"pytorch", "huggingface"},
    code_version="3",
    op_tags=LATER,
)
@stored
def sid_lora(
    build: Build,
    splits: Splits,
    backbone: Path,
    semantic_ids: Path,
    trained_on: TrainedOn,
    settings: Settings,
    poi_trainer: dg.ResourceParam[Trainer],
) -> AssetOutput:
    """A PEFT adapter, with our tokens' rows, tuned on prompts that hold the history and nothing else."""
    if trained_on:
        return AssetOutput(same_as=trained_on.model(build.home, "sid_lora"))
    return train_adapter(splits, backbone, Tuner(semantic_ids, poi_trainer, settings), build.work, build.out)


ASSETS = [semantic_ids, backbone_asset("sid", "language_models"), sid_lora]
