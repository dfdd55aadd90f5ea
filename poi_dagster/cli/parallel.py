"""When `poi run` uses Dagster's multiprocess executor. A small model gains little from a second core, and two
processes gain nearly double."""

import multiprocessing.forkserver
from collections.abc import Sequence
from typing import Any

from poi_dagster.assets.language_models import BACKBONE_TAG
from poi_dagster.lm.readiness import BACKBONE_METHODS, METHOD_OF
from poi_dagster.resources.store import MOST_ROWS_SHARED
from poi_dagster.settings.training import SMALL
from poi_dagster.store.view import View

PROCESSES = 2
LEAST_SAMPLES = 5000
"""On fewer, a method is built in about the time that its steps' processes take to start."""
_PRELOADED = [f"{__package__}.preload"]


def multiprocess_config(city: View, stale: Sequence[str]) -> dict[str, Any] | None:
    """None unless several small language models are to be trained on a CPU."""
    settings = city.settings
    methods = list(dict.fromkeys(METHOD_OF[k] for k in stale if k in METHOD_OF and k not in BACKBONE_METHODS))
    # Anything larger fills the cores by itself, and a chat model or a large city would be held in memory twice.
    if len(methods) < 2 or settings.llm.model or any(getattr(settings, m).model != SMALL for m in methods):
        return None
    import torch

    from poi_dagster.lm.devices import device_for

    hardware, rows = settings.hardware, city.facts("checkins")["rows"]
    is_one_cpu = device_for(hardware).type == "cpu" and hardware.processes * hardware.nodes == 1
    samples = min(rows, getattr(settings, methods[-1]).training.samples)
    pays = (
        is_one_cpu
        and torch.get_num_threads() >= PROCESSES
        and samples >= LEAST_SAMPLES
        and rows <= MOST_ROWS_SHARED
    )
    if not pays or "forkserver" not in multiprocessing.get_all_start_methods():
        return None
    return {
        "max_concurrent": PROCESSES,
        "start_method": {"forkserver": {"preload_modules": _PRELOADED}},
        "tag_concurrency_limits": [{"key": BACKBONE_TAG, "limit": 1}],
    }


def start_preloading() -> None:
    """The process that the steps are forked from takes some seconds over its imports, which need not be waited for."""
    multiprocessing.set_forkserver_preload(_PRELOADED)
    multiprocessing.forkserver.ensure_running()
