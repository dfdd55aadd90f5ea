"""What the three agents hand each other."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from poi_dagster.data.query import Places, Query

Horizon = Literal["long_term", "short_term"]
HORIZONS: tuple[Horizon, Horizon] = ("long_term", "short_term")


@dataclass(frozen=True)
class Note:
    """A profile (long term) or a mobility pattern (short term)."""

    text: str
    writer: str
    transcript: str = ""
    """The tools that a chat model called for it, and what they said."""


@dataclass(frozen=True)
class AgentState:
    query: Query
    initial: Places
    pool: Places
    """The initial candidates and the user's own places: what the Forecaster picks from."""
    notes: dict[Horizon, Note] = field(default_factory=dict)
    sets: dict[Horizon, Places] = field(default_factory=dict)

    @property
    def merged(self) -> Places:
        return np.unique(np.concatenate([np.empty(0, np.int32), *self.sets.values()]))

    def shuffled(self, places: Places) -> Places:
        """An order that depends on the members and the moment alone, so a list's own order gives nothing away."""
        return np.random.default_rng(self.query.as_of).permutation(np.sort(places))
