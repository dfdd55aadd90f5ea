"""What a deleted city had erased, so that a backup of it brings nobody back. It holds hashes, and no id."""

from collections import Counter
from pathlib import Path
from typing import Any

from poi_dagster.common.files import digest, read_json, write_json
from poi_dagster.store.database import CORRECTIONS
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import Forgotten


def write_tombstone(home: Home, city: str) -> None:
    """Adds to that of any earlier city of the name."""
    forgotten, deletions = read_tombstone(home, city)
    with home.record(city).reading() as session:
        forgotten = forgotten.joined(Forgotten.of(session))
        own = [tuple(row) for row in session.sql.rows(CORRECTIONS) if row[0] == "deletion"]
    if forgotten.hashes or own:
        stored = {"hashes": sorted(forgotten.hashes), "origins": sorted(forgotten.origins)}
        write_json(
            _file(home, city), stored | {"deletions": [*(Counter(deletions) | Counter(own)).elements()]}
        )


def read_tombstone(home: Home, city: str) -> tuple[Forgotten, list[tuple[Any, ...]]]:
    """The forgotten users, and the deletions as rows of the record."""
    stored = read_json(file) if (file := _file(home, city)).exists() else {}
    return Forgotten.parsed(city, stored), list(map(tuple, stored.get("deletions", ())))


def _file(home: Home, city: str) -> Path:
    return home.path / "stamps" / "deleted" / f"{digest(city)}.json"
