"""Up to format 3 a city's state was in several files. This puts it into the city's record, and then removes them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from poi_dagster.common.files import read_json
from poi_dagster.common.progress import log
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.store.database import CHECKINS, CLIENT_IDS, CORRECTIONS, URL_VARIABLE, Transaction
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import FORGOTTEN
from poi_dagster.store.record import CHOICES, SERVED
from poi_dagster.store.releases import RELEASE

OLD_FILES = ("choices.json", "releases", "forgotten.json", "received.sqlite*", "received-in-postgres")
LEFTOVERS = ("*.signal", "runs")
MIGRATED = "migrated"
"""An entry of the record. With it, old files that are still there are only waiting to be removed."""


def migrate(home: Home) -> None:
    for folder in sorted(home.path.glob("cities/[!.]*/")):
        if old := [path for pattern in OLD_FILES for path in folder.glob(pattern)]:
            if not home.record(folder.name).get(MIGRATED):
                _fill_record(home, folder)
            for path in [*(path for pattern in LEFTOVERS for path in folder.glob(pattern)), *old]:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _fill_record(home: Home, folder: Path) -> None:
    """What the city had received in PostgreSQL is already in the right tables."""
    record = home.record(folder.name)
    if (marker := folder / "received-in-postgres").exists() and not record.url:
        raise PoiError(
            f"{folder.name} keeps its received check-ins in PostgreSQL; set {URL_VARIABLE} or, if they are gone for "
            f"good, delete {marker}."
        )
    entries, received = _entries(folder), _received(folder / "received.sqlite")
    with record.writing(create=True) as session:
        for name, value in (entries | {MIGRATED: True}).items():
            session.put(name, value)
        for table, rows in received.items():
            session.sql.insert(table, rows)


def _entries(folder: Path) -> dict[str, Any]:
    first: dict[str, Any] = {"settings_version": 1}
    files = sorted(folder.glob("releases/[0-9]*.json"), key=lambda file: int(file.stem))
    releases = {int(file.stem): first | found for file in files if (found := _if_whole(file))}
    entries: dict[str, Any] = {f"{RELEASE}{number}": release for number, release in releases.items()}
    served = (_if_whole(folder / "releases" / "served.json") or {}).get("release")
    if served not in releases and (
        served := max((n for n, r in releases.items() if not r.get("held")), default=None)
    ):
        log.warning(
            "%s does not say which release it serves, so it serves the latest, %d.", folder.name, served
        )
    if (choices := _if_whole(folder / "choices.json")) is None and releases:
        release = releases[served or max(releases)]
        choices = release["choices"] | {"settings_version": release["settings_version"]}
        log.warning("%s has lost its choices, and takes those of release %d.", folder.name, release["number"])
    if (file := folder / "forgotten.json").exists():
        if "hashes" not in (forgotten := _if_whole(file) or {}):
            raise PoiError(
                f"{file} is damaged; restore it, or delete it and give `poi forget` each of its users again."
            )
        entries[FORGOTTEN] = forgotten
    return entries | {SERVED: served, CHOICES: None if choices is None else first | choices}


def _received(file: Path) -> dict[str, list[Any]]:
    if not file.exists():
        return {}
    try:
        with closing(sqlite3.connect(file)) as connection:
            sql = Transaction(connection.cursor(), file.parent.name)
            tables = {name for (name,) in sql.execute("SELECT name FROM sqlite_master")}
            # Format 2 had only this table.
            rows = {CHECKINS: sql.rows(CHECKINS)}
            return rows | {table: sql.rows(table) for table in (CORRECTIONS, CLIENT_IDS) if table in tables}
    except sqlite3.DatabaseError as error:
        raise PoiError(
            f"{file} cannot be read ({error}); restore it, or delete it to go on without the check-ins and "
            "corrections that the city has received."
        ) from None


def _if_whole(file: Path) -> dict[str, Any] | None:
    try:
        return dict(read_json(file))
    except FileNotFoundError:
        return None
    except DamagedFile:
        log.warning("%s is damaged, and is left out.", file)
        return None
