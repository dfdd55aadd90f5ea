"""Method `sid`: a language model that reads the history and nothing else."""

from collections.abc import Callable
from typing import Annotated

from poi_dagster.assets.generative import Decoders, Ids
from poi_dagster.assets.inputs import Data, sampling_for
from poi_dagster.assets.method import Method
from poi_dagster.assets.tuning import Tuning, stored_samples
from poi_dagster.data.fusion_part import Part
from poi_dagster.lm.prompts import Prompter, as_trained
from poi_dagster.lm.recommender import GenerativeRecommender
from poi_dagster.lm.sampling import Sampling
from poi_dagster.lm.sid import HistoryPrompter, adapter_samples
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator, Training
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import Input, Out, Setting, Uses, Work

Load = Callable[..., GenerativeRecommender]
SidSettings = Annotated[Generator, Setting("sid")]


def sid_prompter(backbone: Artifact, ids: Ids, settings: SidSettings) -> HistoryPrompter:
    return as_trained(HistoryPrompter, backbone.folder)(settings, Vocabulary(backbone.folder), ids)


@asset("generative", "pytorch", "huggingface", code_version=3, is_model=True)
def sid_lora(
    data: Data,
    backbone: Artifact,
    prompter: Annotated[HistoryPrompter, Uses(sid_prompter)],
    settings: SidSettings,
    sampling: Annotated[Sampling, sampling_for("sid")],
    tuner: Tuning,
    work: Work,
    out: Out,
) -> AssetOutput:
    """A PEFT adapter, with our tokens' rows, tuned on prompts that hold the history and nothing else."""
    training = settings.training
    splits = data.train_examples(sampling), data.validation_examples(training.validation_samples)
    samples = stored_samples(work, *adapter_samples(*splits, prompter))
    return tuner.tune(
        "sid_lora", base=backbone.folder, samples=samples, training=training, work=work, out=out
    )


def loader_of(lora: str, backbone: Input, make_prompter: Callable[..., Prompter]) -> Load:
    """For a method that is one adapter, the asset `lora`, and its prompts."""

    def load(
        base: Annotated[Artifact, backbone],
        adapter: Annotated[Artifact, Input(lora)],
        prompter: Annotated[Prompter, Uses(make_prompter)],
        decoders: Decoders,
    ) -> GenerativeRecommender:
        decoder = decoders.decoder(base, adapter.folder)
        return GenerativeRecommender(decoder, prompter, adapter.facts["trained_without_time"])

    return load


load_sid = loader_of("sid_lora", Input("backbone"), sid_prompter)


def about(settings: SidSettings) -> dict[str, str]:
    return {"backbone": settings.backbone_name, "prompt": settings.prompt}


def parts(load: Annotated[Load, Uses(load_sid, lazy=True)]) -> dict[str, Callable[[], Part]]:
    return {"sid": lambda: load().part()}


METHOD = Method(
    "sid",
    load_sid,
    assets=(sid_lora,),
    about=about,
    parts=parts,
    settings=Generator(training=Training(samples=50_000, epochs=1, learning_rate=2e-3)),
)
