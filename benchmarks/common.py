"""What the benchmarks share. Each takes the name of a city that is built under POI_HOME."""

import time
from collections.abc import Callable
from typing import TypeVar

from poi_dagster.serving.city import ServedCity

T = TypeVar("T")


def built(city: str) -> ServedCity:
    return ServedCity.open(city)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
