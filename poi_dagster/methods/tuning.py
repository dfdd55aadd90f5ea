"""Tunes a language model on a city's samples, for any generative method."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from poi_dagster.common.files import replacing
from poi_dagster.evaluation.charts import loss_curve
from poi_dagster.evaluation.tables import fenced, markdown
from poi_dagster.lm.samples import Sample, read_samples, write_samples
from poi_dagster.lm.training.job import Job
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.services.trainer import Trainer
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.training import Training
from poi_dagster.store.building import AssetOutput

TRAIN, VALIDATION = "train.parquet", "validation.parquet"


def stored_samples(folder: Path, train: Iterable[Sample], validation: Iterable[Sample]) -> Path:
    """Writes the samples, unless a killed run already has."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, samples in ((TRAIN, train), (VALIDATION, validation)):
        if not (folder / name).exists():
            with replacing(folder / name) as draft:
                write_samples(samples, draft)
    return folder


def sample_prompt(samples: Path, backbone: Path) -> dict[str, str]:
    if (sample := next(read_samples(samples / VALIDATION), None)) is None:
        return {}
    return {"sample_prompt": fenced(Vocabulary(backbone).show(sample.prompt.tokens))}


@dataclass(frozen=True)
class Tuner:
    """Trains a language model on the city's hardware."""

    semantic_ids: Path
    trainer: Trainer
    settings: Settings

    def tune(
        self,
        what: str,
        *,
        base: Path,
        samples: Path,
        training: Training,
        work: Path,
        out: Path,
        tune: Literal["all", "lora"] = "lora",
        as_backbone: bool = False,
    ) -> AssetOutput:
        """Trains on the samples, and writes the checkpoint that was best on validation to `out`."""
        from poi_dagster.lm.training.recipe import best, export

        hardware = self.trainer.hardware(self.settings.hardware, training.batch_size)
        job = Job(
            base=base,
            semantic_ids=self.semantic_ids,
            train=samples / TRAIN,
            validation=samples / VALIDATION,
            # A checkpoint can be resumed only by as many ranks as wrote it.
            work=work / f"ranks-{hardware.processes * hardware.nodes}-zero-{hardware.zero_stage}",
            tune=tune,
            training=training,
            hardware=hardware,
            seed=self.settings.seed,
        )
        history = self.trainer.train(job, what)
        export(job, out, as_backbone)
        chosen = best(history)
        curve = pd.DataFrame([report.model_dump(exclude={"steps"}) for report in history])
        facts = {
            "steps": history[-1].step,
            "chosen_step": chosen.step,
            "validation_loss": chosen.validation_loss,
        }
        previews = {"loss": f"{loss_curve(curve)}\n\n{markdown(curve)}", **sample_prompt(samples, base)}
        return AssetOutput(None, facts | self.facts, previews)

    @property
    def facts(self) -> dict[str, bool]:
        """What a loader must know of any model that is trained here."""
        return {"trained_without_time": self.settings.protocol != "llm4poi"}
