"""Gives the first layers of a pretrained model the ability to copy, which the whole model has and they lack.

To spell an id, a model copies it from the prompt. In SmolLM2-135M the heads that copy are in layers 17 to 24, and
growing new ones by training takes more than a CPU can give. So their starting weights are set here:

1. Heads of the first layer sum the last few tokens into a summary of each position's context.
2. The last layer attends to earlier positions that followed a like context, and raises the token that stands there.

This is an induction head (Olsson et al., 2022, "In-context Learning and Induction Heads"). It knows nothing of places
or times: what makes two contexts alike is left to training.
"""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from poi_dagster.errors import PoiError

WINDOWS = (5, 1, 12)
"""About how many tokens each summary covers. The last layer starts by comparing the first."""
OWN_SHARE = 0.4
"""About how much of that summary is the position's own token, which is no part of what came before it."""
FEED_FORWARD_UNITS = 128
ROTARY_BASE = 1e7
"""High, so that half of a head's dimensions barely turn over a prompt, and can compare what tokens say."""
QUIET = 0.01
"""The pretrained layers' output is twenty times an embedding's size, and would drown the tokens that are copied."""
VALUE_SCALE, OUTPUT_SCALE = 0.3, 0.2


@torch.no_grad()
def rewire(lm: Any, ids: slice) -> None:
    """Changes the model in place. `ids` are the rows of the tokens that spell an id, and follow those of all words."""
    config, layers = lm.config, lm.model.layers if lm.config.model_type == "llama" else []
    size = getattr(config, "head_dim", 0)
    if len(layers) < 2 or config.hidden_size < 2 + size * (config.num_key_value_heads + len(WINDOWS)):
        raise PoiError(
            "The setting rewire needs at least two layers of a Llama model whose heads share their keys, "
            "such as SmolLM2; raise layers, or switch rewire off."
        )
    groups = config.num_key_value_heads
    heads_per_group = config.num_attention_heads // groups
    config.intermediate_size = min(FEED_FORWARD_UNITS, config.intermediate_size)
    config.rope_parameters["rope_theta"] = ROTARY_BASE
    for layer in layers:
        _turn_down(layer, config.intermediate_size)
    lm.model.norm.weight.fill_(OUTPUT_SCALE)

    words = lm.get_input_embeddings().weight[: ids.start : 8]
    mean, width = words.mean(0), config.hidden_size
    # Every token has about 1 along this direction, so it stands in for the bias that attention lacks.
    constant = torch.linalg.pinv(functional.rms_norm(words, (width,))).sum(1)
    free = torch.linalg.qr(torch.column_stack([mean, constant, torch.randn(width, width - 2)]))[0].T[2:]
    identity = free[: groups * size].view(groups, size, width)  # [key group, head dimension, width]
    summaries = free[groups * size :].split(size)[: min(len(WINDOWS), heads_per_group)]
    token = identity.sum(0) / math.sqrt(groups)  # [head dimension, width]

    codes = functional.normalize(torch.randn(ids.stop - ids.start, groups * size)) @ identity.flatten(0, 1)
    for table in (lm.get_input_embeddings(), lm.get_output_embeddings()):
        table.weight[ids] = mean + codes * (words - mean).norm(dim=1).mean()

    frequencies = ROTARY_BASE ** -(torch.arange(size // 2) / (size // 2))
    _summarise(layers[0].self_attn, frequencies, constant, token, summaries)
    _copy(layers[-1].self_attn, frequencies, identity, summaries[0], summaries[0] - OWN_SHARE * token)


def _turn_down(layer: Any, units: int) -> None:
    """Also moves each norm's weights into the matrices after it, so that one learning rate suits them all."""
    attention, mlp = layer.self_attn, layer.mlp
    for norm, linears in (
        (layer.input_layernorm, (attention.q_proj, attention.k_proj, attention.v_proj)),
        (layer.post_attention_layernorm, (mlp.gate_proj, mlp.up_proj)),
    ):
        for linear in linears:
            linear.weight *= norm.weight
        norm.weight.fill_(1)
    attention.o_proj.weight *= 10 * QUIET
    for linear in (mlp.gate_proj, mlp.up_proj):
        linear.weight = nn.Parameter(linear.weight[:units].clone())
    mlp.down_proj.weight = nn.Parameter(QUIET * mlp.down_proj.weight[:, :units])


def _summarise(
    attention: Any,
    frequencies: torch.Tensor,
    constant: torch.Tensor,
    token: torch.Tensor,
    summaries: tuple[torch.Tensor, ...],
) -> None:
    """With a constant query and key, a score is a sum of cosines of the distance, which falls beyond the window."""
    size, half = len(token), len(frequencies)
    attention.v_proj.weight[:size] = VALUE_SCALE * token
    attention.k_proj.weight[:size] = 0
    attention.k_proj.weight[:half] = 2 * constant
    for head, (window, summary) in enumerate(zip(WINDOWS, summaries, strict=False)):
        rows = slice(head * size, (head + 1) * size)
        is_used = (frequencies <= 1 / window) & (frequencies > 0.002)
        attention.q_proj.weight[rows] = 0
        attention.q_proj.weight[rows][:half] = 6 * is_used[:, None] * constant
        attention.o_proj.weight[:, rows] = summary.T


def _copy(
    attention: Any,
    frequencies: torch.Tensor,
    identity: torch.Tensor,
    so_far: torch.Tensor,
    before: torch.Tensor,
) -> None:
    """A query reads the context `so_far`, and a key the context `before` its own token."""
    groups, size, width = identity.shape
    queries = attention.q_proj.weight.view(groups, -1, size, width)
    keys = attention.k_proj.weight.view(groups, size, width)
    queries *= 0.01
    keys *= 0.1
    is_still = (frequencies < 0.001).repeat(2)
    for group in range(groups):
        sketch = torch.linalg.qr(torch.randn(size, int(is_still.sum())))[0].T
        queries[group][:, is_still] = sketch @ so_far
        keys[group][is_still] = sketch @ before
    attention.v_proj.weight[:] = VALUE_SCALE * identity.flatten(0, 1)
    attention.o_proj.weight[:] = identity.repeat_interleave(queries.shape[1], 0).flatten(0, 1).T
