import os
import subprocess
import sys

import psutil
import pytest
import torch
from safetensors.torch import load_file

from poi_dagster.errors import PoiError
from poi_dagster.lm.samples import read_samples, write_samples
from poi_dagster.lm.sid import adapter_samples
from poi_dagster.lm.training import recipe
from poi_dagster.lm.training.engines import SingleDevice
from poi_dagster.services.trainer import Trainer
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.training import Hardware
from tests.support.cities import examples_of
from tests.support.commands import wait_for
from tests.support.models import job_in, untrained
from tests.support.programs import ROOT
from tests.support.ranks import with_nan_gradient

LAUNCH = """
import sys
from poi_dagster.lm.training.job import Job
from poi_dagster.services.trainer import run_job
run_job(Job.model_validate_json(sys.argv[1]), lambda report: None)
"""
STEPS = 8


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A job that one process has carried out. It saves at every second step."""
    folder = tmp_path_factory.mktemp("trainer")
    prompter_for = untrained(folder)
    job = job_in(folder, prompter_for("compact"), max_steps=STEPS, epochs=2, micro_batch_size=4)
    # A few packs, so that in some steps one rank has one and the other has none.
    asked = examples_of()["train"].sample(12, 0)
    packs = adapter_samples(asked, asked, prompter_for("prose"))[0]
    write_samples([*list(read_samples(job.train))[:60], *packs], job.train)
    Trainer().train(job, "")
    return job


def on_two_ranks(job, work, stage):
    hardware = Hardware(device="cpu", processes=2, zero_stage=stage)
    return job.model_copy(update={"work": work, "hardware": hardware})


def assert_trained_alike(job, other):
    history, expected = recipe.read_history(job), recipe.read_history(other)
    assert [r.validation_loss for r in history] == pytest.approx(
        [r.validation_loss for r in expected], rel=2e-4
    )
    name = f"best-{recipe.best(expected).step}.safetensors"
    torch.testing.assert_close(load_file(job.work / name), load_file(other.work / name), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_killed_run_leaves_no_rank_behind_and_resumes(alone, tmp_path):
    job = on_two_ranks(alone, tmp_path / "ranks", stage=3)
    with subprocess.Popen([sys.executable, "-c", LAUNCH, job.model_dump_json()]) as run:
        wait_for(lambda: recipe.read_history(job) or run.poll() is not None, "a checkpoint", 600, 0.02)
        workers = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(workers) >= 3
    wait_for(
        lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), "every rank to stop"
    )
    assert recipe.read_history(job)[-1].step < STEPS
    Trainer().train(job, "")
    assert_trained_alike(job, alone)


@pytest.mark.slow
def test_two_ranks_stop_at_a_nan_gradient_and_resume_to_match_one_process(alone, tmp_path):
    jobs = {tmp_path / f"{stage}.json": on_two_ranks(alone, tmp_path / str(stage), stage) for stage in (2, 3)}
    for file, job in jobs.items():
        file.write_text(job.model_dump_json())
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    ranks = subprocess.run(
        [sys.executable, *launcher, "-m", "tests.support.ranks", *jobs],
        env=os.environ | {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "PYTHONWARNINGS": "ignore"},
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert ranks.returncode == 0, ranks.stderr[-6000:]
    for file, job in jobs.items():
        assert "The gradient is not finite at step 3" in file.with_suffix(".error").read_text()
        assert_trained_alike(job, alone)


@pytest.mark.slow
def test_weights_in_4_bits_train_under_zero_3_as_in_one_process(alone, tmp_path):
    pytest.importorskip("bitsandbytes", reason="it comes with the extra 'gpu'")
    coarse = Hardware(device="cpu", load_in_4bit=True)
    one = alone.model_copy(update={"work": tmp_path / "one", "hardware": coarse})
    sharded = coarse.model_copy(update={"processes": 2, "zero_stage": 3})
    two = alone.model_copy(update={"work": tmp_path / "two", "hardware": sharded})
    for job in (one, two):
        Trainer().train(job, "")
    assert_trained_alike(two, one)


def test_auto_puts_short_samples_in_one_pass_and_needs_no_more_room_than_the_longest(alone, tmp_path):
    shapes = []

    class Watched(SingleDevice):
        def losses(self, samples, trie):
            shapes.append((len(samples), max(sample.length for sample in samples)))
            return super().losses(samples, trie)

    training = alone.training.model_copy(update={"micro_batch_size": "auto"})
    job = alone.model_copy(update={"work": tmp_path / "work", "training": training})
    recipe.train(job, lambda report: None, Watched)
    longest = max(sample.length for sample in read_samples(job.train))
    assert (1, longest) in shapes and max(shapes)[0] > 1
    assert all(count * length <= longest for count, length in shapes)
    assert_trained_alike(job, alone)


def with_nan_loss(while_training):
    class Faulty(SingleDevice):
        def losses(self, samples, trie):
            is_late = self.optimizer.state and max(s["step"] for s in self.optimizer.state.values()) >= 3
            is_nan = is_late and self.network.training == while_training
            return super().losses(samples, trie) + (torch.nan if is_nan else 0)

    return Faulty


@pytest.mark.parametrize(
    ("what", "engine"),
    [
        ("loss", with_nan_loss(while_training=True)),
        ("validation loss", with_nan_loss(while_training=False)),
        ("gradient", with_nan_gradient(SingleDevice, from_pass=16)),
    ],
)
def test_what_is_not_finite_stops_the_run_and_is_never_stored(alone, tmp_path, what, engine):
    job = alone.model_copy(update={"work": tmp_path / "work"})
    with pytest.raises(PoiError, match=f"The {what} is not finite at step 4"):
        recipe.train(job, lambda report: None, engine)
    assert recipe.read_history(job) == recipe.read_history(alone)[:1]
    assert {file.name for file in job.work.iterdir()} == {"history.json", "step-2", "best-2.safetensors"}


@pytest.mark.parametrize(
    ("nodes", "batch_size", "started"), [(1, 4, (1, 4)), (1, 16, (1, 8)), (2, 8, (2, 4)), (2, 1, (1, 1))]
)
def test_no_process_is_started_that_would_have_no_sample(nodes, batch_size, started):
    hardware = Trainer({"processes": 8}).hardware(Hardware(nodes=nodes), batch_size)
    assert (hardware.nodes, hardware.processes) == started


def test_every_training_of_the_paper_preset_has_work_for_eight_gpus():
    settings = resolve({"preset": "paper", "hardware": {"processes": 8}})
    for section in (settings.backbone, settings.sid, settings.aware, settings.comapoi):
        assert section.training.batch_size % settings.hardware.processes == 0
