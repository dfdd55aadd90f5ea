"""Releases: the pinned artifacts that a city serves, and the pointer to the one in service."""

import time
from contextlib import AbstractContextManager, suppress
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from poi_dagster.common.files import read_json, write_json
from poi_dagster.common.progress import warn_once
from poi_dagster.data.questions import Question
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.settings.schema import SETTINGS_VERSION, STORED, Settings
from poi_dagster.store.artifacts import Ref
from poi_dagster.store.home import Home

LATEST = "latest.json"
REFRESHED = ("checkins", "events", "latest_texts")
"""What a refresh builds, with what they are made from."""


class Release(BaseModel):
    number: int = 0
    previous: int | None = None
    """The release that was in service before it."""
    refresh_of: int | None = None
    """For a refresh, the release whose models it has."""
    held: list[str] = []
    """Why it has not gone into service."""
    cause: str = "run"
    created_at: float = Field(default_factory=time.time)
    settings_version: int = SETTINGS_VERSION
    choices: dict[str, Any]
    settings: Settings
    questions: tuple[Question, ...]
    """The first heads its leaderboard."""
    artifacts: dict[str, Ref]
    refreshed: dict[str, Ref] = {}
    """Check-ins, events and texts that are newer than those it was trained on."""

    @property
    def methods(self) -> list[str]:
        return [key.removeprefix("metrics/") for key in self.artifacts if key.startswith("metrics/")]

    @property
    def refs(self) -> set[Ref]:
        return {*self.artifacts.values(), *self.refreshed.values()}

    def newest(self, key: str) -> Ref | None:
        return self.refreshed.get(key) or self.artifacts.get(key)

    def pins_the_same(self, other: "Release") -> bool:
        return (self.artifacts, self.refreshed) == (other.artifacts, other.refreshed)


class Releases:
    """One city's. Change them only while holding `lock`."""

    def __init__(self, home: Home, city: str) -> None:
        self.home, self.city, self.folder = home, city, home.folder(city) / "releases"
        self.pointer = self.folder / "served.json"
        """It is replaced whenever what is served changes."""

    def lock(self) -> AbstractContextManager[object]:
        return self.home.lock(self.city, "releases")

    def all(self) -> list[Release]:
        """Oldest first, held or not. One that is damaged is named and left out."""
        releases = []
        for number in self._numbers():
            try:
                releases.append(self._read(number))
            except DamagedFile as error:
                warn_once(f"{error.path} is damaged, so that release is left out.")
        return releases

    def served(self) -> Release | None:
        """Raises `PoiError` if the record of it is damaged."""
        try:
            return self._read(read_json(self.pointer)["release"]) if self.pointer.exists() else None
        except DamagedFile as error:
            raise PoiError(f"{error.path} is damaged; `poi run {self.city}` writes it again.") from None

    def served_or_latest(self) -> Release | None:
        """For a run, which must get past a damaged record in order to write it again."""
        try:
            return self.served()
        except PoiError as error:
            warn_once(str(error))
            return next((release for release in reversed(self.all()) if not release.held), None)

    def newer(self) -> list[Release]:
        """Those with newer models than the served ones, oldest first: they are held, or were rolled back."""
        served = self.served_or_latest()
        built = (served.refresh_of or served.number) if served else 0
        return [release for release in self.all() if (release.refresh_of or release.number) > built]

    def require(self, number: int | None = None) -> Release:
        """That release; by default, the one in service."""
        if release := next((r for r in self.all() if r.number == number), None) if number else self.served():
            return release
        self.home.choices(self.city)
        if number:
            raise PoiError(f"{self.city} has no release {number}; `poi releases {self.city}` lists them.")
        if self.all():
            raise PoiError(f"{self.city} has only held results; serve them with: poi promote {self.city}")
        raise PoiError(f"{self.city} has no results yet; build them with: poi run {self.city}")

    def latest(self) -> Release:
        """The one that a run last came to, held or not, or that was promoted since."""
        try:
            number = read_json(self.folder / LATEST)["release"]
        except (FileNotFoundError, DamagedFile):
            number = max((release.number for release in self.newer() if release.held), default=None)
        # One that is no longer newer than the served one has its models.
        return next((release for release in self.newer() if release.number == number), None) or self.require()

    def mark_latest(self, release: Release) -> None:
        write_json(self.folder / LATEST, {"release": release.number})

    def to_promote(self, number: int | None) -> Release:
        """That release; by default, the newest that is held."""
        if number:
            return self.require(number)
        if held := [release for release in self.newer() if release.held]:
            return held[-1]
        self.require()
        raise PoiError(
            f"{self.city} holds no newer results back; `poi releases {self.city}` lists its releases."
        )

    def publish(self, release: Release) -> Release:
        """Records it and, unless it is held, serves it. One that is already served or held keeps its number."""
        served = self.served_or_latest()
        held = next((r for r in self.newer() if r.held and r.pins_the_same(release)), None)
        if served and served.pins_the_same(release):
            release = served.model_copy(update={"choices": release.choices, "settings": release.settings})
        else:
            number = held.number if held else max(self._numbers(), default=0) + 1
            release = release.model_copy(update={"number": number, "previous": served and served.number})
        with suppress(PoiError):  # A damaged record is written again.
            if release == self.served():
                return release
        self.save(release)
        if not release.held:
            write_json(self.pointer, {"release": release.number})
        return release

    def promote(self, release: Release) -> None:
        """Serves a recorded release: one that is held, or one that was served before."""
        for ref in sorted(release.refs):
            self.home.store.require(ref)
        if release.held:
            served = self.served_or_latest()
            release = release.model_copy(update={"held": [], "previous": served and served.number})
            self.save(release)
            self.home.save_choices(self.city, release.choices)
        self.mark_latest(release)
        write_json(self.pointer, {"release": release.number})

    def save(self, release: Release) -> None:
        write_json(self.folder / f"{release.number}.json", release.model_dump(mode="json"))

    def remove(self, removed: Release) -> None:
        """Its artifacts stay. A release that followed it now follows the one before it."""
        for release in self.all():
            if release.previous == removed.number:
                self.save(release.model_copy(update={"previous": self._read(removed.number).previous}))
        (self.folder / f"{removed.number}.json").unlink()

    def _numbers(self) -> list[int]:
        return sorted(int(file.stem) for file in self.folder.glob("[0-9]*.json"))

    def _read(self, number: int) -> Release:
        try:
            return Release.model_validate(read_json(self.folder / f"{number}.json"), context=STORED)
        except (ValidationError, FileNotFoundError):
            raise DamagedFile(self.folder / f"{number}.json") from None
