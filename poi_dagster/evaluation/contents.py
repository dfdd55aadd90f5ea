"""What a report is made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.settings.schema import Settings


@dataclass(frozen=True)
class Case:
    title: str
    method: str
    query: Query
    predicted: NDArray[np.int32]
    candidates: NDArray[np.int32]
    truth: pd.Series
    """The target's row of `trajectories`."""
    rank: float
    texts: dict[str, str]


@dataclass(frozen=True)
class Contents:
    city: str
    settings: Settings
    questions: tuple[Question, ...]
    """The first heads the report."""
    metrics: pd.DataFrame
    timing: pd.DataFrame | None
    outcomes: dict[str, pd.DataFrame]
    """On the first question, by method, the best on validation first."""
    data: dict[str, Any]
    notes: list[str]
    costs: pd.DataFrame
    list_order: dict[str, float]
    candidates: dict[str, dict[str, Any]]
    fusion: dict[str, Any]
    ablations: dict[str, pd.DataFrame]
    cases: list[Case]
    entries: pd.DataFrame | None = None
    """The metrics of what `poi score` has scored."""
