"""Takes forgotten users, and erased pasts, out of a city's files. It can be cut short at any point, and run again.

Artifacts are rewritten in place, so that every release, old or new, goes on serving everyone else.
"""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from poi_dagster.common.files import digest, replacing
from poi_dagster.common.progress import log
from poi_dagster.data.own_places import with_own_places
from poi_dagster.data.privacy import is_home, is_personal_id
from poi_dagster.data.readers.checkins import user_column
from poi_dagster.data.readers.checks import as_id
from poi_dagster.data.timeline import are_row_numbers, query_ids
from poi_dagster.data.visits import seconds
from poi_dagster.errors import PoiError, UnknownUser
from poi_dagster.evaluation.samples import shows_a_user
from poi_dagster.settings.schema import resolve
from poi_dagster.store.artifacts import EVERY_ROW, TABLE, Manifest, Ref, Store, file_entry
from poi_dagster.store.home import Home
from poi_dagster.store.received.accounts import accounts_in, with_guests
from poi_dagster.store.received.corrections import EVER
from poi_dagster.store.received.feedback import latest_second
from poi_dagster.store.received.forgotten import Forgotten, have_reloaded, record_forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.recommendations_table import clear_users
from poi_dagster.store.releases import Releases
from poi_dagster.store.sources import RECEIVED_FEEDBACK

COARSE_DECIMALS = 2
MARK = b"poi_erased"
"""In a rewritten table's metadata, so that its new checksum is not taken for damage."""
_LAST = {"trajectories": 1, "checkins": 2}
"""What is done to the other tables is worked out from these."""


def start_forgetting(home: Home, city: str, user_id: str, only_history: bool) -> str:
    """Takes the user, or their past, out of every later answer. Returns their id as the city spells it."""
    for spelled in dict.fromkeys([user_id.strip(), as_id(user_id)]):
        with home.record(city).reading() as session:
            user_ids, account = set(with_guests(session, spelled)), accounts_in(session).get(spelled)
            if account and spelled not in Forgotten.of(session):
                raise UnknownUser(
                    f"'{spelled}' was merged into '{account}', which has all that was theirs; forget that user.",
                    "user_id",
                )
        if visits := _visits(home, city, spelled, user_ids):
            until = max(int(time.time()), *(second for _, second in visits)) if only_history else None
            record_forgotten(home, city, spelled, until, {poi_id for poi_id, _ in visits})
            try:
                # An app reads answers from it, so it cannot wait for a run to end, as the files do.
                clear_users(home, city, user_ids.__contains__)
            except PoiError as error:
                log.warning("%s The erasure tries it again.", error)
            return spelled
    raise UnknownUser(
        f"{city} has no user '{user_id}', in its source or in anything stored; check the id.", "user_id"
    )


def _visits(home: Home, city: str, user_id: str, user_ids: set[str]) -> list[tuple[str, int]]:
    """The place and second of each of the user's check-ins, stored or in the source. One may stand for unknown ones.

    `user_ids` are theirs and their guests'.
    """
    unknown, visits = [("", 0)], Received(home, city).visits_of(user_id)
    with home.record(city).reading() as session:
        is_known = len(user_ids) > 1 or latest_second(session, user_id) or user_id in Forgotten.of(session)
    tables = [table[table["user_id"].isin(user_ids)] for _, table in stored_tables(home, city, "checkins")]
    source = resolve(home.choices(city)).source
    if source.checkins and not visits and not any(map(len, tables)):
        try:
            from poi_dagster.data.readers.city_sources import read_city

            table = read_city(source, home.path).checkins
            tables.append(table[table["user_id"].isin(user_ids)])
        except (PoiError, ModuleNotFoundError):
            return unknown  # They may be in it. The install for serving cannot read a source.
    for table in tables:
        visits += zip(table["poi_id"].tolist(), seconds(table["time"]).tolist(), strict=True)
    return visits or unknown * bool(is_known)


class Erasure:
    """Run it holding the city's locks, since a run in progress has the users in memory."""

    def __init__(self, home: Home, forgotten: Forgotten) -> None:
        self.home, self.city, self.forgotten, self.store = home, forgotten.city, forgotten, home.store
        self._pinned_with = {
            ref: release.artifacts.get("trajectories")
            for release in Releases(home, self.city).all()
            for ref in release.artifacts.values()
        }
        self._their_queries: dict[Ref | None, NDArray[np.int64]] = {None: np.empty(0, np.int64)}
        """By version of `trajectories`. Under None, those of every version whose ids are not row numbers."""
        for ref, table in stored_tables(home, self.city, "trajectories"):
            theirs = self._their_queries[ref] = (ids := query_ids(table))[self._is_theirs(table)]
            if not are_row_numbers(ids):
                self._their_queries[None] = np.append(self._their_queries[None], theirs)

    def run(self) -> None:
        received, folder = Received(self.home, self.city), self.home.folder(self.city)
        kept = (checkin for checkin in received.read()[0] if checkin.user_id not in self.forgotten)
        theirs, others = set[str](), {c.poi_id for c in kept if not is_personal_id(c.poi_id)}
        for _, table in stored_tables(self.home, self.city, "checkins"):
            is_theirs, places = self._is_theirs(table), with_own_places(table)["poi_id"]
            theirs.update(places[is_theirs].unique())
            others.update(places[~is_theirs].unique())
            # A run that was in progress may have cached more since they were forgotten.
            for user_id in table.loc[is_theirs, "user_id"].unique():
                self.home.cache("llm", self.city).forget(user_id)
        put = self._put_for_them(received, others)
        unnamed = theirs - others
        for _, catalog in stored_tables(self.home, self.city, "poi_catalog"):
            unnamed -= set(catalog["poi_id"][catalog["listed"]] if "listed" in catalog else ())
        for ref in sorted(self.store.sizes(self.city), key=lambda ref: _LAST.get(ref.key, 0)):
            self._erase_artifact(ref, theirs - others, put, unnamed | put)
        received.erase(self.forgotten.__contains__, put)
        # A shared store's cache on this machine may hold versions that the store no longer has.
        on_this_machine = Store(self.store.root)
        for ref in on_this_machine.sizes(self.city).keys() - set(self.store.sizes(self.city)):
            on_this_machine.remove(ref)
        self._remove_tables_without_manifest()
        for unfinished in (folder / "work", *self.store.abandoned_drafts(self.city)):
            if unfinished.exists():
                shutil.rmtree(unfinished)
        (self.home.path / "reports" / f"{self.city}.html").unlink(missing_ok=True)
        self._erase_copies(folder / "sources")
        clear_users(self.home, self.city, lambda user_id: self.forgotten.erased_until(user_id) > EVER)
        with received.writing() as session:
            have_reloaded(session)

    def _put_for_them(self, received: Received, others: set[str]) -> set[str]:
        """The private places that a correction lists or marks, and that nobody else has been to."""
        from poi_dagster.data.readers.city_sources import read_city

        places = received.corrections().places
        visited = others | {c.poi_id for c in received.read()[0] if c.user_id not in self.forgotten}
        theirs = {
            poi_id
            for poi_id in places.keys() & (self.forgotten.places - visited)
            if _is_private(poi_id, places[poi_id])
        }
        source = resolve(self.home.choices(self.city)).source
        if theirs and (source.checkins or source.places):
            # One that the source lists is the operator's own. If the source cannot be read, the next run adds it again.
            with suppress(PoiError):
                listed = read_city(source, self.home.path).places
                theirs -= set(() if listed is None else listed.index)
        return theirs

    def _remove_tables_without_manifest(self) -> None:
        """Nothing can use them, and nothing says whose their rows are."""
        known = set(map(self.store.path, self.store.sizes(self.city)))
        for file in (self.store.root / self.city).rglob("*.parquet"):
            if not any(folder in known or folder.name.startswith(".draft-") for folder in file.parents):
                file.unlink()

    def _is_theirs(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        users, names = pd.factorize(table["user_id"], use_na_sentinel=False)
        until = np.array([self.forgotten.erased_until(str(name)) for name in names], float)[users]
        is_timed = "time" in table and pd.api.types.is_datetime64_any_dtype(table["time"])
        return seconds(table["time"]) <= until if is_timed else until > EVER

    def _erase_artifact(self, ref: Ref, own_places: set[str], put: set[str], unnamed: set[str]) -> None:
        manifest = self.store.manifest(ref)
        # A report of release 0.1 showed single users' visits, and none of those is in a release.
        if manifest is None or (ref.key == "report" and ref not in self._pinned_with):
            return self.store.remove(ref)
        changed, names = manifest.model_copy(deep=True), []
        changed.previews = {name: md for name, md in manifest.previews.items() if not shows_a_user(name, md)}
        has_tables = not manifest.files or any(name.endswith(".parquet") for name in manifest.files)
        folder = self.store.folder(ref) if has_tables else self.store.path(ref)
        for draft in folder.rglob(".*.draft"):
            draft.unlink()
        for file in sorted(folder.rglob("*.parquet")) if has_tables else ():
            name = file.relative_to(folder).as_posix()
            owner = next((owner for files, owner in manifest.personal.items() if fnmatch(name, files)), None)
            try:
                table = pq.read_table(file)
            except pa.ArrowException:
                if owner or ref.key == "poi_catalog":
                    return self.store.remove(ref)  # It is damaged, so it cannot be cleaned, nor used.
                continue
            if ref.key == "poi_catalog":
                kept = _without_places(table, own_places, put)
            elif ref.key == "checkins" and name != TABLE:
                is_put = np.isin(table["poi_id"].to_numpy(), list(put))
                kept = table.filter(~is_put) if is_put.any() else table
            else:
                kept = self._without_them(table, owner, ref, manifest)
            kept = _without_ids(kept, unnamed)
            metadata = kept.schema.metadata or {}
            if kept is not table:
                with replacing(file) as draft:
                    pq.write_table(kept.replace_schema_metadata(metadata | {MARK: b"yes"}), draft)
            if kept is not table or (MARK in metadata and manifest.files.get(name) != file_entry(file)):
                names.append(name)
                changed.files |= {name: file_entry(file)} if manifest.files else {}
                if name == TABLE and ref.key in ("checkins", "received_checkins", RECEIVED_FEEDBACK):
                    counts = {"rows": len(kept), "users": len(kept["user_id"].unique())}
                    changed.facts |= {fact: count for fact, count in counts.items() if fact in manifest.facts}
        return self.store.rewrite_manifest(ref, changed, names) if names or changed != manifest else None

    def _without_them(self, table: pa.Table, owner: str | None, ref: Ref, manifest: Manifest) -> pa.Table:
        """The same object if nothing in it is theirs. Their own id marks a row as theirs, declared or not."""
        columns = table.column_names
        if owner == EVERY_ROW:
            is_theirs = np.ones(len(table), bool)
        elif owner == "query_id" and owner in columns:
            made_from = (*manifest.inputs, self._pinned_with.get(ref))
            version = next(filter(self._their_queries.__contains__, made_from), None)
            is_theirs = np.isin(table["query_id"].to_numpy(), self._their_queries[version])
        elif "user_id" in columns:
            is_theirs = self._is_theirs(table.select(list({"user_id", "time"} & set(columns))).to_pandas())
        else:
            return table
        if not is_theirs.any():
            return table
        if ref.key == "trajectories" and "query_id" not in columns:
            # Its row numbers are the ids, and the rows are about to move.
            table = table.append_column("query_id", pa.array(np.arange(len(table))))
        return table.filter(~is_theirs)

    def _erase_copies(self, folder: Path) -> None:
        """Of the DataFrames that were given to `train`."""
        for draft in folder.glob(".*.draft"):
            draft.unlink()
        sources = [resolve(self.home.choices(city)).source for city in self.home.registered()]
        for file in folder.glob("checkins-*.parquet"):
            source = next((s for s in sources if s.checkins and self.home.path / s.checkins == file), None)
            if source is None:
                file.unlink()
                continue
            users, table = user_column(file, source), pq.read_table(file)
            if len(rows := users.index[self._is_theirs(users.to_frame("user_id"))]):
                with replacing(file) as draft:
                    pq.write_table(table.filter(~np.isin(np.arange(1, len(table) + 1), rows)), draft)


def stored_tables(home: Home, city: str, key: str) -> Iterator[tuple[Ref, pd.DataFrame]]:
    for ref in home.store.versions(city, key):
        try:
            yield ref, pd.read_parquet(home.store.folder(ref) / TABLE)
        except (pa.ArrowException, FileNotFoundError):
            continue  # An erasure removes what is damaged.


def _is_private(poi_id: str, fields: Mapping[str, Any]) -> bool:
    """With no position, a correction has only hidden or closed the place."""
    is_lived_in = is_home(pd.Series([poi_id, fields.get("category", "")])).any()
    return bool(fields.get("private") or "latitude" not in fields or is_lived_in)


def _without_places(table: pa.Table, own_places: set[str], put: set[str]) -> pa.Table:
    """A place that only they have been to may be their home. One that a model counts on keeps its row, made vague."""
    catalog = table.to_pandas()
    is_own = catalog["poi_id"].isin(own_places) & ~catalog.get("listed", pd.Series(False, catalog.index))
    is_own |= catalog["poi_id"].isin(put)
    if not is_own.any():
        return table
    position = ["latitude", "longitude"]
    catalog.loc[is_own, ["name", "address"]] = ""
    catalog.loc[is_own, position] = catalog.loc[is_own, position].round(COARSE_DECIMALS)
    return pa.Table.from_pandas(catalog[~is_own | catalog["fitted"]], table.schema, preserve_index=False)


def _without_ids(table: pa.Table, places: set[str]) -> pa.Table:
    """An id may be an address, so a place whose row must stay gets another. It is the same one in every table."""
    if "poi_id" not in table.column_names or pa.types.is_nested(table["poi_id"].type):
        return table
    ids = table["poi_id"].cast(pa.string())
    if not pc.any(pc.is_in(ids, pa.array(places, pa.string()))).as_py():
        return table
    renamed = [f"erased-{digest(one)}" if one in places else one for one in ids.to_pylist()]
    return table.set_column(table.column_names.index("poi_id"), "poi_id", pa.array(renamed))
