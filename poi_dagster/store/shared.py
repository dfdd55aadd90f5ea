"""A POI_HOME that is one of several, on machines that share PostgreSQL and an object store and need share no disk.

The locks and the cache are then in PostgreSQL too. The folder keeps only checkpoints, and copies of what is shared.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.files import digest, read_json, write_json
from poi_dagster.common.progress import log
from poi_dagster.errors import DamagedFile
from poi_dagster.store.database import CACHE, ENTRIES, HEADS, HOLDERS, RETIRED, URL_VARIABLE, Postgres
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import ERASURES
from poi_dagster.store.record import CHOICES
from poi_dagster.store.remote import RemoteStore

SEEN = ".seen.json"
"""In a folder of copies: which record they are of, and how many erasures it had had."""


def is_shared() -> bool:
    return bool(os.environ.get(URL_VARIABLE) and os.environ.get("POI_ARTIFACT_URL"))


class SharedCache(DiskCache):
    """What the folder got before the home was shared is still read, and still forgotten."""

    def __init__(self, database: Postgres, folder: Path, city: str) -> None:
        super().__init__(folder, city)
        self._database = database

    def get(self, request: Any, user_id: str | None = None) -> Any | None:
        key = self._key(request, user_id)
        for (value,) in self._database.execute(f"SELECT value FROM {CACHE} WHERE key = ?", key):
            return json.loads(value)
        return super().get(request, user_id) if self.folder.exists() else None

    def put(self, request: Any, answer: Any, user_id: str | None = None) -> None:
        self._database.execute(
            f"INSERT INTO {CACHE} VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value",
            *(self._key(request, user_id), self._owner(user_id), json.dumps(answer)),
        )

    def forget(self, user_id: str) -> int:
        gone = self._database.execute(
            f"DELETE FROM {CACHE} WHERE owner = ? RETURNING 1", self._owner(user_id)
        )
        return len(gone) + super().forget(user_id)

    def _key(self, request: Any, user_id: str | None) -> str:
        return digest([self.folder.name, request, self._owner(user_id)])


class SharedHome(Home):
    store: RemoteStore

    def __init__(self, path: str | Path | None = None) -> None:
        super().__init__(path)
        self.database = Postgres(os.environ[URL_VARIABLE])
        self._seen: dict[str, list[Any]] = {}

    def cache(self, name: str, city: str = "") -> DiskCache:
        return SharedCache(self.database, self.path / "cache" / name, city)

    def registered(self) -> list[str]:
        return sorted({*self._catch_up(), *super().registered()})

    def choices(self, city: str) -> dict[str, Any]:
        self._catch_up()
        return super().choices(city)

    @contextmanager
    def held(self, path: Path, holder: str, wait: bool = True) -> Iterator[None]:
        root = self.store.root if path.is_relative_to(self.store.root) else self.path
        with self.database.lock(name := path.relative_to(root).as_posix()) as lock:
            if not lock.acquire(wait=False):
                if not wait:
                    raise Timeout(name)
                log.info("Waiting for %s", holder)
                lock.acquire(wait=True)
            yield

    @contextmanager
    def in_use(self, city: str, holder: str) -> Iterator[None]:
        with self.database.lock(name := uuid.uuid4().hex) as lock:
            with self.lock(city, "build"):
                lock.acquire(wait=True)
                self.database.execute(f"INSERT INTO {HOLDERS} VALUES (?, ?, ?)", name, city, holder)
            try:
                self._catch_up()
                yield
            finally:
                self.clear_holder(name)

    def clear_holder(self, lock: Any) -> None:
        self.database.execute(f"DELETE FROM {HOLDERS} WHERE name = ?", lock)

    def _holders(self, city: str) -> dict[Any, tuple[str, bool]]:
        listed = f"SELECT name, holder FROM {HOLDERS} WHERE city = ?"
        living = {name: self.database.is_locked(name) for name, _ in self.database.execute(listed, city)}
        # One that has just ended took its row away before it let go of its lock.
        return {name: (holder, living[name]) for name, holder in self.database.execute(listed, city)}

    def _catch_up(self) -> list[str]:
        """Brings this machine's copies up to date with what the others have done. Returns the cities."""
        rows = self.database.execute(
            f"SELECT city, id, (SELECT value FROM {ENTRIES} WHERE city = head.city AND name = ?), "
            f"EXISTS (SELECT FROM {ENTRIES} WHERE city = head.city AND name = ?) FROM {HEADS} AS head",
            *(ERASURES, CHOICES),
        )
        states = {city: [record_id, erasures] for city, record_id, erasures, _ in rows}
        for city in {*states, *self._seen, *(file.stem for file in self.path.glob("stamps/*.stamp"))}:
            if city not in states:
                if self._was_retired(city):
                    self._remove_copies(city)
            elif self._seen.get(city) != states[city]:
                self._refresh_copies(city, states[city])
                self._seen[city] = states[city]
        return [city for city, _, _, has_choices in rows if has_choices]

    def _was_retired(self, city: str) -> bool:
        """Whether the record that this machine knew was deleted or replaced on purpose. If not, it counts as lost."""
        stamp = self.record(city).stamps.read()
        known = stamp.head.id if stamp else self._seen.get(city, [""])[0]
        return bool(self.database.execute(f"SELECT 1 FROM {RETIRED} WHERE id = ?", known))

    def _remove_copies(self, city: str) -> None:
        for folder in (self.store.root / city, self.folder(city)):
            shutil.rmtree(folder, ignore_errors=True)
        if not self.is_read_only:
            self._report(city).unlink(missing_ok=True)
            self.record(city).stamps.remove()
        self._seen.pop(city, None)

    def _refresh_copies(self, city: str, state: list[Any]) -> None:
        """After an erasure elsewhere, they would still hold the person who was erased."""
        with _marked(self.store.root / city, state) as before:
            if before != state:
                self.store.drop_outdated(city)
        if self.is_read_only:
            return
        self.create()
        with _marked(self.folder(city), state) as before:
            if before == state and self.record(city).stamps.read():
                return
            if self._was_retired(city):
                self.record(city).stamps.remove()
            self.record(city).stamp_here()
            if before and before != state:
                shutil.rmtree(self.folder(city) / "work", ignore_errors=True)
                self._report(city).unlink(missing_ok=True)

    def _report(self, city: str) -> Path:
        return self.path / "reports" / f"{city}.html"


@contextmanager
def _marked(folder: Path, state: list[Any]) -> Iterator[list[Any] | None]:
    """Gives the state that the folder was last brought up to, and notes this one once the work is done."""
    with FileLock(folder / ".seen.lock"):
        try:
            before = read_json(folder / SEEN)
        except (FileNotFoundError, DamagedFile):
            before = None
        yield before
        if before != state:
            write_json(folder / SEEN, state)
