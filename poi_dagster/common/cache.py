"""Answers that cost time or money, kept on disk."""

import sqlite3
from functools import cached_property
from pathlib import Path
from typing import Any

import diskcache

from poi_dagster.common.files import digest
from poi_dagster.common.progress import log

_OPTIONS = {
    "disk": diskcache.JSONDisk,
    "eviction_policy": "none",
    "tag_index": True,
    # Every entry stays in the one database, where a deleted one is overwritten and no log keeps a copy.
    "disk_min_file_size": 2**30,
    "sqlite_secure_delete": 1,
    "sqlite_journal_mode": "delete",
    "sqlite_mmap_size": 0,
}


class DiskCache:
    """JSON values in SQLite, safe to share between threads and processes. Requests and user ids are hashed."""

    def __init__(self, folder: Path, city: str = "") -> None:
        """`city` tells apart people who have the same id in two cities."""
        self.folder, self.city = folder, city

    def get(self, request: Any, user_id: str | None = None) -> Any | None:
        return self._entries.get(digest([request, self._owner(user_id)]))

    def put(self, request: Any, answer: Any, user_id: str | None = None) -> None:
        """`user_id` is the person whom the request is about, if there is one."""
        owner = self._owner(user_id)
        self._entries.set(digest([request, owner]), answer, tag=owner, retry=True)

    def forget(self, user_id: str) -> int:
        """Deletes every entry that was made for the user, and returns how many there were."""
        if not self.folder.exists():
            return 0
        return int(self._entries.evict(self._owner(user_id), retry=True))

    def _owner(self, user_id: str | None) -> str | None:
        return None if user_id is None else digest([self.city, user_id])

    @cached_property
    def _entries(self) -> Any:
        try:
            return diskcache.Cache(self.folder, **_OPTIONS)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            log.warning("The cache in %s is damaged (%s), so it starts again empty.", self.folder, error)
            (self.folder / diskcache.core.DBNAME).unlink()
            return diskcache.Cache(self.folder, **_OPTIONS)
