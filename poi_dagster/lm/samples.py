"""Prompts, training samples, and how they are stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from poi_dagster.lm.tokens import BLANK

NOT_LISTED = -1
DESCRIPTION_SLOTS = 10
"""In a prompt that starts with a text, the first slots of a listed position say what its place is."""
RUNNERS_UP_SHARE = 0.1
"""Of a sample's loss, for the places that a teacher lists after the right one."""


def _nothing() -> NDArray[np.int32]:
    return np.empty(0, np.int32)


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: NDArray[np.int32]
    """[position, slot]. The model reads the sum of a position's tokens; prose has one slot."""
    listed: NDArray[np.int32] = field(default_factory=_nothing)
    """The place that each position offers for copying. Empty if the model must spell its answer."""
    visits: NDArray[np.int32] = field(default_factory=_nothing)
    """A row for each check-in of a prose prompt: where its line starts, where its id starts, and its place."""

    @property
    def copies(self) -> bool:
        return len(self.listed) > 0

    @property
    def text_length(self) -> int:
        """How many positions of plain text come before the first line that sums several tokens."""
        is_summed = self.tokens[:, 1:] != BLANK
        return int(is_summed.argmax()) // is_summed.shape[1] if is_summed.size else 0


@dataclass(frozen=True, slots=True)
class Sample:
    prompt: Prompt
    places: NDArray[np.int32] = field(default_factory=_nothing)
    """The right answer, then any others that a teacher rates well."""
    text: NDArray[np.int32] = field(default_factory=_nothing)
    """The answer's tokens, where it is not a place."""
    ends: NDArray[np.int32] = field(default_factory=_nothing)
    """Only in a pack, whose prompt is a prefix tree and whose `places` each answer a question of their own."""
    states: NDArray[np.int32] = field(default_factory=_nothing)
    """For each place that has a weight and then each level, the node that predicts that token of the id."""
    weights: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    """In a pack, how much each place counts."""

    @property
    def is_pack(self) -> bool:
        return len(self.ends) > 0

    @property
    def weight(self) -> float:
        return float(self.weights.sum()) if self.is_pack else 1.0

    @property
    def length(self) -> int:
        return len(self.prompt.tokens) + len(self.text)


def padded(arrays: Sequence[NDArray], fill: float, length: int = 1) -> NDArray:
    """Arrays of different shapes as one, of the type of `fill`, and at least `length` long in its second dimension."""
    shape = np.max([array.shape for array in arrays], axis=0)
    block = np.full((len(arrays), max(shape[0], length), *shape[1:]), fill)
    for row, array in zip(block, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return block


_ANSWERS = ("places", "text", "ends", "states", "weights")
_SCHEMA = pa.schema(
    [("width", pa.int32())]
    + [
        (name, pa.list_(pa.float32() if name == "weights" else pa.int32()))
        for name in ("tokens", "listed", *_ANSWERS)
    ]
)


def write_samples(samples: Iterable[Sample], path: Path) -> None:
    def row(sample: Sample) -> dict[str, object]:
        tokens, answers = sample.prompt.tokens, {name: getattr(sample, name) for name in _ANSWERS}
        return {"width": tokens.shape[1], "tokens": tokens.ravel(), "listed": sample.prompt.listed, **answers}

    rows = map(row, samples)
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        while chunk := list(islice(rows, 2048)):
            writer.write_table(pa.Table.from_pylist(chunk, _SCHEMA))


def read_samples(path: Path) -> Iterator[Sample]:
    for chunk in pq.ParquetFile(path).iter_batches(2048):
        columns = [column.to_numpy(zero_copy_only=False) for column in chunk.columns]
        for width, tokens, listed, *answers in zip(*columns, strict=True):
            yield Sample(Prompt(tokens.reshape(-1, width), listed), *answers)
