"""Releases: the pinned artifacts that a city serves, and the pointer to the one in service."""

import time
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from poi_dagster.checkins.questions import Question
from poi_dagster.common.files import read_json, write_json
from poi_dagster.common.progress import warn_once
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.settings.city import Settings
from poi_dagster.store.artifacts import Artifact, Ref, damaged
from poi_dagster.store.context import View
from poi_dagster.store.home import Home

DONOR = "trained_on/"
"""Starts the keys under which a donor's artifacts are pinned."""


class Release(BaseModel):
    number: int = 0
    previous: int | None = None
    """The release that was in service before it."""
    run: str = ""
    """The run that made it. A run's later release takes the place of its earlier one."""
    cause: str = "run"
    created_at: float = Field(default_factory=time.time)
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


class ReleaseView(View):
    def __init__(self, home: Home, city: str, release: Release) -> None:
        self.home, self.city, self.release, self.settings = home, city, release, release.settings

    def has(self, key: str) -> bool:
        return key in self.release.artifacts

    def find(self, key: str) -> Artifact | None:
        return self._open(self.release.artifacts.get(key))

    def from_donor(self, key: str) -> Artifact | None:
        return self.find(DONOR + key)

    def served(self, key: str) -> Artifact | None:
        return self._open(self.release.newest(key))

    def _open(self, ref: Ref | None) -> Artifact | None:
        if ref is None:
            return None
        try:
            if artifact := self.home.store.open(ref):
                return artifact
            raise DamagedFile(self.home.store.path(ref))
        except DamagedFile as error:
            raise damaged(ref, error) from None


class Releases:
    """One city's. Change them only while holding `lock`."""

    def __init__(self, home: Home, city: str) -> None:
        self.home, self.city, self.folder = home, city, home.folder(city) / "releases"
        self.pointer = self.folder / "served.json"
        """It is replaced whenever what is served changes."""

    def lock(self) -> Any:
        return self.home.lock(self.city, "releases")

    def all(self) -> list[Release]:
        """Oldest first. One that is damaged is named and left out."""
        return [release for number in self._numbers() if (release := self._readable(number))]

    def served(self) -> Release | None:
        """Raises `PoiError` if the record of it is damaged."""
        try:
            return self._read(read_json(self.pointer)["release"]) if self.pointer.exists() else None
        except DamagedFile as error:
            raise PoiError(f"{error.path} is damaged; `poi run {self.city}` writes it again.") from None

    def served_or_latest(self) -> Release | None:
        """For a run, which must get past a damaged record in order to mend it."""
        try:
            return self.served()
        except PoiError as error:
            warn_once(str(error))
            return next(reversed(self.all()), None)

    def require(self) -> Release:
        if release := self.served():
            return release
        self.home.choices(self.city)
        raise PoiError(f"{self.city} has no results yet; build them with: poi run {self.city}")

    def publish(self, release: Release) -> Release:
        """Puts it into service. If it pins what the served one does, that one stays."""
        served = self.served_or_latest()
        if served and (served.artifacts, served.refreshed) == (release.artifacts, release.refreshed):
            release = served.model_copy(update={"choices": release.choices, "settings": release.settings})
            if release == served and self._points_at(served):
                return served
        elif served and release.run and served.run == release.run:
            release = release.model_copy(update={"number": served.number, "previous": served.previous})
        else:
            number, previous = max(self._numbers(), default=0) + 1, served and served.number
            release = release.model_copy(update={"number": number, "previous": previous})
        self.save(release)
        self._point_at(release)
        return release

    def roll_back(self, number: int | None = None) -> Release:
        """Serves that release again; by default, the one before."""
        served, known = self.require(), {release.number: release for release in self.all()}
        if number is None and served.previous not in known:
            raise PoiError(f"{self.city} keeps no release from before its release {served.number}.")
        if (release := known.get(number or served.previous or 0)) is None:
            raise PoiError(f"{self.city} has no release {number}; `poi releases {self.city}` lists them.")
        view = ReleaseView(self.home, self.city, release)
        for key in (*release.artifacts, *release.refreshed):
            view.find(key), view.served(key)  # Each raises if it is damaged.
        self._point_at(release)
        return release

    def save(self, release: Release) -> None:
        write_json(self.folder / f"{release.number}.json", release.model_dump(mode="json"))

    def remove(self, removed: Release) -> None:
        """Its artifacts stay. A release that followed it now follows the one before it."""
        releases = {release.number: release for release in self.all()}
        for release in releases.values():
            if release.previous == removed.number:
                self.save(release.model_copy(update={"previous": releases[removed.number].previous}))
        (self.folder / f"{removed.number}.json").unlink()

    def _numbers(self) -> list[int]:
        return sorted(int(file.stem) for file in self.folder.glob("[0-9]*.json"))

    def _read(self, number: int) -> Release:
        try:
            return Release.model_validate(read_json(self.folder / f"{number}.json"))
        except (ValidationError, FileNotFoundError):
            raise DamagedFile(self.folder / f"{number}.json") from None

    def _readable(self, number: int) -> Release | None:
        try:
            return self._read(number)
        except DamagedFile as error:
            warn_once(f"{error.path} is damaged, so that release is left out.")
            return None

    def _point_at(self, release: Release) -> None:
        write_json(self.pointer, {"release": release.number})

    def _points_at(self, release: Release) -> bool:
        try:
            return bool(self.served() == release)
        except PoiError:
            return False
