"""The snapshots of runs in progress. Each is a file, with a lock that tells whether its run is alive."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from poi_dagster.common.files import read_json, write_json
from poi_dagster.store.home import Home
from poi_dagster.store.plan import Snapshot


class Snapshots:
    """One city's, by run id."""

    def __init__(self, home: Home, city: str) -> None:
        self.folder = home.folder(city) / "runs"

    def save(self, run: str, snapshot: Snapshot) -> None:
        write_json(self._file(run), snapshot.model_dump(mode="json"))

    def load(self, run: str) -> Snapshot | None:
        return Snapshot.model_validate(read_json(self._file(run))) if self._file(run).exists() else None

    def of_living_runs(self) -> list[Snapshot]:
        runs = [file.stem for file in self.folder.glob("*.json")]
        return [found for run in runs if not self.has_died(run) and (found := self.load(run))]

    @contextmanager
    def alive(self, run: str) -> Iterator[None]:
        """If the process is killed inside this, its marker stays behind while its lock is free."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lock(run)):
            marker = self._marker(run)
            marker.touch()
            try:
                yield
            finally:
                marker.unlink(missing_ok=True)

    def has_died(self, run: str) -> bool:
        if not self._marker(run).exists():
            return False
        try:
            with FileLock(self._lock(run), timeout=0):
                return self._marker(run).exists()
        except Timeout:
            return False

    def runs(self) -> set[str]:
        return {file.stem for file in self.folder.glob("[!.]*") if file.suffix != ".lock"}

    def remove(self, run: str) -> None:
        for file in (self._file(run), self._marker(run), self._lock(run)):
            file.unlink(missing_ok=True)

    def _file(self, run: str) -> Path:
        return self.folder / f"{run}.json"

    def _lock(self, run: str) -> Path:
        return self.folder / f"{run}.lock"

    def _marker(self, run: str) -> Path:
        return self.folder / f"{run}.running"
