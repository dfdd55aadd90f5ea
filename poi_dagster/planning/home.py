"""POI_HOME: its format version, its cities and their locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from poi_dagster.cache import DiskCache
from poi_dagster.checkins.readers.databases import checked_url, is_url
from poi_dagster.errors import PoiError
from poi_dagster.planning.store import RemoteStore, Store
from poi_dagster.progress import log
from poi_dagster.settings.city import BUILT_IN_CITIES, Choices, checked_name
from poi_dagster.storage import read_json, write_json

FORMAT_VERSION = 1


class Home:
    """Nothing inside refers to the folder's own path, so it can be moved."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("POI_HOME") or ".poi").expanduser().resolve()
        marker = self.path / "format.json"
        if marker.exists() and (version := read_json(marker)["version"]) > FORMAT_VERSION:
            raise PoiError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade poi-dagster, or set POI_HOME to another folder."
            )
        url = os.environ.get("POI_ARTIFACT_URL")
        self.store = RemoteStore(url) if url else Store(self.path / "artifacts")

    def create(self) -> None:
        if not (self.path / "format.json").exists():
            # Location history is private.
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            write_json(self.path / "format.json", {"version": FORMAT_VERSION})

    def folder(self, city: str) -> Path:
        return self.path / "cities" / checked_name(city)

    def cache(self, name: str, city: str = "") -> DiskCache:
        return DiskCache(self.path / "cache" / name, city)

    def registered(self) -> list[str]:
        return sorted(file.parent.name for file in self.path.glob("cities/*/choices.json"))

    def cities(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN_CITIES, *self.registered()]))

    def choices(self, city: str) -> Choices:
        file = self.folder(city) / "choices.json"
        if file.exists():
            return dict(read_json(file))
        if city in BUILT_IN_CITIES:
            return {"source": {"built_in": city}}
        raise PoiError(
            f"There is no city '{city}' in {self.path} (there are {', '.join(self.cities())}); "
            f"add it with: poi run {city} --checkins FILE"
        )

    def save_choices(self, city: str, choices: Choices) -> None:
        self.create()
        write_json(self.folder(city) / "choices.json", choices)

    def forget(self, city: str) -> None:
        (self.folder(city) / "choices.json").unlink()

    def file(self, stored: str) -> Path:
        return self.path / stored

    def stored_path(self, file: str | Path) -> str:
        """Absolute, so that it means the same from any folder; relative for a file kept inside the home."""
        if is_url(file):
            return checked_url(str(file), Path.cwd())
        path = Path(file).expanduser().absolute()
        return str(
            path.resolve().relative_to(self.path) if path.resolve().is_relative_to(self.path) else path
        )

    @contextmanager
    def lock(self, city: str, purpose: str) -> Iterator[None]:
        self.create()
        with held(self.folder(city) / f"{purpose}.lock", f"another run of {city}"):
            yield


@contextmanager
def held(path: Path, holder: str) -> Iterator[None]:
    """An operating system lock, which dies with its process: a killed run holds nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for %s", holder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
