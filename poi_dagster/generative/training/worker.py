"""One rank of a DeepSpeed job: `python -m poi_dagster.generative.training.worker JOB.json`."""

import os
import sys
from pathlib import Path

import deepspeed
import torch

from poi_dagster.generative.training.engines import DeepSpeed
from poi_dagster.generative.training.job import REPORT_MARK, Job
from poi_dagster.generative.training.recipe import train


def main() -> None:
    job = Job.model_validate_json(Path(sys.argv[-1]).read_bytes())
    if job.hardware.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    deepspeed.init_distributed()
    # If the run that listens is killed, this print fails, and the launcher then stops every rank.
    train(job, lambda report: print(REPORT_MARK + report.model_dump_json(), flush=True), DeepSpeed)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
