"""Whether the `paper` preset runs on this machine, and how fast: python -m benchmarks.gpu"""

import gc
import math
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
import yaml
from tabulate import tabulate

from benchmarks.common import timed
from benchmarks.peers import beam_search_with_transformers, write_with_transformers
from benchmarks.random_workload import SHAPES, Shape, Workload, random_workload
from poi_dagster.errors import PoiError
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.decoding import Decoder
from poi_dagster.lm.devices import device_for, device_held, frozen_loading, uses_bf16
from poi_dagster.lm.models import add_lora, load_network
from poi_dagster.lm.readiness import GIB, check_device
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.training import recipe
from poi_dagster.lm.training.job import Job, Report
from poi_dagster.methods.costs.estimates import device_speed
from poi_dagster.services.trainer import run_job
from poi_dagster.settings.schema import merged, resolve
from poi_dagster.settings.training import Generator, Hardware, Training

STEPS, FIRST_CHECKPOINT, BEAMS = 8, 4, 20
USUAL_PROMPT, SEARCHED, NOTES, NOTE_TOKENS = 1300, 48, 64, 60
"""NYC's prompts for `aware` have about that many tokens. A note's prompt is half as long."""
SHORT_PROMPT = 280
"""It spans three blocks of the mask, so that some are skipped, some whole and some cut."""
LOSS_TOLERANCE = 0.03
"""Of how far the loss falls in training. An H200 in bf16 is off by 0.005 of that, and a lost mask by 0.04."""
LOG_PROBABILITY_TOLERANCE = 0.1
CPU = Hardware(device="cpu", bf16=False)
COLUMNS = ("model", "task", "code", "tokens/s a device", "memory", "of peak")


class Interrupted(Exception):
    pass


def main(
    config: Annotated[
        Path | None, typer.Option(exists=True, help="Settings to apply to the preset, as for poi run.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(exists=True, help="Where to keep the models meanwhile. It needs 31 GiB.")
    ] = None,
    peak: Annotated[
        float | None, typer.Option(min=1, help="The card's TFLOPS in bf16. By default they are measured.")
    ] = None,
    tiny: Annotated[bool, typer.Option(help="Use small models and short prompts, also on a CPU.")] = False,
) -> None:
    """Trains, resumes and decodes the preset's two models, with random weights and the longest prompts."""
    choices = {"preset": "paper"} | ({"hardware": {"device": "auto", "bf16": "auto"}} if tiny else {})
    settings = resolve(merged(choices, (yaml.safe_load(config.read_bytes()) or {}) if config else {}))
    hardware, start = settings.hardware, time.perf_counter()
    name, flops = check_device(hardware), peak * 1e12 if peak else device_speed(hardware)[1]
    source = "as given" if peak else "measured at one large matrix product"
    print(f"{name}, PyTorch {torch.__version__}. Peak: {flops / 1e12:.3g} TFLOPS, {source}.", flush=True)
    rows, passed = list[list[str]](), []
    for method, shape in SHAPES.items():
        own: Generator = getattr(settings, method)
        timed_shape, length = (shape.small(), SHORT_PROMPT) if tiny else (shape, own.max_tokens)
        checks = {
            f"{shape.small().name} against the CPU": partial(compare_with_cpu, shape.small(), hardware),
            timed_shape.name: partial(measure, timed_shape, length, own.training, hardware, flops, rows),
        }
        passed += [_passes(what, check, folder) for what, check in checks.items()]
    print(f"\n{tabulate(rows, COLUMNS, disable_numparse=True)}\n")
    took = f"The checks took {time.perf_counter() - start:.0f} s."
    if not all(passed):
        raise PoiError(f"`paper` will not run here as it is set; the lines marked FAIL say why. {took}")
    print("Tiny models run here." if tiny else "`paper` will run here.", took)


def _passes(what: str, check: Callable[[Path], str], folder: Path | None) -> bool:
    try:
        with tempfile.TemporaryDirectory(prefix="poi-benchmark-", dir=folder) as own:
            print(f"ok    {what}: {check(Path(own))}", flush=True)
            return True
    except torch.OutOfMemoryError:
        cause = "out of GPU memory; try hardware.load_in_4bit, or a lower max_tokens"
    except PoiError as error:
        cause = str(error)
    except Exception as error:  # Whatever a library raises is the finding.
        traceback.print_exc()
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    print(f"FAIL  {what}: {cause}", flush=True)
    return False


def compare_with_cpu(shape: Shape, hardware: Hardware, folder: Path) -> str:
    """Trains and decodes with the preset's precision and kernels, and in 32 bits on the CPU."""
    hardware = hardware.model_copy(update={"processes": 1, "nodes": 1, "load_in_4bit": False})
    training = _briefly(Training(micro_batch_size=2, learning_rate=2e-3, warmup_steps=0), batch_size=2)
    work = random_workload(shape, SHORT_PROMPT, training, hardware, folder, texts=1)
    reference = work.job.model_copy(update={"hardware": CPU, "work": folder / "reference"})
    run_job(reference, lambda report: None)
    train_and_resume(work.job)
    found, expected = (
        np.array([report.validation_loss for report in recipe.read_history(job)])
        for job in (work.job, reference)
    )
    apart, fall = np.abs(found - expected).max(), expected[0] - expected[-1]
    _require(apart <= LOSS_TOLERANCE * fall, f"the losses are {found}, and on the CPU {expected}")

    recipe.export(work.job, folder / "adapter", as_backbone=False)
    here, on_cpu = (AdapterDecoders(work.job.base, work.ids, h)(folder / "adapter") for h in (hardware, CPU))
    # One prompt alone is read with other kernels than several together.
    prompts = work.other_prompts(5, SHORT_PROMPT)
    places, searched = zip(*here.search(prompts[:1], BEAMS), *here.search(prompts[1:], BEAMS), strict=True)
    scored, wanted = (np.concatenate(decoder.score(prompts, places)) for decoder in (here, on_cpu))
    error = np.abs([np.concatenate(searched) - wanted, scored - wanted]).max()
    _require(error <= LOG_PROBABILITY_TOLERANCE, f"a place's log-probability is {error:.3f} from the CPU's")
    replayed = here.write(prompts, NOTE_TOKENS)
    if here.network.replays_steps:
        here.network.replays_steps = False
        _require(replayed == here.write(prompts, NOTE_TOKENS), "a recorded step writes another text")
    return f"losses within {apart:.4f}, log-probabilities within {error:.4f}"


def measure(
    shape: Shape,
    length: int,
    training: Training,
    hardware: Hardware,
    peak_flops: float,
    rows: list[list[str]],
    folder: Path,
) -> str:
    """Adds to `rows` as it goes. A step is shorter than the preset's, but each pass is as large."""
    # The model is on the disk twice for a moment, in 16 bits.
    needed, free = 4 * shape.empty_model().num_parameters() + GIB // 2, shutil.disk_usage(folder).free
    _require(free >= needed, f"{needed / GIB:.0f} GiB are needed at {folder.parent}; name another --folder")
    ranks = hardware.processes * hardware.nodes
    training = _briefly(training, batch_size=2 * recipe.samples_at_a_time(training, length, length) * ranks)
    work = random_workload(shape, length, training, hardware, folder)
    usual = min(length, USUAL_PROMPT)
    weights, attention = shape.operations(length)
    # The way back costs the frozen weights one more pass and attention two. What checkpointing repeats is no use.
    operations = {
        "train": 2 * weights + 3 * attention,
        "search": sum(shape.operations(usual)),
        "write": weights,
    }

    def add_row(task: str, code: str, tokens_per_second: Callable[[], float]) -> bool:
        """False if there was too little memory."""
        on_gpu = _free_gpu(hardware)
        try:
            rate = tokens_per_second()
        except torch.OutOfMemoryError:
            if code == "ours":
                raise
            rows.append([shape.name, task, code, "-", "too much", "-"])
            return False
        # Other processes hold the memory of a training on several GPUs.
        seen = on_gpu and (ranks == 1 or (task, code) != ("train", "ours"))
        memory = f"{torch.cuda.max_memory_allocated() / GIB:.1f} GiB" if seen else "-"
        rows.append(
            [shape.name, task, code, f"{rate:,.0f}", memory, f"{rate * operations[task] / peak_flops:.0%}"]
        )
        return True

    step_tokens = sum(sample.length for sample in work.samples)
    add_row("train", "ours", lambda: step_tokens / ranks / train_and_resume(work.job))
    if not add_row("train", "Transformers", partial(_plain_training_rate, work, recomputes=False)):
        add_row("train", "with checkpointing", partial(_plain_training_rate, work, recomputes=True))
    recipe.export(work.job, folder / "adapter", as_backbone=False)
    one_device = hardware.model_copy(update={"processes": 1})
    decoder = AdapterDecoders(work.job.base, work.ids, one_device)(folder / "adapter")
    prompts = work.other_prompts(SEARCHED if length > usual else 4, usual)
    _checked_search(decoder, work.prompts)
    add_row("search", "ours", partial(_search_rate, partial(_checked_search, decoder), prompts))
    with device_held(hardware):
        plain_search = partial(beam_search_with_transformers, decoder, beams=BEAMS, batch_size=2)
        add_row("search", "Transformers", partial(_search_rate, plain_search, prompts[:2]))
    notes = work.other_prompts(NOTES if length > usual else 4, usual // 2)
    add_row("write", "ours", partial(_writing_rate, decoder.write, notes))
    with device_held(hardware):
        add_row(
            "write", "Transformers", partial(_writing_rate, partial(write_with_transformers, decoder), notes)
        )
    return f"trained, resumed and decoded prompts of {length:,} tokens"


def train_and_resume(job: Job) -> float:
    """Stops the job one step after its first checkpoint, and runs it again. Returns a usual step's seconds."""
    runs: list[list[tuple[Report, float]]] = [[], []]

    def note(run: int, report: Report) -> None:
        runs[run].append((report, time.perf_counter()))
        if run == 0 and report.step > FIRST_CHECKPOINT:
            raise Interrupted

    for run in (0, 1):
        with suppress(Interrupted):
            run_job(job, partial(note, run))
        # Or the interrupted run's model could still be on the GPU when the next is loaded.
        gc.collect()
    before, after = runs[0][-1][0], runs[1][0][0]
    same = after.step == before.step and math.isclose(after.loss, before.loss, rel_tol=1e-3)
    _require(same, f"training was stopped at {before}, and resumed at {after}")
    # A run's first step also loads the model, and a checkpoint's also validates.
    steps = (pair for run in runs for pair in pairwise(run))
    return float(
        np.median([end - start for (_, start), (step, end) in steps if step.validation_loss is None])
    )


def _plain_training_rate(work: Workload, recomputes: bool) -> float:
    """The same model, adapter and precision, with Transformers' own loss on prompts that need no mask."""
    job, hardware = work.job, work.job.hardware
    device, length = device_for(hardware), work.samples[0].length
    size = recipe.samples_at_a_time(job.training, length, length)
    with device_held(hardware):
        network = load_network(job.base, **frozen_loading(hardware))
        add_lora(network, job.training, job.base)
        if recomputes:
            network.lm.activation_checkpointing_enable({"use_reentrant": False})
        model = network.lm.to(device).train()
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-5, fused=True)
        tokens = torch.tensor(np.stack([p.tokens[:, 0] for p in work.prompts[:size]]), device=device).long()

        def step() -> float:
            with torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(hardware)):
                loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.item()

        step()
        return tokens.numel() / float(np.median([timed(step)[1] for _ in range(3)]))


def _search_rate(search: Callable[[list[Prompt]], object], prompts: list[Prompt]) -> float:
    """In tokens of the prompts. A first search pays for starting up."""
    search(prompts)
    return sum(len(prompt.tokens) for prompt in prompts) / timed(partial(search, prompts))[1]


def _writing_rate(write: Callable[[list[Prompt], int], list[str]], prompts: list[Prompt]) -> float:
    """In tokens written, with the reading of the prompts. A random model hardly ever ends a text early."""
    write(prompts[:2], 2)
    texts, seconds = timed(partial(write, prompts, NOTE_TOKENS))
    _require(any(texts), "nothing was written")
    return len(prompts) * NOTE_TOKENS / seconds


def _checked_search(decoder: Decoder, prompts: list[Prompt]) -> None:
    for places, _ in decoder.search(prompts, BEAMS):
        _require(len(places) == BEAMS, f"a search found {len(places)} places with a finite score, of {BEAMS}")


def _briefly(training: Training, batch_size: int) -> Training:
    short = {"max_steps": STEPS, "epochs": STEPS, "checkpoints": STEPS // FIRST_CHECKPOINT}
    return training.model_copy(update=short | {"batch_size": batch_size})


def _free_gpu(hardware: Hardware) -> bool:
    """Lets go of what the last task held, and starts a new count of memory. False if there is no GPU."""
    if on_gpu := device_for(hardware).type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return on_gpu


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise PoiError(fault)


if __name__ == "__main__":
    try:
        typer.run(main)
    except PoiError as error:
        raise SystemExit(str(error)) from None
