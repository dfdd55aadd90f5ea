"""Attention under a prefix tree's mask, on a GPU.

Flash attention takes no mask, and the kernels that take a dense one compute every pair. FlexAttention is given the mask
as a rule, and skips each block of pairs that it rules out. Any other pass keeps PyTorch's usual kernels.
"""

import os
import shutil
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn import functional

from poi_dagster.common.progress import warn_once
from poi_dagster.errors import PoiError
from poi_dagster.lm.devices import device_for
from poi_dagster.settings.training import Hardware

NAME, BLOCK = "poi_trees", 128
WHOLE_BLOCKS: Any = {"IS_DIVISIBLE": True}
"""A kernel that is compiled for any length cannot know that ours are whole blocks, and would check every read."""
MOST_COMPILATIONS = 64
"""Training, validation and decoding each need a few. At PyTorch's limit of 8, it would go on with no kernel at all."""


def uses_flex(hardware: Hardware, lm: Any) -> bool:
    if hardware.attention == "dense" or device_for(hardware).type != "cuda":
        return False
    lack = _lack(lm)
    if lack and hardware.attention == "flex":
        raise PoiError(f"hardware.attention is 'flex', but {lack}; mend that, or set it to 'dense'.")
    if lack:
        warn_once(f"Any prose is read under a dense mask, which is slower than FlexAttention, since {lack}.")
    return not lack


def _lack(lm: Any) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed"
    if not any(map(shutil.which, filter(None, [os.environ.get("CC"), "gcc", "clang"]))):
        return "there is no C compiler"
    has_extras = any(
        getattr(lm.config, name, None) for name in ("attention_dropout", "attn_logit_softcapping")
    )
    if has_extras or not (lm._supports_flex_attn and lm._supports_attention_backend):
        return "the model cannot use it"
    return None


def switch_to_flex(lm: Any) -> None:
    from torch.nn.attention.flex_attention import BlockMask, flex_attention
    from transformers import AttentionInterface, AttentionMaskInterface

    usual, compiled = AttentionInterface()["sdpa"], torch.compile(flex_attention, dynamic=True)

    def attend(
        module: Any, query: Any, key: Any, value: Any, mask: Any, kept: Any = None, **options: Any
    ) -> Any:
        """A compiled layer has no cache, and asks for its keys and values in the list `kept`."""
        if isinstance(mask, torch.Tensor) and query.shape[2] < key.shape[2]:
            return _on_a_cache(query, key, value, mask, options.get("scaling")), None
        if not isinstance(mask, BlockMask):
            return usual(module, query, key, value, mask, **options)
        # Under autocast, the rotation leaves these two wider than the values.
        query, key = query.to(value.dtype), key.to(value.dtype)
        if kept is not None:
            kept += [key, value]
        if query.requires_grad:
            key, value = _for_each_head(key, query.shape[1]), _for_each_head(value, query.shape[1])
        kernel = flex_attention if torch.compiler.is_compiling() else compiled
        settings = {"scale": options.get("scaling"), "enable_gqa": True, "kernel_options": WHOLE_BLOCKS}
        return kernel(query, key, value, block_mask=mask, **settings).transpose(1, 2), None

    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
    config = torch.compiler.config
    config.recompile_limit = max(config.recompile_limit, MOST_COMPILATIONS)
    lm.set_attn_implementation(NAME)


def _for_each_head(shared: torch.Tensor, heads: int) -> torch.Tensor:
    """On the way back, one block of threads works through all heads that share a key, while most of the GPU waits."""
    return shared.transpose(1, 2).repeat_interleave(heads // shared.shape[1], 2).transpose(1, 2)


def _on_a_cache(query: Any, key: Any, value: Any, mask: torch.Tensor, scale: float | None) -> torch.Tensor:
    """Heads that share their keys go in as more queries of one head. Transformers would copy the cache for each."""
    batch, heads, _, width = query.shape
    grouped = query.reshape(batch, key.shape[1], -1, width)
    masks = mask.repeat(1, 1, heads // key.shape[1], 1)
    mixed = functional.scaled_dot_product_attention(grouped, key, value, masks, scale=scale)
    return mixed.reshape(*query.shape[:3], -1).transpose(1, 2)


def whole_blocks(length: int) -> int:
    """Rounded up to whole blocks. A single one would be compiled apart, so there are at least two."""
    return max(-(-length // BLOCK), 2) * BLOCK


def tree_mask(until: torch.Tensor, in_blocks: bool) -> Any:
    """`until` is [tree, node]: one past the node's last descendant. Those up to there see it.

    `in_blocks` needs a whole number of them.
    """
    trees, length = until.shape
    if not in_blocks:
        node = torch.arange(length, device=until.device)
        return ((node <= node[:, None]) & (node[:, None] < until[:, None, :]))[:, None]
    from torch.nn.attention.flex_attention import BlockMask

    def sees(tree: torch.Tensor, head: torch.Tensor, node: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return (other <= node) & (node < until[tree, other])

    # PyTorch's own way to list the blocks tries every pair of nodes, which takes gigabytes for a large tree.
    reach = until.view(trees, 1, 1, -1, BLOCK)
    start = torch.arange(0, length, BLOCK, device=until.device)
    whole = (start < start[:, None]) & (start[:, None] + BLOCK <= reach.amin(-1))
    partly = (start <= start[:, None]) & (start[:, None] < reach.amax(-1)) & ~whole
    return BlockMask.from_kv_blocks(*_listed(partly), *_listed(whole), BLOCK, sees)


def _listed(blocks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each row, how many blocks are marked, and all blocks' numbers with those first."""
    return blocks.sum(-1, dtype=torch.int32), (~blocks).byte().argsort(stable=True).int()
