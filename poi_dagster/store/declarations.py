"""How an asset is declared. Everything else that is known of it comes from its function's signature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

import pandas as pd

from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import TABLE
from poi_dagster.store.needs import DataSource, Input, Need, Resource, Work, needs_of, plain_needs

EVERY_ROW = "*"
"""For `personal`: the rows do not say whose they are, so forgetting anyone empties the table."""


@dataclass
class AssetOutput:
    """What an asset's function returns. Other files go straight into its `Out` folder."""

    table: pd.DataFrame | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    """Small values that later assets and the UI read."""
    previews: dict[str, str] = field(default_factory=dict)
    """Markdown for the UI. Dagster keeps it for good, so it must name no user."""
    notes: list[str] = field(default_factory=list)
    """Lines that a run prints."""
    checks: dict[str, list[str]] = field(default_factory=dict)
    """What each declared check found at fault."""


@dataclass(frozen=True)
class Asset:
    """The fields with defaults are the options of `asset`."""

    function: Callable[..., AssetOutput]
    group: str
    kinds: tuple[str, ...]
    code_version: str
    key: str = ""
    """By default, the function's name."""
    description: str = ""
    """By default, the function's docstring."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The kind of each column of its table; `orchestration/columns.py` lists the kinds."""
    personal: Mapping[str, str] = field(default_factory=dict)
    """What `poi forget` must erase. For each Parquet file that is about people, the column that says whose a row is
    (`user_id` or `query_id`), or `EVERY_ROW`. The table need not be listed if `columns` has one of those two."""
    checks: tuple[str, ...] = ()
    """One of these that fails keeps the asset from being stored."""
    warnings: tuple[str, ...] = ()
    """Checks that only warn."""
    is_model: bool | Callable[[Settings], bool] = False
    """A city that is trained on another takes it from that city's release. A function says under which settings."""

    @cached_property
    def possible_needs(self) -> list[Need]:
        """Under any settings."""
        return list(dict.fromkeys(plain_needs(self.function, None)))

    @property
    def possible_inputs(self) -> list[str]:
        return list(dict.fromkeys(str(need.key) for need in self.possible_needs if isinstance(need, Input)))

    @property
    def sources(self) -> list[DataSource]:
        return [need for need in self.possible_needs if isinstance(need, DataSource)]

    @property
    def upstream(self) -> list[str]:
        """Its edges in Dagster's graph."""
        return [*self.possible_inputs, *(f"sources/{source.name}" for source in self.sources)]

    @property
    def resources(self) -> set[str]:
        return {need.key for need in self.possible_needs if isinstance(need, Resource)}

    @property
    def has_checkpoints(self) -> bool:
        return get_args(Work)[1] in self.possible_needs


def asset(
    group: str, *kinds: str, code_version: int | str, **options: Any
) -> Callable[[Callable[..., AssetOutput]], Asset]:
    """Declares an asset, partitioned by city, with its group and icons in the UI. `Asset` explains the options.

    `code_version` is part of the fingerprint. Raise it whenever a change to the code changes the output.
    """

    def declare(function: Callable[..., AssetOutput]) -> Asset:
        given: dict[str, Any] = {"key": function.__name__, "description": function.__doc__ or ""} | options
        if unknown := [parameter for parameter, need in needs_of(function).items() if need is None]:
            raise TypeError(
                f"The parameter '{unknown[0]}' of {given['key']} is not an input, a setting or a resource."
            )
        if owners := [column for column in ("user_id", "query_id") if column in given.get("columns", {})]:
            given["personal"] = {TABLE: owners[0], **given.get("personal", {})}
        return Asset(function, group, kinds, str(code_version), **given)

    return declare


def graph_of(assets: list[Asset]) -> dict[str, Asset]:
    """By key. Each must come after its inputs, which is also the order that they are built in."""
    graph: dict[str, Asset] = {}
    for declared in assets:
        if graph.get(declared.key, declared) is not declared:
            raise TypeError(f"There are two assets called {declared.key}.")
        if missing := [key for key in declared.possible_inputs if key not in graph]:
            raise TypeError(f"{declared.key} reads {missing[0]}, which is not an asset that comes before it.")
        graph[declared.key] = declared
    return graph


def sources_of(graph: Mapping[str, Asset]) -> list[DataSource]:
    return list({source.name: source for declared in graph.values() for source in declared.sources}.values())
