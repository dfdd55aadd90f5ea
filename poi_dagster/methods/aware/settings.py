"""AWARE's settings. The defaults are the `cpu` preset."""

from typing import Literal

from pydantic import Field, PositiveInt

from poi_dagster.settings.base import Section
from poi_dagster.settings.services import Writer
from poi_dagster.settings.training import Generator, Training


class Hotspots(Section):
    writer: Writer = "auto"
    """`auto` is `llm` once `llm.model` is set, and `rules` until then."""
    words: int = Field(default=150, ge=20)
    """In a text, at most."""
    period: Literal["month", "week"] = "month"
    """How often a user gets a new text."""
    knowledge: Literal["full", "no_synthesis", "no_retrieval", "impersonal", "none"] = "full"
    """All but `full` are ablations."""

    @property
    def retrieves(self) -> bool:
        return self.knowledge not in ("no_retrieval", "none")


class Aware(Generator):
    history: PositiveInt = 6
    same_weekday_share: float = Field(default=0.4, ge=0, le=1)
    """The paper's β: a prose prompt holds this share of `history` in check-ins on the target's weekday, however old."""
    prior_places: PositiveInt = 10
    """Places that the frequency and the transition prior each list in prose."""
    priors: tuple[Literal["frequency", "transition", "periodic"], ...] = (
        "frequency",
        "transition",
        "periodic",
    )
    """Those that the prompt holds."""
    own_candidates: PositiveInt = 24
    """The user's own places in a prompt that lists places."""
    new_candidates: PositiveInt = 12
    """Places that are new to the user, in that list."""
    reading_lessons: float = Field(default=0.25, ge=0, lt=1)
    """With `lines`, this share of the train samples teach the model to find the place that a text names."""
    hotspots: Hotspots = Hotspots()
    training: Training = Training(samples=60_000, epochs=2)

    @property
    def teaches_reading(self) -> bool:
        return self.prompt == "lines" and self.reading_lessons > 0 and self.hotspots.knowledge != "none"
