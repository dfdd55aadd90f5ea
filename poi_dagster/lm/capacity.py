"""How many positions fit on a GPU beside a model."""

from typing import Any

import torch

DECODING_SHARE, TRAINING_SHARE = 0.5, 0.8
"""Of the memory that the weights leave."""
UNCOMPILED_FACTOR = 2
"""A layer that is not compiled keeps this many times as much for the way back."""


def card_memory(device: torch.device) -> int:
    """Its whole memory in bytes and not what is free, so that the batches are the same each time. A CPU has 0."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def decoding_positions(lm: Any, memory: int) -> int:
    """Each has its keys and values in every layer, and one layer's workings."""
    config = lm.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    each = (2 * config.num_hidden_layers * heads * head + _workings(config)) * lm.dtype.itemsize
    return max(int(DECODING_SHARE * (memory - lm.get_memory_footprint()) / each), 0)


def training_positions(lm: Any, memory: int, is_compiled: bool) -> int:
    """With no checkpointing, each keeps every layer's workings. A weight that learns has a gradient and two moments."""
    learning = sum(weight.numel() for weight in lm.parameters() if weight.requires_grad)
    each = lm.config.num_hidden_layers * _workings(lm.config) * lm.dtype.itemsize
    left = memory - lm.get_memory_footprint() - 3 * 4 * learning
    return max(int(TRAINING_SHARE * left / each / (1 if is_compiled else UNCOMPILED_FACTOR)), 0)


def _workings(config: Any) -> int:
    """About how many numbers a layer works out for one position."""
    return 4 * (getattr(config, "intermediate_size", None) or 4 * config.hidden_size) + 8 * config.hidden_size
