"""One rank of several DeepSpeed jobs in a row, since starting the ranks takes longer than training.

Each argument is a job's file. Each job meets a NaN gradient, leaves the error beside that file, and resumes.
"""

import sys
from pathlib import Path

from poi_dagster.errors import PoiError
from poi_dagster.lm.training import recipe
from poi_dagster.lm.training.engines import DeepSpeed
from poi_dagster.lm.training.job import Job


def with_nan_gradient(engine_type, from_pass):
    """The last rank's gradient turns NaN while its loss stays finite, as under a faulty attention kernel."""

    class Faulty(engine_type):
        passes = 0

        def backward(self, loss, then_step):
            self.passes += 1
            if self.passes >= from_pass and self.rank == self.ranks - 1:
                loss.register_hook(lambda gradient: gradient * float("nan"))
            super().backward(loss, then_step)

    return Faulty


if __name__ == "__main__":
    from poi_dagster.lm.training.worker import join_ranks, leave_ranks

    jobs = {file: Job.model_validate_json(file.read_bytes()) for file in map(Path, sys.argv[1:])}
    join_ranks(next(iter(jobs.values())).hardware)
    for file, job in jobs.items():
        try:
            recipe.train(job, lambda report: None, with_nan_gradient(DeepSpeed, from_pass=5))
        except PoiError as error:
            file.with_suffix(".error").write_text(str(error))
        recipe.train(job, lambda report: None, DeepSpeed)
    leave_ranks()
