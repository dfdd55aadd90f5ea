"""A backup: one ZIP file with each city's record as of one moment, its stored assets, and its sources in POI_HOME."""

import io
import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import pandas as pd
from pydantic import BaseModel, ValidationError

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import is_url
from poi_dagster.errors import PoiError
from poi_dagster.settings.source import FILES
from poi_dagster.store.artifacts import MANIFEST, TABLE, DamagedAsset, Manifest, Ref
from poi_dagster.store.database import CHECKINS, COLUMNS, FEEDBACK, HEADS
from poi_dagster.store.home import FORMAT, Home
from poi_dagster.store.received.log import Received
from poi_dagster.store.releases import Releases

CONTENTS = "backup.json"
Rows = dict[str, list[tuple[Any, ...]]]
"""A record's, by table. Its feedback is kept apart, since that may not fit in memory."""


class Contents(BaseModel):
    format: dict[str, int]
    started: datetime
    """It has every write that was acknowledged before this."""
    received: dict[str, int] = {}
    """For each city, how many received check-ins it has."""
    artifacts: list[Ref] = []
    files: list[str] = []
    """Sources, by their paths in POI_HOME."""


def write_backup(home: Home, file: Path) -> Contents:
    """The service and runs go on meanwhile. The file is replaced only once the new one is whole."""
    if not (cities := home.registered()):
        raise PoiError(f"There is no city in {home.path} to back up; check POI_HOME.")
    if not file.parent.is_dir():
        raise PoiError(f"There is no folder {file.parent}; create it, or name another file.")
    if file.exists() and not _is_backup(file):
        raise PoiError(f"{file} is not a backup, and would be overwritten; name another file.")
    contents = Contents(format=FORMAT, started=datetime.now(UTC))
    with replacing(file) as draft:
        draft.touch(0o600)  # It holds where people have been.
        with ZipFile(draft, "w", strict_timestamps=False) as archive:
            for city in cities:
                # Until the city is copied, nothing is erased or pruned, and its releases stay as they are.
                with home.in_use(city, "backup"), Releases(home, city).lock():
                    _add_record(home, city, archive, contents)
                    _add_artifacts(home, city, archive, contents)
                    _add_sources(home, city, archive, contents)
            archive.writestr(CONTENTS, contents.model_dump_json(indent=1))
    return contents


def _add_record(home: Home, city: str, archive: ZipFile, contents: Contents) -> None:
    with home.record(city).reading() as session:
        rows = {table: session.sql.rows(table) for table in COLUMNS if table not in (HEADS, FEEDBACK)}
    archive.writestr(f"records/{city}.json", json.dumps(rows), ZIP_DEFLATED)
    contents.received[city] = len(rows[CHECKINS])
    for index, part in enumerate(filter(None, Received(home, city).feedback_parts())):
        archive.writestr(f"feedback/{city}/{index}.json", json.dumps([row[1:] for row in part]), ZIP_DEFLATED)


def _add_artifacts(home: Home, city: str, archive: ZipFile, contents: Contents) -> None:
    releases = Releases(home, city)
    served, pinned = releases.served_or_latest(), (release.refs for release in releases.all())
    for ref in sorted(set(home.store.sizes(city)).union(*pinned) - set(contents.artifacts)):
        try:
            folder = home.store.require(ref, thorough=True).folder
        except DamagedAsset as error:
            if served and ref in served.refs:
                raise PoiError(f"No backup was written, since {error}") from None
            log.warning("%s It is not served, and is left out.", error)
            continue
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.write(path, _prefix(ref) + path.relative_to(folder).as_posix())
        contents.artifacts.append(ref)


def _add_sources(home: Home, city: str, archive: ZipFile, contents: Contents) -> None:
    """Those in POI_HOME, such as the copy of a DataFrame. Only they are stored with a relative path."""
    choices = [home.choices(city), *(release.choices for release in Releases(home, city).all())]
    named = {one.get("source", {}).get(name) for one in choices for name in FILES}
    for source in (home.path / name for name in named if name and not is_url(name) and not Path(name).anchor):
        for path in sorted(filter(Path.is_file, [source, *source.rglob("*")])):
            if (name := path.relative_to(home.path).as_posix()) not in contents.files:
                archive.write(path, f"files/{name}", ZIP_DEFLATED)
                contents.files.append(name)


class Backup:
    """One that has been found whole."""

    def __init__(self, archive: ZipFile, contents: Contents) -> None:
        self._archive, self.contents = archive, contents

    def rows(self, city: str) -> Rows:
        stored = json.loads(self._archive.read(f"records/{city}.json"))
        return {table: list(map(tuple, rows)) for table, rows in stored.items()}

    def feedback_parts(self, city: str) -> Iterator[list[list[Any]]]:
        """In order of arrival."""
        names = (name for name in self._archive.namelist() if name.startswith(f"feedback/{city}/"))
        return (json.loads(self._archive.read(name)) for name in names)

    def tables(self, city: str, key: str) -> Iterator[pd.DataFrame]:
        """Each version of the asset."""
        for ref in (ref for ref in self.contents.artifacts if ref[:2] == (city, key)):
            yield pd.read_parquet(io.BytesIO(self._archive.read(_prefix(ref) + TABLE)))

    def put_back_files(self, home: Home) -> None:
        """The artifacts and sources that the home lacks. A damaged artifact is replaced, and a source never."""
        for ref in self.contents.artifacts:
            try:
                home.store.require(ref, thorough=True)
            except DamagedAsset:
                with home.store.draft(ref.city, ref.key) as draft:
                    for name in (name for name in self._archive.namelist() if name.startswith(_prefix(ref))):
                        self._unpack(name, draft / name.removeprefix(_prefix(ref)))
                    manifest = Manifest.model_validate_json((draft / MANIFEST).read_bytes())
                    home.store.publish(ref, draft, manifest)
        for name in self.contents.files:
            if not (home.path / name).exists():
                self._unpack(f"files/{name}", home.path / name)

    def _unpack(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft, draft.open("wb") as out, self._archive.open(name) as packed:
            shutil.copyfileobj(packed, out)


@contextmanager
def opened_backup(file: Path) -> Iterator[Backup]:
    """Every byte is checked first, so that a damaged one changes nothing."""
    if not file.is_file():
        raise PoiError(f"{file} is not a file that exists; name one that `poi backup` wrote.")
    if not _is_backup(file):
        raise PoiError(f"{file} is not a backup, or is cut short; name one that `poi backup` wrote.")
    with ZipFile(file) as archive:
        try:
            contents = Contents.model_validate_json(archive.read(CONTENTS))
            paths = map(PurePosixPath, [*archive.namelist(), *contents.files])
            is_whole = not archive.testzip() and not any(p.anchor or ".." in p.parts for p in paths)
        except (BadZipFile, zlib.error, ValidationError):
            is_whole = False
        if not is_whole:
            raise PoiError(f"{file} is damaged, so nothing was restored; name another backup.")
        if (
            contents.format["version"] != FORMAT["version"]
            or contents.format["settings"] > FORMAT["settings"]
        ):
            raise PoiError(
                f"{file} is of another release of poi-dagster (POI_HOME format {contents.format['version']}); "
                "restore it with the release that wrote it."
            )
        yield Backup(archive, contents)


def _is_backup(file: Path) -> bool:
    try:
        with ZipFile(file) as archive:
            return CONTENTS in archive.namelist()
    except (BadZipFile, IsADirectoryError):
        return False


def _prefix(ref: Ref) -> str:
    return f"artifacts/{'/'.join(ref)}/"
