"""The ranker's settings. The defaults are the `cpu` preset."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from poi_dagster.settings.base import Section


class Ranker(Section):
    own_candidates: PositiveInt = 56
    """How many of the user's own places are scored."""
    new_candidates: PositiveInt = 32
    """How many places that are new to the user are scored beside them. Under llm4poi, 56."""
    discovery_candidates: PositiveInt = 250
    """How many new places are scored under a filter, such as the question `new`, and learned from in training."""
    samples: PositiveInt = 50_000
    """How many train queries to draw, at most. Under llm4poi, 80,000."""
    members: PositiveInt = 1
    """Networks in the ensemble. Under llm4poi, 2."""
    epochs: PositiveFloat = 2.4
    learning_rate: PositiveFloat = 1e-2
    weight_decay: NonNegativeFloat = 0.3
