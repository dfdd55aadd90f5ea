"""Locks that keep two jobs off one GPU, for every user of the machine."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from poi_dagster.common.files import digest
from poi_dagster.common.progress import log


@contextmanager
def gpus_held(uuids: Iterable[str]) -> Iterator[None]:
    """Locks these GPUs. The locks die with their process."""
    with ExitStack() as locks:
        # Every job takes its locks in the same order, so no two wait for each other.
        for uuid in sorted(set(uuids)):
            path = Path(tempfile.gettempdir()) / f"poi-dagster-gpu-{digest(uuid)}.lock"
            locks.enter_context(FileLock(path) if sys.platform == "win32" else _held_by_any_user(path, uuid))
        yield


@contextmanager
def _held_by_any_user(path: Path, uuid: str) -> Iterator[None]:
    """`filelock` opens its file for writing, which another user's file in /tmp forbids. Reading is enough."""
    import fcntl

    try:
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(file, 0o444)
    except FileExistsError:
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for GPU %s", uuid)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
    finally:
        os.close(file)
