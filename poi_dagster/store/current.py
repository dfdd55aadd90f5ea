"""Which stored assets are current. Each one's manifest says which versions of its inputs it was made from."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any

from poi_dagster.data.questions import questions_of
from poi_dagster.settings.schema import Choices
from poi_dagster.store.artifacts import Artifact, Manifest
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Release
from poi_dagster.store.sources import (
    RELEASE,
    City,
    Snapshot,
    is_snapshot,
    served_version,
    settings_snapshots,
    source_snapshot,
)
from poi_dagster.store.transfer import settings_of
from poi_dagster.store.view import View

Output = Artifact | Snapshot
EXTERNAL = "external:"
"""Starts the name of an input that is another project's asset. Only Dagster knows its present version."""


class Current(View):
    """A city's assets that were made from its present sources and settings. It remembers what it has found.

    Args:
        given: Gives the versions of the sources, and of `checkins`, that a run is working with. Where it gives None,
            the source is looked at now.
        code_versions: By asset. One that was built by other code is not current.
        scan_after: A database that was scanned fewer seconds ago than this is taken to be unchanged.
    """

    def __init__(
        self,
        home: Home,
        city: City,
        given: Callable[[str], Output | None] = lambda key: None,
        code_versions: Mapping[str, str] = {},
        scan_after: float = 0,
        services: Mapping[str, Any] = {},
    ) -> None:
        super().__init__(home, city.name, city.settings, services)
        self.choices, self.about, self._given = city.choices, city, given
        self._code_versions, self._scan_after = code_versions, scan_after
        self.output = cache(self._output)
        """The current version of a source, a section of the settings or a stored asset, if there is one."""

    @classmethod
    def of(cls, home: Home, name: str, choices: Choices | None = None, **options: Any) -> "Current":
        """By default, the city under its own choices."""
        choices = home.choices(name) if choices is None else choices
        return cls(
            home, City(name=name, choices=choices, settings=settings_of(home, name, choices)), **options
        )

    def find(self, key: str) -> Artifact | None:
        return found.resolved() if isinstance(found := self.output(key), Artifact) else None

    def version(self, key: str) -> str | None:
        return found.version if (found := self.output(key)) else None

    def has_inputs(self, versions: Mapping[str, str | None]) -> bool:
        return all(key.startswith(EXTERNAL) or self.version(key) == v for key, v in versions.items())

    def with_inputs(self, keys: Iterable[str]) -> dict[str, Artifact]:
        """Those of the assets that are current, and all that they were made from."""
        found, waiting = dict[str, Artifact](), list(keys)
        for key in waiting:
            if key not in found and isinstance(artifact := self.output(key), Artifact):
                found[key] = artifact
                waiting += artifact.manifest.input_versions or ()
        return found

    def release(self, methods: Iterable[str], cause: str = "run") -> Release:
        """Pins the current results of these methods, and all that they were made from. It is not yet in service."""
        results = [f"metrics/{method}" for method in methods]
        pinned = self.with_inputs([*results, "checkins", "events"])
        for key in ("leaderboard", "report"):
            if (found := self.find(key)) and found.facts["methods"] == _methods_in(pinned):
                pinned[key] = found
        return Release(
            cause=cause,
            choices=self.choices,
            settings=self.settings,
            questions=questions_of(self.settings.protocol),
            artifacts={key: artifact.resolved().ref for key, artifact in pinned.items()},
        )

    @property
    def can_train(self) -> bool:
        """False for a city that has places and too few check-ins as yet. Its release pins the check-ins alone."""
        return bool(self.facts("checkins").get("can_train", True))

    def _output(self, key: str) -> Output | None:
        if key == RELEASE:
            return Snapshot(served_version(self.home, self.city), {})
        if key.startswith("sources/"):
            return self._given(key) or source_snapshot(key, self.home, self.about, self._scan_after)
        if is_snapshot(key):
            return self._settings.get(key)
        given = self._given(key) if key == "checkins" else None
        return given or self.home.store.newest(self.city, key, lambda found: self._is_current(key, found))

    def _is_current(self, key: str, manifest: Manifest) -> bool:
        is_same_code = self._code_versions.get(key, manifest.code_version) == manifest.code_version
        return (
            is_same_code and manifest.input_versions is not None and self.has_inputs(manifest.input_versions)
        )

    @cached_property
    def _settings(self) -> dict[str, Snapshot]:
        return settings_snapshots(self.about)


def _methods_in(pinned: Iterable[str]) -> str:
    return ", ".join(key.removeprefix("metrics/") for key in pinned if key.startswith("metrics/"))
