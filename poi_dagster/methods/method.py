"""What a method declares. From this it gets its predictions, metrics, leak check and place on the leaderboard."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Ranking, Recommender
from poi_dagster.evaluation.variants import Variant
from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Settings
from poi_dagster.store.splits import Splits
from poi_dagster.store.view import View


@dataclass(frozen=True, eq=False)
class Method:
    """One way to recommend. Most of its functions are given a `View`: the city's settings and the method's assets."""

    name: str
    """Lower-case letters, digits and `_`."""
    load: Callable[..., Recommender]
    """Gives the recommender, for scoring and for serving alike. It takes the `View`, or nothing."""
    code_version: int | str = 1
    """Raise it when the same inputs would give other rankings."""
    assets: Sequence[Any] = ()
    """The Dagster assets that it adds to the graph. `load` may read them."""
    inputs: tuple[str, ...] = ()
    """The names of any other assets that `load` reads."""
    settings: Section | None = None
    """Its own settings, with their defaults. A city sets them under the method's name."""
    can_transfer: bool = True
    """Whether a city that is trained on another can have it."""
    about: Callable[[View], dict[str, str]] | None = None
    """Gives its `writer`, `backbone` and `prompt`, which stand beside its figures."""
    details: Callable[[View, Splits], dict[str, Any]] | None = None
    """Gives facts for the report, which are kept with its metrics."""
    validation_rankings: Callable[[View], list[Ranking]] | None = None
    """For a method that was itself fitted on validation: its cross-fitted answers there."""
    explain: Callable[[Any, Query, str], dict[str, Any]] | None = None
    """From its recommender, a query and the first place's id, gives the texts and lists behind that answer."""
    parts: Callable[[View], dict[str, Callable[[], Any]]] | None = None
    """Gives, by name, a loader for each `Part` that `fused` may use."""
    refresh: Callable[[View, Sequence[Query], Path], dict[str, int]] | None = None
    """Writes the texts that the queries lack to the folder, and counts them."""
    variants: Callable[[Settings], list[Variant]] | None = None
    """The rows of its ablation table."""
    is_default: bool = True
    """If not, it is built only for a run or a data set that names it, and for a city that serves it."""
    check_installed: Callable[[], None] | None = None
    """Raises `PoiError` if a library that it needs is missing. A command calls it before it builds anything."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", self.name):
            raise ValueError(f"'{self.name}' is not a method's name; use lower-case letters, digits and '_'.")
