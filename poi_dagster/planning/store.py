"""Artifacts: one folder per city, asset and fingerprint. A folder counts once its manifest is there."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
import platformdirs
from pydantic import BaseModel

from poi_dagster.errors import PoiError
from poi_dagster.storage import digest

MANIFEST = "manifest.json"


class Manifest(BaseModel):
    fingerprint: str
    built_at: float
    seconds: float
    facts: dict[str, Any] = {}
    previews: dict[str, str] = {}
    """Markdown, for the UI."""
    notes: list[str] = []
    """What the user should be told on every run."""
    checks: dict[str, list[str]] = {}
    """What each check found at fault; nothing, if it passed."""


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def manifest(self, city: str, key: str, fingerprint: str) -> Manifest | None:
        file = self._path(city, key, fingerprint) / MANIFEST
        return Manifest.model_validate_json(file.read_bytes()) if file.exists() else None

    def folder(self, city: str, key: str, fingerprint: str) -> Path:
        return self._path(city, key, fingerprint)

    def versions(self, city: str, key: str) -> list[str]:
        return [file.parent.name for file in (self.root / city / key).glob(f"[!.]*/{MANIFEST}")]

    def newest(self, city: str, key: str) -> Manifest | None:
        found = [self.manifest(city, key, fingerprint) for fingerprint in self.versions(city, key)]
        return max(filter(None, found), key=lambda manifest: manifest.built_at, default=None)

    @contextmanager
    def draft(self, city: str, key: str) -> Iterator[Path]:
        """An empty folder beside the asset's versions, gone afterwards unless it was published."""
        (self.root / city / key).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".draft-", dir=self.root / city / key))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, city: str, key: str, draft: Path, manifest: Manifest) -> None:
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
        for path in draft.rglob("*"):
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        self._share(city, key, draft, manifest.fingerprint)
        shutil.rmtree(self._path(city, key, manifest.fingerprint), ignore_errors=True)
        draft.rename(self._path(city, key, manifest.fingerprint))

    def prune(self, city: str, key: str, keep: Collection[str | None]) -> None:
        """Removes other versions, and what killed runs left."""
        for folder in (self.root / city / key).iterdir():
            if folder.name not in keep:
                (folder / MANIFEST).unlink(missing_ok=True)
                shutil.rmtree(folder)

    def scratch(self, city_folder: Path) -> Path:
        """Where checkpoints go."""
        return city_folder / "work"

    def _share(self, city: str, key: str, draft: Path, fingerprint: str) -> None:
        """A local folder needs no upload."""

    def _path(self, city: str, key: str, fingerprint: str) -> Path:
        return self.root / city / key / fingerprint


class RemoteStore(Store):
    """An S3-compatible store, or any other that fsspec reaches. What is read is cached on this machine."""

    def __init__(self, url: str) -> None:
        super().__init__(platformdirs.user_cache_path("poi-dagster") / digest(url))
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self.files, self.prefix = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise PoiError(
                f"POI_ARTIFACT_URL cannot be used ({error}); for S3, install the 'deploy' extra."
            ) from error

    def manifest(self, city: str, key: str, fingerprint: str) -> Manifest | None:
        try:
            return Manifest.model_validate_json(
                self.files.cat_file(f"{self.prefix}/{city}/{key}/{fingerprint}/{MANIFEST}")
            )
        except FileNotFoundError:
            return None

    def folder(self, city: str, key: str, fingerprint: str) -> Path:
        local, remote = self._path(city, key, fingerprint), f"{self.prefix}/{city}/{key}/{fingerprint}"
        if not (local / MANIFEST).exists():
            with self.draft(city, key) as draft:
                self.files.get(f"{remote}/", f"{draft}/", recursive=True)
                if not local.exists():
                    draft.rename(local)
        return local

    def versions(self, city: str, key: str) -> list[str]:
        return [name.split("/")[-2] for name in self.files.glob(f"{self.prefix}/{city}/{key}/*/{MANIFEST}")]

    def prune(self, city: str, key: str, keep: Collection[str | None]) -> None:
        super().prune(city, key, keep)
        for fingerprint in set(self.versions(city, key)) - set(keep):
            self.files.rm(f"{self.prefix}/{city}/{key}/{fingerprint}/{MANIFEST}")
            for name in self.files.find(f"{self.prefix}/{city}/{key}/{fingerprint}"):
                self.files.rm_file(name)

    def _share(self, city: str, key: str, draft: Path, fingerprint: str) -> None:
        # An object store cannot rename a folder, so the manifest goes last.
        for file in sorted((p for p in draft.rglob("*") if p.is_file()), key=lambda p: p == draft / MANIFEST):
            self.files.put_file(
                str(file), f"{self.prefix}/{city}/{key}/{fingerprint}/{file.relative_to(draft).as_posix()}"
            )


class Overlay(Store):
    """Scratch space for a variant of a city: it reads what the city shares with it, and writes apart."""

    def __init__(self, root: Path, below: Store) -> None:
        super().__init__(root)
        self.below = below

    def manifest(self, city: str, key: str, fingerprint: str) -> Manifest | None:
        return super().manifest(city, key, fingerprint) or self.below.manifest(city, key, fingerprint)

    def folder(self, city: str, key: str, fingerprint: str) -> Path:
        own = super().manifest(city, key, fingerprint)
        return self._path(city, key, fingerprint) if own else self.below.folder(city, key, fingerprint)

    def scratch(self, city_folder: Path) -> Path:
        return self.root / "work"

    def prune(self, city: str, key: str, keep: Collection[str | None]) -> None:
        """Every variant stays until the whole ablation is published, so that a killed one resumes."""
