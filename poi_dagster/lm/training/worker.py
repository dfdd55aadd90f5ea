"""One rank of a DeepSpeed job: `python -m poi_dagster.lm.training.worker DEVICE JOB.json`."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import deepspeed
import torch

from poi_dagster.lm.devices import take_gpu
from poi_dagster.lm.training.job import REPORT_MARK, Report
from poi_dagster.lm.training.nodes import job_on_this_node
from poi_dagster.lm.training.recipe import train
from poi_dagster.settings.training import Hardware


def _send(report: Report) -> None:
    """One write, so that no other rank's output lands inside the line.

    If the run that listens is killed, this fails, and the launcher then stops every rank.
    """
    os.write(sys.stdout.fileno(), f"{REPORT_MARK}{report.model_dump_json()}\n".encode())


def join_ranks(hardware: Hardware) -> None:
    """Takes this rank's device, and connects to the other ranks."""
    if not take_gpu(hardware, int(os.environ["LOCAL_RANK"])):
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
    join_ranks(Hardware.model_validate({"device": sys.argv[-2]}))
    with job_on_this_node(Path(sys.argv[-1])) as (job, engine):
        train(job, _send, engine)
    leave_ranks()
