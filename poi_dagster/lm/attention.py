"""Attention under a prefix tree's mask, on a GPU.

Flash attention takes no mask, and the kernels that take a dense one compute every pair. FlexAttention is given the mask
as a rule, and skips each block of pairs that it rules out. Any other pass keeps PyTorch's usual kernels.
"""

import os
import shutil
from importlib.util import find_spec
from typing import Any

import torch

from poi_dagster.common.progress import warn_once
from poi_dagster.errors import PoiError
from poi_dagster.lm.devices import device_for
from poi_dagster.settings.training import Hardware

NAME = "poi_trees"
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
    if not lm._supports_flex_attn or getattr(lm.config, "attention_dropout", None):
        return "the model cannot use it"
    return None


def switch_to_flex(lm: Any) -> None:
    from torch.nn.attention.flex_attention import BlockMask
    from transformers import AttentionInterface, AttentionMaskInterface

    kernels = AttentionInterface()

    def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
        if not isinstance(mask, BlockMask):
            return kernels["sdpa"](module, query, key, value, mask, **options)
        # Under autocast, the rotation leaves these two wider than the values.
        query, key = query.to(value.dtype), key.to(value.dtype)
        return kernels["flex_attention"](module, query, key, value, mask, **options)

    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
    config = torch.compiler.config
    config.recompile_limit = max(config.recompile_limit, MOST_COMPILATIONS)
    lm.set_attn_implementation(NAME)


def tree_mask(until: torch.Tensor, in_blocks: bool) -> Any:
    """`until` is [tree, node]: one past the node's last descendant. Those up to there see it."""
    trees, length = until.shape
    if not in_blocks:
        node = torch.arange(length, device=until.device)
        return ((node <= node[:, None]) & (node[:, None] < until[:, None, :]))[:, None]
    from torch.nn.attention.flex_attention import create_block_mask

    def sees(tree: torch.Tensor, head: torch.Tensor, node: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return (other <= node) & (node < until[tree, other])

    return create_block_mask(sees, trees, None, length, length, until.device)
