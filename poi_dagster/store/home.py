"""POI_HOME: its format version, its cities and their locks."""

import os
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout, lock_descriptor

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.files import is_read_only, read_json, write_json
from poi_dagster.common.progress import log, warn_once
from poi_dagster.data.readers.databases import checked_url, is_url
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.settings.schema import BUILT_IN_CITIES, SETTINGS_VERSION, Choices, checked_name, is_city_name
from poi_dagster.settings.source import FILES, data_set_of
from poi_dagster.store.artifacts import Store
from poi_dagster.store.migrations.settings import upgrade
from poi_dagster.store.record import CHOICES, Record
from poi_dagster.store.remote import RemoteStore

FORMAT = {"version": 4, "settings": SETTINGS_VERSION}
FOLDERS = ("artifacts", "cache", "cities", "dagster", "downloads", "reports", "running", "stamps")


class Home:
    """Nothing inside refers to the folder's own path, so it can be moved."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("POI_HOME") or ".poi").expanduser().resolve()
        if any(self.format.get(name, 1) > known for name, known in FORMAT.items()):
            raise PoiError(
                f"{self.path} has format {self.format['version']} of a later release; "
                "upgrade poi-dagster, or set POI_HOME to another folder."
            )
        url = os.environ.get("POI_ARTIFACT_URL")
        self.store = RemoteStore(url) if url else Store(self.path / "artifacts")

    @property
    def format(self) -> dict[str, int]:
        marker = self.path / "format.json"
        try:
            return dict(read_json(marker))
        except (FileNotFoundError, NotADirectoryError, DamagedFile) as error:
            if not isinstance(error, DamagedFile) and not any(self.path.glob("cities/*")):
                return FORMAT
            # A migration skips what is already in the new format, and then writes this file again.
            warn_once(f"{marker} is missing or damaged, and is being written again.")
            return {"version": 1}

    @property
    def is_read_only(self) -> bool:
        return is_read_only(self.path)

    def create(self) -> None:
        """Also closes a folder that was already there to other users, since location history is private."""
        if self.is_read_only:
            raise PoiError(
                f"{self.path} is read-only, so it can only be served; do this where it can be written."
            )
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if not _made_private(self.path):
            for name in FOLDERS:
                (self.path / name).mkdir(0o700, exist_ok=True)
                _made_private(self.path / name)
        if not (self.path / "format.json").exists():
            write_json(self.path / "format.json", FORMAT)

    def folder(self, city: str) -> Path:
        return self.path / "cities" / checked_name(city)

    def cache(self, name: str, city: str = "") -> DiskCache:
        return DiskCache(self.path / "cache" / name, city)

    def record(self, city: str) -> Record:
        return Record(self.path, city)

    def registered(self) -> list[str]:
        """The cities that have choices, also if their record is now damaged."""
        names = {path.stem for pattern in ("stamps/*.stamp", "cities/*/") for path in self.path.glob(pattern)}
        return sorted(name for name in names if is_city_name(name) and self.record(name).has(CHOICES))

    def cities(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN_CITIES, *self.registered()]))

    def choices(self, city: str) -> Choices:
        if (choices := self.record(city).get(CHOICES)) is not None:
            upgrade(choices, choices.pop("settings_version"), are_resolved=False)
            return dict(choices)
        if city in BUILT_IN_CITIES:
            return {"source": {"built_in": city}}
        # Of a data set's many cities, only those that the name may have meant.
        built_in = [name for name in BUILT_IN_CITIES if data_set_of(name) in (name, data_set_of(city))]
        known = ", ".join(dict.fromkeys([*built_in, *self.registered()]))
        raise PoiError(
            f"There is no city '{city}' in {self.path} (there are {known}); "
            f"add it with: poi run {city} --checkins FILE"
        )

    def save_choices(self, city: str, choices: Choices) -> None:
        self.create()
        with self.record(city).writing(create=True) as session:
            session.put(CHOICES, choices | {"settings_version": SETTINGS_VERSION})

    def has_anything_of(self, city: str) -> bool:
        """Whether a record, damaged or not, an asset, or any file but a lock is stored for the city."""
        files = (path for path in self.folder(city).rglob("*") if path.is_file() and path.suffix != ".lock")
        return self.record(city).exists() or any(files) or bool(self.store.sizes(city))

    def source_files(self, city: str) -> list[Path]:
        source = self.choices(city).get("source", {})
        return [self.path / source[name] for name in FILES if source.get(name)]

    def stored_path(self, file: str | Path) -> str:
        """Absolute, so that it means the same from any folder; relative for a file kept inside the home."""
        if is_url(file):
            return checked_url(str(file), Path.cwd())
        path = Path(file).expanduser().absolute()
        is_inside = path.resolve().is_relative_to(self.path)
        return str(path.resolve().relative_to(self.path) if is_inside else path)

    def lock(self, city: str, purpose: str, wait: bool = True) -> AbstractContextManager[object]:
        """Unless it is to `wait`, it raises `Timeout` if another process holds the lock."""
        self.create()
        return self.held(self.folder(city) / f"{purpose}.lock", f"another run of {city}", wait)

    def held(self, path: Path, holder: str, wait: bool = True) -> AbstractContextManager[object]:
        """A lock on something in the home or its store, against all who use them."""
        return held(path, holder, wait)

    @contextmanager
    def in_use(self, city: str, holder: str) -> Iterator[None]:
        """Keeps `lock_all` waiting. Any number of runs may use a city at once, each process with a lock of its own."""
        file = self.path / "running" / f"{checked_name(city)}.{holder}.{uuid.uuid4().hex}.lock"
        with self.lock(city, "build"):
            lock = FileLock(file).acquire()
        with lock:
            try:
                yield
            finally:
                file.unlink(missing_ok=True)

    def holders(self, city: str) -> dict[Any, tuple[str, bool]]:
        """By lock, each holder that is using the city and whether it lives. Only a killed one leaves its lock."""
        with self.lock(city, "build"):
            return self._holders(city)

    def clear_holder(self, lock: Any) -> None:
        lock.unlink(missing_ok=True)

    @contextmanager
    def lock_all(self, city: str) -> Iterator[None]:
        """Waits for the city's runs to end, and keeps others from starting."""
        with self.lock(city, "command"):
            for attempt in count():
                with self.lock(city, "build"):
                    if not any(lives for _, lives in self._holders(city).values()):
                        yield
                        return
                # The lock is let go between looks, since a run's next step needs it to start.
                if not attempt:
                    log.info("Waiting for a run of %s", city)
                time.sleep(0.2)

    def _holders(self, city: str) -> dict[Any, tuple[str, bool]]:
        holders = {}
        for file in self.path.glob(f"running/{city}.*.lock"):
            # This makes no file, as locking would if its holder had just removed it.
            with suppress(FileNotFoundError), file.open("rb+") as opened:
                holders[file] = not lock_descriptor(opened.fileno(), blocking=False)
        return {
            file: (file.name.split(".")[1], lives)
            for file, lives in holders.items()
            if lives or file.exists()
        }


def _made_private(folder: Path) -> bool:
    """A folder for everyone, such as /tmp, is left as it is. One marked for a group to share keeps the group."""
    mode = stat.S_IMODE(folder.stat().st_mode)
    private = mode & ~(stat.S_IRWXO if mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG)
    if mode != private and not mode & stat.S_ISVTX:
        with suppress(PermissionError):
            folder.chmod(private)
    return stat.S_IMODE(folder.stat().st_mode) == private


def held(path: Path, holder: str, wait: bool = True) -> AbstractContextManager[object]:
    """An operating system lock, which dies with its process: a killed run holds nothing."""
    try:
        return FileLock(path).acquire(timeout=0)
    except Timeout:
        if not wait:
            raise
    log.info("Waiting for %s", holder)
    return FileLock(path).acquire()
