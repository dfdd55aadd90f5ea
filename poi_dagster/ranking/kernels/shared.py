"""What the compiled functions have in common.

None of them allocates. That lets Numba leave out reference counting, which would double both their time
and the time to compile them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from poi_dagster.checkins.crowd import Groups
from poi_dagster.checkins.visits import DAY, DAY_TURNS, HOUR
from poi_dagster.storage import digest

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
_OPTIONS = {"error_model": "numpy", "fastmath": True, "_nrt": False, "no_cfunc_wrapper": True}
compiled = njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = njit(inline="always")
"""Without reference counting, only an inlined function can return a slice."""


def entry(function: Callable[..., int]) -> Callable[..., int]:
    """For what Python calls. Numba's cache watches one file only, so its name carries a hash of them all."""
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
    function.__qualname__ += f"_{digest(sources)}"
    return njit(cache=True, nogil=True, **_OPTIONS)(function)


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
    guarded: bool
    """Whether closed and private places are kept out of the new candidates."""


class Places(NamedTuple):
    points: NDArray[np.float64]
    category: Ints
    neighbours: Ints
    listed: NDArray[np.bool_]
    private: NDArray[np.bool_]
    closed: NDArray[np.bool_]


class Scratch(NamedTuple):
    """Working space. Places under consideration are numbered from 1, the user's own first, latest first."""

    slot: Ints
    """Each catalog place's number, or 0. It is left all zeros."""
    pool: Ints
    """The place of each number. `pool[0]` counts them."""
    votes: Floats
    """By number and source."""
    sums: Floats
    """By number and kernel. Row 0 has the totals."""
    visits: NDArray[np.int64]
    """By own place's number: the positions in the history of its first, final and latest visit so far."""
    peer_slot: Ints
    peers: Ints
    """Numbers for users, like `slot` and `pool`."""
    scores: Floats
    """By number."""
    order: Ints


@inlined
def before(groups: Groups, key: int, until: int) -> Any:
    """A group's rows before `until`. Every look at the crowd goes through here."""
    return groups.rows[groups.starts[key] : _end(groups, key, until)]


@compiled
def _end(groups: Groups, key: int, until: int) -> int:
    low, high = groups.starts[key], groups.starts[key + 1]
    while low < high:
        middle = (low + high) >> 1
        if groups.rows[middle].time < until:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def numbered(key: int, slot: Ints, pool: Ints) -> int:
    """The key's number, which it is given if it has none."""
    if slot[key] == 0:
        pool[0] += 1
        slot[key] = pool[0]
        pool[pool[0]] = key
    return slot[key]


@inlined
def best_first(scores: Floats, first: int, last: int, order: Ints) -> Ints:
    """As many of the numbers `first` to `last` as `order` holds, by falling score, ties to the lower."""
    return order[: _select(scores, np.int64(first), np.int64(last), order)]


@compiled
def _select(scores: Floats, first: int, last: int, order: Ints) -> int:
    count = 0
    for number in range(first, last + 1 if len(order) else first):
        if count < len(order) or scores[number] > scores[order[count - 1]]:
            count = min(count + 1, len(order))
            at = count - 1
            while at and scores[order[at - 1]] < scores[number]:
                order[at] = order[at - 1]
                at -= 1
            order[at] = number
    return count


@compiled
def ln(value: float) -> float:
    """In 32 bits, which is several times as fast."""
    return np.log(np.float32(value))


@compiled
def km(points: NDArray[np.float64], a: int, b: int) -> float:
    x, y, z = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]
    return np.sqrt(np.float32(x * x + y * y + z * z))


@compiled
def hour_of(local: int) -> float:
    return local % DAY / HOUR


@compiled
def hours_apart(a: float, b: float) -> float:
    return 12 - abs(12 - abs(a - b))


@compiled
def bell(distance: float, width: float) -> Any:
    """1 at distance 0, a quarter at `width`, with a long tail. Much cheaper than a Gaussian."""
    root = np.float32(width * width) / np.float32(width * width + distance * distance)
    return root * root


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
def put(row: Floats, start: int, values: Any) -> None:
    for k in range(len(values)):
        row[start + k] = values[k]
