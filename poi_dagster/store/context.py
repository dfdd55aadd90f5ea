"""Calls a function with what its signature asks for, when an asset is built and when a method is served."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from poi_dagster.common.progress import Tally
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.home import Home
from poi_dagster.store.needs import needs_of

if TYPE_CHECKING:
    from poi_dagster.store.releases import ReleaseView

T = TypeVar("T")


class View(ABC):
    """One version of each of a city's assets: a plan's, or a release's."""

    home: Home
    city: str
    settings: Settings
    trained_on: Sequence["ReleaseView"] = ()
    """For a plan, the served release of each city that `trained_on` names."""
    scan_after: float = 0

    @cached_property
    def kept(self) -> dict[Hashable, Any]:
        """What assets have worked out and may share. A key must name all that its value was made from."""
        return {}

    @property
    def title(self) -> str:
        """The city's name, as it stands over its figures."""
        return self.city + " (synthetic)" * self.settings.source.synthetic

    @abstractmethod
    def find(self, key: str) -> Artifact | None: ...

    def served(self, key: str) -> Artifact | None:
        return None

    def newest(self, key: str) -> Artifact:
        return self.served(key) or self.require(key)

    def has(self, key: str) -> bool:
        return self.find(key) is not None

    def require(self, key: str) -> Artifact:
        if artifact := self.find(key):
            return artifact
        raise self.missing(key)

    def missing(self, key: str) -> PoiError:
        return PoiError(f"{self.city} has no current {key}; build it with `poi run {self.city}`.")


class Context:
    """Hands out one view's artifacts and settings, the services by resource key, and a build's folders."""

    def __init__(self, view: View, services: Mapping[str, Any], **folders: Path) -> None:
        self.view, self.services, self.folders, self.tally = view, services, folders, Tally()
        self._results: dict[Callable[..., Any], Any] = {}

    def call(self, function: Callable[..., T], **given: Any) -> T:
        """`given` has the parameters that are not needs. Without any, the result is remembered."""
        if not given and function in self._results:
            return self._results[function]
        needs = {name: need for name, need in needs_of(function).items() if need and name not in given}
        result = function(**given, **{name: need.value(self) for name, need in needs.items()})
        if not given:
            self._results[function] = result
        return result
