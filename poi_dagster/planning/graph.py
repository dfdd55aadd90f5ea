"""What each asset is made from. A fingerprint covers exactly what is declared here."""

from dataclasses import dataclass
from typing import Any

from poi_dagster.settings.city import Settings
from poi_dagster.settings.source import EVENT_SETTINGS
from poi_dagster.settings.training import SMALL

BASELINES = ("popular", "frequent", "markov", "habit")
GENERATORS = ("sid", "aware", "comapoi")
METHODS = (*BASELINES, "ranker", *GENERATORS, "fused")
"""Cheapest first."""
PORTABLE = {"ranker": "ranker_model", "sid": "sid_lora", "aware": "aware_lora"}
"""The methods whose models can score another city."""
BACKBONES = {"sid": "backbone", "aware": "aware_backbone", "comapoi": "comapoi_backbone"}
DATA = ("trajectories", "queries", "poi_catalog")


@dataclass(frozen=True)
class Step:
    inputs: tuple[str, ...] = ()
    """Assets that it needs."""
    uses: Any = None
    """The settings that change it."""
    sources: tuple[str, ...] = ()
    """Things outside the graph that change it: files, and another city's models."""
    optional: tuple[str, ...] = ()
    """Assets that it reads if they are current."""
    version: int = 1
    """Raised when a change to the code changes what the asset holds."""


def backbone_key(settings: Settings, method: str) -> str:
    """Methods that name the same model share the backbone of the first of them."""
    return next(
        BACKBONES[m] for m in GENERATORS if getattr(settings, m).model == getattr(settings, method).model
    )


def graph(s: Settings) -> dict[str, Step]:
    """Every asset, after its inputs."""
    reading = s.source.model_dump(
        exclude={"checkins", "places", "events", "events_columns", "events_time_format"}
    )
    reading_events = [s.source.synthetic, s.source.model_dump(include=EVENT_SETTINGS)]
    steps = {
        "checkins": Step((), reading, sources=("checkins", "places"), version=2),
        "events": Step(("checkins",), reading_events, sources=("events",), version=2),
        "trajectories": Step(("checkins",), s.protocol),
        "queries": Step(("trajectories",), [s.history, s.seed, s.scoring]),
        "poi_catalog": Step(("trajectories", "checkins"), s.geocoding.nominatim_url),
        "timing": Step(DATA),
        "ranker_model": Step(DATA, s.ranker),
        "semantic_ids": Step(("poi_catalog",), [s.embedder, s.seed], sources=_abroad(s, "semantic_ids")),
        **_generators(s),
        **_comapoi(s),
    }
    needs: dict[str, tuple[str, ...]] = dict.fromkeys(BASELINES, ()) | {
        "ranker": ("ranker_model",),
        "sid": ("sid_lora",),
        "aware": ("aware_lora",),
        "comapoi": ("candidate_sets",),
        "fused": ("fused_model",),
    }
    for method in METHODS:
        if method == "fused":
            steps["fused_model"] = Step(
                (*DATA, "ranker_model"), optional=tuple(f"predictions/{m}" for m in GENERATORS)
            )
        if s.trained_on and method in PORTABLE:
            local = {"ranker": (), "sid": ("semantic_ids",), "aware": ("semantic_ids", "hotspot_texts")}[
                method
            ]
            steps[f"predictions/{method}"] = Step((*DATA, *local), sources=_abroad(s, PORTABLE[method]))
        else:
            steps[f"predictions/{method}"] = Step((*DATA, *needs[method]))
        steps[f"metrics/{method}"] = Step((f"predictions/{method}", "timing"))
    metrics = tuple(f"metrics/{method}" for method in METHODS)
    return steps | {
        "ablations/aware": Step(("metrics/aware",), _model(s, "llm")),
        "ablations/comapoi": Step(("metrics/comapoi",), [s.ablations, _model(s, "llm")]),
        "leaderboard": Step(("queries",), optional=metrics),
        "report": Step(("leaderboard",), optional=(*metrics, "ablations/aware", "ablations/comapoi")),
        "latest_texts": Step(("checkins", "events"), sources=("served",)),
    }


def _generators(s: Settings) -> dict[str, Step]:
    steps = {}
    for method, key in BACKBONES.items():
        own = getattr(s, method)
        if backbone_key(s, method) == key:
            model = [own.model, s.backbone.small if own.model == SMALL else None]
            sequences = s.sid.model_dump(include={"prompt", "history", "max_tokens"})
            steps[key] = Step(
                (*DATA, "semantic_ids"), [model, sequences, s.backbone.training, _precision(s)], version=2
            )
        else:
            steps[key] = Step((backbone_key(s, method),), "shared")
    hotspots = s.aware.hotspots
    writing = [
        hotspots.model_dump(),
        _model(s, hotspots.writer),
        s.web.model_dump(include={"enabled", "results"}),
    ]
    prompt = s.aware.model_dump(exclude={"training"})
    drawn = s.aware.training.model_dump(include={"samples", "validation_samples"})
    return steps | {
        "sid_lora": Step(("backbone",), [s.sid, _precision(s)]),
        "hotspot_texts": Step((*DATA, "events"), {"writing": writing, "for": drawn}),
        "aware_samples": Step(("hotspot_texts", backbone_key(s, "aware")), [prompt, drawn]),
        "aware_lora": Step(("aware_samples",), [s.aware.training, _precision(s)]),
    }


def _comapoi(s: Settings) -> dict[str, Step]:
    own = s.comapoi
    tuned = ("comapoi_loras",) if own.agents == "adapters" else ()
    agents = tuned if own.agents != "untuned" else (backbone_key(s, "comapoi"),)
    profiler = [own.profiler, _model(s, own.profiler)]
    notes = Step((*DATA, *(tuned if own.profiler == "adapter" else ())), profiler)
    teaching = [own.set_size, own.teacher_offers, own.training.samples, _model(s, own.teacher)]
    return {
        "poi_index": Step(("poi_catalog",), own.embedder),
        "initial_candidates": Step((*DATA, "poi_index"), own.initial_candidates),
        "rrf_samples": Step(("initial_candidates",), teaching),
        "comapoi_loras": Step(("rrf_samples", backbone_key(s, "comapoi")), [own, profiler, _precision(s)]),
        "user_profiles": notes,
        "mobility_patterns": notes,
        "candidate_sets": Step(
            ("initial_candidates", "user_profiles", "mobility_patterns", *agents),
            [own, _model(s, "llm") if own.agents == "chat" else None],
        ),
    }


def _abroad(s: Settings, key: str) -> tuple[str, ...]:
    return (f"trained_on/{key}",) if s.trained_on else ()


def _model(s: Settings, writer: str) -> Any:
    return s.llm.identity if s.writer(writer) == "llm" else None


def _precision(s: Settings) -> Any:
    return [s.hardware.bf16, s.hardware.load_in_4bit]


def lineage() -> dict[str, list[str]]:
    """Each asset's inputs under any settings, which is what the UI draws."""
    apart = {"aware": {"model": "a"}, "comapoi": {"model": "b", "profiler": "adapter"}}
    graphs = [graph(Settings.model_validate(choices)) for choices in ({}, apart, {"trained_on": "other"})]
    return {key: sorted({name for steps in graphs for name in _drawn(steps, key)}) for key in graphs[0]}


def _drawn(steps: dict[str, Step], key: str) -> set[str]:
    """Nearly everything reads the data, so those edges are left out wherever another input implies them."""

    def above(name: str) -> set[str]:
        return {found for parent in steps[name].inputs for found in (parent, *above(parent))}

    implied = {found for parent in steps[key].inputs for found in above(parent)}
    # With an edge from ablations, which few cities have, the UI would warn before every build.
    optional = {name for name in steps[key].optional if not name.startswith("ablations/")}
    return {*steps[key].inputs, *optional} - (implied & set(DATA))
