"""What the compiled functions have in common."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from poi_dagster.checkins.crowd import Groups
from poi_dagster.checkins.visits import DAY, HOUR

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
compiled = njit(cache=True, nogil=True, error_model="numpy")
# For functions that allocate nothing. Counting references to their arrays would cost more than their work.
leaf = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)


class Moment(NamedTuple):
    """One query, as plain values."""

    place: Ints
    time: NDArray[np.int64]
    local: NDArray[np.int64]
    now: int
    local_now: int
    time_given: bool
    user: int
    until: int


class Places(NamedTuple):
    points: NDArray[np.float64]
    category: Ints
    neighbours: Ints


@leaf
def span(groups: Groups, key: int, until: int) -> tuple[int, int]:
    """Where a group's rows before `until` start and end. Every look at the crowd goes through here."""
    low = first = groups.starts[key]
    high = groups.starts[key + 1]
    while low < high:
        middle = (low + high) // 2
        if groups.times[middle] < until:
            low = middle + 1
        else:
            high = middle
    return first, low


@leaf
def km(points: NDArray[np.float64], a: int, b: int) -> float:
    x, y, z = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]
    return np.sqrt(x * x + y * y + z * z)


@leaf
def hours_apart(a: int, b: int) -> float:
    apart = abs(a - b) % DAY
    return min(apart, DAY - apart) / HOUR


@leaf
def bell(distance: float, width: float) -> float:
    """1 at distance 0, a quarter at `width`, with a long tail. Much cheaper than a Gaussian."""
    denominator = 1.0 + (distance / width) ** 2
    return 1.0 / (denominator * denominator)


@leaf
def day_of(local: int) -> int:
    """Days turn at 04:00, so that a night out belongs to its evening."""
    return (local - 4 * HOUR) // DAY


@leaf
def is_weekend(local: int) -> bool:
    return (day_of(local) + 3) % 7 >= 5


@leaf
def log_minutes(seconds: float) -> float:
    return np.log1p(seconds / 60.0)
