"""Method `sid`: a language model that reads the history and nothing else."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from poi_dagster.assets.generative import Decoders, Ids
from poi_dagster.assets.inputs import Data, sampling_for
from poi_dagster.assets.method import Method
from poi_dagster.assets.tuning import Tuning, stored_samples
from poi_dagster.generative.sampling import Sampling
from poi_dagster.generative.wording import as_trained
from poi_dagster.settings.training import Generator, Training
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import Out, Setting, Uses, Work

if TYPE_CHECKING:
    from poi_dagster.generative.recommender import GenerativeRecommender
    from poi_dagster.generative.sid import HistoryPrompter

SidSettings = Annotated[Generator, Setting("sid")]


def sid_prompter(backbone: Artifact, ids: Ids, settings: SidSettings) -> "HistoryPrompter":
    from poi_dagster.generative.models import vocabulary_of
    from poi_dagster.generative.sid import HistoryPrompter

    return as_trained(HistoryPrompter, backbone.folder)(settings, vocabulary_of(backbone.folder), ids)


Prompter = Annotated["HistoryPrompter", Uses(sid_prompter)]


@asset("generative", "pytorch", "huggingface", code_version=3, is_model=True)
def sid_lora(
    data: Data,
    backbone: Artifact,
    prompter: Prompter,
    settings: SidSettings,
    sampling: Annotated[Sampling, sampling_for("sid")],
    tuner: Tuning,
    work: Work,
    out: Out,
) -> AssetOutput:
    """A PEFT adapter, with our tokens' rows, tuned on prompts that hold the history and nothing else."""
    from poi_dagster.generative.tuning_samples import adapter_samples

    training = settings.training
    splits = data.train_examples(sampling), data.validation_examples(training.validation_samples)
    samples = stored_samples(work, *adapter_samples(*splits, prompter))
    return tuner.tune(
        "sid_lora", base=backbone.folder, samples=samples, training=training, work=work, out=out
    )


def load_sid(
    backbone: Artifact, sid_lora: Artifact, prompter: Prompter, decoders: Decoders
) -> "GenerativeRecommender":
    from poi_dagster.generative.recommender import GenerativeRecommender

    decoder = decoders.decoder(backbone, sid_lora.folder)
    return GenerativeRecommender(decoder, prompter, sid_lora.facts["trained_without_time"])


def about(settings: SidSettings) -> dict[str, str]:
    return {"backbone": settings.backbone_name, "prompt": settings.prompt}


def parts(
    load: Annotated[Callable[[], "GenerativeRecommender"], Uses(load_sid, lazy=True)],
) -> dict[str, Any]:
    def part() -> Any:
        from poi_dagster.generative.fusion_part import generator_part

        return generator_part(load())

    return {"sid": part}


METHOD = Method(
    "sid",
    load_sid,
    assets=(sid_lora,),
    about=about,
    parts=parts,
    settings=Generator(training=Training(samples=50_000, epochs=1, learning_rate=2e-3)),
)
