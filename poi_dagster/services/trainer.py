"""Runs a training job on this process's device, or on many ranks under DeepSpeed."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from poi_dagster.common.progress import Progress, log, warn_once
from poi_dagster.errors import PoiError
from poi_dagster.lm.memory import free_devices
from poi_dagster.lm.readiness import check_device
from poi_dagster.lm.training.job import REPORT_MARK, Job, OnReport, Report
from poi_dagster.settings.training import Hardware

WORKER = "poi_dagster.lm.training.worker"


@dataclass(frozen=True)
class Trainer:
    """Trains where the city's `hardware` settings say. It checkpoints, resumes, and picks on validation."""

    overrides: dict[str, Any] = field(default_factory=dict)
    """Values that take the place of every city's `hardware` settings. None of them may change a result."""

    def hardware(self, settings: Hardware, batch_size: int) -> Hardware:
        """What a job trains on. Each process takes whole samples, so no more are started than a step has samples."""
        asked = settings.model_copy(update=self.overrides)
        nodes = min(asked.nodes, batch_size)
        processes = min(asked.processes, -(-batch_size // nodes))
        if nodes * processes < asked.nodes * asked.processes:
            warn_once(
                f"A training whose batch_size is {batch_size} has work for only {nodes * processes} of the "
                f"{asked.nodes * asked.processes} processes, and starts no more; raise batch_size to use them all."
            )
        return asked.model_copy(update={"nodes": nodes, "processes": processes})

    def train(self, job: Job, what: str) -> list[Report]:
        """Returns one report per checkpoint."""
        from poi_dagster.lm.training import recipe

        progress = Progress(what)

        def on_report(report: Report) -> None:
            progress.update(report.step, report.steps, f", loss {report.loss:.3f}")
            if (checked := report.validation_loss) is not None:
                log.debug("%s: step %d, loss %.4f, validation %.4f", what, report.step, report.loss, checked)

        if earlier := recipe.read_history(job):
            log.info("%s: resuming from step %d", what, earlier[-1].step)
        run_job(job, on_report)
        return recipe.read_history(job)


def run_job(job: Job, on_report: OnReport) -> None:
    """Waits for the job's GPUs, then trains and reports each step."""
    from poi_dagster.lm.devices import device_for, device_held
    from poi_dagster.lm.training import recipe

    hardware = job.hardware
    with device_held(hardware, hardware.processes):
        free_devices()
        if hardware.processes * hardware.nodes == 1:
            recipe.train(job, on_report)
            free_devices()
        else:
            _launch(job, device_for(hardware).type == "cuda", on_report)


def _command(hardware: Hardware, job_file: Path) -> list[str]:
    if hardware.nodes == 1:
        launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        ranks = [f"--nproc-per-node={hardware.processes}"]
    else:
        launcher = ["deepspeed.launcher.runner", f"--hostfile={hardware.hostfile}"]
        ranks = [f"--num_nodes={hardware.nodes}", f"--num_gpus={hardware.processes}"]
    return [sys.executable, "-m", *launcher, *ranks, "--module", WORKER, hardware.device, str(job_file)]


def _launch(job: Job, on_gpu: bool, on_report: OnReport) -> None:
    # A resource's config may have changed the hardware since the run's own check.
    check_device(job.hardware)
    job.work.mkdir(parents=True, exist_ok=True)
    (job.work / "job.json").write_text(job.model_dump_json(), "utf-8")
    environment = dict(os.environ)
    if not on_gpu:
        environment["DS_ACCELERATOR"] = "cpu"
    if sys.platform == "linux" and job.hardware.nodes == 1:
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
    command, cause, is_lost = _command(job.hardware, job.work / "job.json"), "", False
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as ranks:
        try:
            for line in ranks.stdout or ():
                if REPORT_MARK in line:
                    on_report(Report.model_validate_json(line.partition(REPORT_MARK)[2]))
                    continue
                log.debug("%s", line.rstrip())
                # The others say this when one has failed, and that one's own words are the cause.
                if "by peer" in line:
                    is_lost = True
                elif "Error:" in line and "ChildFailedError" not in line:
                    cause = line.strip()
            ranks.wait()
        finally:
            # The launcher passes this on to every rank, so a cancelled run leaves none behind.
            ranks.terminate()
            ranks.communicate()
    if ranks.returncode:
        cause = cause or ("a rank or its node was lost" if is_lost else "no error was printed")
        raise PoiError(f"Training stopped ({cause}); the run's log has more, and the next run resumes.")
