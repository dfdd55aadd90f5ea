"""One rank of a DeepSpeed job: `python -m poi_dagster.lm.training.worker JOB.json`."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import deepspeed
import torch

from poi_dagster.lm.training.engines import DeepSpeed
from poi_dagster.lm.training.job import REPORT_MARK, Job, Report
from poi_dagster.lm.training.recipe import train
from poi_dagster.settings.training import Hardware


def _send(report: Report) -> None:
    """One write, so that no other rank's output lands inside the line.

    If the run that listens is killed, this fails, and the launcher then stops every rank.
    """
    os.write(sys.stdout.fileno(), f"{REPORT_MARK}{report.model_dump_json()}\n".encode())


def join_ranks(hardware: Hardware) -> None:
    """Takes this rank's device, and connects to the other ranks."""
    if hardware.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        # DeepSpeed would spend over a minute compiling a way to talk through shared memory. Gloo will do.
        deepspeed.ops.__compatible_ops__ = {}
    deepspeed.init_distributed()


def leave_ranks() -> NoReturn:
    """Ends this process once every rank is done, without the interpreter's shutdown.

    Gloo's threads outlive their group while DeepSpeed refers to it. One that frees its last tensor during that
    shutdown aborts the process, and the launcher then reports a finished job as failed.
    """
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    job = Job.model_validate_json(Path(sys.argv[-1]).read_bytes())
    join_ranks(job.hardware)
    train(job, _send, DeepSpeed)
    leave_ranks()
