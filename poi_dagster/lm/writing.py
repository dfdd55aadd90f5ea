"""Writes greedy text after prompts that the model has read, one token at a step.

A step is thousands of small kernels, which Python starts far more slowly than a GPU runs them. So every step works
in the same tensors, and a GPU records one as a CUDA graph and replays it for the rest.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch.nn import functional
from transformers.cache_utils import StaticLayer

from poi_dagster.lm.reading import ReadPrompts
from poi_dagster.lm.vocabulary import Vocabulary


def greedy_texts(
    read: ReadPrompts, vocabulary: Vocabulary, most: int, gives_up: Callable[[str], bool]
) -> list[str]:
    """Each ends at the end of its text or line, after `most` tokens, or once `gives_up` holds for it."""
    steps = Steps(read, vocabulary.offset, most)
    written: list[list[int]] = [[] for _ in steps.tokens]
    rows, writing = list(range(len(written))), set(range(len(written)))

    def goes_on(row: int, token: int) -> bool:
        if row not in writing or token == vocabulary.end:
            return False
        written[row].append(token)
        text = vocabulary.decode(written[row]).lstrip()
        return "\n" not in text and not gives_up(text)

    for step in range(most):
        tokens = steps.tokens.flatten().tolist()
        writing = {row for row, token in zip(rows, tokens, strict=True) if goes_on(row, token)}
        if not writing or step == most - 1:
            break
        # A recorded step keeps its rows, and one that has ended costs a GPU little.
        if len(writing) < len(rows) and not read.network.replays_steps:
            steps.keep([slot for slot, row in enumerate(rows) if row in writing])
            rows = sorted(writing)
        steps.take()
    return [vocabulary.decode(tokens).strip().partition("\n")[0] for tokens in written]


class Steps:
    """`tokens` is [row, 1]: each row's likeliest next word. A step reads it, and puts the next there."""

    def __init__(self, read: ReadPrompts, words: int, most: int) -> None:
        self._network, self._cache, self._words = read.network, read.cache, words
        length = read.visible.shape[2]
        for index, grown in enumerate(self._cache.layers):
            self._cache.layers[index] = StaticLayer(length + most)
            self._cache.layers[index].update(grown.keys, grown.values)
        self._visible = functional.pad(read.visible, (0, most))[:, None]
        self._positions, self._column = read.lengths[:, None].clone(), read.lengths.new_tensor([length])
        self._graph: torch.cuda.CUDAGraph | None = None
        self.tokens = self._likeliest(read.asking)

    def keep(self, rows: list[int]) -> None:
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys[rows], layer.values[rows]
        self.tokens, self._visible, self._positions = (
            tensor[rows] for tensor in (self.tokens, self._visible, self._positions)
        )

    def take(self) -> None:
        if self._graph:
            self._graph.replay()
        elif self._network.replays_steps:
            self._graph = _run_and_record(self._step)
        else:
            self._step()

    def _step(self) -> None:
        self._visible.index_fill_(3, self._column, True)
        inputs = {"cache": self._cache, "position_ids": self._positions, "attention_mask": self._visible}
        self.tokens.copy_(self._likeliest(self._network.hidden(self.tokens[..., None], **inputs)))
        self._positions += 1
        self._column += 1

    def _likeliest(self, hidden: torch.Tensor) -> torch.Tensor:
        # Our own tokens are not words, so they are never written.
        return self._network.frozen_head(hidden)[..., : self._words].argmax(-1)


def _run_and_record(step: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Recording runs nothing. The run before it lets the libraries set themselves up, which cannot be recorded."""
    graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    stream = _recording_stream(usual.device)
    stream.wait_stream(usual)
    with torch.cuda.stream(stream):
        step()
    usual.wait_stream(stream)
    # A service's other threads may use the GPU meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """The usual stream cannot be recorded, and cuBLAS keeps memory for every other that it has seen."""
    return torch.cuda.Stream(device)
