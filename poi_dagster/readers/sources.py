"""A source is a file, a folder, a database URL or a DataFrame. This is how one is stored and told from another."""

import hashlib
from functools import lru_cache
from pathlib import Path

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.errors import PoiError
from poi_dagster.readers.databases import database_digest, frame_digest, is_url
from poi_dagster.readers.folders import folder_parts

TableSource = str | Path | pd.DataFrame


def located(stored: str, home: Path) -> str | Path:
    """The source that a setting names. A relative path is inside POI_HOME."""
    return stored if is_url(stored) else home / stored


def content_digest(source: TableSource, setting: str = "checkins") -> str:
    """It changes when what would be read changes.

    Args:
        source: A file, a folder, a database URL or a DataFrame.
        setting: The one that named the source, for the message when it is missing.
    """
    if isinstance(source, pd.DataFrame):
        return frame_digest(source)
    if is_url(source):
        return database_digest(str(source))
    path = Path(source)
    if path.is_dir():
        return digest([[str(file.relative_to(path)), content_digest(file)] for file in folder_parts(path)])
    if not path.is_file():
        raise PoiError(f"{path} is not a file that exists; give another with --{setting}.")
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(4096)
def _file_digest(path: Path, *_unchanged_while: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
