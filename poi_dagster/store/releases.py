"""Releases: the pinned artifacts that a city serves, and which of them is in service."""

import time
from contextlib import AbstractContextManager
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from poi_dagster.common.progress import warn_once
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import SETTINGS_VERSION, STORED, Settings
from poi_dagster.store.artifacts import Ref
from poi_dagster.store.home import Home
from poi_dagster.store.migrations.settings import upgrade
from poi_dagster.store.record import CHOICES, SERVED, Session
from poi_dagster.store.trials import PROMOTED_METHOD, TRIAL, Trial, trial_of

LATEST = "latest"
"""The entry of the record that has the number of the release which was last built or promoted."""
RELEASE = "releases/"
"""With its number, the name of a release's entry in the record."""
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
        self.home, self.city, self._record = home, city, home.record(city)

    def lock(self) -> AbstractContextManager[object]:
        return self.home.lock(self.city, "releases")

    def all(self) -> list[Release]:
        """Oldest first, held or not. One that cannot be read is named and left out."""
        releases = []
        for _, stored in sorted(self._stored().items()):
            try:
                releases.append(self._parsed(stored))
            except PoiError as error:
                warn_once(f"{error} It is left out.")
        return releases

    def served(self) -> Release | None:
        """Raises `PoiError` if it cannot be read."""
        with self._record.reading() as session:
            return (stored := stored_as_served(session)) and self._parsed(stored)

    def served_or_latest(self) -> Release | None:
        """For a run, which must get past a release that cannot be read in order to replace it."""
        with self._record.reading() as session:
            stored = stored_as_served(session)
        try:
            return stored and self._parsed(stored)
        except PoiError:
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
        number, newer = self._record.get(LATEST), self.newer()
        # A home of an earlier release has no such entry.
        number = number or max((release.number for release in newer if release.held), default=None)
        return next((release for release in newer if release.number == number), None) or self.require()

    def mark_latest(self, release: Release) -> None:
        if self._record.get(LATEST) != release.number:
            with self._record.writing() as session:
                session.put(LATEST, release.number)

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
            number = held.number if held else max(self._stored(), default=0) + 1
            release = release.model_copy(update={"number": number, "previous": served and served.number})
        with self._record.reading() as session:
            if stored_as_served(session) == release.model_dump(mode="json"):
                return release
        with self._record.writing(create=True) as session:
            _put(session, release)
            if not release.held:
                session.put(SERVED, release.number)
        return release

    def promote(self, release: Release) -> None:
        """Serves a recorded release: one that is held, or one that was served before. It ends any trial."""
        for ref in sorted(release.refs):
            self.home.store.require(ref)
        served = self.served_or_latest()
        with self._record.writing() as session:
            if release.held:
                _put(session, release.model_copy(update={"held": [], "previous": served and served.number}))
                session.put(CHOICES, release.choices | {"settings_version": SETTINGS_VERSION})
            session.put(SERVED, release.number)
            session.put(LATEST, release.number)
            session.put(TRIAL, None)

    def trial(self) -> Trial | None:
        with self._record.reading() as session:
            return trial_of(session)

    def in_trial(self) -> set[int]:
        """The numbers of those that a trial serves."""
        return trial.releases if (trial := self.trial()) else set()

    def set_trial(self, trial: Trial | None) -> None:
        with self._record.writing() as session:
            session.put(TRIAL, trial and trial.model_dump(mode="json"))

    def promoted_method(self) -> str | None:
        return self._record.get(PROMOTED_METHOD)

    def promote_method(self, method: str | None) -> None:
        """Makes it the default of each release that has it, or with None lets validation choose. It ends any trial."""
        with self._record.writing() as session:
            session.put(PROMOTED_METHOD, method)
            session.put(TRIAL, None)

    def save(self, release: Release) -> None:
        with self._record.writing() as session:
            _put(session, release)

    def remove(self, removed: Release) -> None:
        """Its artifacts stay. A release that followed it now follows the one before it."""
        with self._record.writing() as session:
            stored = session.under(RELEASE)
            for number, other in stored.items():
                if other["previous"] == removed.number:
                    session.put(
                        RELEASE + number, other | {"previous": stored[str(removed.number)]["previous"]}
                    )
            session.put(f"{RELEASE}{removed.number}", None)

    def _stored(self) -> dict[int, Any]:
        with self._record.reading() as session:
            return {int(number): stored for number, stored in session.under(RELEASE).items()}

    def _parsed(self, stored: dict[str, Any]) -> Release:
        upgrade(stored["choices"], stored["settings_version"], are_resolved=False)
        upgrade(stored["settings"], stored["settings_version"], are_resolved=True)
        try:
            return Release.model_validate(stored | {"settings_version": SETTINGS_VERSION}, context=STORED)
        except ValidationError as error:
            fault = error.errors()[0]
            raise PoiError(
                f"{self.city}'s release {stored['number']} cannot be read ({'.'.join(map(str, fault['loc']))}: "
                f"{fault['msg']}); `poi run {self.city}` makes another."
            ) from None


def stored_as_served(session: Session) -> Any:
    """The release in service as JSON values, or None."""
    return (number := session.get(SERVED)) and session.get(f"{RELEASE}{number}")


def _put(session: Session, release: Release) -> None:
    session.put(f"{RELEASE}{release.number}", release.model_dump(mode="json"))
