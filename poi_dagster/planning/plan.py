"""Fingerprints, and from them what is current. The command line, the UI and the schedules all ask here."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from poi_dagster.checkins.readers.sources import content_digest, located
from poi_dagster.errors import PoiError
from poi_dagster.planning.graph import BASELINES, METHODS, PORTABLE, graph
from poi_dagster.planning.home import Home
from poi_dagster.planning.store import Manifest, Store
from poi_dagster.settings.city import Settings, resolve
from poi_dagster.storage import digest, read_json, write_json

REFRESHED = ("checkins", "events", "latest_texts")
"""What a refresh rebuilds."""


class Plan:
    """A city under given settings and sources.

    The live plan follows the settings and files as they are now. The served plan is the one that last
    gave a whole set of results, so a changed file or an unfinished run takes nothing away.
    """

    def __init__(
        self, home: Home, city: str, settings: Settings, sources: dict[str, str], store: Store | None = None
    ) -> None:
        self.home, self.city, self.settings, self.sources = home, city, settings, sources
        self.store, self.steps = store or home.store, graph(settings)
        self.refreshed: dict[str, str] = {}
        """In a served plan, the versions that the latest refresh made."""
        self._fingerprints: dict[str, str] = {}

    @classmethod
    def live(cls, home: Home, city: str, settings: Settings | None = None) -> "Plan":
        settings = settings or resolve(home.choices(city))
        files = {name: getattr(settings.source, name) for name in ("checkins", "places", "events")}
        plan = cls(
            home,
            city,
            settings,
            {name: content_digest(located(file, home.path), name) for name, file in files.items() if file},
        )
        if other := plan.trained_on:
            if (other.settings.protocol == "last30") != (settings.protocol == "last30"):
                raise PoiError(
                    f"Of {city} and {other.city}, only one is given the target's time; match their protocols."
                )
            keys = [key for key in ("semantic_ids", *PORTABLE.values()) if other.has(key)]
            plan.sources |= {f"trained_on/{key}": other.fingerprint(key) for key in keys}
        return plan

    @classmethod
    def served(cls, home: Home, city: str) -> "Plan":
        record = _record(home, city)
        if record is None:
            home.choices(city)
            raise PoiError(f"{city} has no results yet; build them with: poi run {city}")
        plan = cls(home, city, Settings.model_validate(record["settings"]), record["sources"])
        # As recorded, so that they hold even when a later release would compute others.
        plan._fingerprints, plan.refreshed = dict(record["fingerprints"]), record["refreshed"]
        return plan

    @property
    def is_served(self) -> bool:
        return _record(self.home, self.city) is not None

    @property
    def covers_served(self) -> bool:
        """Whether this plan has results for every method that the served one has."""
        served = Plan.served(self.home, self.city).scored_methods if self.is_served else []
        return set(served) <= set(self.scored_methods)

    def serve(self) -> None:
        """Makes this the served plan."""
        record = {"settings": self.settings.model_dump(mode="json"), "sources": self.sources, "refreshed": {}}
        fingerprints = {key: self.fingerprint(key) for key in self.steps if key != "latest_texts"}
        earlier = _record(self.home, self.city)
        if (
            earlier is None
            or earlier["fingerprints"] != fingerprints
            or earlier["settings"] != record["settings"]
        ):
            write_json(self.home.folder(self.city) / "served.json", record | {"fingerprints": fingerprints})

    def serve_refresh(self) -> None:
        if record := _record(self.home, self.city):
            record["refreshed"] = {key: self.fingerprint(key) for key in REFRESHED}
            write_json(self.home.folder(self.city) / "served.json", record)

    def served_versions(self, key: str) -> list[str | None]:
        record = _record(self.home, self.city)
        return [record["fingerprints"].get(key), record["refreshed"].get(key)] if record else []

    @cached_property
    def trained_on(self) -> "Plan | None":
        return Plan.served(self.home, self.settings.trained_on) if self.settings.trained_on else None

    @property
    def possible_methods(self) -> list[str]:
        if not self.settings.trained_on:
            return list(METHODS)
        return [
            *BASELINES,
            *(method for method, key in PORTABLE.items() if f"trained_on/{key}" in self.sources),
        ]

    @property
    def scored_methods(self) -> list[str]:
        return [method for method in METHODS if self.has(f"metrics/{method}")]

    def fingerprint(self, key: str) -> str:
        if key not in self._fingerprints:
            step = self.steps[key]
            inputs = [self.fingerprint(name) for name in (*step.inputs, *filter(self.has, step.optional))]
            sources = [self._source(name) for name in step.sources]
            self._fingerprints[key] = digest(
                [key, step.version, to_jsonable_python(step.uses), inputs, sources]
            )
        return self._fingerprints[key]

    def manifest(self, key: str) -> Manifest | None:
        return self.store.manifest(self.city, key, self.fingerprint(key))

    def has(self, key: str) -> bool:
        return self.manifest(key) is not None

    def folder(self, key: str) -> Path:
        if not self.has(key):
            raise PoiError(
                f"{self.city} has no current {key}; build it with `poi run {self.city}`, or with its upstream assets."
            )
        return self.store.folder(self.city, key, self.fingerprint(key))

    def forget(self) -> None:
        """Call after a build: an asset that now exists changes those that read it if they can."""
        self._fingerprints.clear()

    def needs(self, targets: Iterable[str]) -> list[str]:
        """The targets and all that they are made from, inputs first."""
        wanted = set(targets)
        for key in reversed(self.steps):
            if key in wanted:
                wanted.update(self.steps[key].inputs)
        return [key for key in self.steps if key in wanted]

    def stale(self, targets: Iterable[str]) -> list[str]:
        """What must be built for the targets, inputs first."""
        stale: list[str] = []
        for key in self.needs(targets):
            step = self.steps[key]
            # A stale optional input will exist by then, and so change this asset and all below it.
            reads_new = set(step.optional) & set(stale) or any(
                n in stale and self.has(n) for n in step.inputs
            )
            if reads_new or not self.has(key):
                stale.append(key)
        return stale

    def _source(self, name: str) -> str | None:
        if name == "served":
            record = _record(self.home, self.city)
            return record and digest(record["fingerprints"])
        return self.sources.get(name)


def results_of(methods: Iterable[str]) -> list[str]:
    return [*(f"metrics/{method}" for method in methods), "leaderboard", "report"]


def _record(home: Home, city: str) -> Any:
    file = home.folder(city) / "served.json"
    return read_json(file) if file.exists() else None
