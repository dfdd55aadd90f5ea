"""What the benchmarks share. Each takes the name of a city that is built under POI_HOME."""

import time
from collections.abc import Callable
from typing import TypeVar

from poi_dagster.built.city import BuiltCity
from poi_dagster.planning.home import Home
from poi_dagster.planning.plan import Plan
from poi_dagster.resources.services import Services

T = TypeVar("T")


def built(city: str) -> BuiltCity:
    return BuiltCity(Plan.served(Home(), city), Services())


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
