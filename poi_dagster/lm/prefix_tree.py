"""Token sequences merged into a tree, so that what they share is read once.

Nodes are in depth-first order, and `ends[i]` is one past the last descendant of node `i`. A node attends to
its ancestors alone and takes its depth as its position, so its state is what it would be in its own sequence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]
SHORT_PREFIX = 64
"""Sequences that share no more tokens than this have only an instruction in common."""


@dataclass(frozen=True)
class PrefixTree:
    tokens: Tokens
    ends: NDArray[np.int32]
    paths: list[NDArray[np.int32]]
    """For each sequence, the node of each of its tokens."""

    @classmethod
    def of(cls, sequences: Sequence[Tokens]) -> "PrefixTree":
        ends, paths, added = np.zeros(sum(map(len, sequences)), np.int32), {}, []
        path, size = np.empty(0, np.int32), 0
        for row, shared in _in_order(sequences):
            added.append(sequences[row][shared:])
            path = np.concatenate([path[:shared], np.arange(size, size + len(added[-1]), dtype=np.int32)])
            size += len(added[-1])
            ends[path], paths[row] = size, path
        return cls(np.concatenate(added), ends[:size], [paths[row] for row in range(len(sequences))])


def depths(ends: NDArray[np.int32]) -> NDArray[np.int32]:
    """How many ancestors each node has: the nodes before it, less those whose subtrees are over."""
    closed = np.cumsum(np.bincount(ends, minlength=len(ends) + 1))[: len(ends)]
    return (np.arange(len(ends)) - closed).astype(np.int32)


def groups(sequences: Sequence[Tokens], most: int, mixes_freely: bool = False) -> Iterator[list[int]]:
    """Rows that go into one tree of at most `most` nodes. One that shares little joins only a small tree.

    With `mixes_freely` it joins any, for a kernel that skips the pairs which do not see each other.
    """
    group: list[int] = []
    size = 0
    for row, shared in _in_order(sequences):
        added = len(sequences[row]) - shared
        if group and size + added > (most if mixes_freely or shared > SHORT_PREFIX else most // 3):
            yield group
            group, size = [], shared
        group.append(row)
        size += added
    if group:
        yield group


def _in_order(sequences: Sequence[Tokens]) -> Iterator[tuple[int, int]]:
    """Rows in sorted order, each with the number of tokens that it shares with the one before."""
    before = np.empty(0, np.int32)
    for row in sorted(range(len(sequences)), key=lambda row: sequences[row].tobytes()):
        length = min(len(before), len(sequences[row]))
        yield row, int(np.append(before[:length] != sequences[row][:length], True).argmax())
        before = sequences[row]
