"""CoMaPOI's settings. The defaults are the `cpu` preset."""

from typing import Literal

from pydantic import PositiveInt

from poi_dagster.settings.services import MINILM, Writer
from poi_dagster.settings.training import Generator, Training


class Comapoi(Generator):
    history: PositiveInt = 12
    embedder: str = MINILM
    """Embeds the places for the Forecaster's search."""
    initial_candidates: PositiveInt = 40
    """How many places that search gives."""
    own_candidates: PositiveInt = 100
    """How many of the user's most visited places join the initial candidates."""
    set_size: PositiveInt = 25
    """Places in the long-term set, and in the short-term set."""
    profiler: Literal["auto", "rules", "llm", "adapter", "none"] = "auto"
    """Who writes profiles and patterns. `none` is an ablation."""
    forecaster: Literal["refine", "no_refine", "none"] = "refine"
    """All but `refine` are ablations."""
    agents: Literal["adapters", "chat", "untuned"] = "adapters"
    """What the Forecaster and Predictor run on. `chat` is the paper's "without RRF"; `untuned` is an ablation."""
    teacher: Writer = "auto"
    """Who writes the worked answers that the adapters are trained on."""
    teacher_offers: PositiveInt = 3
    """Answers that a chat teacher writes for each sample. The best is kept."""
    predictor_inputs: Literal["auto", "teacher", "agents"] = "agents"
    """What the Predictor is trained on. `agents` was far better on validation; `auto` tries both."""
    one_adapter: bool = False
    """The paper's light variant: one adapter for all three agents."""
    training: Training = Training(samples=15_000, epochs=2)

    @property
    def reads_notes(self) -> bool:
        """A compact prompt holds the facts behind the profile and pattern, and not their prose."""
        return self.profiler != "none" and (self.prompt != "compact" or self.agents == "chat")

    @property
    def has_short_notes(self) -> bool:
        """Whether the rules write one sentence, in place of all that the tools say."""
        return self.prompt == "lines" and self.agents != "chat"
