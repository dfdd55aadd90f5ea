"""Semantic ids and the backbone, which the generative methods share. Slow libraries are imported inside."""

import shutil
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from poi_dagster.lm.sampling import sampling_of
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.tuning import Tuner, stored_samples
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.sections import BACKBONES, STARTING_POINT
from poi_dagster.settings.training import SMALL
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import ReleaseView, View

if TYPE_CHECKING:
    from poi_dagster.lm.decoders import AdapterDecoders
    from poi_dagster.lm.decoding import Decoder


def assign_ids(
    catalog: pd.DataFrame, other_ids: Artifact | None, settings: Settings, vectors: VectorStore, out: Path
) -> AssetOutput:
    """With another city's ids, it keeps that city's clusters, which are what its models know."""
    codebook = SemanticIds.load(other_ids.folder).codebook if other_ids else None
    ids = SemanticIds.build(catalog, partial(vectors.embed, settings.embedder), settings.seed, codebook)
    ids.save(out)
    shared = ids.table.loc[ids.table["semantic_id"].duplicated(keep=False), "poi_id"]
    facts = {"tokens_per_id": ids.tokens.shape[1], "sample_id": ids.table["semantic_id"].iloc[0]}
    return AssetOutput(ids.table, facts, checks={"unique_ids": shared.tolist()})


def pretrain(data: Splits, tuner: Tuner, work: Path, out: Path) -> AssetOutput:
    """Of the model that `tuner.settings.sid` names, on that method's prompts."""
    from poi_dagster.lm import sid
    from poi_dagster.lm.models import create_base

    settings, base = tuner.settings, work / "base"
    model, training = settings.sid, settings.backbone.training
    if not base.exists():
        texts = sid.tokenizer_texts(data.catalog)
        create_base(model, settings.backbone.small, texts, data.seed, work / "draft")
        (work / "draft").rename(base)
    if not model.from_backbone:
        shutil.copytree(base, out, dirs_exist_ok=True)
        return AssetOutput(facts={"steps": 0, **tuner.facts})
    train = data.train_examples(sampling_of(settings, "backbone"))
    validation = data.validation_examples(training.validation_samples)
    prompter = sid.HistoryPrompter(model, Vocabulary(base), SemanticIds.load(tuner.semantic_ids))
    samples = stored_samples(
        work, *sid.backbone_samples(train, validation, prompter, settings.backbone.alignment)
    )
    return tuner.tune(
        "backbone",
        base=base,
        samples=samples,
        training=training,
        work=work,
        out=out,
        tune="all" if model.model == SMALL else "lora",
        as_backbone=True,
    )


def shared_backbone(settings: Settings, method: str) -> str:
    """Methods that start from the same model, pretrained or not, share the backbone of the first of them."""
    start = attrgetter(*STARTING_POINT)
    starts = {name: start(getattr(settings, name)) for name in BACKBONES}
    return next(key for other, key in BACKBONES.items() if starts[other] == starts[method])


def backbone_of(view: View, method: str) -> Artifact:
    """A release of `POI_HOME` format 3 or earlier pins a shared backbone under one name only."""
    return view.find(BACKBONES[method]) or view.require(shared_backbone(view.settings, method))


def ids_of(view: View) -> SemanticIds:
    return SemanticIds.load(view.folder("semantic_ids"))


class Decoders:
    """Loads a backbone and an adapter, ready to decode, once each."""

    def __init__(self, view: View) -> None:
        self.ids, self.hardware = view.once(ids_of), view.settings.hardware
        if isinstance(view, ReleaseView):  # Only a run takes every GPU that it trained on.
            self.hardware = self.hardware.model_copy(update={"processes": 1})
        self._by_backbone: dict[Path, AdapterDecoders] = {}

    def decoder(self, backbone: Path, adapter: Path | None) -> "Decoder":
        from poi_dagster.lm.decoders import AdapterDecoders

        fresh = AdapterDecoders(backbone, self.ids, self.hardware)
        return self._by_backbone.setdefault(backbone, fresh)(adapter)

    def unload(self) -> None:
        """Frees the device for training. A decoder that is asked for later is loaded again."""
        for decoders in self._by_backbone.values():
            decoders.unload()
