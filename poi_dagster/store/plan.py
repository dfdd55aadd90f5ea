"""Fingerprints, and from them what is current. The command line, the UI and the schedules all ask here."""

import dataclasses
import hashlib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from poi_dagster.checkins.checkin import Checkin
from poi_dagster.common.files import digest
from poi_dagster.common.progress import left_to_rules, warn_once
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.live.forgotten import Forgotten
from poi_dagster.readers.sources import content_digest, located
from poi_dagster.settings.base import Section
from poi_dagster.settings.city import Choices, Settings, resolve, with_models_of
from poi_dagster.store.artifacts import Artifact, Ref, damaged
from poi_dagster.store.context import Context, View
from poi_dagster.store.declarations import Asset
from poi_dagster.store.home import Home
from poi_dagster.store.needs import DataSource, FromDonor, Input, Need, Setting, Sources, Table, plain_needs
from poi_dagster.store.releases import Release, Releases, ReleaseView

MODEL_FILE = "trained_on"
SOURCES = ("checkins", "places", "events")
RECEIVED, FORGOTTEN = "received_checkins", "forgotten"


class Snapshot(BaseModel):
    """All that a run reads from outside the store, taken once so that the run cannot chase a moving target."""

    choices: Choices
    settings: Settings
    sources: dict[str, str]
    """The digest of each source's content; also of the received check-ins and forgotten users, if there are any."""
    donor: dict[str, Ref] = {}
    """The artifacts of the release that the city is trained on."""
    training_cities: dict[str, Release] = {}
    """If it is trained on several cities, the release of each."""

    @classmethod
    def take(cls, home: Home, city: str, choices: Choices | None = None) -> "Snapshot":
        choices = home.choices(city) if choices is None else choices
        settings, donor = resolve(choices), {}
        sources = {name: found for name in SOURCES if (found := source_digest(home, settings, name))}
        sources |= _kept_by_the_city(home, city)
        releases = {name: Releases(home, name).require() for name in settings.training_cities}
        for name, release in releases.items():
            if (release.settings.protocol == "last30") != (settings.protocol == "last30"):
                raise PoiError(
                    f"Of {city} and {name}, only one is given the target's time; match their protocols."
                )
        if settings.donor:
            release = releases.pop(settings.donor)
            settings, donor = with_models_of(settings, release.settings), release.artifacts
        if settings.model_file:
            sources[MODEL_FILE] = _model_digest(home.file(settings.model_file))
        return cls(choices=choices, settings=settings, sources=sources, donor=donor, training_cities=releases)


class TrainingCities(Need):
    """If this city is trained on several others, their releases. Their data is in the fingerprint."""

    def value(self, context: Context) -> list[ReleaseView]:
        plan = cast(Plan, context.view)
        return [ReleaseView(plan.home, *named) for named in sorted(plan.snapshot.training_cities.items())]


class ModelFile(Need):
    """The file that this city is trained on, or None. Its content is in the fingerprint."""

    def value(self, context: Context) -> Path | None:
        plan = cast(Plan, context.view)
        file = plan.home.file(plan.settings.model_file) if plan.settings.model_file else None
        if file and _model_digest(file) != plan.snapshot.sources[MODEL_FILE]:
            raise PoiError(f"{file} changed during the run; run it again.")
        return file


class ServedRelease(Need):
    """The release in service, or None. What it was trained on is in the fingerprint."""

    def value(self, context: Context) -> Release | None:
        return Releases(context.view.home, context.view.city).served()


class ReceivedRows(Need):
    """The received check-ins that the snapshot covers, in order of arrival. Later ones wait for the next run."""

    def value(self, context: Context) -> list[Checkin]:
        from poi_dagster.live.received import Received

        last = cast(Plan, context.view).snapshot.sources.get(RECEIVED, "0").partition(":")[0]
        return Received(context.view.home, context.view.city).read(last=int(last))[0]


@dataclasses.dataclass(frozen=True)
class IfReceived(Need):
    """An asset's table if the city has received check-ins. If not, it is None and nothing is needed."""

    key: str

    def value(self, context: Context) -> Any:
        return next((need.value(context) for need in self.parts(context.view)), None)

    def parts(self, view: View | None) -> Iterator[Need]:
        if view is None or RECEIVED in cast(Plan, view).snapshot.sources:
            yield Table(self.key)


class ForgottenUsers(Need):
    """The record of them. It is in the fingerprint, so all that was made from their check-ins becomes stale."""

    def value(self, context: Context) -> Forgotten:
        return Forgotten.read(context.view.home, context.view.city)


class Plan(View):
    """A city's assets under one snapshot. Call `look_again` once anything has been stored."""

    def __init__(self, graph: Mapping[str, Asset], home: Home, city: str, snapshot: Snapshot) -> None:
        self.graph, self.home, self.city, self.snapshot = graph, home, city, snapshot
        self.settings = snapshot.settings
        self._refs: dict[str, list[Ref]] = {}
        self._found: dict[Ref, Artifact | None] = {}
        self._needs: dict[str, list[Need]] = {}

    def look_again(self) -> None:
        self._refs.clear()
        self._found.clear()
        self._needs.clear()

    def with_settings(self, settings: Settings) -> "Plan":
        return Plan(self.graph, self.home, self.city, self.snapshot.model_copy(update={"settings": settings}))

    def is_borrowed(self, key: str) -> bool:
        is_model = self.graph[key].is_model
        return bool(self.settings.trained_on) and (
            is_model(self.settings) if callable(is_model) else is_model
        )

    def ref(self, key: str) -> Ref:
        return self.tries(key)[-1]

    def tries(self, key: str) -> list[Ref]:
        """Usually one. An asset that was built again, to mend texts that fell back to rules, has more."""
        if self.is_borrowed(key):
            return [self.snapshot.donor.get(key) or Ref(self.settings.donor or self.city, key, "none")]
        if key not in self._refs:
            refs = [Ref(self.city, key, self._fingerprint(key))]
            while self._is_unfinished(refs[-1]) and self._open(next_try(refs[-1])):
                refs.append(next_try(refs[-1]))
            self._refs[key] = refs
        return self._refs[key]

    def find(self, key: str) -> Artifact | None:
        return self._open(self.ref(key))

    def from_donor(self, key: str) -> Artifact | None:
        return self._open(ref) if (ref := self.snapshot.donor.get(key)) else None

    def missing(self, key: str) -> PoiError:
        if self.is_borrowed(key):
            return PoiError(
                f"{self.settings.trained_on} has no {key} that {self.city} can use; build it there."
            )
        return super().missing(key)

    def is_unfinished(self, key: str) -> bool:
        """Whether it is current, but the rules wrote some of it in place of a chat model."""
        return not self.is_borrowed(key) and self._is_unfinished(self.ref(key))

    def inputs(self, key: str, optional: bool = False) -> list[str]:
        """The assets that it must have, or else those that it reads if they are current."""
        needs = () if self.is_borrowed(key) else self._needs_of(key)
        return list(
            dict.fromkeys(str(n.key) for n in needs if isinstance(n, Input) and n.optional == optional)
        )

    def needs(self, targets: Iterable[str]) -> list[str]:
        """The targets and all that they are made from, inputs first."""
        wanted = set(targets)
        for key in reversed(list(self.graph)):
            if key in wanted:
                wanted.update(self.inputs(key))
        return [key for key in self.graph if key in wanted]

    def stale(self, targets: Iterable[str]) -> list[str]:
        """What must be built for the targets, inputs first."""
        stale: list[str] = []
        # These will be stored under a fingerprint that cannot be known yet, and so will all that reads them.
        unknown: set[str] = set()
        for key in self.needs(targets):
            gains_input = any(name in stale for name in self.inputs(key, optional=True))
            if gains_input or unknown.intersection(self.inputs(key)):
                unknown.add(key)
            if key in unknown or not self.has(key):
                stale.append(key)
        return stale

    def can_build(self, key: str) -> bool:
        return all(self.has(name) for name in self.needs([key]) if self.is_borrowed(name))

    def source_names(self, key: str) -> list[str]:
        needs = self._needs_of(key)
        return [name for need in needs if isinstance(need, Sources) for name in need.names]

    def source_digests(self, key: str) -> dict[str, str]:
        """Of the sources that the asset reads, as they are at this moment."""
        digests = {name: source_digest(self.home, self.settings, name) for name in self.source_names(key)}
        return {name: found for name, found in digests.items() if found}

    def record_reading(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Makes the snapshot say what was really read. A source that changed meanwhile matches no content."""
        for name, found in before.items():
            self.snapshot.sources[name] = found if after[name] == found else f"changing-{uuid.uuid4().hex}"
        self.look_again()

    def _needs_of(self, key: str) -> list[Need]:
        if key not in self._needs:
            self._needs[key] = list(dict.fromkeys(plain_needs(self.graph[key].function, self)))
        return self._needs[key]

    def _fingerprint(self, key: str) -> str:
        asset = self.graph[key]
        covered = [self._covered(need) for need in self._needs_of(key)]
        # As a set, so that moving a parameter retrains nothing.
        return digest([key, asset.code_version, sorted({digest(item) for item in covered if item})])

    def _covered(self, need: Need) -> Any:
        match need:
            case Input(key=str(key), optional=optional):
                return None if optional and not self.has(key) else [key, self.ref(key).fingerprint]
            case Setting(pick=pick):
                return [pick if isinstance(pick, str) else "", _effect_of(need.of(self.settings))]
            case Sources(names=names):
                return [[name, self.snapshot.sources.get(name)] for name in names]
            case DataSource(name=name):
                if name not in self.snapshot.sources:
                    self.snapshot.sources[name] = need.version(self) or ""
                return self.snapshot.sources[name] and [name, self.snapshot.sources[name]]
            case TrainingCities():
                cities = self.snapshot.training_cities.items()
                return sorted(
                    [name, r.artifacts["queries"], r.artifacts["poi_catalog"]] for name, r in cities
                )
            case ModelFile():
                return self.snapshot.sources.get(MODEL_FILE)
            case ReceivedRows():
                return self.snapshot.sources.get(RECEIVED)
            case ForgottenUsers():
                return self.snapshot.sources.get(FORGOTTEN)
            case FromDonor(key=key):
                return self.snapshot.donor.get(key)
            case ServedRelease():
                release = Releases(self.home, self.city).served_or_latest()
                return release and sorted(release.artifacts.values())
        return None

    def _is_unfinished(self, ref: Ref) -> bool:
        return bool((artifact := self._open(ref)) and left_to_rules(artifact.facts))

    def _open(self, ref: Ref) -> Artifact | None:
        if ref not in self._found:
            try:
                self._found[ref] = self.home.store.open(ref)
            except DamagedFile as error:
                self._found[ref] = None
                warn_once(str(damaged(ref, error)))
        return self._found[ref]


def next_try(ref: Ref) -> Ref:
    return ref._replace(fingerprint=digest(["again", ref.fingerprint]))


def source_digest(home: Home, settings: Settings, name: str) -> str | None:
    stored = getattr(settings.source, name)
    return content_digest(located(stored, home.path), name) if stored else None


def _model_digest(file: Path) -> str:
    if not file.is_file():
        raise PoiError(
            f"--trained-on names {file}, which is not a file; `poi export CITY ranker_model` writes one."
        )
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _kept_by_the_city(home: Home, city: str) -> dict[str, str]:
    from poi_dagster.live.received import Received  # SQLAlchemy is slow to import

    state, forgotten = Received(home, city).state(), Forgotten.read(home, city).hashes
    received = {RECEIVED: ":".join(map(str, state))} if any(state) else {}
    return received | ({FORGOTTEN: digest(sorted(forgotten))} if forgotten else {})


def _effect_of(value: Any) -> Any:
    """A setting as JSON, less the fields that change how the work is done and not what comes of it."""
    if isinstance(value, Section):
        return {name: _effect_of(field) for name, field in value if name not in value.no_effect}
    if isinstance(value, list | tuple):
        return [_effect_of(item) for item in value]
    return to_jsonable_python(dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value)  # type: ignore[arg-type]
