"""Artifacts: one folder per city, asset and fingerprint. A folder counts once it matches its manifest."""

import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import warn_once
from poi_dagster.errors import DamagedFile, PoiError

MANIFEST, TABLE, ARRAYS = "manifest.json", "table.parquet", "arrays.safetensors"
EVERY_ROW = "*"
"""For `personal`: the rows do not say whose they are, so forgetting anyone empties the table."""
CHECKSUM_LIMIT = 64 * 2**20
"""In everyday use, a larger file is checked by its size alone."""


class Ref(NamedTuple):
    """Names one version of one asset."""

    city: str
    key: str
    fingerprint: str


class DamagedAsset(PoiError):
    def __init__(self, ref: Ref, error: DamagedFile) -> None:
        city, self.path = ref.city, Path(error.path)
        super().__init__(f"{city}'s {ref.key} is damaged ({error.path}); `poi run {city}` builds it again.")


class Manifest(BaseModel):
    fingerprint: str
    content: str = ""
    """A hash of its files, facts and notes, as they were built."""
    built_at: float = Field(default_factory=time.time)
    seconds: float = 0
    facts: dict[str, Any] = {}
    previews: dict[str, str] = {}
    """Markdown, for the UI."""
    notes: list[str] = []
    """What the user should be told on every run."""
    checks: dict[str, list[str]] = {}
    """What each check found at fault; nothing, if it passed."""
    personal: dict[str, str] = {}
    """As its asset declared it, so that a user can be forgotten without the asset's code."""
    code_version: str = ""
    input_versions: dict[str, str | None] | None = None
    """The data version of each input that it was made from, by asset. An optional one that was absent has None."""
    inputs: list[Ref] = []
    same_as: Ref | None = None
    """An artifact that it stands for, such as another city's model. It then has no files of its own."""
    files: dict[str, tuple[int, int]] = {}
    """Each file's size and CRC-32."""


class Artifact:
    """One stored version of an asset. Its files are fetched when they are first asked for."""

    def __init__(self, store: "Store", ref: Ref, manifest: Manifest) -> None:
        self.ref, self.manifest, self.facts, self._store = ref, manifest, manifest.facts, store

    @property
    def version(self) -> str:
        """What the assets that read it have in their fingerprints."""
        return self.manifest.content or self.ref.fingerprint

    @property
    def path(self) -> Path:
        """Of its folder, whether or not the files have been fetched."""
        return self._store.path(self.ref)

    @cached_property
    def folder(self) -> Path:
        return self._store.folder(self.ref)

    def table(self, file: str = TABLE) -> pd.DataFrame:
        # Pandas' own reader would also import Arrow's engine for data sets.
        with pq.ParquetFile(self.folder / file) as stored:
            return stored.read().to_pandas()

    def arrays(self) -> dict[str, Any]:
        from safetensors.numpy import load_file

        return load_file(self.folder / ARRAYS)

    def optional_table(self, file: str = TABLE) -> pd.DataFrame | None:
        return self.table(file) if (self.folder / file).exists() else None

    def resolved(self) -> "Artifact":
        """The artifact that it stands for, or else itself."""
        return self._store.require(self.manifest.same_as) if self.manifest.same_as else self

    def input(self, key: str) -> "Artifact":
        """A stored version of one of its inputs, with the content that it was made from."""
        version = (self.manifest.input_versions or {})[key]
        if found := self._store.newest(self.ref.city, key, lambda manifest: manifest.content == version):
            return found
        raise PoiError(
            f"The {key} that {self.ref.city}'s {self.ref.key} was made from is gone; build both again."
        )

    def with_ancestors(self) -> dict[Ref, Manifest]:
        """Its own manifest, and that of everything it was made from which is still stored."""
        found, waiting = {self.ref: self.manifest}, list(self.manifest.inputs)
        while waiting:
            if (ref := waiting.pop()) not in found and (manifest := self._store.manifest(ref)):
                found[ref] = manifest
                waiting += manifest.inputs
        return found


class Store:
    """A local folder of artifacts. Nothing leaves it unless `remove` is called."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def open(self, ref: Ref, thorough: bool = False) -> Artifact | None:
        """Raises `DamagedFile` for one that is there and is not whole."""
        if (manifest := self._read_manifest(ref)) is None:
            return None
        self._verify(ref, manifest, thorough)
        return Artifact(self, ref, manifest)

    def require(self, ref: Ref, thorough: bool = False) -> Artifact:
        """For one that a release pins, which is damaged also if it has gone."""
        try:
            if artifact := self.open(ref, thorough):
                return artifact
            raise DamagedFile(self.path(ref))
        except DamagedFile as error:
            raise DamagedAsset(ref, error) from None

    def manifest(self, ref: Ref) -> Manifest | None:
        try:
            return self._read_manifest(ref)
        except DamagedFile:
            return None

    def folder(self, ref: Ref) -> Path:
        return self.path(ref)

    def path(self, ref: Ref) -> Path:
        return self.root.joinpath(*ref)

    def sizes(self, city: str) -> dict[Ref, int]:
        """Every version of every asset of the city, with its bytes."""
        return {
            self._ref(file.parent.relative_to(self.root).as_posix()): folder_size(file.parent)
            for file in (self.root / city).rglob(MANIFEST)
            if ".draft-" not in file.relative_to(self.root).as_posix()
        }

    def versions(self, city: str, key: str) -> list[Ref]:
        return [Ref(city, key, f.parent.name) for f in (self.root / city / key).glob(f"[!.]*/{MANIFEST}")]

    def newest(self, city: str, key: str, where: Callable[[Manifest], object] = bool) -> Artifact | None:
        """The latest whole version whose manifest meets the condition. A damaged one is named and passed over."""
        manifests = {ref: found for ref in self.versions(city, key) if (found := self.manifest(ref))}
        for ref in sorted(manifests, key=lambda ref: -manifests[ref].built_at):
            same_as = manifests[ref].same_as
            if where(manifests[ref]) and (same_as is None or self.manifest(same_as)):
                try:
                    (artifact := self.require(ref)).resolved()
                    return artifact
                except DamagedAsset as error:
                    warn_once(str(error))
        return None

    @contextmanager
    def draft(self, city: str, key: str) -> Iterator[Path]:
        """An empty folder beside an asset's versions. Its lock tells it from one that a killed run left."""
        for abandoned in self.abandoned_drafts(city, key):
            shutil.rmtree(abandoned, ignore_errors=True)
        (parent := self.root / city / key).mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(prefix=".draft-", dir=parent, ignore_cleanup_errors=True)
        with temporary as root, FileLock(Path(root, "lock")):
            Path(root, "files").mkdir()
            yield Path(root, "files")

    def abandoned_drafts(self, city: str, key: str = "**") -> Iterator[Path]:
        # A draft's folder of files is made only once its lock is held.
        for files in list((self.root / city).glob(f"{key}/.draft-*/files")):
            with suppress(Timeout, FileNotFoundError):
                FileLock(files.with_name("lock")).acquire(timeout=0).lock.release()
                yield files.parent

    def publish(self, ref: Ref, draft: Path, manifest: Manifest) -> Artifact:
        """A whole version that is already there stays, since someone may be reading it."""
        manifest = manifest.model_copy(update={"fingerprint": ref.fingerprint, "files": file_list(draft)})
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
        for path in filter(Path.is_file, draft.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        with FileLock(self.path(ref).parent / ".publish.lock"):
            with suppress(DamagedAsset):
                return self.require(ref, thorough=True)
            self._upload(ref, draft, manifest.files)
            shutil.rmtree(self.path(ref), ignore_errors=True)
            draft.rename(self.path(ref))
        return Artifact(self, ref, manifest)

    def publish_tables(self, ref: Ref, tables: Mapping[str, pd.DataFrame]) -> Artifact:
        """Stores scores that were worked out after a release."""
        with self.draft(ref.city, ref.key) as draft:
            for name, table in tables.items():
                table.to_parquet(draft / name, index=False)
            personal = {name: "user_id" for name, table in tables.items() if "user_id" in table}
            return self.publish(ref, draft, Manifest(fingerprint=ref.fingerprint, personal=personal))

    def rewrite_manifest(self, ref: Ref, manifest: Manifest, changed: Sequence[str] = ()) -> None:
        """`changed` names the files that have been rewritten in the artifact's folder."""
        with replacing((self.path(ref) if changed else self.folder(ref)) / MANIFEST) as draft:
            draft.write_text(manifest.model_dump_json(indent=1), "utf-8")
        self._upload(ref, self.path(ref), changed)

    def remove(self, ref: Ref) -> None:
        (self.path(ref) / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(self.path(ref), ignore_errors=True)

    def remove_city(self, city: str) -> None:
        for ref in self.sizes(city):
            self.remove(ref)
        shutil.rmtree(self.root / city, ignore_errors=True)

    def _read_manifest(self, ref: Ref) -> Manifest | None:
        try:
            return Manifest.model_validate_json(self._manifest_bytes(ref))
        except FileNotFoundError:
            return None
        except ValidationError:
            raise DamagedFile(self.path(ref) / MANIFEST) from None

    def _manifest_bytes(self, ref: Ref) -> bytes:
        return (self.path(ref) / MANIFEST).read_bytes()

    def _verify(self, ref: Ref, manifest: Manifest, thorough: bool) -> None:
        for name, (size, expected) in manifest.files.items():
            path = self.path(ref) / name
            if not path.is_file() or path.stat().st_size != size:
                raise DamagedFile(path)
            if (thorough or size <= CHECKSUM_LIMIT) and file_entry(path) != (size, expected):
                raise DamagedFile(path)

    def _upload(self, ref: Ref, folder: Path, names: Iterable[str]) -> None:
        """A local folder needs none."""

    @staticmethod
    def _ref(relative_path: str) -> Ref:
        city, *key, fingerprint = relative_path.split("/")
        return Ref(city, "/".join(key), fingerprint)


def file_list(folder: Path) -> dict[str, tuple[int, int]]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST)
    return {path.relative_to(folder).as_posix(): file_entry(path) for path in files}


def file_entry(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, _checksum(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@lru_cache(4096)
def _checksum(path: Path, *_unchanged_while: int) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            value = zlib.crc32(block, value)
    return value
