"""What POI_HOME remembers of a city's record, outside it, so that its loss is noticed and can be got over."""

import json
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from poi_dagster.common.files import is_read_only, read_json, write_json
from poi_dagster.errors import DamagedFile


class Head(NamedTuple):
    """Which record it is, and how far it has come."""

    id: str
    version: int
    """How many commits it has had."""
    revision: int
    """How many of them changed more than the check-ins and the feedback."""


class Stamp(NamedTuple):
    head: Head
    in_postgres: bool
    names: list[str]
    """Which of the entries `choices` and `served` it has."""


class Stamps:
    """A city's stamp, which is written after each commit, and a copy of all in its record but check-ins and feedback.

    In a read-only home they stay as they are, and still show a record that is older than the home, or another.
    """

    def __init__(self, home: Path, city: str) -> None:
        self.are_read_only = is_read_only(home)
        self.file, self.copy, self._lock = (
            home / "stamps" / f"{city}.{end}" for end in ("stamp", "json", "lock")
        )

    def lock(self) -> AbstractContextManager[object]:
        """Held from the start of a write until its stamp is written."""
        return nullcontext() if self.are_read_only else FileLock(self._lock).acquire(poll_interval=0.001)

    def signal(self) -> bytes:
        """It changes after each commit, and is far cheaper to look at than the record."""
        try:
            return self.file.read_bytes()
        except FileNotFoundError:
            return b""

    def read(self) -> Stamp | None:
        """None if it is missing or damaged."""
        try:
            head, in_postgres, names = json.loads(self.signal())
            return Stamp(Head(*head), in_postgres, names)
        except (ValueError, TypeError):
            return None

    def write(self, stamp: Stamp) -> None:
        """It need not reach the disk at once: one that lags, or is lost, is written again from the record."""
        (draft := self.file.with_suffix(".draft")).write_text(json.dumps(stamp), "utf-8")
        draft.replace(self.file)

    def read_copy(self) -> dict[str, Any] | None:
        """The rows, by table. None if it is missing or damaged."""
        try:
            return dict(read_json(self.copy))
        except (FileNotFoundError, DamagedFile):
            return None

    def write_copy(self, rows: dict[str, Any]) -> None:
        write_json(self.copy, rows)

    def remove(self) -> None:
        for file in (self.file, self.copy, self._lock):
            file.unlink(missing_ok=True)
