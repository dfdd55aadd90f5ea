"""The settings, cut into the sections that assets read, so that a change makes stale only what it affects."""

from functools import reduce
from typing import Any

from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Choices, Settings, merged
from poi_dagster.settings.training import SMALL

BACKBONES = {"sid": "backbone", "aware": "aware_backbone", "comapoi": "comapoi_backbone"}
"""Each generative method's backbone, which is the name of an asset and of its section."""
STARTING_POINT = ("model", "layers", "rewire", "from_backbone")
"""The settings of a method that say which backbone it needs."""
_TUNING = ("protocol", "seed", "hardware")
_AWARE_SAMPLING = ("aware.prompt", "aware.history", "aware.training.samples", "aware.training.spacing")
_RETRIEVAL = ("comapoi.initial_candidates", "comapoi.own_candidates")
_TEACHING = ("comapoi.teacher", "comapoi.teacher_offers", "comapoi.set_size", "comapoi.training.samples")


def sections(settings: Settings) -> dict[str, Choices]:
    """By name. Each is laid out like a config file, and holds all that its assets may read."""
    values = settings.model_dump(mode="json")
    # `auto` counts as the writer that it comes to.
    for name in ("teacher", "profiler"):
        values["comapoi"][name] = settings.writer(values["comapoi"][name])

    def pick(*paths: str, without: tuple[str, ...] = ()) -> Choices:
        picked = reduce(merged, (_at(values, path.split(".")) for path in paths))
        return {name: _without(value, without) for name, value in picked.items()}

    def chat(*writers: str) -> tuple[str, ...]:
        return ("llm",) if "llm" in map(settings.writer, writers) else ()

    comapoi = settings.comapoi
    agents = "llm" if comapoi.agents == "chat" else "rules"
    # A compact prompt holds no notes, so its adapters come out the same whoever would write them.
    ignores_writer = not comapoi.reads_notes and comapoi.profiler not in ("adapter", "none")
    return {
        "protocol": pick("protocol", "source.built_in", "source.checkins"),
        "queries": pick("protocol", "history", "scoring"),
        "splits": pick("protocol", "history", "seed"),
        "catalog": pick("protocol", "geocoding"),
        **{name: pick(name) for name in Settings.of_methods},
        "ranker": pick("ranker", "seed"),
        "semantic_ids": pick("embedder", "seed"),
        **{key: pick(*_TUNING) | _backbone(values, method) for method, key in BACKBONES.items()},
        "sid_training": pick("sid", *_TUNING, without=("beams",)),
        "sid": pick("sid", "hardware"),
        "hotspots": pick("aware.hotspots", *_AWARE_SAMPLING, "web", *chat(settings.aware.hotspots.writer)),
        "aware_prompts": merged(
            pick("aware", without=("beams", "training")),
            pick(*_AWARE_SAMPLING, "aware.training.validation_samples"),
        ),
        "aware_training": pick("aware.training", *_TUNING),
        "aware": pick("aware", "hardware"),
        "comapoi_index": pick("comapoi.embedder"),
        "comapoi_retrieval": pick("comapoi.initial_candidates"),
        "comapoi_teacher": pick(*_TEACHING, *_RETRIEVAL, "comapoi.agents", *chat(comapoi.teacher)),
        "comapoi_training": pick("comapoi", *_TUNING, without=("beams", "profiler"))
        if ignores_writer
        else pick("comapoi", *_TUNING, *chat(comapoi.profiler), without=("beams",)),
        "comapoi": pick("comapoi", "hardware", *chat(comapoi.profiler, agents)),
    }


def as_settings(section: Choices) -> Settings:
    """What the section lacks has its default, so an asset cannot depend on a setting that it has not declared."""
    return Settings(**merged(Settings().model_dump(), section))


def effect_of(value: Any, within: Any = None) -> Any:
    """Settings as JSON, less the fields that change how the work is done and not what comes of it.

    `within` is a section, whose fields alone are then given.
    """
    if not isinstance(value, Section):
        return value
    names = within if isinstance(within, dict) else dict.fromkeys(dict(value))
    return {n: effect_of(getattr(value, n), inner) for n, inner in names.items() if n not in value.no_effect}


def _backbone(values: Choices, method: str) -> Choices:
    """A backbone reads `sid`'s prompts, on the method's model. Methods whose sections are equal share one."""
    own = values[method]
    model = {name: own[name] for name in STARTING_POINT}
    shape = _without(values["backbone"], () if own["model"] == SMALL else ("small",))
    section = {"sid": _without(values["sid"], ("beams", "training")) | model, "backbone": shape}
    return section | ({"comapoi": {"agents": "chat"}} if own.get("agents") == "chat" else {})


def _at(values: Any, path: list[str]) -> Any:
    return {path[0]: _at(values[path[0]], path[1:])} if path else values


def _without(value: Any, names: tuple[str, ...]) -> Any:
    return {n: one for n, one in value.items() if n not in names} if isinstance(value, dict) else value
