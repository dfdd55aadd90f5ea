"""Processes that decode beside this one, each on a GPU of its own.

They are plain subprocesses, since a Celery worker may not start those of `multiprocessing`. Each ends with its input,
and so with this process.
"""

import pickle
import queue
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from poi_dagster.errors import PoiError

WORKER = "poi_dagster.lm.helper_worker"


class Helpers:
    """`setup` goes with each task. None is started before there is work for it."""

    started: "weakref.WeakSet[Helpers]" = weakref.WeakSet()

    def __init__(self, count: int, setup: Any) -> None:
        self.count, self._setup, self._processes = count, setup, list[subprocess.Popen]()
        weakref.finalize(self, _stop, self._processes)

    def share(self, tasks: Sequence[Any], here: Callable[[Any], Any]) -> Iterator[tuple[int, Any]]:
        """Each task's number and result, as they come. Whoever is free takes the next, this thread included."""
        waiting, done = queue.SimpleQueue[int](), queue.SimpleQueue[tuple[int, Any]]()
        busy = min(self.count, len(tasks) - 1)
        for number in range(busy, len(tasks)):
            waiting.put(number)

        def remaining() -> Iterator[int]:
            with suppress(queue.Empty):
                while True:
                    yield waiting.get_nowait()

        def feed(rank: int) -> None:
            done.put((rank - 1, self._ask(rank, tasks[rank - 1])))
            for number in remaining():
                done.put((number, self._ask(rank, tasks[number])))

        self._start(busy)
        with ThreadPoolExecutor(max(busy, 1)) as threads:
            try:
                feeding = [threads.submit(feed, rank) for rank in range(1, busy + 1)]
                for number in remaining():
                    yield number, here(tasks[number])
                    while not done.empty():
                        yield done.get()
                for one in feeding:
                    one.result()
            except BaseException:
                # Else the threads would first work through all that is left.
                self.stop()
                raise
        while not done.empty():
            yield done.get()

    def stop(self) -> None:
        _stop(self._processes)
        self.started.discard(self)

    def _start(self, count: int) -> None:
        for rank in range(len(self._processes) + 1, count + 1):
            self.started.add(self)
            command = [sys.executable, "-m", WORKER, str(rank)]
            self._processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def _ask(self, rank: int, task: Any) -> Any:
        process: Any = self._processes[rank - 1]
        try:
            pickle.dump((self._setup, task), process.stdin)
            process.stdin.flush()
            fault, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            fault = f"its process ended with status {process.wait()}"
        if fault:
            raise PoiError(
                f"Decoding stopped on rank {rank} ({fault}); run it again, or lower hardware.processes."
            )
        return result


def _stop(processes: list[Any]) -> None:
    while processes:
        with suppress(BrokenPipeError), processes.pop() as process:
            process.kill()
