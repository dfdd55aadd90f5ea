"""Train, validate, checkpoint and resume. Seeded and counted in steps, so a rerun gives the same weights."""

import math
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file

from poi_dagster.common.files import read_json, write_json
from poi_dagster.errors import PoiError
from poi_dagster.lm.capacity import card_memory, training_positions
from poi_dagster.lm.devices import device_for, frozen_loading, may_compile, may_merge
from poi_dagster.lm.models import (
    ADAPTER,
    add_lora,
    load_network,
    merge_at_each_pass,
    save_network,
)
from poi_dagster.lm.network import Network
from poi_dagster.lm.samples import Sample, read_samples
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.tokens import SCALES_FILE
from poi_dagster.lm.training.engines import SingleDevice
from poi_dagster.lm.training.job import Job, OnReport, Report
from poi_dagster.lm.trie import Trie
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Training

BATCHES_SORTED_TOGETHER = 16


def train(
    job: Job, on_report: OnReport, engine_type: Callable[[Network, Job], SingleDevice] = SingleDevice
) -> None:
    samples, held_out = list(read_samples(job.train)), list(read_samples(job.validation))
    if not samples or not held_out:
        raise PoiError(
            f"There are {len(samples)} train and {len(held_out)} validation samples, too few; "
            "add check-ins, or raise the training.samples setting."
        )
    longest = max(sample.length for sample in samples)
    engine = engine_type(_trainable_network(job, longest), job)
    if may_merge(job.hardware) and not engine.network.is_sharded:
        merge_at_each_pass(engine.network)
    trie = Trie(Vocabulary(job.base).own(SemanticIds.load(job.semantic_ids).tokens), engine.device)
    loss_of = partial(_mean_loss, engine, trie, job.training, longest)
    batches = schedule(samples, job.training, job.seed)
    history = read_history(job)
    if history:
        engine.load(job.work / f"step-{history[-1].step}")
    every, recent = math.ceil(len(batches) / job.training.checkpoints), []
    for step in range(history[-1].step + 1 if history else 1, len(batches) + 1):
        torch.manual_seed(job.seed + step)
        for group, factor in zip(engine.optimizer.param_groups, engine.rate_factors, strict=True):
            group["lr"] = factor * _learning_rate(job.training, step, len(batches))
        recent.append(loss_of([samples[row] for row in batches[step - 1]]))
        report = Report(step=step, steps=len(batches), loss=float(np.mean(recent)))
        _require_finite("loss", report.loss, step)
        _require_finite("gradient", engine.gradient_norm, step)
        if step % every == 0 or step == len(batches):
            validation_loss = _validate(engine.network, held_out, job.training.batch_size, loss_of)
            _require_finite("validation loss", validation_loss, step)
            report = report.model_copy(update={"validation_loss": validation_loss})
            history, recent = [*history, report], []
            _checkpoint(engine, job, history)
        if engine.rank == 0:
            on_report(report)


def export(job: Job, folder: Path, as_backbone: bool) -> None:
    """Writes the checkpoint that was best on validation: as an adapter, or as a model that others start from."""
    network = load_network(job.base)
    if job.tune == "lora":
        add_lora(network, job.training, job.base)
    network.load_state_dict(
        load_file(job.work / f"best-{best(read_history(job)).step}.safetensors"), strict=False
    )
    if as_backbone and job.tune == "lora":
        shutil.copytree(job.base, folder, dirs_exist_ok=True)
        folder /= ADAPTER
    save_network(network, folder)
    for file in [*job.base.glob("tokenizer*"), *job.base.glob(SCALES_FILE)]:
        shutil.copy(file, folder)


def read_history(job: Job) -> list[Report]:
    """One report per checkpoint so far."""
    file = job.work / "history.json"
    return [Report(**report) for report in read_json(file)] if file.exists() else []


def best(history: list[Report]) -> Report:
    return min(history, key=lambda report: report.validation_loss or 0.0)


def schedule(samples: Sequence[Sample], training: Training, seed: int) -> list[NDArray[np.int64]]:
    """Every step's samples. Those of like length share a step, so that little is padding."""
    size, random = training.batch_size, np.random.default_rng(seed)
    steps = min(math.ceil(training.epochs * len(samples) / size), training.max_steps or 2**62)
    order = np.concatenate(
        [random.permutation(len(samples)) for _ in range(math.ceil(steps * size / len(samples)))]
    )
    lengths = np.array([sample.length for sample in samples])
    batches: list[NDArray[np.int64]] = []
    for start in range(0, steps * size, size * BATCHES_SORTED_TOGETHER):
        rows = order[: steps * size][start : start + size * BATCHES_SORTED_TOGETHER]
        batches += list(random.permutation(rows[np.argsort(lengths[rows], kind="stable")].reshape(-1, size)))
    return batches


def _trainable_network(job: Job, longest: int) -> Network:
    torch.manual_seed(job.seed)
    hardware = job.hardware
    # Frozen weights may be coarse; those that learn stay in 32 bits.
    network = load_network(
        job.base, **frozen_loading(hardware) if job.tune == "lora" else {"dtype": torch.float32}
    )
    network.choose_attention(hardware)
    if job.tune == "lora":
        add_lora(network, job.training, job.base)
    if _recomputes(network, job, longest):
        network.lm.activation_checkpointing_enable({"use_reentrant": False})
    return network.train()


def _recomputes(network: Network, job: Job, longest: int) -> bool:
    """Whether it trains with gradient checkpointing, if its longest sample has this many positions."""
    if job.hardware.gradient_checkpointing != "auto":
        return job.hardware.gradient_checkpointing
    is_compiled = network.has_flex and may_compile(job.hardware)
    fitting = training_positions(network.lm, card_memory(device_for(job.hardware)), is_compiled)
    return samples_at_a_time(job.training, longest, longest) * longest > fitting


def samples_at_a_time(training: Training, length: int, longest: int) -> int:
    """How many of this length one pass takes. With one short pack a pass, a large GPU would wait for Python."""
    size = max(longest // length, 1) if training.micro_batch_size == "auto" else training.micro_batch_size
    return min(size, training.batch_size)


def _require_finite(what: str, value: float, step: int) -> None:
    if not math.isfinite(value):
        raise PoiError(
            f"The {what} is not finite at step {step}, and that step was not saved; "
            "lower the learning_rate setting, or set hardware.bf16 to false."
        )


def _learning_rate(training: Training, step: int, steps: int) -> float:
    warmup = min(training.warmup_steps, steps // 2)
    return training.learning_rate * min(step / (warmup + 1), (steps - step + 1) / (steps - warmup))


def _mean_loss(
    engine: SingleDevice, trie: Trie, training: Training, longest: int, batch: list[Sample]
) -> float:
    """In training it also takes a step. Every rank makes as many passes, since they wait for each other."""
    size = samples_at_a_time(training, max(sample.length for sample in batch), longest)
    passes, weight, total = math.ceil(len(batch) / (size * engine.ranks)), _weight(batch), 0.0
    for index in range(passes):
        own = batch[engine.rank :: engine.ranks][index::passes]
        loss = engine.losses(own or batch[:1], trie).sum() * bool(own) / weight
        total += loss.item()
        if engine.network.training:
            engine.backward(loss, then_step=index == passes - 1)
    return engine.total(total)


@torch.no_grad()
def _validate(
    network: Network, samples: list[Sample], size: int, loss_of: Callable[[list[Sample]], float]
) -> float:
    network.eval()
    ordered = sorted(samples, key=lambda sample: len(sample.prompt.tokens))
    batches = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    total = sum(loss_of(batch) * _weight(batch) for batch in batches)
    network.train()
    return total / _weight(samples)


def _weight(samples: Sequence[Sample]) -> float:
    return sum(sample.weight for sample in samples)


def _checkpoint(engine: SingleDevice, job: Job, history: list[Report]) -> None:
    """The history is replaced last and names the files that count, so a kill at any point loses nothing."""
    latest = job.work / f"step-{history[-1].step}"
    chosen = job.work / f"best-{best(history).step}.safetensors"
    latest.mkdir(parents=True, exist_ok=True)
    engine.save(latest)
    weights = engine.weights() if best(history) is history[-1] else None
    engine.total(0)
    if engine.rank == 0:
        if weights:
            save_file(weights, chosen)
        write_json(job.work / "history.json", [report.model_dump() for report in history])
        for old in set(job.work.glob("step-*")) - {latest}:
            shutil.rmtree(old)
        for old in set(job.work.glob("best-*")) - {chosen}:
            old.unlink()
