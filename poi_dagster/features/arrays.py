"""What the compiled functions read and write, and how they look things up in it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import compiled, index, inlined
from poi_dagster.data.crowd_loops import end_before
from poi_dagster.data.crowd_loops import rows_before as rows_before
from poi_dagster.data.groups import NEVER, Groups

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]
Records = NDArray[np.void]
HISTORY = 1000
"""Features read this many of the user's latest check-ins."""
POOL_LIMIT = 16384
"""Above the most places, and the most users, that the bounded scans of the crowd can reach."""
FAVOURITES = 48
"""Features read this many of the user's likeliest places."""


class QueryArrays(NamedTuple):
    """A `Query` whose history is not empty."""

    place: Ints
    time: NDArray[np.int64]
    local: NDArray[np.int64]
    """With `place` and `time`, the history, oldest first."""
    now: int
    local_now: int
    time_given: bool
    user: int
    """The user's number in the crowd, or -1."""
    until: int
    """The crowd is read before this moment."""
    guarded: bool
    """Whether closed and private places are kept out of the new candidates."""


class CatalogArrays(NamedTuple):
    """Columns of the `Catalog`, indexed by place."""

    points: NDArray[np.float64]
    category: Ints
    neighbours: Ints
    listed: NDArray[np.bool_]
    has_public_category: NDArray[np.bool_]
    private: NDArray[np.bool_]
    closed: NDArray[np.bool_]


class Pool(NamedTuple):
    """A set of places or users, in which each has a position from 1, in order of arrival."""

    position: Ints
    """Indexed by place or user. 0 for one that is not in the pool."""
    members: Ints
    """Indexed by position. `members[0]` is how many there are."""


class Habits(NamedTuple):
    """Scratch buffers about the user's own places, indexed by pool position. They come first, latest first."""

    totals: Records
    """The sum of each visit weight. Position 0 has the sums over all places."""
    total_values: Floats
    """`totals` as [position, weight]."""
    visits: Records
    """Of type `VISITS`."""
    weights: Records
    """One record: the weights of the visit being read."""
    weight_values: Floats
    """`weights` as [weight]."""


VISITS = np.dtype(
    [
        ("first", np.int32),  # indexes into the history: the place's first visit,
        ("final", np.int32),  # its last one,
        ("previous", np.int32),  # and its last before the visit being read, or -1
        ("hour_miss", np.float32),  # hours from the time of day now to the nearest of its visits
    ]
)


class Votes(NamedTuple):
    """Scratch buffers of each source's support for a place, indexed by pool position."""

    records: Records
    values: Floats
    """`records` as [position, source]."""


class Favourites(NamedTuple):
    """The user's likeliest places side by side, so that a loop over them compiles to vector instructions."""

    places: Ints
    """-1 past the last."""
    points: NDArray[np.float64]
    """[axis, favourite]"""
    totals: Floats
    """[weight, favourite], for the weights below."""


RECENT_12, RECENT_50, RECENT_200, AT_HOUR, ALL_ALIKE = range(5)


class Peers(NamedTuple):
    """Scratch buffers about other users. The arrays are indexed by position in `pool`."""

    pool: Pool
    likeness: Floats
    """How many of the user's places they share, rare places counting more."""
    counted_for: Ints
    """The last of the user's places that added to their likeness."""
    best: Ints
    """Room for the positions of the most alike."""


@inlined
def rows_before_hinted(groups: Groups, key: int, until: int, hints: Ints) -> Any:
    """`rows_before`, which first tries the count that `hints[key]` kept from the last time.

    Queries come in time order, so it is nearly always still right, and a search would miss the cache at each step.
    """
    start, limit = groups.starts[key], groups.ends[key]
    end = min(start + hints[key], limit)
    if (end > start and groups.keys[end - 1] & NEVER >= until) or (
        end < limit and groups.keys[end] & NEVER < until
    ):
        end = end_before(groups, key, until)
        hints[key] = end - start
    return groups.rows[start:end]


@compiled
def add(pool: Pool, key: int) -> int:
    """Adds a place or user if it is absent, and returns its position."""
    # No branch depends on the data, since the processor would guess a third of them wrong.
    known, free = pool.position[index(key)], pool.members[0] + 1
    is_absent = known == 0
    pool.members[index(free)], pool.members[0] = key, free - 1 + is_absent
    pool.position[index(key)] = at = known + free * is_absent
    return index(at)


@compiled
def clear(pool: Pool) -> None:
    for key in pool.members[1 : pool.members[0] + 1]:
        pool.position[key] = 0
    pool.members[0] = 0


@compiled
def select_best(scores: Floats, first: int, last: int, best: Ints) -> int:
    """Fills `best` with positions from `first` to `last` by falling score, ties to the lower. Returns how many."""
    count = 0
    for position in range(first, last + 1 if len(best) else first):
        if count < len(best) or scores[position] > scores[best[count - 1]]:
            count = min(count + 1, len(best))
            at = count - 1
            while at and scores[best[at - 1]] < scores[position]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = position
    return count
