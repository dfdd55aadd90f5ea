"""A full disk, told in one line. Dagster's database calls it an I/O error, and prints each write that fails."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, TextIO

from poi_dagster.errors import DISK_IS_FULL, PoiError

LEAST_FREE_BYTES = 10**7
"""With less, Dagster cannot even record that a run failed."""


@contextmanager
def one_line_if_disk_fills(folder: Path) -> Iterator[None]:
    if _is_full(folder):
        raise PoiError(DISK_IS_FULL)
    try:
        with redirect_stderr(_SilentWhenFull(sys.stderr, folder)):
            yield
    except Exception:
        if _is_full(folder):
            raise PoiError(DISK_IS_FULL) from None
        raise


class _SilentWhenFull:
    def __init__(self, stream: TextIO, folder: Path) -> None:
        self._stream, self._folder = stream, folder

    def write(self, text: str) -> int:
        # A library may keep this stream after the command, and after the folder, has gone.
        is_silent = self._folder.exists() and _is_full(self._folder)
        return len(text) if is_silent else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < LEAST_FREE_BYTES
