"""Check-ins in groups, such as by place, in one array that compiled code can read and that can grow."""

import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rows = NDArray[np.void]
"""Records that have the fields `time` and `number`, and are in the order of those two."""
_TIME_BITS = 34
NEVER = 2**_TIME_BITS - 1


class Groups(NamedTuple):
    """Group `g` is `rows[starts[g]:ends[g]]`, oldest first."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    rows: Rows
    keys: NDArray[np.int64]
    """`keys & NEVER` are the rows' times. A search of these misses the cache less often."""


class GrowingGroups:
    """A group that runs out of room moves to the array's end and gets half as much again.

    So adding a row takes constant time on average, however many groups and rows there are.
    """

    def __init__(self, rows: Rows, groups: NDArray[np.int32], count: int) -> None:
        sizes = np.bincount(groups, minlength=count)
        # Large groups and the array begin with room, or a large city's first check-in would wait while all is copied.
        room = sizes + sizes // 16
        self._limits, self._used = np.cumsum(room), int(room.sum())
        self.starts = self._limits - room
        self.ends = self.starts + sizes
        is_row, order = np.arange(self._used) < self.ends.repeat(room), np.zeros(self._used, np.int64)
        order[is_row] = stable_order(groups)
        self.rows, self._keys = (np.zeros(self._used * 5 // 4, kind) for kind in (rows.dtype, np.int64))
        used = rows.take(order, out=self.rows[: self._used], mode="clip")
        # A slot's key is its group's start, then its time. Keys rise along the array, so one search serves many groups.
        self._keys[: self._used] = np.where(is_row, used["time"], NEVER)
        self._keys[: self._used] += np.repeat(self.starts << _TIME_BITS, room)

    @property
    def arrays(self) -> Groups:
        return Groups(self.starts, self.ends, self.rows, self._keys)

    def widened(self, count: int) -> Self:
        """A copy with `count` groups. It shares the rows, so it is out of date once the other is changed."""
        other, more = copy.copy(self), np.zeros(count - len(self.starts), np.int64)
        other.starts, other.ends, other._limits = (
            np.append(part, more) for part in (self.starts, self.ends, self._limits)
        )
        return other

    def of(self, group: int) -> Rows:
        return self.rows[self.starts[group] : self.ends[group]]

    def before(self, group: int, until: int) -> Rows:
        start, end = int(self.starts[group]), int(self.ends[group])
        count = self._keys[start:end].searchsorted((start << _TIME_BITS) + min(max(until, 0), NEVER))
        return self.rows[start : start + count]

    def ends_before(self, groups: NDArray[np.int32], until: ArrayLike) -> NDArray[np.int64]:
        """For each group, where its rows before `until` end."""
        moment = min(max(until, 0), NEVER) if isinstance(until, int) else np.clip(until, 0, NEVER)
        found = self._keys[: self._used].searchsorted((self.starts.take(groups) << _TIME_BITS) + moment)
        return np.minimum(found, self.ends.take(groups))

    def insert(self, group: int, row: np.void) -> None:
        if self.ends[group] == self._limits[group]:
            self._move(group)
        start, end = int(self.starts[group]), int(self.ends[group])
        at, key = end, (start << _TIME_BITS) + int(row["time"])
        if end > start and self._keys[end - 1] >= key:
            at = self._position(group, row)
            for column in (_as_bytes(self.rows), self._keys):
                column[at + 1 : end + 1] = column[at:end]
        self.rows[at], self._keys[at] = row, key
        self.ends[group] += 1

    def remove(self, group: int, row: np.void) -> None:
        """Does nothing if the group lacks the row."""
        at, end = self._position(group, row), int(self.ends[group])
        if at < end and self.rows[at]["number"] == row["number"]:
            for column in (_as_bytes(self.rows), self._keys):
                column[at : end - 1] = column[at + 1 : end]
            self._keys[end - 1] = (self.starts[group] << _TIME_BITS) + NEVER
            self.ends[group] -= 1

    def replace(self, groups: NDArray[np.int32], rows: Rows) -> None:
        """Overwrites each of the rows that its group has."""
        at, ends = self.ends_before(groups, rows["time"]), self.ends[groups]
        while (is_inside := at < ends).any():
            at, ends, rows = at[is_inside], ends[is_inside], rows[is_inside]
            is_found = self.rows["number"][at] == rows["number"]
            self.rows[at[is_found]] = rows[is_found]
            is_tied = ~is_found & (self.rows["time"][at] == rows["time"])
            at, ends, rows = at[is_tied] + 1, ends[is_tied], rows[is_tied]

    def _position(self, group: int, row: np.void) -> int:
        first, last = (len(self.before(group, int(row["time"]) + later)) for later in (0, 1))
        return (
            int(self.starts[group])
            + first
            + int((self.of(group)["number"][first:last] < row["number"]).sum())
        )

    def _move(self, group: int) -> None:
        rows, start = self.of(group), self._used
        end, limit = start + len(rows), start + len(rows) * 3 // 2 + 8
        if limit > len(self.rows):
            self.rows, self._keys = (_longer(part, 2 * limit) for part in (self.rows, self._keys))
        _as_bytes(self.rows)[start:end] = _as_bytes(rows)
        self._keys[start:end] = (start << _TIME_BITS) + rows["time"]
        self._keys[end:limit] = (start << _TIME_BITS) + NEVER
        self.starts[group], self.ends[group], self._limits[group], self._used = start, end, limit, limit


def stable_order(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """A stable `argsort` of keys that fit 32 bits. NumPy's is quick only for 16 bits, but its plain sort always is."""
    if keys.min(initial=0) >= 0 and keys.max(initial=0) < 2**16:
        return keys.astype(np.uint16).argsort(kind="stable")
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF


def nth_of(*keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """For each row, its number from 1 among the rows that have the same keys."""
    return running_count(np.ones(len(keys[0]), bool), *keys)


def running_count(flags: NDArray[np.bool_], *keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """For each row, how many rows with the same keys are flagged, up to and including it."""
    order, counts = stable_order(keys[0]), np.empty(len(flags), np.int64)
    for key in keys[1:]:
        order = order[stable_order(key[order])]
    begins = np.zeros(len(flags), bool)
    for key in keys:
        begins[1:] |= np.diff(key[order]) != 0
    totals = np.cumsum(flags[order])
    counts[order] = totals - np.maximum.accumulate((totals - flags[order]) * begins)
    return counts


def _longer(array: NDArray, length: int) -> NDArray:
    longer = np.zeros(length, array.dtype)
    _as_bytes(longer)[: len(array)] = _as_bytes(array)
    return longer


def _as_bytes(array: NDArray) -> NDArray:
    """NumPy copies records field by field, which is ten times slower."""
    return array.view(f"V{array.itemsize}")
