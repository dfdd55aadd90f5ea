"""Builds one generative method in a second process, while a command's own run builds the others.

A small model gains little from a second core, and two processes gain nearly double. The command's run still covers
every asset: it finds the other's current, waits for one that is under way, and builds any that was left.
"""

import _thread
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from poi_dagster.assets.inputs import MOST_ROWS_SHARED
from poi_dagster.cli.main import prepare_process
from poi_dagster.cli.running import Runs
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.lm.readiness import BACKBONE_METHODS, METHOD_OF
from poi_dagster.orchestration import requests
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.project import current_project, open_home
from poi_dagster.resources.store import SIDE_RUN_TAG
from poi_dagster.settings.training import SMALL
from poi_dagster.store.plan import Plan

LEAST_SAMPLES = 5000
"""On fewer, a method is built in about the time that a second process takes to start."""


def side_method(plan: Plan, keys: Sequence[str]) -> str | None:
    """The costliest of several generative methods among the stale assets, if a second process would pay."""
    settings, stale = plan.settings, plan.stale(keys)
    methods = list(dict.fromkeys(METHOD_OF[k] for k in stale if k in METHOD_OF and k not in BACKBONE_METHODS))
    # Anything larger fills the cores by itself, and a chat model or a large city would be held in memory twice.
    if len(methods) < 2 or settings.llm.model or any(getattr(settings, m).model != SMALL for m in methods):
        return None
    import torch

    from poi_dagster.lm.devices import device_for

    hardware, rows = settings.hardware, plan.require("checkins").facts["rows"]
    is_one_cpu = device_for(hardware).type == "cpu" and hardware.processes * hardware.nodes == 1
    samples = min(rows, getattr(settings, methods[-1]).training.samples)
    pays = (
        is_one_cpu and torch.get_num_threads() > 1 and samples >= LEAST_SAMPLES and rows <= MOST_ROWS_SHARED
    )
    return methods[-1] if pays else None


@contextmanager
def side_run(plan: Plan, method: str | None) -> Iterator[None]:
    """Within it, a second process builds the method, and each of the two has half of PyTorch's threads."""
    if method is None:
        yield
        return
    import torch

    threads, keys = torch.get_num_threads(), plan.stale([f"metrics/{method}"])
    work = {"city": plan.city, "choices": plan.choices, "versions": plan.versions, "keys": keys}
    log.info("A second process builds %s meanwhile.", method)
    # In a session of its own, it hears of Ctrl-C only once: when its input is closed, as it is if this one is killed.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(threads // 2)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        start_new_session=True,
        bufsize=0,
    ) as process:
        assert process.stdin
        with suppress(BrokenPipeError):  # Its early end is reported below.
            process.stdin.write(f"{json.dumps(work)}\n".encode())
        torch.set_num_threads(threads // 2)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
        if process.wait():
            log.warning("The second process stopped early, so this one took over %s.", method)


def _interrupt_when_input_ends() -> None:
    os.read(sys.stdin.fileno(), 1)
    _thread.interrupt_main()


def main() -> None:
    prepare_process()
    import torch

    torch.set_num_threads(int(sys.argv[1]))
    work, home = json.loads(input()), open_home()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    threading.Thread(target=_interrupt_when_input_ends, daemon=True).start()
    plan = current_project().plan(home, work["city"], work["choices"], versions=work["versions"])
    with open_instance(home) as instance:
        Runs(instance).require(requests.request(plan, work["keys"], {SIDE_RUN_TAG: "true"}))


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, PoiError):  # The command's own run meets the fault too, and explains it.
        sys.exit(1)
