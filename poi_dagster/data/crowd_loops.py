"""Compiled readings of the crowd. Numba is slow to import, so the modules that use them import this late.

The features use `rows_before` too. Their cache does not watch this folder, so clear it after changing that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.compiling import called_from_python, compiled, index, inlined
from poi_dagster.data.groups import NEVER, Groups
from poi_dagster.data.privacy import MIN_PEOPLE

Mask = NDArray[np.bool_]


@inlined
def rows_before(groups: Groups, key: int, until: int) -> Any:
    """A group's rows before `until`. Every look at the crowd goes through here."""
    return groups.rows[groups.starts[key] : end_before(groups, key, until)]


@compiled
def end_before(groups: Groups, key: int, until: int) -> int:
    low, count = groups.starts[key], groups.ends[key] - groups.starts[key]
    if count == 0 or groups.keys[low + count - 1] & NEVER < until:
        return low + count
    # No branch depends on the data, since the processor would guess half of them wrong.
    while count > 1:
        half = count >> 1
        low += half * (groups.keys[index(low + half - 1)] & NEVER < until)
        count -= half
    return low


@called_from_python
def fill_public(
    groups: tuple[Any, ...], flags: tuple[Mask, Mask, Mask], places: NDArray[np.int32], until: int, out: Mask
) -> None:
    """`groups` are those of `Visitors`, as a plain tuple, whose type Numba finds ten times as fast."""
    visitors, (has_public_category, listed, private) = Groups(*groups), flags
    for i, place in enumerate(places):
        rows = rows_before(visitors, place, until)
        is_shared = len(rows) > 0 and rows[-1].visitors >= MIN_PEOPLE
        is_shared = is_shared and (has_public_category[place] or not rows[-1].is_household)
        out[i] = (is_shared or listed[place]) and not private[place]
