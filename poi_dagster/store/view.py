"""One version of each of a city's assets. A method is loaded from it, to be scored and to be served alike."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import TABLE, Artifact
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Release

T = TypeVar("T")


class View:
    """What a method's `load` is given: a release or, while the method is being scored, the same assets."""

    settings: Settings
    """The city's. A method's own are an attribute of its name."""

    def __init__(self, home: Home, city: str, settings: Settings, services: Mapping[str, Any] = {}) -> None:
        self.home, self.city, self.settings, self.services, self.tally = (
            home,
            city,
            settings,
            services,
            Tally(),
        )
        self._results: dict[Callable[..., Any], Any] = {}

    def table(self, key: str, file: str = TABLE) -> pd.DataFrame:
        """The DataFrame that the asset returned."""
        return self.require(key).table(file)

    def arrays(self, key: str) -> dict[str, Any]:
        """The NumPy arrays that the asset returned, by name."""
        return self.require(key).arrays()

    def folder(self, key: str) -> Path:
        """The folder with the asset's files."""
        return self.require(key).folder

    def facts(self, key: str) -> dict[str, Any]:
        return artifact.facts if (artifact := self.find(key)) else {}

    def find(self, key: str) -> Artifact | None:
        raise NotImplementedError

    def has(self, key: str) -> bool:
        return self.find(key) is not None

    def require(self, key: str) -> Artifact:
        if artifact := self.find(key):
            return artifact
        raise PoiError(f"{self.city} has no current {key}; build it with `poi run {self.city}`.")

    def served(self, key: str) -> Artifact | None:
        """The asset as the latest refresh left it. It is None while a method is being scored."""
        return None

    def newest(self, key: str) -> Artifact:
        return self.served(key) or self.require(key)

    def once(self, load: Callable[["View"], T]) -> T:
        """The function's result for this view, so that methods which share a model load it once."""
        if load not in self._results:
            self._results[load] = load(self)
        return self._results[load]

    def cache(self, name: str) -> DiskCache:
        return self.home.cache(name, self.city)

    @property
    def title(self) -> str:
        """The city's name, as it stands over its figures."""
        return self.city + " (synthetic)" * self.settings.source.synthetic


class ReleaseView(View):
    def __init__(self, home: Home, city: str, release: Release, services: Mapping[str, Any] = {}) -> None:
        super().__init__(home, city, release.settings, services)
        self.release = release

    def has(self, key: str) -> bool:
        return key in self.release.artifacts

    def find(self, key: str) -> Artifact | None:
        return self.home.store.require(ref) if (ref := self.release.artifacts.get(key)) else None

    def served(self, key: str) -> Artifact | None:
        return self.home.store.require(ref) if (ref := self.release.newest(key)) else None
