"""What is checked before a run trains, so that it cannot fail on these hours later."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from poi_dagster.errors import PoiError
from poi_dagster.lm.readiness import (
    BACKBONE_METHODS,
    METHOD_OF,
    check_device,
    check_disk,
    check_embedder,
    check_model,
)
from poi_dagster.methods.backbones import shared_backbone
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.sections import sections
from poi_dagster.settings.training import SMALL

_TAKEN = ("backbone", "aware_backbone", "sid_lora", "aware_lora")
_SECTION_WITH_CHAT = {"hotspot_texts": "hotspots", "rrf_samples": "comapoi_teacher"}


def language_model_work(settings: Settings, stale: Iterable[str]) -> list[str]:
    """Those of the stale assets that would run a language model: not one that is shared, taken or not needed."""
    keys, agents = [key for key in stale if key in METHOD_OF], settings.comapoi.agents
    idle = {*_TAKEN} if settings.trained_on else set[str]()
    idle |= {"rrf_samples", "comapoi_loras"} if agents != "adapters" else set()
    idle |= {"comapoi_backbone"} if agents == "chat" else set()
    backbones = {
        shared_backbone(settings, BACKBONE_METHODS[k]): k for k in keys[::-1] if k in BACKBONE_METHODS
    }
    return [
        key for key in keys if key not in idle and (key not in BACKBONE_METHODS or key in backbones.values())
    ]


def check_machine(home: Path, settings: Settings, stale: Iterable[str]) -> None:
    """Raises `PoiError` unless the device and the disk will do for the language models among the `stale` assets."""
    if keys := language_model_work(settings, stale):
        from poi_dagster.methods.costs.estimates import disk_bytes, model_size

        check_device(settings.hardware)
        sizes = {key: model_size(key, settings) for key in keys}
        check_disk(home, sum(disk_bytes(key, settings, size) for key, size in sizes.items() if size))


def unreachable_models(settings: Settings, stale: list[str]) -> dict[str, str]:
    """For each of the `stale` assets that needs a model which cannot be had, the cause."""
    keys = [key for key in stale if key not in METHOD_OF] + language_model_work(settings, stale)
    fault = cache(_fault)
    faults = {key: cause for key in keys for model in _models_of(settings, key) if (cause := fault(*model))}
    return _unnamed_writers(settings, keys) | faults


def _unnamed_writers(settings: Settings, keys: list[str]) -> dict[str, str]:
    """In the papers a chat model writes these texts, so the rules stand in for it only if they are asked to."""
    if not settings.preset.startswith("paper") or settings.llm.model:
        return {}
    writers = {
        "hotspot_texts": (settings.aware.hotspots.writer, "aware: {hotspots: {writer: rules}}"),
        "rrf_samples": (settings.comapoi.teacher, "comapoi: {teacher: rules}"),
    }
    return {
        key: f"Under the preset {settings.preset}, a chat model writes the {key.replace('_', ' ')}; in a --config "
        f"file, set llm.model (and llm.url), or ask for rule-written ones with {setting}"
        for key, (writer, setting) in writers.items()
        if key in keys and writer == "auto"
    }


def _models_of(settings: Settings, key: str) -> list[tuple[Callable[[str], str], str]]:
    """Each that the asset downloads, after the function that checks it."""
    embedders = {"semantic_ids": settings.embedder, "poi_index": settings.comapoi.embedder}
    names = [getattr(settings, BACKBONE_METHODS[key]).model] if key in BACKBONE_METHODS else []
    if key in METHOD_OF and not names and (llm := settings.llm).model and not llm.url:
        names += [llm.model] * ("llm" in sections(settings)[_SECTION_WITH_CHAT.get(key, METHOD_OF[key])])
    if settings.writer(settings.aware.hotspots.writer) == "llm":
        embedders["hotspot_texts"] = settings.llm.embedder
    models = [(check_embedder, embedders[key])] if key in embedders else []
    return models + [(check_model, name) for name in names if name != SMALL]


def _fault(check: Callable[[str], str], name: str) -> str | None:
    try:
        check(name)
    except PoiError as error:
        return str(error)
    return None
