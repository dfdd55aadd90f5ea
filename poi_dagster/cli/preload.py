"""What each step of `poi run` needs under the multiprocess executor. It is imported once, and each step is forked."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path

from poi_dagster.cli.main import prepare_process

prepare_process()
# Dagster announces each process on standard error, whatever the run's config says. Our own log keeps the real stream,
# and a step's failure comes back as an event. Standard output is for the command's results.
sys.stdout, sys.stderr = sys.stderr, Path(os.devnull).open("w")  # noqa: SIM115

for _name in (
    *("torch", "sentence_transformers", "peft", "transformers.models.qwen3.modeling_qwen3", "scipy.spatial"),
    *("poi_dagster.lm.training.recipe", "poi_dagster.lm.decoders", "poi_dagster.methods.ranker.fitting"),
    *("poi_dagster.evaluation.report", "poi_dagster.methods.fused.fusion"),
):
    import_module(_name)

_torch, _parallel = import_module("torch"), import_module("poi_dagster.cli.parallel")
_torch.set_num_threads(max(_torch.get_num_threads() // _parallel.PROCESSES, 1))
import_module("poi_dagster.cli.running").multiprocess_job()
gc.freeze()
