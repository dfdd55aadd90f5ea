"""Brings a POI_HOME up to the current format. Each step skips what is done, so it can be cut short and run again."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from poi_dagster.common.files import replacing, write_json
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import EVERY_ROW, TABLE, file_entry
from poi_dagster.store.home import FORMAT, Home, held
from poi_dagster.store.migrations import format_3
from poi_dagster.store.received.erasure import MARK
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.releases import Releases

PERSONAL = {
    **{key: {TABLE: "query_id"} for key in ("initial_candidates", "rrf_samples", "candidate_sets")},
    "aware_samples": {"train.parquet": EVERY_ROW, "validation.parquet": EVERY_ROW},
    "fused_model": {"validation.parquet": EVERY_ROW},
}
"""What formats 1 and 2 stored about people, beyond the tables that have a column `user_id`."""


def upgrade(home: Home) -> None:
    with held(home.path / "migration.lock", "another command to bring POI_HOME up to date"):
        version = home.format["version"]
        format_3.migrate(home)
        if version < 2:
            from poi_dagster.store.migrations import format_1

            format_1.migrate(home)
        for folder in home.path.glob("cities/[!.]*") if version < 3 else ():
            _from_format_2(home, folder.name)
        # Format 1 cached a chat model's answers as files with no owner, which nothing reads or can forget.
        for folder in home.path.glob("cache/llm/[0-9a-f][0-9a-f]"):
            shutil.rmtree(folder)
        home.create()
        write_json(home.path / "format.json", FORMAT)


def _from_format_2(home: Home, city: str) -> None:
    for key, personal in PERSONAL.items():
        for ref in home.store.versions(city, key):
            if (manifest := home.store.manifest(ref)) and not manifest.personal:
                home.store.rewrite_manifest(ref, manifest.model_copy(update={"personal": personal}))
    releases, trained = Releases(home, city), dict[str, int]()
    for release in releases.all():
        if release.cause != "refresh":
            trained[str(release.artifacts)] = release.number
        elif release.refresh_of is None:
            releases.save(release.model_copy(update={"refresh_of": trained.get(str(release.artifacts))}))
    with suppress(PoiError):  # Whatever needs a damaged record will name it.
        if Forgotten.read(home, city).pending:
            _undo_renumbering(home, city)


def _undo_renumbering(home: Home, city: str) -> None:
    """Format 2 erased a user by renumbering each table's queries, and `trajectories` last, which the ids are rows of.

    If that was cut short, the tables get their ids back. The next erasure then finishes the work.
    """
    store, releases = home.store, [release.artifacts for release in Releases(home, city).all()]
    # An entry, or a question that was asked later, has the fingerprint of what it was made from.
    pinned = {ref.fingerprint: one.get("trajectories") for one in releases for ref in one.values()}
    for ref in store.sizes(city):
        manifest = store.manifest(ref)
        inputs = {one.key: one for one in manifest.inputs} if manifest else {}
        if manifest and (trajectories := inputs.get("trajectories") or pinned.get(ref.fingerprint)):
            for file in store.folder(ref).glob("*.parquet"):
                with suppress(pa.ArrowException, FileNotFoundError):  # An erasure removes what is damaged.
                    if _restore_ids(file, store.folder(trajectories) / TABLE, city):
                        manifest.files |= {file.name: file_entry(file)} if manifest.files else {}
                        store.rewrite_manifest(ref, manifest, [file.name])


def _restore_ids(file: Path, trajectories: Path, city: str) -> bool:
    table = pq.read_table(file)
    metadata = table.schema.metadata or {}
    # Format 2's mark is a list of the hashes of the users whom the ids no longer count.
    if "query_id" not in table.column_names or not metadata.get(MARK, b"").startswith(b"["):
        return False
    rows = pd.read_parquet(trajectories, columns=["user_id"]).reset_index(names="id")
    ids = pa.array(Forgotten(city, frozenset(json.loads(metadata[MARK]))).left_out_of(rows)["id"])
    table = table.set_column(table.column_names.index("query_id"), "query_id", ids.take(table["query_id"]))
    with replacing(file) as draft:
        pq.write_table(table.replace_schema_metadata(metadata | {MARK: b"yes"}), draft)
    return True
