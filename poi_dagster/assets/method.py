"""What a method declares. From this it gets its predictions, metrics, leak check and place on the leaderboard."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from poi_dagster.data.recommender import Ranking, Recommender
from poi_dagster.evaluation.variants import Variant
from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Settings
from poi_dagster.store.declarations import Asset


@dataclass(frozen=True)
class Method:
    """Each function here asks for assets, settings and resources in its signature, as an asset does."""

    name: str
    """Lower-case letters, digits and `_`."""
    load: Callable[..., Recommender]
    """Gives the recommender, for scoring and for serving alike. A `Recommender` class will do."""
    code_version: int | str = 1
    """Raise it when the same inputs would give other rankings."""
    assets: tuple[Asset, ...] = ()
    """Those that it adds to the graph, each after its inputs."""
    settings: Section | None = None
    """Its own settings, with their defaults. A city sets them under the method's name."""
    can_transfer: bool = True
    """Whether a city that is trained on another can have it."""
    about: Callable[..., dict[str, str]] | None = None
    """Gives its `writer`, `backbone` and `prompt`, which stand beside its figures."""
    details: Callable[..., dict[str, Any]] | None = None
    """Gives facts for the report, which are kept with its metrics."""
    validation_rankings: Callable[..., list[Ranking]] | None = None
    """For a method that was itself fitted on validation: its cross-fitted answers there."""
    explain: Callable[..., dict[str, Any]] | None = None
    """Is also given `recommender`, `query` and `first`, a place id. Gives the texts and lists behind that answer."""
    parts: Callable[..., dict[str, Callable[[], Any]]] | None = None
    """Gives, by name, a loader for each `Part` that it offers to `fused`."""
    refresh: Callable[..., dict[str, int]] | None = None
    """Is also given `queries` and `folder`. Writes the texts that the queries lack there, and counts them."""
    variants: Callable[[Settings], list[Variant]] | None = None
    """The rows of its ablation table."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", self.name):
            raise ValueError(f"'{self.name}' is not a method's name; use lower-case letters, digits and '_'.")
