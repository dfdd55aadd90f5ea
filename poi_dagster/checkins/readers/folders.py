"""Finds the three files of a folder that is already split."""

import re
from pathlib import Path

from poi_dagster.errors import PoiError

SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validation", "dev"},
    "test": {"test"},
}


def split_files(folder: Path) -> dict[str, Path]:
    found = {}
    files = sorted(
        file for file in folder.iterdir() if file.is_file() and not file.name.startswith((".", "~$"))
    )
    for split, words in SPLIT_WORDS.items():
        matches = [file for file in files if words & set(re.split(r"[^a-z]+", file.name.lower()))]
        if len(matches) != 1:
            names = ", ".join(file.name for file in matches) or "none"
            raise PoiError(
                f"{folder} needs one file with '{min(words, key=len)}' in its name; found {names}."
            )
        found[split] = matches[0]
    return found
