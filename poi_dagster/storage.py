"""Small files that are never seen half-written, and the hashes that name them."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("w", encoding="utf-8") as file:
            json.dump(value, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


class DiskCache:
    """Answers that cost time or money, one JSON file each, safe to share between processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, request: Any) -> Any | None:
        path = self._path(request)
        return read_json(path) if path.exists() else None

    def put(self, request: Any, answer: Any) -> None:
        write_json(self._path(request), answer)

    def _path(self, request: Any) -> Path:
        name = digest(request)
        return self.folder / name[:2] / f"{name}.json"
