"""Check-ins in groups, such as by place, in one array that compiled code can read and that can grow."""

import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rows = NDArray[np.void]
"""Records that have the fields `time` and `number`, and are in the order of those two."""
_TIME_BITS = 34
NEVER = 2**_TIME_BITS - 1
_MOST_APPENDED_SINGLY = 16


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
        return self.renumbered(np.arange(len(self.starts)), count)

    def renumbered(self, numbers: NDArray[np.intp], count: int) -> Self:
        """The same, where each group gets one of these numbers. One that gets -1 is dropped."""
        other, parts = copy.copy(self), np.zeros((3, count + 1), np.int64)
        parts[:, numbers] = self.starts, self.ends, self._limits
        other.starts, other.ends, other._limits = parts[:, :count]
        return other

    def of(self, group: int) -> Rows:
        return self.rows[self.starts[group] : self.ends[group]]

    def before(self, group: int, until: int) -> Rows:
        start, end = int(self.starts[group]), int(self.ends[group])
        count = self._keys[start:end].searchsorted((start << _TIME_BITS) + min(max(until, 0), NEVER))
        return self.rows[start : start + count]

    def ends_before(self, groups: NDArray[np.int32], until: ArrayLike) -> NDArray[np.int64]:
        """For each group, where its rows before `until` end."""
        moment = (
            min(max(until, 0), NEVER) if isinstance(until, int) else np.minimum(np.maximum(until, 0), NEVER)
        )
        found = self._keys[: self._used].searchsorted((self.starts.take(groups) << _TIME_BITS) + moment)
        return np.minimum(found, self.ends.take(groups))

    def slots(self, groups: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Where in `rows` these groups' rows are, and the group of each."""
        starts, ends = self.starts.take(groups), self.ends.take(groups)
        return spans(starts, ends), groups.repeat(ends - starts)

    def splice(
        self, old: Rows, old_groups: NDArray[np.int32], new: Rows, new_groups: NDArray[np.int32]
    ) -> None:
        """Takes out the rows that have the numbers of `old`, and puts in `new`, in any order.

        Each group is rewritten once, from its earliest change on.
        """
        if not len(old) and len(new) <= _MOST_APPENDED_SINGLY:
            left = [i for i, group in enumerate(new_groups.tolist()) if not self._appended(group, new[i])]
            if not left:
                return
            new, new_groups = new.take(left), new_groups.take(left)
        groups, of_change = np.unique(np.concatenate([old_groups, new_groups]), return_inverse=True)
        since = np.full(len(groups), NEVER)
        np.minimum.at(since, of_change, np.concatenate([old["time"], new["time"]]))
        firsts, ends = self.ends_before(groups, since), self.ends.take(groups)
        owners, kept = of_change[len(old) :], firsts - self.starts.take(groups)
        if len(tails := spans(firsts, ends)):
            stays = ~np.isin(self.rows["number"][tails], old["number"])
            new = joined(self.rows.take(tails[stays]), new)
            owners = np.concatenate([np.arange(len(groups)).repeat(ends - firsts)[stays], owners])
            self._keys[tails] |= NEVER
        sizes = kept + np.bincount(owners, minlength=len(groups))
        for index in np.flatnonzero(self.starts.take(groups) + sizes > self._limits.take(groups)).tolist():
            self._move(int(groups[index]), int(kept[index]), int(sizes[index]))
        starts = self.starts.take(groups)
        self.ends[groups] = starts + sizes
        keys = (starts.take(owners) << _TIME_BITS) + new["time"]
        order, slots = (
            _in_order((owners << _TIME_BITS) + new["time"], new["number"]),
            spans(starts + kept, starts + sizes),
        )
        _as_bytes(self.rows)[slots], self._keys[slots] = _as_bytes(new).take(order), keys.take(order)

    def _appended(self, group: int, row: np.void) -> bool:
        """Whether the row came after all others of its group. Most do, and this is far quicker."""
        start, end, time = int(self.starts[group]), int(self.ends[group]), int(row["time"])
        if end > start and self._keys.item(end - 1) & NEVER >= time:
            return False
        if end == self._limits[group]:
            self._move(group, end - start, end - start + 1)
            start, end = int(self.starts[group]), int(self.starts[group]) + end - start
        self.rows[end], self._keys[end], self.ends[group] = row, (start << _TIME_BITS) + time, end + 1
        return True

    def _move(self, group: int, kept: int, size: int) -> None:
        """Moves the group's first `kept` rows to where there is room for `size` and more."""
        rows, start = self.of(group)[:kept], self._used
        end, limit = start + kept, start + size * 3 // 2 + 8
        if limit > len(self.rows):
            self.rows, self._keys = (_longer(part, 2 * limit) for part in (self.rows, self._keys))
        _as_bytes(self.rows)[start:end] = _as_bytes(rows)
        self._keys[start:end] = (start << _TIME_BITS) + rows["time"]
        self._keys[end:limit] = (start << _TIME_BITS) + NEVER
        self.starts[group], self._limits[group], self._used = start, limit, limit


def spans(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """The numbers from each start up to its end, one run after another."""
    sizes = ends - starts
    shifts = (ends - sizes.cumsum()).repeat(sizes)
    return shifts + np.arange(len(shifts))


def joined(first: Rows, second: Rows) -> Rows:
    if not len(first) or not len(second):
        return first if len(first) else second
    return np.concatenate([_as_bytes(first), _as_bytes(second)]).view(first.dtype)


def _in_order(keys: NDArray[np.int64], numbers: NDArray[np.int32]) -> NDArray[np.int64]:
    """By key, then by number. The keys are mostly in order already, which `lexsort` would gain nothing from."""
    order = keys.argsort(kind="stable")
    if len(keys) > 1 and len(ties := np.flatnonzero(np.diff(keys.take(order)) == 0)):
        tied = order[at := np.union1d(ties, ties + 1)]
        order[at] = tied[np.lexsort((numbers[tied], keys[tied]))]
    return order


def stable_order(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """A stable `argsort` of keys that fit 32 bits. NumPy's is quick only for 16 bits, but its plain sort always is."""
    if len(keys) < 256:
        return keys.argsort(kind="stable")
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
        in_order = key[order]
        begins[1:] |= in_order[1:] != in_order[:-1]
    totals = (flags := flags[order]).cumsum()
    counts[order] = totals - np.maximum.accumulate((totals - flags) * begins)
    return counts


def _longer(array: NDArray, length: int) -> NDArray:
    longer = np.zeros(length, array.dtype)
    _as_bytes(longer)[: len(array)] = _as_bytes(array)
    return longer


def _as_bytes(array: NDArray) -> NDArray:
    """NumPy copies records field by field, which is ten times slower."""
    return array.view(f"V{array.itemsize}")
