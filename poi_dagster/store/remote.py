"""Artifacts in an S3-compatible store, or any other that fsspec reaches."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from poi_dagster.common.files import digest
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.store.artifacts import MANIFEST, Manifest, Ref, Store


class RemoteStore(Store):
    """What is read is cached on this machine."""

    def __init__(self, url: str) -> None:
        import fsspec  # slow to import

        super().__init__(platformdirs.user_cache_path("poi-dagster") / digest(url))
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self.files, self.prefix = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise PoiError(
                f"POI_ARTIFACT_URL cannot be used ({error}); for S3, install the 'deploy' extra."
            ) from error

    def folder(self, ref: Ref) -> Path:
        local, manifest = self.path(ref), self._read_manifest(ref)
        if manifest and not self._is_cached(ref, manifest):
            with self.draft(ref.city, ref.key) as draft:
                self.files.get(f"{self._remote(ref)}/", f"{draft}/", recursive=True)
                if not self._is_cached(ref, manifest):
                    shutil.rmtree(local, ignore_errors=True)
                    draft.rename(local)
        return local

    def sizes(self, city: str) -> dict[Ref, int]:
        files, sizes = self.files.find(f"{self.prefix}/{city}/", detail=True), {}
        for folder in (name.removesuffix(MANIFEST) for name in files if name.endswith(f"/{MANIFEST}")):
            ref = self._ref(folder.removeprefix(self.prefix).strip("/"))
            sizes[ref] = sum(about["size"] for name, about in files.items() if name.startswith(folder))
        return sizes

    def versions(self, city: str, key: str) -> list[Ref]:
        names = self.files.glob(f"{self.prefix}/{city}/{key}/*/{MANIFEST}")
        return [Ref(city, key, name.split("/")[-2]) for name in names]

    def remove(self, ref: Ref) -> None:
        super().remove(ref)
        names = self.files.find(f"{self._remote(ref)}/")
        for name in sorted(names, key=lambda name: not name.endswith(MANIFEST)):
            self.files.rm_file(name)

    def drop_outdated(self, city: str) -> None:
        """Empties this machine's cache of what another machine has rewritten or removed."""
        cache = Store(self.root)
        for ref in cache.sizes(city):
            manifest = self.manifest(ref)
            if not manifest or manifest != cache.manifest(ref) or not self._is_cached(ref, manifest):
                cache.remove(ref)
        for draft in cache.abandoned_drafts(city):
            shutil.rmtree(draft, ignore_errors=True)

    def _manifest_bytes(self, ref: Ref) -> bytes:
        return bytes(self.files.cat_file(f"{self._remote(ref)}/{MANIFEST}"))

    def _verify(self, ref: Ref, manifest: Manifest, thorough: bool) -> None:
        stored = self.files.find(f"{self._remote(ref)}/", detail=True) if manifest.files else {}
        for name, (size, _) in manifest.files.items():
            if stored.get(f"{self._remote(ref)}/{name}", {}).get("size") != size:
                raise DamagedFile(f"{self._remote(ref)}/{name}")

    def _is_cached(self, ref: Ref, manifest: Manifest) -> bool:
        try:
            super()._verify(ref, manifest, thorough=False)
        except DamagedFile:
            return False
        return (self.path(ref) / MANIFEST).exists()

    def _upload(self, ref: Ref, folder: Path, names: Iterable[str]) -> None:
        # An object store cannot rename a folder, so the manifest goes last.
        for name in (*names, MANIFEST):
            self.files.put_file(str(folder / name), f"{self._remote(ref)}/{name}")

    def _remote(self, ref: Ref) -> str:
        return "/".join([self.prefix, *ref])
