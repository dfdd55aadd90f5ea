"""What every asset that trains a language model does."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import pandas as pd

from poi_dagster.assets.building import Made
from poi_dagster.built.city import BuiltCity
from poi_dagster.evaluation.charts import loss_curve
from poi_dagster.evaluation.tables import fenced, markdown
from poi_dagster.generative.samples import Sample, read_samples, write_samples
from poi_dagster.generative.training.job import Job
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.settings.training import Training

TRAIN, VALIDATION = "train.parquet", "validation.parquet"


def stored_samples(folder: Path, train: Iterable[Sample], validation: Iterable[Sample]) -> Path:
    """Writes the samples, unless a killed run already has."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, samples in ((TRAIN, train), (VALIDATION, validation)):
        if not (folder / name).exists():
            write_samples(samples, folder / "draft.parquet")
            (folder / "draft.parquet").replace(folder / name)
    return folder


def sample_prompt(samples: Path, backbone: Path) -> dict[str, str]:
    sample = next(read_samples(samples / VALIDATION), None)
    return (
        {"sample_prompt": fenced(Vocabulary(backbone / "tokenizer.json").show(sample.prompt.tokens))}
        if sample
        else {}
    )


def tuned(
    city: BuiltCity,
    what: str,
    *,
    base: Path,
    samples: Path,
    training: Training,
    work: Path,
    out: Path,
    tune: Literal["all", "lora"] = "lora",
    merge: bool = False,
) -> Made:
    """Trains on the samples, and writes the checkpoint that was best on validation to `out`."""
    from poi_dagster.generative.training.recipe import best, export

    hardware = city.settings.hardware
    job = Job(
        base=base,
        semantic_ids=city.folder("semantic_ids"),
        train=samples / TRAIN,
        validation=samples / VALIDATION,
        # A checkpoint can be resumed only by as many ranks as wrote it.
        work=work / f"ranks-{hardware.processes * hardware.nodes}-zero-{hardware.zero_stage}",
        tune=tune,
        training=training,
        hardware=hardware,
        seed=city.settings.seed,
    )
    history = city.services.trainer.train(job, what)
    export(job, out, merge)
    chosen, curve = best(history), pd.DataFrame([report.model_dump(exclude={"steps"}) for report in history])
    facts = {"steps": history[-1].step, "chosen_step": chosen.step, "validation_loss": chosen.validation_loss}
    return Made(
        None, facts, {"loss": f"{loss_curve(curve)}\n\n{markdown(curve)}", **sample_prompt(samples, base)}
    )
