import os
import subprocess
import sys
import threading

import psutil
import pytest
import torch
from safetensors.torch import load_file

from poi_dagster.generative.gpu_lock import gpus_held
from poi_dagster.generative.samples import read_samples, write_samples
from poi_dagster.generative.training import recipe
from poi_dagster.generative.tuning_samples import adapter_samples
from poi_dagster.services.trainer import Trainer
from poi_dagster.settings.training import Hardware
from tests.support.cities import examples_of
from tests.support.commands import wait_for
from tests.support.models import job_in, untrained

TRAIN = """
import sys
from poi_dagster.generative.training.job import Job
from poi_dagster.services.trainer import Trainer
Trainer().train(Job.model_validate_json(sys.argv[1]), "")
"""


@pytest.mark.slow
@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.long
def test_two_deepspeed_ranks_killed_and_resumed_match_one_process(tmp_path, stage):
    prompter_for = untrained(tmp_path)
    alone = job_in(tmp_path, prompter_for("compact"), max_steps=48, epochs=3, micro_batch_size=4)
    # A few packs, so that in some steps one rank has one and the other has none.
    asked = examples_of()["train"].sample(12, 0)
    write_samples(
        [*read_samples(alone.train), *adapter_samples(asked, asked, prompter_for("prose"))[0]], alone.train
    )
    ranks = alone.model_copy(
        update={"work": tmp_path / "ranks", "hardware": Hardware(device="cpu", processes=2, zero_stage=stage)}
    )
    with subprocess.Popen([sys.executable, "-c", TRAIN, ranks.model_dump_json()]) as run:
        wait_for(lambda: recipe.read_history(ranks) or run.poll() is not None, "a checkpoint", 600, 0.02)
        workers = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(workers) >= 3
    wait_for(
        lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), "every rank to stop"
    )
    assert recipe.read_history(ranks)[-1].step < 48

    resumed, expected = (Trainer().train(job, "") for job in (ranks, alone))
    assert [r.validation_loss for r in resumed] == pytest.approx(
        [r.validation_loss for r in expected], rel=2e-3
    )
    name = f"best-{recipe.best(expected).step}.safetensors"
    torch.testing.assert_close(load_file(ranks.work / name), load_file(alone.work / name), atol=5e-3, rtol=0)


def test_a_gpu_has_one_holder_and_a_killed_one_lets_go(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"no-such-gpu-{os.getpid()}")
    hold = (
        "from poi_dagster.generative.gpu_lock import gpus_held\nwith gpus_held(1): print(flush=True); input()"
    )
    held = threading.Event()

    def train():
        with gpus_held(1):
            held.set()

    with subprocess.Popen(
        [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        threading.Thread(target=train, daemon=True).start()
        assert not held.wait(0.5)
        holder.kill()
    assert held.wait(60)
