"""Compiles a model's layers on a GPU, for the long passes that are read under a block mask.

Left alone, a layer is about a hundred small kernels around its matrix products, and Python cannot start them as fast
as a large GPU runs them. All layers and lengths share one compiled function, which PyTorch keeps on the disk.
"""

from functools import cache, partial
from typing import Any

import torch
from torch.nn.attention.flex_attention import BlockMask
from transformers.modeling_layers import GradientCheckpointingLayer


def compile_layers(lm: Any) -> None:
    for index, layer in enumerate(m for m in lm.modules() if isinstance(m, GradientCheckpointingLayer)):
        layer.forward = partial(_forward, layer, index)


def _forward(layer: Any, index: int, *inputs: Any, **options: Any) -> Any:
    if not isinstance(options.get("attention_mask"), BlockMask):
        return type(layer).forward(layer, *inputs, **options)
    # A cache is written by the layer's number, for which each layer would be compiled again.
    stored = options.pop("cache", None)
    output, keys_and_values = _compiled()(layer, stored is not None, *inputs, **options)
    if stored is not None:
        stored.update(*keys_and_values, index)
    return output


def _layer(layer: Any, keeps: bool, *inputs: Any, **options: Any) -> tuple[Any, list[torch.Tensor]]:
    kept: list[torch.Tensor] = []
    return type(layer).forward(layer, *inputs, **options, kept=kept if keeps else None), kept


@cache
def _compiled() -> Any:
    return torch.compile(_layer, dynamic=True)
