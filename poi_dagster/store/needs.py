"""What a function may ask for in its signature. Its edges, fingerprint and arguments all follow from that.

A parameter typed `Artifact` or `pd.DataFrame` is the asset of that name. Any other is `Annotated` with a need:

    def ranker_model(queries: Artifact, settings: Annotated[Ranker, Setting("ranker")], out: Out) -> AssetOutput

There are six kinds of need. `Input`, `Setting` and `DataSource` are in the fingerprint, `Resource` and `Provided`
are not, and `Uses` brings in the needs of another function.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd

from poi_dagster.common.progress import Tally
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact

if TYPE_CHECKING:
    from poi_dagster.store.context import Context, View

Function = Callable[..., Any]


class Need:
    """One parameter of an asset or of a method's loader."""

    def value(self, context: "Context") -> Any:
        raise NotImplementedError

    def parts(self, view: "View | None") -> Iterator["Need"]:
        """The plain needs that this comes down to in one city; with no view, in any city."""
        yield self


@dataclass(frozen=True)
class Input(Need):
    """Another asset, as an `Artifact`.

    Args:
        key: The asset. With `choose`, every asset that it may be.
        choose: Picks the key from the settings. None means that the input is not read, and is passed as None.
        optional: It is read if it is current and is None if not, and is never built just for this.
        as_table: Gives the asset's table instead.
    """

    key: str | tuple[str, ...]
    choose: Callable[[Settings], str | None] | None = None
    optional: bool = False
    as_table: bool = False

    def value(self, context: "Context") -> Any:
        key = self.choose(context.view.settings) if self.choose else str(self.key)
        found = None if key is None else (context.view.find if self.optional else context.view.require)(key)
        return found.table() if found and self.as_table else found

    def parts(self, view: "View | None") -> Iterator[Need]:
        keys: tuple[str | None, ...] = (self.key,) if isinstance(self.key, str) else self.key
        if view and self.choose:
            keys = (self.choose(view.settings),)
        yield from (Input(key, optional=self.optional) for key in keys if key)


@dataclass(frozen=True)
class Setting(Need):
    """A part of the city's settings, by dotted path or by a function."""

    pick: str | Callable[[Settings], Any]

    def of(self, settings: Settings) -> Any:
        return attrgetter(self.pick)(settings) if isinstance(self.pick, str) else self.pick(settings)

    def value(self, context: "Context") -> Any:
        return self.of(context.view.settings)


@dataclass(frozen=True)
class DataSource(Need):
    """Something that comes from outside the store, such as a file.

    Args:
        name: It is the asset `sources/NAME` in the UI.
        about: Its description there.
        version: A text that changes whenever the content does, or None if the city has no such data.
        read: Gives the parameter's value.
    """

    name: str
    about: str
    version: Callable[["View"], str | None]
    read: Callable[["View"], Any]

    def value(self, context: "Context") -> Any:
        return self.read(context.view)


@dataclass(frozen=True)
class Resource(Need):
    """A Dagster resource by its key. In serving, the default service of that name."""

    key: str

    def value(self, context: "Context") -> Any:
        return context.services[self.key]


@dataclass(frozen=True)
class Provided(Need):
    """Something that the context has at hand, such as a folder or a cache. It must not change the result."""

    get: Callable[[Any], Any]

    def value(self, context: "Context") -> Any:
        return self.get(context)


@dataclass(frozen=True)
class Uses(Need):
    """The result of another function, whose own parameters are needs. It is called once per asset or release.

    Args:
        function: A function or a class.
        when: Unless this holds for the settings, the value is None and nothing is needed.
        if_current: The same, unless this asset is current.
        lazy: The value is a function that gives the result, and takes any parameters that are not needs.
    """

    function: Function
    when: Callable[[Settings], object] | None = None
    if_current: str | None = None
    lazy: bool = False

    def value(self, context: "Context") -> Any:
        if not self._applies(context.view):
            return None
        return partial(context.call, self.function) if self.lazy else context.call(self.function)

    def parts(self, view: "View | None") -> Iterator[Need]:
        if self.if_current:
            yield Input(self.if_current, optional=True)
        if view is None or self._applies(view):
            yield from plain_needs(self.function, view)

    def _applies(self, view: "View") -> bool:
        wanted = self.when is None or self.when(view.settings)
        return bool(wanted and (self.if_current is None or view.has(self.if_current)))


def each(needs: Mapping[str, Need]) -> Uses:
    """Several needs, as a dictionary that leaves out those which are None."""

    def gather(**values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value is not None}

    gather.needs = dict(needs)  # type: ignore[attr-defined]
    return Uses(gather)


def LastStored(key: str) -> Provided:
    """The asset's most recently stored version, current or not. It saves work that need not be done again."""
    return Provided(lambda context: context.view.home.store.newest(context.view.city, key))


def WhenServed(key: str) -> Provided:
    """For a loader: an asset as the latest refresh left it. It is None while the method is being scored."""
    return Provided(lambda context: context.view.served(key))


def Cache(name: str) -> Provided:
    """The disk cache of this name."""
    return Provided(lambda context: context.view.home.cache(name, context.view.city))


Out = Annotated[Path, Provided(lambda context: context.folders["out"])]
"""An empty folder. What an asset writes there is stored with it."""
Work = Annotated[Path, Provided(lambda context: context.folders["work"])]
"""A folder that outlives a killed run, so that the next one resumes. It goes once the asset is stored."""
Counts = Annotated[Tally, Provided(attrgetter("tally"))]
"""Calls, failures and repairs, which become facts of the asset."""
CityName = Annotated[str, Provided(attrgetter("view.city"))]
CityFolder = Annotated[Path, Provided(lambda context: context.view.home.folder(context.view.city))]
Seed = Annotated[int, Setting("seed")]


@cache
def needs_of(function: Function) -> dict[str, Need | None]:
    """By parameter. None marks one that the caller must give."""
    needs: dict[str, Need | None] = dict(getattr(function, "needs", {}))
    for name, parameter in inspect.signature(function).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, str):
            kind = _evaluated(kind, function)
        declared = [item for item in getattr(kind, "__metadata__", ()) if isinstance(item, Need)]
        if declared or kind is Artifact or kind is pd.DataFrame:
            needs[name] = declared[-1] if declared else Input(name, as_table=kind is pd.DataFrame)
        elif parameter.default is parameter.empty and parameter.kind < parameter.VAR_KEYWORD:
            needs[name] = None
    return needs


def plain_needs(function: Function, view: "View | None") -> Iterator[Need]:
    for need in filter(None, needs_of(function).values()):
        yield from need.parts(view)


def _evaluated(annotation: str, function: Function) -> Any:
    """A quoted annotation, or None if it names a type that is imported only for type checking."""
    try:
        return eval(annotation, vars(inspect.getmodule(inspect.unwrap(function))))
    except NameError:
        return None
