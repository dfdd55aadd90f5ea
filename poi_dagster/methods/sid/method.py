"""Method `sid`: a language model that reads the history and nothing else."""

from collections.abc import Callable
from pathlib import Path

from poi_dagster.data.fusion_part import Part
from poi_dagster.lm.prompts import Prompter, as_trained
from poi_dagster.lm.recommender import GenerativeRecommender
from poi_dagster.lm.sampling import sampling_of
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.sid import HistoryPrompter, adapter_samples
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.methods.backbones import Decoders, ids_of
from poi_dagster.methods.method import Method
from poi_dagster.methods.tuning import Tuner, stored_samples
from poi_dagster.settings.training import Generator, Training
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View


def sid_prompter(backbone: Path, ids: SemanticIds, settings: Generator) -> HistoryPrompter:
    return as_trained(HistoryPrompter, backbone)(settings, Vocabulary(backbone), ids)


def train_adapter(data: Splits, backbone: Path, tuner: Tuner, work: Path, out: Path) -> AssetOutput:
    settings = tuner.settings.sid
    prompter = sid_prompter(backbone, SemanticIds.load(tuner.semantic_ids), settings)
    train = data.train_examples(sampling_of(tuner.settings, "sid"))
    validation = data.validation_examples(settings.training.validation_samples)
    samples = stored_samples(work, *adapter_samples(train, validation, prompter))
    return tuner.tune(
        "sid_lora", base=backbone, samples=samples, training=settings.training, work=work, out=out
    )


def on_adapter(view: View, backbone: Path, adapter: Artifact, prompter: Prompter) -> GenerativeRecommender:
    """For a method that is one adapter and its prompts."""
    decoder = view.once(Decoders).decoder(backbone, adapter.folder)
    return GenerativeRecommender(decoder, prompter, adapter.facts["trained_without_time"])


def load_sid(view: View) -> GenerativeRecommender:
    backbone = view.folder("backbone")
    prompter = sid_prompter(backbone, view.once(ids_of), view.settings.sid)
    return on_adapter(view, backbone, view.require("sid_lora"), prompter)


def _about(view: View) -> dict[str, str]:
    return {"backbone": view.settings.sid.backbone_name, "prompt": view.settings.sid.prompt}


def _parts(view: View) -> dict[str, Callable[[], Part]]:
    return {"sid": lambda: view.once(load_sid).part()}


SID = Method(
    "sid",
    load_sid,
    inputs=("semantic_ids", "backbone", "sid_lora"),
    about=_about,
    parts=_parts,
    settings=Generator(training=Training(samples=50_000, epochs=1, learning_rate=2e-3)),
)
