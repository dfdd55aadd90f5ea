"""Reads prompts into a cache that decoding then extends. Prose prompts that start alike share theirs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from poi_dagster.data.recommender import Scored
from poi_dagster.lm.attention import whole_blocks
from poi_dagster.lm.network import Network
from poi_dagster.lm.prefix_tree import PrefixTree, groups
from poi_dagster.lm.samples import NOT_LISTED, Prompt
from poi_dagster.lm.tokens import BLANK

POSITIONS_PER_BATCH = 8192
BRANCH_POSITIONS, GPU_BRANCH_POSITIONS = 768, 4096
"""How far a tree under a dense mask grows beyond its longest prompt. Attention costs more in a larger one."""
FOREST_POSITIONS = 32_768
"""Of a tree under a block mask, where prompts that share nothing cost nothing. They share each step of the search."""


@dataclass
class ReadPrompts:
    """Prompts that the model has read."""

    network: Network
    cache: Any
    lengths: torch.Tensor
    visible: torch.Tensor
    """[prompt, 1, cached position]"""
    asking: torch.Tensor
    """[prompt, 1, width]: each prompt's last state."""
    copied: list[Scored]
    elsewhere: NDArray[np.float64]
    """The log-probability that the answer is spelled and not copied."""
    widths: list[int] = field(default_factory=list)
    """If the prompts share one cache: its length, then how many tokens a prompt gained at each extension."""

    def extend(self, tokens: torch.Tensor, levels: torch.Tensor | int, visible: torch.Tensor) -> torch.Tensor:
        """The states of more `tokens`, [prompt, token], each `levels` past the end of its prompt.

        `visible` is [prompt, token, position], over the prompt, its earlier extensions and these tokens.
        """
        shape = tokens.shape
        positions = (self.lengths[:, None] + levels).expand(shape)
        if self.widths:
            # All go into the one sequence, where no prompt may see what another has gained.
            self.widths.append(shape[1])
            tree, *gained = visible.split(self.widths, dim=2)
            own = (torch.block_diag(*part) for part in gained)
            visible = torch.cat([tree.flatten(0, 1), *own], dim=1)[None]
            tokens, positions = tokens.reshape(1, -1), positions.reshape(1, -1)
        hidden = self.network.hidden(
            tokens[..., None], cache=self.cache, position_ids=positions, attention_mask=visible[:, None]
        )
        return hidden.reshape(*shape, -1)


def read_together(prompts: Sequence[Prompt], extra: int, network: Network) -> list[list[int]]:
    """Row numbers in the batches that `reads` takes, leaving room for `extra` positions each."""
    if not prompts or any(prompt.copies for prompt in prompts):
        return list(batches(prompts, extra))
    sequences = [prompt.tokens[:, 0] for prompt in prompts]
    most = max(map(len, sequences)) + _branch_positions(network)
    if network.has_flex:
        most = max(most, min(FOREST_POSITIONS, network.fitting_positions))
    return list(groups(sequences, most, mixes_freely=network.has_flex))


def _branch_positions(network: Network) -> int:
    """A GPU that has no block mask still needs work."""
    return (
        GPU_BRANCH_POSITIONS if network.device.type == "cuda" and not network.has_flex else BRANCH_POSITIONS
    )


def reads(network: Network, prompts: list[Prompt], extra: int) -> Iterator[tuple[slice, ReadPrompts]]:
    """One batch, in parts, with what was read of each. Use each before the next."""
    if any(prompt.copies for prompt in prompts):
        yield slice(None), side_by_side(network, prompts)
    else:
        yield from _in_a_tree(network, [prompt.tokens[:, 0] for prompt in prompts], extra)


def batches(prompts: Sequence[Prompt], extra: int, most: int = POSITIONS_PER_BATCH) -> Iterator[list[int]]:
    """Row numbers in batches of like length, so that little is padding."""
    batch: list[int] = []
    for row in sorted(range(len(prompts)), key=lambda row: len(prompts[row].tokens)):
        if batch and (len(batch) + 1) * (len(prompts[row].tokens) + extra) > most:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def side_by_side(network: Network, prompts: list[Prompt]) -> ReadPrompts:
    """Each prompt in a row of its own, with nothing shared."""
    cache = DynamicCache()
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
    return ReadPrompts(network, cache, lengths, visible[:, None], asking[:, None], copied, log_probs[:, -1])


def _in_a_tree(
    network: Network, sequences: list[NDArray[np.int32]], extra: int
) -> Iterator[tuple[slice, ReadPrompts]]:
    device, tree, cache = network.device, PrefixTree.of(sequences), DynamicCache()
    size = len(tree.tokens)
    # A small tree, such as one request's, is not worth the wait for a compiled kernel.
    in_blocks = network.has_flex and size > max(map(len, sequences)) + BRANCH_POSITIONS
    length = whole_blocks(size) if in_blocks else size
    together = max((POSITIONS_PER_BATCH if in_blocks else _branch_positions(network)) // max(extra, 1), 1)
    tokens = network.padded([tree.tokens[:, None]], BLANK, length)
    mask = network.tree_inputs([tree.ends], length, in_blocks) if tree.ends.min() < size else {}
    hidden = network.hidden(tokens, cache=cache, **mask)
    node, ends = torch.arange(size, device=device), torch.from_numpy(tree.ends).to(device)
    for start in range(0, len(sequences), together):
        paths = tree.paths[start : start + together]
        last = torch.tensor([int(path[-1]) for path in paths], device=device)
        if (gained := cache.get_seq_length() - size) > 0:
            cache.crop(-gained)
        read = ReadPrompts(
            network,
            cache,
            lengths=torch.tensor([len(path) for path in paths], device=device),
            visible=((node <= last[:, None]) & (last[:, None] < ends))[:, None],
            asking=hidden[0, last][:, None],
            copied=[(np.empty(0, np.int32), np.empty(0))] * len(paths),
            elsewhere=np.zeros(len(paths)),
            widths=[size],
        )
        yield slice(start, start + together), read
