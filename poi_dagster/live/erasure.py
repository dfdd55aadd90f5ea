"""Takes forgotten users out of a city's files. It can be cut short at any point, and run again.

Artifacts are rewritten in place, so that every release, old or new, goes on serving everyone else.
"""

import json
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from poi_dagster.common.files import replacing
from poi_dagster.errors import PoiError
from poi_dagster.live.forgotten import Forgotten
from poi_dagster.live.received import Received
from poi_dagster.readers.checkins import user_column
from poi_dagster.readers.city import read_city
from poi_dagster.settings.city import resolve
from poi_dagster.store.artifacts import TABLE, Manifest, Ref, Store, abandoned_drafts, file_entry
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases

UNOWNED_SAMPLES = ("train.parquet", "validation.parquet")
"""Tables of tokens or rankings that do not say whose each row is. Only a build reads them, so they are emptied."""
COARSE_DECIMALS = 2
_MARK = b"poi_erased"
"""In a rewritten table's metadata: the hashes of the users whom its query ids no longer count."""
_ORDER = {"poi_catalog": 0, "trajectories": 2, "checkins": 3}
"""What is done to a table is worked out from those that come later."""


def shows_a_user(title: str, markdown: str) -> bool:
    """Whether a preview may be of one person: a sample text or prompt or, from release 0.1, a table's first rows."""
    header = markdown.partition("\n")[0] if title == "preview" else ""
    return bool(re.search(r"sample_(texts|prompt)$", title) or re.search(r"(user|query|poi)\\?_id", header))


def is_known(home: Home, city: str, user_id: str) -> bool:
    """Whether the user is already forgotten, or has a check-in that is stored or is in the source."""
    if user_id in Forgotten.read(home, city) or Received(home, city).knows(user_id):
        return True
    if any((table["user_id"] == user_id).any() for table in _stored_checkins(home, city)):
        return True
    source = resolve(home.choices(city)).source
    if source.synthetic or not source.checkins:
        return False
    try:
        return bool((read_city(source, home.path).checkins["user_id"] == user_id).any())
    except PoiError:
        return True  # They may be in it.


class Erasure:
    """Run it holding the city's locks, since a run in progress has the users in memory."""

    def __init__(self, home: Home, forgotten: Forgotten) -> None:
        self.home, self.city, self.forgotten, self.store = home, forgotten.city, forgotten, home.store
        self._row_owners = cache(self._read_row_owners)
        self._pinned_with = {
            ref: release.artifacts.get("trajectories")
            for release in Releases(home, self.city).all()
            for ref in release.artifacts.values()
        }

    def run(self) -> None:
        received, folder = Received(self.home, self.city), self.home.folder(self.city)
        received.erase(self.forgotten.__contains__)
        theirs, others = set[str](), {checkin.poi_id for checkin in received.read()[0]}
        for table in _stored_checkins(self.home, self.city):
            is_theirs = self.forgotten.among(table["user_id"])
            theirs.update(table.loc[is_theirs, "poi_id"].unique())
            others.update(table.loc[~is_theirs, "poi_id"].unique())
            # A run that was in progress may have cached more since they were forgotten.
            for user_id in table.loc[is_theirs, "user_id"].unique():
                self.home.cache("llm", self.city).forget(user_id)
        refs = sorted(self.store.sizes(self.city), key=lambda ref: _ORDER.get(ref.key, 1))
        for ref in refs:
            self._erase_artifact(ref, theirs - others)
        # A shared store's cache on this machine may hold versions that the store no longer has.
        on_this_machine = Store(self.store.root)
        for ref in on_this_machine.sizes(self.city).keys() - set(self.store.sizes(self.city)):
            on_this_machine.remove(ref)
        for unfinished in (
            folder / "work",
            *abandoned_drafts((self.store.root / self.city).rglob(".draft-*")),
        ):
            if unfinished.exists():
                shutil.rmtree(unfinished)
        (self.home.path / "reports" / f"{self.city}.html").unlink(missing_ok=True)
        self._erase_copies(folder / "sources")

    def _erase_artifact(self, ref: Ref, own_places: set[str]) -> None:
        manifest = self.store.manifest(ref)
        # A report of release 0.1 showed single users' visits, and none of those is in a release.
        if manifest is None or (ref.key == "report" and ref not in self._pinned_with):
            return self.store.remove(ref)
        changed, names = manifest.model_copy(deep=True), []
        changed.previews = {
            title: text for title, text in manifest.previews.items() if not shows_a_user(title, text)
        }
        has_tables = not manifest.files or any(name.endswith(".parquet") for name in manifest.files)
        folder = self.store.folder(ref) if has_tables else self.store.path(ref)
        for draft in folder.rglob(".*.draft"):
            draft.unlink()
        for file in sorted(folder.rglob("*.parquet")) if has_tables else ():
            try:
                table = pq.read_table(file)
                kept = self._without_them(table, file, ref, manifest, own_places)
            except (pa.ArrowException, LookupError):
                # It is damaged, or its query ids are of trajectories that are gone. Either way nothing can use it.
                return self.store.remove(ref)
            if kept is not table:
                mark = {_MARK: json.dumps(sorted(self.forgotten.pending | _marked(table))).encode()}
                with replacing(file) as draft:
                    pq.write_table(kept.replace_schema_metadata((table.schema.metadata or {}) | mark), draft)
            name = file.relative_to(folder).as_posix()
            if kept is not table or (_marked(table) and manifest.files.get(name) != file_entry(file)):
                names.append(name)
                changed.files |= {name: file_entry(file)} if manifest.files else {}
                if name == TABLE and ref.key in ("checkins", "received_checkins"):
                    counts = {"rows": len(kept), "users": len(kept["user_id"].unique())}
                    changed.facts |= {fact: count for fact, count in counts.items() if fact in manifest.facts}
        return self.store.rewrite_manifest(ref, changed, names) if names or changed != manifest else None

    def _without_them(
        self, table: pa.Table, file: Path, ref: Ref, manifest: Manifest, own_places: set[str]
    ) -> pa.Table:
        """The same object if nothing in it is theirs."""
        if not len(table):
            return table
        if ref.key == "poi_catalog":
            return _without_places(table, own_places)
        if "query_id" in table.column_names:
            return self._renumbered(table, ref, manifest)
        if "user_id" in table.column_names:
            is_theirs = self.forgotten.among(table["user_id"].to_pandas()).to_numpy()
            return table.filter(~is_theirs) if is_theirs.any() else table
        return table.schema.empty_table() if file.name in UNOWNED_SAMPLES else table

    def _renumbered(self, table: pa.Table, ref: Ref, manifest: Manifest) -> pa.Table:
        """A query's id is a row number of `trajectories`, which is about to lose their rows."""
        owners = self._row_owners(self._trajectories_of(ref, manifest))
        owners = owners[~owners.isin(_marked(table))]
        is_kept: NDArray[np.bool_] = ~owners.isin(self.forgotten.hashes).to_numpy()
        if is_kept.all():
            return table
        ids = table["query_id"].to_numpy()
        renumbered = pa.array((np.cumsum(is_kept) - 1)[ids], table["query_id"].type)
        return table.set_column(table.column_names.index("query_id"), "query_id", renumbered).filter(
            is_kept[ids]
        )

    def _trajectories_of(self, ref: Ref, manifest: Manifest) -> Ref:
        if ref.key.startswith("asked/"):
            ref = ref._replace(key=f"predictions/{ref.key.split('/')[1]}")
            manifest = self.store.manifest(ref) or manifest
        # The manifests of format 1 name no inputs, so there the release tells.
        found = [
            *(made for made in manifest.inputs if made.key == "trajectories"),
            self._pinned_with.get(ref),
        ][0]
        if found is None or self.store.manifest(found) is None:
            raise LookupError
        return found

    def _read_row_owners(self, trajectories: Ref) -> pd.Series:
        users = pd.read_parquet(self.store.folder(trajectories) / TABLE, columns=["user_id"])["user_id"]
        return users.map({user_id: self.forgotten.hash_of(user_id) for user_id in users.unique()})

    def _erase_copies(self, folder: Path) -> None:
        """Of the DataFrames that were given to `train`."""
        for draft in folder.glob(".*.draft"):
            draft.unlink()
        sources = [resolve(self.home.choices(city)).source for city in self.home.registered()]
        for file in folder.glob("checkins-*.parquet"):
            source = next((s for s in sources if s.checkins and self.home.file(s.checkins) == file), None)
            if source is None:
                file.unlink()
                continue
            users, table = user_column(file, source), pq.read_table(file)
            if len(rows := users.index[self.forgotten.among(users)]):
                with replacing(file) as draft:
                    pq.write_table(table.filter(~np.isin(np.arange(1, len(table) + 1), rows)), draft)


def _stored_checkins(home: Home, city: str) -> Iterator[pd.DataFrame]:
    for ref in home.store.versions(city, "checkins"):
        try:
            yield pd.read_parquet(home.store.folder(ref) / TABLE, columns=["user_id", "poi_id"])
        except (pa.ArrowException, FileNotFoundError):
            continue  # An erasure removes what is damaged.


def _marked(table: pa.Table) -> set[str]:
    return set(json.loads((table.schema.metadata or {}).get(_MARK, b"[]")))


def _without_places(table: pa.Table, own_places: set[str]) -> pa.Table:
    """A place that only they have been to may be their home. One that a model counts on keeps its row, made vague."""
    catalog = table.to_pandas()
    is_own = catalog["poi_id"].isin(own_places) & ~catalog.get("listed", pd.Series(False, catalog.index))
    if not is_own.any():
        return table
    position = ["latitude", "longitude"]
    catalog.loc[is_own, ["name", "address"]] = ""
    catalog.loc[is_own, position] = catalog.loc[is_own, position].round(COARSE_DECIMALS)
    return pa.Table.from_pandas(catalog[~is_own | catalog["fitted"]], table.schema, preserve_index=False)
