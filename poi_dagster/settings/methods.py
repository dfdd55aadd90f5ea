"""Settings of each method. The defaults are the `cpu` preset."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from poi_dagster.settings.base import Section
from poi_dagster.settings.training import Generator, Training

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Writer = Literal["auto", "rules", "llm"]
"""`auto` is `llm` once `llm.model` is set, and `rules` until then."""


class Ranker(Section):
    own_candidates: PositiveInt = 56
    """How many of the user's own places are scored."""
    new_candidates: PositiveInt = 32
    """How many places that are new to the user are scored beside them."""
    discovery_candidates: PositiveInt = 250
    """How many new places are scored under a filter, such as the question `new`, and learned from in training."""
    samples: PositiveInt = 60_000
    """How many train queries to draw, at most."""
    members: PositiveInt = 2
    """Networks in the ensemble."""
    epochs: PositiveFloat = 2.4
    learning_rate: PositiveFloat = 1e-2
    weight_decay: NonNegativeFloat = 0.3


class Hotspots(Section):
    writer: Writer = "auto"
    words: int = Field(default=150, ge=20)
    period: Literal["month", "week"] = "month"
    knowledge: Literal["full", "no_synthesis", "no_retrieval", "impersonal", "none"] = "full"
    """All but `full` are ablations."""


class Aware(Generator):
    history: PositiveInt = 6
    same_weekday_share: float = Field(default=0.4, ge=0, le=1)
    """The paper's β: a prose prompt holds this share of `history` in check-ins on the target's weekday, however old."""
    prior_places: PositiveInt = 10
    """Places that the frequency and the transition prior each list in prose."""
    periodic: Literal["weekday", "hour"] = "weekday"
    """With `hour`, that share holds the check-ins nearest the target's time of day instead, if the time is given."""
    priors: tuple[Literal["frequency", "transition", "periodic"], ...] = (
        "frequency",
        "transition",
        "periodic",
    )
    own_candidates: PositiveInt = 24
    new_candidates: PositiveInt = 12
    hotspots: Hotspots = Hotspots()
    training: Training = Training(samples=60_000, epochs=2)


class Comapoi(Generator):
    history: PositiveInt = 12
    embedder: str = MINILM
    initial_candidates: PositiveInt = 250
    own_candidates: PositiveInt = 100
    """How many of the user's most visited places join the initial candidates."""
    set_size: PositiveInt = 25
    profiler: Literal["auto", "rules", "llm", "adapter", "none"] = "auto"
    """Who writes profiles and patterns. `none` is an ablation."""
    facts_named: int = Field(default=5, ge=1, le=5)
    """How many places, categories, times and areas the tools name for the Profiler's adapter."""
    forecaster: Literal["refine", "no_refine", "none"] = "refine"
    """All but `refine` are ablations."""
    agents: Literal["adapters", "chat", "untuned"] = "adapters"
    """What the Forecaster and Predictor run on. `chat` is the paper's "without RRF"; `untuned` is an ablation."""
    teacher: Writer = "auto"
    teacher_offers: PositiveInt = 3
    predictor_inputs: Literal["auto", "teacher", "agents"] = "agents"
    """What the Predictor is trained on. `agents` was far better on validation; `auto` tries both."""
    one_adapter: bool = False
    """The paper's light variant: one adapter for all three agents."""
    training: Training = Training(samples=15_000, epochs=2)

    @property
    def reads_notes(self) -> bool:
        """A compact prompt holds the facts behind the profile and pattern, and not their prose."""
        return self.profiler != "none" and (self.prompt == "prose" or self.agents == "chat")


class Ablations(Section):
    set_sizes: tuple[PositiveInt, ...] = (5, 10, 50)
    backbones: tuple[str, ...] = ()
    """Models to run CoMaPOI on, each with and without its adapters."""
