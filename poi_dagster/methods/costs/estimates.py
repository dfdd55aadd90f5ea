"""What building each generator's assets would cost, roughly: tokens, chat calls, disk and time."""

import time
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import pandas as pd
import torch
import transformers

from poi_dagster.data.timeline import Examples
from poi_dagster.errors import PoiError
from poi_dagster.lm.devices import device_for, uses_bf16
from poi_dagster.lm.models import keep_first_layers
from poi_dagster.lm.readiness import BACKBONE_METHODS, METHOD_OF
from poi_dagster.lm.rewiring import FEED_FORWARD_UNITS
from poi_dagster.methods.costs.token_counts import TokenCounter, Tokens
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.training import SMALL, Hardware, Training

H100_FLOPS = 989e12
SHARE_OF_PEAK = {"cpu": 0.7, "cuda": 0.4}
"""Of the device's rate at one large matrix product. The GPU's share is about what an H200 reaches at `paper`."""
CPU_SECONDS_PER_TOKEN = 10e-6
"""Spent around the model's layers. For the small model it is nearly all."""


class ModelSize(NamedTuple):
    parameters: int
    in_layers: int
    """The parameters that every token goes through."""
    per_lora_rank: int


def costs(settings: Settings, splits: Mapping[str, Examples], keys: Iterable[str]) -> pd.DataFrame:
    """A row for each of the assets `keys` that runs a language model. `splits` has train, validation and test.

    The calls are the fewest, if none is cached. Bytes and seconds are missing if the model's size cannot be read.
    """
    counter, rows = TokenCounter(settings, splits), {}
    for key in filter(METHOD_OF.__contains__, keys):
        tokens, size = counter.tokens(key), model_size(key, settings)
        disk, seconds = size and disk_bytes(key, settings, size), size and _seconds(tokens, size, settings)
        rows[key] = tokens.trained, tokens.read, counter.llm_calls(key), disk, seconds
    columns = ["training tokens", "other tokens", "LLM calls", "disk", "time"]
    return pd.DataFrame(list(rows.values()), list(rows), columns, float)


def model_size(key: str, settings: Settings) -> ModelSize | None:
    """Of the asset's model. None if its configuration cannot be fetched, which `check_model` reports."""
    own = getattr(settings, METHOD_OF[key])
    if own.model != SMALL:
        try:
            return _pretrained_size(own.model, own.layers, own.rewire)
        except (OSError, ValueError):
            return None
    layers, width = own.layers or settings.backbone.small.layers, settings.backbone.small.width
    return ModelSize(layers * 10 * width**2 + 3000 * width, layers * 10 * width**2, layers * 17 * width)


@cache
def _pretrained_size(name: str, layers: int | None, rewire: bool) -> ModelSize:
    config = transformers.AutoConfig.from_pretrained(name)
    if rewire:
        config.intermediate_size = FEED_FORWARD_UNITS
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    if layers:
        keep_first_layers(model, layers)
    embeddings = model.get_input_embeddings().weight
    matrices = [p for p in model.base_model.parameters() if p.ndim == 2 and p is not embeddings]
    return ModelSize(
        sum(p.numel() for p in model.parameters()),
        sum(p.numel() for p in matrices),
        sum(sum(p.shape) for p in matrices),
    )


def disk_bytes(key: str, settings: Settings, size: ModelSize) -> float:
    """The most that the asset holds while it is built. A model's download, outside POI_HOME, is not counted."""

    def adapter(training: Training) -> float:
        # 32-bit weights: two checkpoints with the optimizer's two moments each, the best, and the export.
        return 8 * 4 * size.per_lora_rank * training.lora_rank

    if key in BACKBONE_METHODS:
        # Two copies in 16 bits: the one that training reads, and the asset's.
        return 2 * 2 * size.parameters + adapter(settings.backbone.training)
    count = {"sid_lora": 1, "aware_lora": 1, "comapoi_loras": 3}.get(key, 0)
    return count * adapter(getattr(settings, METHOD_OF[key]).training)


def _seconds(tokens: Tokens, size: ModelSize, settings: Settings) -> float:
    """A pass costs 2 operations a parameter and token. LoRA adds one back, and checkpointing one more."""
    kind, flops, _ = device_speed(hardware := settings.hardware)
    trained = (
        (2 + (hardware.gradient_checkpointing is True))
        * tokens.trained
        / (hardware.processes * hardware.nodes)
    )
    per_token = 2 * size.in_layers / (SHARE_OF_PEAK[kind] * flops) + CPU_SECONDS_PER_TOKEN * (kind == "cpu")
    return (trained + tokens.read / hardware.processes) * per_token


@cache
def device_speed(hardware: Hardware) -> tuple[str, float, str]:
    """`cpu` or `cuda`, its operations a second at a matrix product, and how that is known."""
    try:
        device = device_for(hardware)
    except PoiError:
        return "cuda", H100_FLOPS, "an H100, by its published speed"
    width, best = 8192 if device.type == "cuda" else 1024, float("inf")
    matrix = torch.ones(
        width, width, device=device, dtype=torch.bfloat16 if uses_bf16(hardware) else torch.float32
    )
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - start)
    return device.type, 2 * width**3 / best, "this machine, by a short measurement"
