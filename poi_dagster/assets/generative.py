"""Semantic ids and the backbones, which the generative methods share."""

import shutil
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pandas as pd

from poi_dagster.assets.inputs import Data, Vectors, sampling_for
from poi_dagster.assets.sources import OTHER_IDS
from poi_dagster.assets.tuning import Tuning, stored_samples
from poi_dagster.lm.sampling import Sampling
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.training import SMALL, Backbone, Generator, Hardware, SmallModel, Training
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Input, Out, Seed, Setting, Uses, Work

if TYPE_CHECKING:
    from poi_dagster.lm.decoders import AdapterDecoders
    from poi_dagster.lm.decoding import Decoder

BACKBONES = {"sid": "backbone", "aware": "aware_backbone", "comapoi": "comapoi_backbone"}


@asset(
    "generative",
    "huggingface",
    "parquet",
    code_version=2,
    columns={"poi_id": "unique text", "semantic_id": "text"},
    checks=("unique_ids",),
)
def semantic_ids(
    poi_catalog: pd.DataFrame,
    other_ids: Annotated[Artifact | None, OTHER_IDS],
    embedder: Annotated[str, Setting("embedder")],
    seed: Seed,
    vectors: Vectors,
    out: Out,
) -> AssetOutput:
    """One row per fitted place: two S2 tokens, two cluster tokens and a collision token."""
    codebook = SemanticIds.load(other_ids.folder).codebook if other_ids else None
    ids = SemanticIds.build(poi_catalog, partial(vectors.embed, embedder), seed, codebook)
    ids.save(out)
    shared = ids.table.loc[ids.table["semantic_id"].duplicated(keep=False), "poi_id"]
    facts = {"tokens_per_id": ids.tokens.shape[1], "sample_id": ids.table["semantic_id"].iloc[0]}
    return AssetOutput(ids.table, facts, checks={"unique_ids": shared.tolist()})


def read_ids(semantic_ids: Artifact) -> SemanticIds:
    return SemanticIds.load(semantic_ids.folder)


Ids = Annotated[SemanticIds, Uses(read_ids)]


def backbone_key(settings: Settings, method: str) -> str:
    """Methods that start from the same model, pretrained or not, share the backbone of the first of them."""
    start = attrgetter("model", "layers", "from_backbone")
    starts = {name: start(getattr(settings, name)) for name in BACKBONES}
    return next(key for other, key in BACKBONES.items() if starts[other] == starts[method])


def backbone_for(method: str) -> Input:
    possible = tuple(BACKBONES.values())[: list(BACKBONES).index(method) + 1]
    return Input(possible, choose=lambda settings: backbone_key(settings, method))


class Decoding:
    """Loads a backbone and an adapter, ready to decode, once each."""

    def __init__(self, ids: Ids, hardware: Annotated[Hardware, Setting("hardware")]) -> None:
        self.ids, self.hardware = ids, hardware
        self._by_backbone: dict[Path, AdapterDecoders] = {}

    def decoder(self, backbone: Artifact, adapter: Path | None) -> "Decoder":
        from poi_dagster.lm.decoders import AdapterDecoders

        fresh = AdapterDecoders(backbone.folder, self.ids, self.hardware)
        return self._by_backbone.setdefault(backbone.folder, fresh)(adapter)

    def unload(self) -> None:
        """Frees the device for training. A decoder that is asked for later is loaded again."""
        for decoders in self._by_backbone.values():
            decoders.unload()


Decoders = Annotated[Decoding, Uses(Decoding)]


def _backbone(method: str) -> Asset:
    key = BACKBONES[method]

    def shape(settings: Settings) -> Backbone:
        """The small model's size does not count for any other."""
        is_small = getattr(settings, method).model == SMALL
        return settings.backbone.model_copy(update={} if is_small else {"small": SmallModel()})

    def sequences(settings: Settings) -> Generator:
        """A backbone reads `sid`'s prompts, whatever model `sid` has and however it is tuned."""
        return settings.sid.model_copy(
            update={"model": SMALL, "layers": None, "from_backbone": True, "training": Training()}
        )

    description = "A causal LM with our tokens, pretrained on id-text alignment and check-in sequences."
    if method != "sid":
        description = f"A backbone for {method}. It is needed only if {method} names a model of its own."

    @asset(
        "generative",
        "pytorch",
        "huggingface",
        code_version=5,
        key=key,
        description=description,
        is_model=True,
    )
    def backbone(
        data: Data,
        ids: Ids,
        model: Annotated[str, Setting(f"{method}.model")],
        layers: Annotated[int | None, Setting(f"{method}.layers")],
        settings: Annotated[Backbone, Setting(shape)],
        prompts: Annotated[Generator, Setting(sequences)],
        pretrains: Annotated[bool, Setting(f"{method}.from_backbone")],
        sampling: Annotated[Sampling, sampling_for("backbone")],
        tuner: Tuning,
        work: Work,
        out: Out,
    ) -> AssetOutput:
        from poi_dagster.lm import sid
        from poi_dagster.lm.models import create_base

        base, training = work / "base", settings.training
        if not base.exists():
            create_base(
                model, settings.small, sid.tokenizer_texts(data.catalog), data.seed, work / "draft", layers
            )
            (work / "draft").rename(base)
        if not pretrains:
            shutil.copytree(base, out, dirs_exist_ok=True)
            return AssetOutput(facts={"steps": 0, **tuner.facts})
        splits = data.train_examples(sampling), data.validation_examples(training.validation_samples)
        prompter = sid.HistoryPrompter(prompts, Vocabulary(base), ids)
        samples = stored_samples(work, *sid.backbone_samples(*splits, prompter, settings.alignment))
        return tuner.tune(
            key,
            base=base,
            samples=samples,
            training=training,
            work=work,
            out=out,
            tune="all" if model == SMALL else "lora",
            as_backbone=True,
        )

    return backbone


ASSETS = [semantic_ids, *map(_backbone, BACKBONES)]
