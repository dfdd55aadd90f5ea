"""Small compiled functions of distance and time. Times are in seconds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import compiled, index, inlined
from poi_dagster.data.visits import DAY, DAY_TURNS, HOUR


@compiled
def ln(value: float) -> float:
    """In 32 bits, which is several times as fast."""
    return np.log(np.float32(value))


@compiled
def km(points: NDArray[np.float64], a: int, b: int) -> float:
    """The straight line between two places."""
    i, j = index(a), index(b)
    x, y, z = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], points[i, 2] - points[j, 2]
    return np.sqrt(np.float32(x * x + y * y + z * z))


@inlined
def km_to_column(points: NDArray[np.float64], a: int, columns: NDArray[np.float64], b: int) -> Any:
    """The same, where the second place is a column of [axis, place]."""
    x, y, z = points[a, 0] - columns[0, b], points[a, 1] - columns[1, b], points[a, 2] - columns[2, b]
    return np.sqrt(np.float32(x * x + y * y + z * z))


@compiled
def bell(distance: float, width: float) -> Any:
    """1 at distance 0, a quarter at `width`, with a long tail. Much cheaper than a Gaussian."""
    area, far = np.float32(width * width), np.float32(distance)
    root = area / (area + far * far)
    return root * root


@compiled
def hour_of(local: int) -> float:
    return local % DAY / HOUR


@compiled
def hours_apart(a: float, b: float) -> float:
    """Between two hours of the day, the short way round."""
    return 12 - abs(12 - abs(a - b))


@compiled
def day_of(local: int) -> int:
    return (local - DAY_TURNS) // DAY


@compiled
def is_weekend(day: int) -> bool:
    return (day + 3) % 7 >= 5


@compiled
def log_minutes(seconds: float) -> float:
    return ln(1 + seconds / 60)


@compiled
def log_ratio(seconds: int, others: int) -> float:
    """How two durations differ, with a minute added to each."""
    return ln((60 + seconds) / (60 + others))
