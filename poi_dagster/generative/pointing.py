"""Prompts that list places for the model to point at. `compact` writes them in vectors, and `lines` in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.query import Query
from poi_dagster.features.pool import Candidates
from poi_dagster.generative.samples import NOT_LISTED, Prompt, stacked

Block = tuple[NDArray[np.int32], NDArray[np.int32] | None]
"""Positions, as [position, token], and the place that each offers, if they offer any."""


@dataclass(frozen=True)
class Listing:
    """What such a prompt holds, however it is written."""

    query: Query
    history: int
    """How many of the latest check-ins."""
    offers_history: bool = False
    """Whether the model may point at those check-ins."""
    candidates: Candidates | None = None
    evidence: tuple[str, ...] = ()
    """The groups of facts that each candidate's line gives."""
    marks: Mapping[str, NDArray] = field(default_factory=dict)
    """More facts, which are not features: by name, a value for each candidate."""
    text: str = ""
    """A compact prompt cannot read it."""
    task: Literal["ask", "long_term", "short_term", "predict"] = "ask"


def assembled(*blocks: Block) -> Prompt:
    listed = [np.full(len(rows), NOT_LISTED) if places is None else places for rows, places in blocks]
    return Prompt(stacked([rows for rows, _ in blocks]), np.concatenate(listed).astype(np.int32))
