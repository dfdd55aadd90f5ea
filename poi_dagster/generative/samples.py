"""Prompts, training samples, and how they are stored."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from poi_dagster.generative.tokens import BLANK

NOT_LISTED = -1


def _nothing() -> NDArray[np.int32]:
    return np.empty(0, np.int32)


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: NDArray[np.int32]
    """[position, slot]. The model reads the sum of a position's tokens; prose has one slot."""
    listed: NDArray[np.int32] = field(default_factory=_nothing)
    """The place that each position offers for copying. Empty if the model must spell its answer."""

    @property
    def copies(self) -> bool:
        return len(self.listed) > 0


@dataclass(frozen=True, slots=True)
class Sample:
    prompt: Prompt
    places: NDArray[np.int32] = field(default_factory=_nothing)
    """The right answer, then any others that a teacher rates well."""
    text: NDArray[np.int32] = field(default_factory=_nothing)
    """The answer's tokens, where it is not a place."""


def stacked(blocks: Sequence[NDArray[np.int32]]) -> NDArray[np.int32]:
    """Blocks of positions, one below the other, filled out to one width."""
    rows = np.full((sum(map(len, blocks)), max(block.shape[1] for block in blocks)), BLANK, np.int32)
    start = 0
    for block in blocks:
        rows[start : start + len(block), : block.shape[1]] = block
        start += len(block)
    return rows


_LISTS = ("tokens", "listed", "places", "text")
_SCHEMA = pa.schema([("width", pa.int32()), *((name, pa.list_(pa.int32())) for name in _LISTS)])


def write_samples(samples: Iterable[Sample], path: Path) -> int:
    count, remaining = 0, iter(samples)
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        while chunk := list(islice(remaining, 2048)):
            rows = [
                (s.prompt.tokens.shape[1], s.prompt.tokens.ravel(), s.prompt.listed, s.places, s.text)
                for s in chunk
            ]
            writer.write_table(pa.table([list(column) for column in zip(*rows, strict=True)], schema=_SCHEMA))
            count += len(chunk)
    return count


def read_samples(path: Path) -> Iterator[Sample]:
    for chunk in pq.ParquetFile(path).iter_batches(2048):
        columns = [chunk[name].to_numpy(zero_copy_only=False) for name in ("width", *_LISTS)]
        for width, tokens, listed, places, text in zip(*columns, strict=True):
            yield Sample(Prompt(tokens.reshape(-1, width), listed), places, text)
