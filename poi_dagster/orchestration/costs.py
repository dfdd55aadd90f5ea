"""What building each generator's assets would cost, roughly: tokens, chat calls, disk and time."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain

import torch
import transformers

from poi_dagster.checkins.timeline import Examples
from poi_dagster.errors import PoiError
from poi_dagster.generative.devices import device_for, uses_bf16
from poi_dagster.generative.models import keep_first_layers
from poi_dagster.generative.readiness import BACKBONE_METHODS, METHOD_OF
from poi_dagster.methods.aware.agent import CALLS_PER_TEXT
from poi_dagster.methods.aware.hotspots import period_of
from poi_dagster.orchestration.token_counts import TokenCounter, Tokens
from poi_dagster.settings.city import Settings
from poi_dagster.settings.training import SMALL, Generator, Hardware, Training

H100_FLOPS = 989e12
SHARE_OF_PEAK = {"cpu": 0.7, "cuda": 0.4}
"""Of the device's rate at one large matrix product. The GPU's share is an assumption."""
CPU_SECONDS_PER_TOKEN = 10e-6
"""Spent around the model's layers. For the small model it is nearly all."""


@dataclass(frozen=True)
class Cost:
    tokens: Tokens
    llm_calls: int
    """At least, if none is cached."""
    disk_bytes: float | None
    seconds: float | None
    """Without the chat model's time. This and the disk are None if the model's size cannot be read."""


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    in_layers: int
    """The parameters that every token goes through."""
    per_lora_rank: int


def costs(settings: Settings, splits: Mapping[str, Examples], keys: Iterable[str]) -> dict[str, Cost]:
    """For those of the assets `keys` that run a language model. `splits` has train, validation and test."""
    counter, found = TokenCounter(settings, splits), {}
    comapoi_stages = cache(counter.comapoi)
    for key in filter(METHOD_OF.__contains__, keys):
        own = getattr(settings, METHOD_OF[key])
        if key in BACKBONE_METHODS:
            tokens = counter.tuning("backbone") if own.from_backbone else Tokens()
        elif key in ("sid_lora", "aware_lora"):
            tokens = counter.tuning(METHOD_OF[key])
        elif key in ("predictions/sid", "predictions/aware"):
            tokens = counter.answering(METHOD_OF[key])
        elif key in ("hotspot_texts", "rrf_samples") or own.agents == "chat":
            tokens = Tokens()
        else:
            stage = {"comapoi_loras": "tuning", "candidate_sets": "sets", "predictions/comapoi": "answers"}
            tokens = comapoi_stages()[stage.get(key, "notes")]
        size = model_size(own, settings)
        found[key] = Cost(
            tokens,
            _llm_calls(key, settings, counter),
            disk_bytes(key, settings, size) if size else None,
            _seconds(tokens, size, settings.hardware) if size else None,
        )
    return found


def model_size(own: Generator, settings: Settings) -> ModelSize | None:
    """None if the model's configuration cannot be fetched, which `check_model` reports."""
    if own.model != SMALL:
        try:
            return _pretrained_size(own.model, own.layers)
        except (OSError, ValueError):
            return None
    layers, width = own.layers or settings.backbone.small.layers, settings.backbone.small.width
    return ModelSize(layers * 10 * width**2 + 3000 * width, layers * 10 * width**2, layers * 17 * width)


@cache
def _pretrained_size(name: str, layers: int | None) -> ModelSize:
    config = transformers.AutoConfig.from_pretrained(name)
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


def _llm_calls(key: str, settings: Settings, counter: TokenCounter) -> int:
    hotspots, own = settings.aware.hotspots, settings.comapoi
    chat_writes_notes = settings.writer(own.profiler) == "llm"
    if key == "hotspot_texts" and settings.writer(hotspots.writer) == "llm" and hotspots.knowledge != "none":
        asked = chain(counter.train_queries("aware"), counter.splits["validation"], counter.splits["test"])
        return CALLS_PER_TEXT[0] * len(
            {(query.user_id, period_of(query.local_now, hotspots)) for query in asked}
        )
    if key == "rrf_samples" and settings.writer(own.teacher) == "llm":
        return own.teacher_offers * len(counter.train_queries("comapoi"))
    if key == "comapoi_loras" and chat_writes_notes and own.reads_notes:
        return 2 * len(counter.train_queries("comapoi"))
    if key in ("user_profiles", "mobility_patterns") and chat_writes_notes:
        return counter.held_out
    return 4 * counter.held_out if key == "candidate_sets" and own.agents == "chat" else 0


def _seconds(tokens: Tokens, size: ModelSize, hardware: Hardware) -> float:
    """A pass costs 2 operations a parameter and token. LoRA adds one back, and checkpointing one more."""
    kind, flops, _ = device_speed(hardware)
    trained = (2 + hardware.gradient_checkpointing) * tokens.trained / (hardware.processes * hardware.nodes)
    per_token = 2 * size.in_layers / (SHARE_OF_PEAK[kind] * flops) + CPU_SECONDS_PER_TOKEN * (kind == "cpu")
    return (trained + tokens.read) * per_token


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
