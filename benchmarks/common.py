"""What the benchmarks share. Each takes the name of a city that is built under POI_HOME."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from poi_dagster.serving.release import ServedCity

T = TypeVar("T")
POI = Path(sys.executable).with_name("poi")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.0f} CPU seconds, {self.gib:.1f} GiB"


def measured(*command: str | Path, **options: Any) -> Cost:
    """Runs the command, which must succeed. `options` are those of `subprocess.Popen`."""
    process = subprocess.Popen(command, **options)
    (_, status, usage), seconds = timed(lambda: os.wait4(process.pid, 0))
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def built(city: str) -> ServedCity:
    return ServedCity.open(city)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
