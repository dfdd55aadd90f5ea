"""Fingerprints, and from them what is current. The command line, the UI and the schedules all ask here."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from poi_dagster.common.files import digest
from poi_dagster.common.progress import left_to_rules, warn_once
from poi_dagster.data.questions import questions_of
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.settings.base import Section
from poi_dagster.settings.schema import Choices, resolve, with_models_of
from poi_dagster.store.artifacts import Artifact, DamagedAsset, Ref
from poi_dagster.store.context import View
from poi_dagster.store.declarations import EVERY_ROW, Asset, sources_of
from poi_dagster.store.home import Home
from poi_dagster.store.needs import DataSource, Input, Need, Setting, plain_needs
from poi_dagster.store.releases import Release, Releases, ReleaseView

Versions = dict[str, str | None]
"""The version of each `DataSource`, by name."""


class Plan(View):
    """A city's assets under some choices, and one version of each source. Call `look_again` once any is stored.

    Args:
        versions: By default, the sources as they are now.
        scan_after: A database that was scanned fewer seconds ago than this is taken to be unchanged.
    """

    def __init__(
        self,
        graph: Mapping[str, Asset],
        home: Home,
        city: str,
        choices: Choices,
        versions: Versions | None = None,
        scan_after: float = 0,
    ) -> None:
        self.graph, self.home, self.city, self.choices = graph, home, city, choices
        self.settings, self.scan_after = resolve(choices), scan_after
        self.trained_on = [self._served_by(name) for name in sorted(self.settings.training_cities)]
        if self.settings.trained_on_city:
            self.settings = with_models_of(self.settings, self.trained_on[0].settings)
        self.versions = dict(versions or {})
        for source in sources_of(graph):
            if source.name not in self.versions:
                self.versions[source.name] = self.version_now(source)
        self.look_again()

    def look_again(self) -> None:
        self._refs: dict[str, list[Ref]] = {}
        self._found: dict[Ref, Artifact | None] = {}
        self._needs: dict[str, list[Need]] = {}

    def under(self, choices: Choices | None = None, versions: Versions | None = None) -> "Plan":
        """The same city, with other choices or other versions of its sources."""
        return Plan(self.graph, self.home, self.city, choices or self.choices, versions or self.versions)

    def version_now(self, source: DataSource) -> str | None:
        return digest(version) if (version := source.version(self)) else None

    def is_trained_elsewhere(self, key: str) -> bool:
        """Whether it is a model that the city takes from the one that it is trained on."""
        is_model, settings = self.graph[key].is_model, self.settings
        return bool(settings.trained_on and (is_model(settings) if callable(is_model) else is_model))

    def ref(self, key: str) -> Ref:
        return self.attempts(key)[-1]

    def attempts(self, key: str) -> list[Ref]:
        """Usually one. An asset that was built again, because a chat model had failed, has more."""
        if self.is_trained_elsewhere(key):
            served = self.trained_on[0].release.artifacts if self.settings.trained_on_city else {}
            return [served.get(key) or Ref(self.city, key, "none")]
        if key not in self._refs:
            refs = [Ref(self.city, key, self._fingerprint(key))]
            while self._is_unfinished(refs[-1]) and self._open(next_attempt(refs[-1])):
                refs.append(next_attempt(refs[-1]))
            self._refs[key] = refs
        return self._refs[key]

    def find(self, key: str) -> Artifact | None:
        return self._open(self.ref(key))

    def work_folder(self, key: str) -> Path:
        return self.home.folder(self.city) / "work" / key / self.ref(key).fingerprint

    def missing(self, key: str) -> PoiError:
        if self.is_trained_elsewhere(key):
            return PoiError(
                f"{self.settings.trained_on} has no {key} that {self.city} can use; build it there."
            )
        return super().missing(key)

    def is_unfinished(self, key: str) -> bool:
        """Whether it is current, but the rules wrote some of it in place of a chat model."""
        return not self.is_trained_elsewhere(key) and self._is_unfinished(self.ref(key))

    def inputs(self, key: str, optional: bool = False) -> list[str]:
        """The assets that it must have, or else those that it reads if they are current."""
        return [str(n.key) for n in self.needs_of(key) if isinstance(n, Input) and n.optional == optional]

    def needs(self, targets: Iterable[str]) -> list[str]:
        """The targets and all that they are made from, inputs first."""
        wanted = set(targets)
        for key in reversed(list(self.graph)):
            if key in wanted:
                wanted.update(self.inputs(key))
        return [key for key in self.graph if key in wanted]

    def stale(self, targets: Iterable[str]) -> list[str]:
        """What may have to be built for the targets, inputs first. Less is, if an input comes out as it was."""
        stale: list[str] = []
        for key in self.needs(targets):
            if not self.has(key) or any(name in stale for name in self.inputs(key) + self.inputs(key, True)):
                stale.append(key)
        return stale

    def can_build(self, key: str) -> bool:
        return all(self.has(name) for name in self.needs([key]) if self.is_trained_elsewhere(name))

    @property
    def can_train(self) -> bool:
        """False for a city that has places and too few check-ins as yet. Its release pins the check-ins alone."""
        checkins = self.find("checkins")
        return bool(checkins is None or checkins.facts.get("can_train", True))

    def release(self, cause: str = "run") -> Release:
        """Pins the current results and all that they were made from. It is not yet in service."""
        results = [key for key, asset in self.graph.items() if asset.group in ("metrics", "results")]
        keys = self.needs(filter(self.has, [*results, "checkins", "events"]))
        return Release(
            cause=cause,
            choices=self.choices,
            settings=self.settings,
            questions=questions_of(self.settings.protocol),
            artifacts={key: self.ref(key) for key in keys},
        )

    def needs_of(self, key: str) -> list[Need]:
        if key not in self._needs:
            needs = () if self.is_trained_elsewhere(key) else plain_needs(self.graph[key].function, self)
            self._needs[key] = list(dict.fromkeys(needs))
        return self._needs[key]

    def _served_by(self, other: str) -> ReleaseView:
        release = Releases(self.home, other).require()
        if (release.settings.protocol == "last30") != (self.settings.protocol == "last30"):
            raise PoiError(
                f"Of {self.city} and {other}, only one is given the target's time; match their protocols."
            )
        if not release.methods:
            raise PoiError(f"{other} has too few check-ins to train on; name another city with --trained-on.")
        return ReleaseView(self.home, other, release)

    def _fingerprint(self, key: str) -> str:
        asset = self.graph[key]
        covered = [self._covered(need) for need in self.needs_of(key)]
        if EVERY_ROW in asset.personal.values():
            # Forgetting anyone empties such a table, also if no input changes.
            covered += map(self.versions.get, ("forgotten", "corrections"))
        # As a set, so that moving a parameter retrains nothing.
        return digest([key, asset.code_version, sorted({digest(item) for item in covered if item})])

    def _covered(self, need: Need) -> Any:
        match need:
            case Input(key=str(key), optional=optional):
                found = self.find(key)
                return [key, found.version] if found else not optional and [key, "not built"]
            case Setting(pick=pick):
                return [pick if isinstance(pick, str) else "", _effect_of(need.of(self.settings))]
            case DataSource(name=name):
                return self.versions[name] and [name, self.versions[name]]
        return None

    def _is_unfinished(self, ref: Ref) -> bool:
        return bool((artifact := self._open(ref)) and left_to_rules(artifact.facts))

    def _open(self, ref: Ref) -> Artifact | None:
        if ref not in self._found:
            try:
                self._found[ref] = self.home.store.open(ref)
            except DamagedFile as error:
                self._found[ref] = None
                warn_once(str(DamagedAsset(ref, error)))
        return self._found[ref]


def next_attempt(ref: Ref) -> Ref:
    return ref._replace(fingerprint=digest(["again", ref.fingerprint]))


def _effect_of(value: Any) -> Any:
    """A setting as JSON, less the fields that change how the work is done and not what comes of it."""
    if isinstance(value, Section):
        return {name: _effect_of(field) for name, field in value if name not in value.no_effect}
    if isinstance(value, list | tuple):
        return [_effect_of(item) for item in value]
    return to_jsonable_python(dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value)  # type: ignore[arg-type]
