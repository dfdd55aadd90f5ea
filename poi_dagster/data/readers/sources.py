"""A source is a file, a folder, a database URL or a DataFrame. This finds its files, and tells it from another."""

import hashlib
import re
from functools import lru_cache
from pathlib import Path

import pandas as pd

from poi_dagster.common.files import digest
from poi_dagster.data.readers.databases import database_digest, frame_digest, is_url
from poi_dagster.data.readers.layouts import FOLDER_LAYOUTS
from poi_dagster.errors import PoiError

TableSource = str | Path | pd.DataFrame
SPLIT_WORDS = {"train": "train(?:ing)?", "validation": "val|valid(?:ate|ation)?|dev", "test": "test(?:ing)?"}
NOT_DATA = re.compile(r"(?i)[._]|~\$|readme|licen[cs]e|thumbs\.db|desktop\.ini|.*\.(?:md|crc|pdf)$")
SHARD = re.compile(r"/|-\d+-of-\d+")


def located(stored: str, home: Path) -> str | Path:
    """The source that a setting names. A relative path is inside POI_HOME."""
    return stored if is_url(stored) else home / stored


def folder_parts(source: TableSource) -> dict[Path, str]:
    """A folder's files, each with its part: a split, `places` or `checkins`. Any other source has none."""
    if isinstance(source, pd.DataFrame) or is_url(source) or not (folder := Path(source)).is_dir():
        return {}
    files = {
        file: file.relative_to(folder).as_posix()
        for file in sorted(folder.rglob("*"))
        if file.is_file() and not any(map(NOT_DATA.match, file.relative_to(folder).parts))
    }
    if not files:
        raise PoiError(f"{folder} holds no files with data; check the path.")
    for layout in FOLDER_LAYOUTS:
        found = {part: [file for file in folder.glob(name) if file in files] for part, name in layout.items()}
        if all(len(matches) == 1 for matches in found.values()):
            return {matches[0]: part for part, matches in found.items()}
    splits = {
        split: [file for file, name in files.items() if re.search(f"(?i)(?<![a-z])(?:{word})(?![a-z])", name)]
        for split, word in SPLIT_WORDS.items()
    }
    if not splits["train"] and not splits["test"]:
        return dict.fromkeys(files, "checkins")
    # Beside a split's own files, subfolders hold what was made from them, such as prompts.
    on_top = {split: [file for file in matches if file.parent == folder] for split, matches in splits.items()}
    splits = on_top if on_top["train"] and on_top["test"] else splits
    for split, matches in splits.items():
        names = [files[file] for file in matches]
        if (not names and split != "validation") or (names[1:] and not all(map(SHARD.search, names))):
            raise PoiError(
                f"{folder} looks like a ready-made split, so it needs one file with '{split}' in its name; "
                f"found {', '.join(names) or 'none'}. If it is no split, take 'train' and 'test' out of its "
                "files' names."
            )
    return {file: split for split, matches in splits.items() for file in matches}


def content_digest(source: TableSource, setting: str = "checkins") -> str:
    """It changes when what would be read changes. `setting` is the one that named the source, for an error."""
    if isinstance(source, pd.DataFrame):
        return frame_digest(source)
    if is_url(source):
        return database_digest(str(source))
    if parts := folder_parts(source):
        return digest([[str(file.relative_to(source)), content_digest(file)] for file in parts])
    if not (path := Path(source)).is_file():
        raise PoiError(f"{path} is not a file that exists; give another with --{setting}.")
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(4096)
def _file_digest(path: Path, *_unchanged_while: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
