"""Semantic ids, the backbones, and method `sid`."""

from functools import partial
from itertools import chain
from pathlib import Path

import dagster as dg

from poi_dagster.assets.building import Made, work_folder
from poi_dagster.assets.tuning import stored_samples, tuned
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import BuiltCity
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.planning.graph import BACKBONES, backbone_key
from poi_dagster.settings.training import SMALL

ALIGNMENT_SHARE = 5
"""At most one alignment sample for this many sequences."""


@city_asset("generative", "huggingface", "parquet", checks=("unique_ids",))
def semantic_ids(city: BuiltCity, out: Path) -> Made:
    """One row per fitted place: two S2 tokens, two cluster tokens and a collision token."""
    source = city.trainer_city
    embed = partial(city.services.vectors.embed, source.settings.embedder)
    ids = SemanticIds.build(
        city.catalog.table, embed, city.settings.seed, None if source is city else source.ids.codebook
    )
    ids.save(out)
    shared = ids.table.loc[ids.table["semantic_id"].duplicated(keep=False), "poi_id"]
    return Made(ids.table, {"tokens_per_id": ids.tokens.shape[1]}, checks={"unique_ids": shared.tolist()})


def _backbone(method: str) -> dg.AssetsDefinition:
    key = BACKBONES[method]

    def pretrain(city: BuiltCity, out: Path) -> Made:
        from poi_dagster.built.generators import sid_prompter
        from poi_dagster.generative import sid
        from poi_dagster.generative.models import create_base

        settings, work = city.settings, work_folder(city, key)
        if (shared := backbone_key(settings, method)) != key:
            return Made(facts={"shares": shared})
        model, training = getattr(settings, method).model, settings.backbone.training
        if not (work / "base").exists():
            create_base(
                model,
                settings.backbone.small,
                sid.tokenizer_texts(city.catalog),
                settings.seed,
                work / "draft",
            )
            (work / "draft").rename(work / "base")
        prompter, examples = sid_prompter(city, work / "base"), city.train_examples(training, "backbone")
        aligning = sid.alignment_samples(
            city.catalog, prompter.vocabulary, city.ids, len(examples) // ALIGNMENT_SHARE
        )
        train = chain(aligning, sid.next_place_samples(examples, prompter))
        samples = stored_samples(
            work, train, sid.next_place_samples(city.validation_examples(training), prompter)
        )
        return tuned(
            city,
            key,
            base=work / "base",
            samples=samples,
            training=training,
            work=work,
            out=out,
            tune="all" if model == SMALL else "lora",
            merge=True,
        )

    description = "A causal LM with our tokens, pretrained on id-text alignment and check-in sequences."
    if method != "sid":
        description = f"A backbone for {method}. It holds nothing unless {method} names a model of its own."
    return city_asset("generative", "pytorch", "huggingface", key=key, description=description)(pretrain)


backbones = [_backbone(method) for method in BACKBONES]


@city_asset("generative", "pytorch", "huggingface")
def sid_lora(city: BuiltCity, out: Path) -> Made:
    """A PEFT adapter, with our tokens' rows, tuned on prompts that hold the history and nothing else."""
    from poi_dagster.built.generators import sid_prompter
    from poi_dagster.generative.sid import next_place_samples

    base, training, work = city.folder("backbone"), city.settings.sid.training, work_folder(city, "sid_lora")
    splits = city.train_examples(training, "sid"), city.validation_examples(training)
    samples = stored_samples(
        work, *(next_place_samples(examples, sid_prompter(city, base)) for examples in splits)
    )
    return tuned(city, "sid_lora", base=base, samples=samples, training=training, work=work, out=out)
