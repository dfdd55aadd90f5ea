"""Batched decoding, constrained to the catalog.

A prompt is processed once. Beams are appended to that one sequence, and an attention mask lets each
see only the prompt and its own ancestors, so the prompt's cache is never copied or reordered.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from poi_dagster.checkins.recommender import Scored
from poi_dagster.generative.models import device_for, load_network, vocabulary_of
from poi_dagster.generative.network import Network
from poi_dagster.generative.samples import NOT_LISTED, Prompt
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import BLANK
from poi_dagster.generative.trie import Trie
from poi_dagster.generative.vocabulary import Vocabulary
from poi_dagster.settings.training import Hardware

MIN_BEAMS = 20
POSITIONS_PER_BATCH = 8192


@dataclass
class _Read:
    """A batch of prompts that the model has read."""

    cache: Any
    lengths: torch.Tensor
    visible: torch.Tensor
    asking: torch.Tensor
    copied: list[Scored]
    elsewhere: NDArray[np.float64]
    """The log-probability that the answer is spelled and not copied."""


class Decoder:
    def __init__(self, network: Network, vocabulary: Vocabulary, ids: SemanticIds) -> None:
        self.network, self.vocabulary, self.ids = network.eval(), vocabulary, ids
        self.trie = Trie(vocabulary.own(ids.tokens), network.device)

    @classmethod
    def load(cls, backbone: Path, adapter: Path | None, ids: SemanticIds, hardware: Hardware) -> "Decoder":
        dtype = torch.bfloat16 if hardware.bf16 else torch.float32
        network = load_network(backbone, adapter, dtype=dtype)
        network.pointer.to(dtype)
        return cls(network.to(device_for(hardware)), vocabulary_of(backbone), ids)

    @torch.inference_mode()
    def search(self, prompts: Sequence[Prompt], k: int) -> list[Scored]:
        """For each prompt, its listed places and the best `k` or more by beam search, with log-probabilities."""
        results: dict[int, Scored] = {}
        beams = max(k, MIN_BEAMS)
        for rows in _batches(prompts, beams * (self.trie.depth - 1)):
            read = self._read([prompts[row] for row in rows])
            found = zip(rows, read.copied, read.elsewhere, *self._beam_search(read, beams), strict=True)
            for row, (listed, copied), elsewhere, places, scores in found:
                new = np.isfinite(scores) & (places[:, None] != listed).all(axis=1)
                results[row] = np.append(listed, places[new]), np.append(copied, scores[new] + elsewhere)
        return [results[row] for row in range(len(prompts))]

    @torch.inference_mode()
    def score(
        self, prompts: Sequence[Prompt], places: Sequence[NDArray[np.int32]]
    ) -> list[NDArray[np.float64]]:
        """The log-probability of each given place, in one pass. NaN for one that is not listed and has no id."""
        spelled = [
            p[~np.isin(p, prompt.listed) & (p < self.trie.size)]
            for prompt, p in zip(prompts, places, strict=True)
        ]
        results = {}
        for rows in _batches(prompts, max(map(len, spelled), default=0) * (self.trie.depth - 1)):
            read = self._read([prompts[row] for row in rows])
            scores = self._spell(read, [spelled[row] for row in rows])
            for i, row in enumerate(rows):
                known = dict(zip(*read.copied[i], strict=True))
                known.update(zip(spelled[row], scores[i] + read.elsewhere[i], strict=False))
                results[row] = np.array([known.get(place, np.nan) for place in places[row]], np.float64)
        return [results[row] for row in range(len(prompts))]

    @torch.inference_mode()
    def write(self, prompt: Prompt, most: int) -> str:
        """Greedy text, up to the end of its line."""
        ids = torch.tensor(prompt.tokens.T, dtype=torch.long, device=self.network.device)
        ours = range(self.vocabulary.offset, self.network.lm.get_output_embeddings().weight.shape[0])
        written = self.network.lm.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=most,
            do_sample=False,
            suppress_tokens=list(ours),
        )
        return self.vocabulary.decode(written[0, ids.shape[1] :].tolist()).strip().partition("\n")[0]

    def _read(self, prompts: list[Prompt]) -> _Read:
        network, cache = self.network, DynamicCache()
        hidden = network.hidden(network.padded([prompt.tokens for prompt in prompts], BLANK), cache=cache)
        asking, pointing, _ = network.point(hidden, prompts)
        log_probs = pointing.double().cpu().numpy()
        copied = []
        for prompt, row in zip(prompts, log_probs, strict=True):
            positions = np.flatnonzero(prompt.listed != NOT_LISTED)
            listed, inverse = np.unique(prompt.listed[positions], return_inverse=True)
            copied.append((listed, np.log(np.bincount(inverse, np.exp(row[positions])))))
        lengths = torch.tensor([len(prompt.tokens) for prompt in prompts], device=network.device)
        visible = torch.arange(hidden.shape[1], device=network.device) < lengths[:, None]
        return _Read(cache, lengths, visible[:, None], asking[:, None], copied, log_probs[:, -1])

    def _logits(self, hidden: torch.Tensor, level: int) -> torch.Tensor:
        head, span = self.network.lm.get_output_embeddings(), self.trie.span(level)
        return torch.nn.functional.linear(
            hidden, head.weight[span], None if head.bias is None else head.bias[span]
        )

    def _extend(
        self, read: _Read, tokens: torch.Tensor, levels: torch.Tensor | int, visible: torch.Tensor
    ) -> torch.Tensor:
        positions = (read.lengths[:, None] + levels).expand_as(tokens)
        return self.network.hidden(
            tokens[..., None], cache=read.cache, position_ids=positions, attention_mask=visible[:, None]
        )

    def _beam_search(self, read: _Read, beams: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        trie, hidden, visible = self.trie, read.asking, read.visible
        batch = torch.arange(len(hidden), device=hidden.device)[:, None]
        nodes, scores = torch.zeros_like(batch), torch.zeros_like(batch, dtype=torch.float32)
        for level in range(trie.depth):
            options = scores[..., None] + trie.log_probs(self._logits(hidden, level), level, nodes)
            scores, best = options.flatten(1).topk(min(beams, options[0].numel()))
            parents, codes = best // options.shape[2], best % options.shape[2]
            # A beam with nowhere to go keeps a score of minus infinity, parked on node 0.
            nodes = trie.children[level][nodes[batch, parents], codes].clamp(min=0).long()
            if level < trie.depth - 1:
                itself = torch.eye(best.shape[1], dtype=torch.bool, device=best.device).expand(
                    len(best), -1, -1
                )
                visible = torch.cat([visible[batch, parents], itself], dim=2)
                hidden = self._extend(read, codes + trie.first[level], level, visible)
        return nodes.int().cpu().numpy(), scores.double().cpu().numpy()

    def _spell(self, read: _Read, wanted: list[NDArray[np.int32]]) -> NDArray[np.float64]:
        trie, steps = self.trie, self.trie.depth - 1
        places = self.network.padded(wanted, 0)
        slot = torch.arange(places.shape[1] * steps, device=places.device)
        own_prefix = (slot[:, None] // steps == slot // steps) & (slot[:, None] >= slot)
        visible = torch.cat(
            [read.visible.expand(-1, len(slot), -1), own_prefix.expand(len(places), -1, -1)], dim=2
        )
        hidden = self._extend(read, trie.ids[places, :steps].flatten(1), slot % steps, visible)
        states = [read.asking.expand(-1, places.shape[1], -1), *hidden.unflatten(1, (-1, steps)).unbind(2)]
        levels = [
            trie.log_prob_of(self._logits(state, level), level, places) for level, state in enumerate(states)
        ]
        return torch.stack(levels).sum(0).double().cpu().numpy()


def _batches(prompts: Sequence[Prompt], extra: int) -> Iterator[list[int]]:
    """Row numbers in batches of like length, so that little is padding."""
    batch: list[int] = []
    for row in sorted(range(len(prompts)), key=lambda row: len(prompts[row].tokens)):
        if batch and (len(batch) + 1) * (len(prompts[row].tokens) + extra) > POSITIONS_PER_BATCH:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch
