"""Batched decoding, constrained to the catalog (AWARE, section 3.3).

A prompt is processed once. Beams are appended to that one sequence, and an attention mask lets each
see only the prompt and its own ancestors, so the prompt's cache is never copied or reordered.
Once the start of an id fits only one place, the rest has probability 1, and the model does not read it.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from poi_dagster.common.progress import Progress
from poi_dagster.data.recommender import Scored
from poi_dagster.lm.network import Network
from poi_dagster.lm.reading import ReadPrompts, batches, read_together, reads, side_by_side
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.trie import Trie
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.lm.writing import greedy_texts

WRITING_POSITIONS, MOST_WRITING_POSITIONS = 16_384, 131_072
"""Of a batch that writes text. Each step reads every weight, so a wide batch is nearly free. A GPU takes what fits."""


class Batch(NamedTuple):
    """What one device decodes in one go: a method of `Decoder`, with its prompts and its other arguments."""

    method: Callable[..., list[Any]]
    prompts: list[Prompt]
    arguments: tuple[Any, ...]


Share = Callable[[list[Batch], Callable[[Batch], list[Any]]], Iterable[tuple[int, list[Any]]]]
"""Given batches and a way to decode one here, gives each one's number and results."""


class Decoder:
    def __init__(
        self,
        network: Network,
        vocabulary: Vocabulary,
        ids: SemanticIds,
        running: Callable[[], AbstractContextManager],
    ) -> None:
        """`running` is entered for every call, to hold the device and switch the right adapter on."""
        self.network, self.vocabulary, self.ids, self._running = network.eval(), vocabulary, ids, running
        self.trie, self.ranks = Trie(vocabulary.own(ids.tokens), network.device), 1
        self.share: Share = lambda work, here: enumerate(map(here, work))
        """Spreads a call's batches over `ranks` devices."""

    def search(self, prompts: Sequence[Prompt], beams: int) -> list[Scored]:
        """For each prompt, its listed places and those that a beam search spells, with log-probabilities."""
        plan = read_together(prompts, extra := beams * (self.trie.depth - 1), self.network)
        return self._decoded(Decoder._search, prompts, plan, lambda rows: (beams, extra))

    def score(
        self, prompts: Sequence[Prompt], places: Sequence[NDArray[np.int32]]
    ) -> list[NDArray[np.float64]]:
        """The log-probability of each given place, in one pass. NaN for one that is not listed and has no id."""
        spelled = [
            p[(p[:, None] != prompt.listed).all(axis=1) & (p < self.trie.size)]
            for prompt, p in zip(prompts, places, strict=True)
        ]
        extra = max(map(len, spelled), default=0) * (self.trie.depth - 1)
        return self._decoded(
            Decoder._score,
            prompts,
            read_together(prompts, extra, self.network),
            lambda rows: ([places[row] for row in rows], [spelled[row] for row in rows], extra),
        )

    def write(
        self, prompts: Sequence[Prompt], most: int, gives_up: Callable[[str], bool] | None = None
    ) -> list[str]:
        """Greedy text for each prompt, of at most `most` tokens.

        It stops at the end of the text or of its line, or once `gives_up` holds for it. With several ranks, that
        must be something that can be pickled.
        """
        longest = max((len(prompt.tokens) for prompt in prompts), default=0) + most
        fitting = writing_positions(self.network.fitting_positions)
        positions = min(fitting, -(-len(prompts) // self.ranks) * longest)
        plan = list(batches(prompts, most, positions))
        return self._decoded(Decoder._write, prompts, plan, lambda rows: (most, gives_up))

    def decode(self, batch: Batch) -> list[Any]:
        """For a batch of another process."""
        with self._running():
            return self._decode(batch)

    def _decode(self, batch: Batch) -> list[Any]:
        return batch.method(self, batch.prompts, *batch.arguments)

    def _decoded(
        self,
        method: Callable[..., list[Any]],
        prompts: Sequence[Prompt],
        plan: list[list[int]],
        arguments: Callable[[list[int]], tuple[Any, ...]],
    ) -> list[Any]:
        work = [Batch(method, [prompts[row] for row in rows], arguments(rows)) for rows in plan]
        # On a CPU, one call's prose can take many minutes.
        results, progress = dict[int, Any](), Progress("Prompts of this batch")
        with self._running():
            for number, found in self.share(work, self._decode):
                results.update(zip(plan[number], found, strict=True))
                progress.update(len(results), len(prompts))
        return [results[row] for row in range(len(prompts))]

    def _search(self, prompts: list[Prompt], beams: int, extra: int) -> list[Scored]:
        results = []
        for _, read in reads(self.network, prompts, extra):
            found = zip(read.copied, read.elsewhere, *self._beam_search(read, beams), strict=True)
            for (listed, copied), elsewhere, places, scores in found:
                new = np.isfinite(scores) & (places[:, None] != listed).all(axis=1)
                results.append((np.append(listed, places[new]), np.append(copied, scores[new] + elsewhere)))
        return results

    def _score(
        self,
        prompts: list[Prompt],
        places: list[NDArray[np.int32]],
        spelled: list[NDArray[np.int32]],
        extra: int,
    ) -> list[NDArray[np.float64]]:
        results = []
        for part, read in reads(self.network, prompts, extra):
            scores = self._spell(read, spelled[part])
            for i, (wanted, own) in enumerate(zip(places[part], spelled[part], strict=True)):
                known = dict(zip(*(column.tolist() for column in read.copied[i]), strict=True))
                known.update(zip(own.tolist(), scores[i] + read.elsewhere[i], strict=False))
                results.append(np.array([known.get(place, np.nan) for place in wanted.tolist()], np.float64))
        return results

    def _write(self, prompts: list[Prompt], most: int, gives_up: Callable[[str], bool] | None) -> list[str]:
        read = side_by_side(self.network, prompts)
        return greedy_texts(read, self.vocabulary, most, gives_up or (lambda text: False))

    def _logits(self, hidden: torch.Tensor, level: int) -> torch.Tensor:
        return self.network.id_logits(hidden, self.trie.span(level))

    def _beam_search(self, read: ReadPrompts, beams: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        trie, hidden, visible = self.trie, read.asking, read.visible
        batch = torch.arange(len(hidden), device=hidden.device)[:, None]
        nodes, scores = torch.zeros_like(batch), torch.zeros_like(batch, dtype=torch.float32)
        for level in range(trie.depth):
            options = scores[..., None] + trie.log_probs(self._logits(hidden, level), level, nodes)
            scores, best = options.flatten(1).topk(min(beams, options[0].numel()))
            parents, codes = best // options.shape[2], best % options.shape[2]
            # A beam with nowhere to go keeps a score of minus infinity, parked on node 0.
            nodes = trie.children[level][nodes[batch, parents], codes].clamp(min=0).long()
            hidden = hidden.new_zeros(*best.shape, hidden.shape[2])
            if (
                level < trie.depth - 1
                and (going := trie.has_choice[level + 1][nodes] & scores.isfinite()).any()
            ):
                slots = _where(going)
                itself = torch.arange(best.shape[1], device=best.device)[:, None] == slots[:, None]
                visible = torch.cat([visible[batch, parents], itself], dim=2)
                tokens = codes[batch, slots] + trie.first[level]
                hidden[batch, slots] = read.extend(tokens, level, visible[batch, slots])
        return nodes.int().cpu().numpy(), scores.double().cpu().numpy()

    def _spell(self, read: ReadPrompts, wanted: list[NDArray[np.int32]]) -> NDArray[np.float64]:
        if not any(map(len, wanted)):
            return np.empty((len(wanted), 0))
        trie, steps = self.trie, self.trie.depth - 1
        places = self.network.padded(wanted, 0)
        tokens = trie.ids[places, :steps].flatten(1)
        hidden = read.asking.new_zeros(*tokens.shape, read.asking.shape[2])
        going = [trie.has_choice[level][trie.nodes[places, level]] for level in range(1, trie.depth)]
        if (slots := _where(torch.stack(going, dim=2).flatten(1))).numel():
            batch, later, earlier = torch.arange(len(slots))[:, None], slots[..., None], slots[:, None]
            own_prefix = (later // steps == earlier // steps) & (later >= earlier)
            visible = torch.cat([read.visible.expand(-1, slots.shape[1], -1), own_prefix], dim=2)
            hidden[batch, slots] = read.extend(tokens[batch, slots], slots % steps, visible)
        states = [read.asking.expand(-1, places.shape[1], -1), *hidden.unflatten(1, (-1, steps)).unbind(2)]
        levels = [
            trie.log_prob_of(self._logits(state, level), level, places) for level, state in enumerate(states)
        ]
        return torch.stack(levels).sum(0).double().cpu().numpy()


def writing_positions(fitting: int) -> int:
    return min(max(fitting, WRITING_POSITIONS), MOST_WRITING_POSITIONS)


def _where(wanted: torch.Tensor) -> torch.Tensor:
    """For each row, the columns that are wanted, filled out with others to one width."""
    return (~wanted).byte().argsort(dim=1, stable=True)[:, : int(wanted.sum(dim=1).max())]
