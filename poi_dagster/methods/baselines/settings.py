"""The sequential baselines' settings. The defaults were chosen on NYC's validation queries."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from poi_dagster.settings.base import Section

Share = Annotated[float, Field(ge=0, lt=1)]


class Sequential(Section):
    dimensions: PositiveInt = 128
    """Of a place's vector."""
    epochs: PositiveInt = 16
    """The one with the best NDCG@10 on validation is kept."""
    batch_size: PositiveInt = 16
    """Windows of `history` check-ins in a step."""
    negatives: PositiveInt = 512
    """How many places a step draws at random, beside those of its own check-ins."""
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.1


class Fpmc(Sequential):
    history: ClassVar[int] = 1
    epochs: PositiveInt = 8
    batch_size: PositiveInt = 512
    """Check-ins in a step."""
    learning_rate: PositiveFloat = 0.005
    weight_decay: NonNegativeFloat = 0.3


class Windowed(Sequential):
    history: PositiveInt = 50
    """How many of the user's latest check-ins are read."""
    dropout: Share = 0.4


class Gru4Rec(Windowed):
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 0.03
    history: PositiveInt = 30
    dropout: Share = 0.3


class SasRec(Windowed):
    layers: PositiveInt = 1
    heads: PositiveInt = 2

    @model_validator(mode="after")
    def _heads_share_the_dimensions(self) -> Self:
        if self.dimensions % self.heads:
            raise ValueError(f"dimensions ({self.dimensions}) must be a multiple of heads ({self.heads})")
        return self


class Bert4Rec(SasRec):
    weight_decay: NonNegativeFloat = 0.3
    dropout: Share = 0.2
    masked_share: Share = 0.4
    """Of the check-ins that are hidden and predicted in training. A window's last one always is."""


SequentialSettings = Fpmc | Gru4Rec | SasRec
