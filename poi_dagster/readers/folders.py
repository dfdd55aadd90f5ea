"""Which of a folder's files are to be read, and what each one is."""

import re
from pathlib import Path

from poi_dagster.errors import PoiError
from poi_dagster.readers.layouts import FOLDER_LAYOUTS

SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validate", "validation", "dev"},
    "test": {"test", "testing"},
}
NOT_DATA = re.compile(r"(?i)[._]|~\$|readme|licen[cs]e|thumbs\.db|desktop\.ini|.*\.(?:md|crc|pdf)$")
SHARD = re.compile(r"/|-\d+-of-\d+")


def folder_parts(folder: Path) -> dict[Path, str]:
    """Each file, in order, and its part: `train`, `validation`, `test`, `places`, or else `checkins`."""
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
        split: [file for file, name in files.items() if words & set(re.split(r"[^a-z]+", name.lower()))]
        for split, words in SPLIT_WORDS.items()
    }
    if not splits["train"] and not splits["test"]:
        return dict.fromkeys(files, "checkins")
    for split, matches in splits.items():
        if not matches or (matches[1:] and not all(SHARD.search(files[file]) for file in matches)):
            raise PoiError(
                f"{folder} looks like a ready-made split, so it needs one file with "
                f"'{min(SPLIT_WORDS[split], key=len)}' in its name; found "
                f"{', '.join(files[file] for file in matches) or 'none'}."
            )
    return {file: split for split, matches in splits.items() for file in matches}
