"""Prompts that list places for the model to point at. `compact` writes them in vectors, and `lines` in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.query import Places, Query
from poi_dagster.lm.samples import NOT_LISTED, Prompt
from poi_dagster.lm.tokens import BLANK

if TYPE_CHECKING:
    from poi_dagster.features.pool import Candidates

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
    candidates: "Candidates | None" = None
    evidence: tuple[str, ...] = ()
    """The groups of facts that each candidate's line gives."""
    marks: Mapping[str, NDArray] = field(default_factory=dict)
    """More facts, which are not features: by name, a value for each candidate."""
    text: str = ""
    """A compact prompt cannot read it."""
    task: Literal["ask", "long_term", "short_term", "predict"] = "ask"


def candidates(query: Query, given: Places, recipe: tuple[Any, ...] = (0, 0)) -> "Candidates":
    """Those that a `Recipe` of these fields finds, and after them the other `given` places."""
    from poi_dagster.features import pool, recipes  # slow to import

    return pool.candidates(query, recipes.Recipe(*recipe), given)


@cache
def columns_of(*features: str) -> NDArray[np.intp]:
    from poi_dagster.features import pool  # slow to import

    return pool.columns_of(features)


def assembled(*blocks: Block) -> Prompt:
    """One below the other, filled out to one width."""
    length, width = sum(len(rows) for rows, _ in blocks), max(rows.shape[1] for rows, _ in blocks)
    prompt, start = Prompt(np.full((length, width), BLANK, np.int32), np.empty(length, np.int32)), 0
    for rows, places in blocks:
        prompt.tokens[start : start + len(rows), : rows.shape[1]] = rows
        prompt.listed[start : start + len(rows)] = NOT_LISTED if places is None else places
        start += len(rows)
    return prompt
