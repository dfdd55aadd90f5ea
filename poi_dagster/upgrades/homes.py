"""Brings a POI_HOME up to the current format. Each step skips what is done, so it can be cut short and run again."""

import shutil

from poi_dagster.common.files import write_json
from poi_dagster.store.artifacts import TABLE
from poi_dagster.store.declarations import EVERY_ROW
from poi_dagster.store.home import FORMAT, Home, held
from poi_dagster.store.releases import Releases
from poi_dagster.upgrades import settings

PERSONAL = {
    **{key: {TABLE: "query_id"} for key in ("initial_candidates", "rrf_samples", "candidate_sets")},
    "aware_samples": {"train.parquet": EVERY_ROW, "validation.parquet": EVERY_ROW},
    "fused_model": {"validation.parquet": EVERY_ROW},
}
"""What formats 1 and 2 stored about people, beyond the tables that have a column `user_id`."""


def upgrade(home: Home) -> None:
    with held(home.path / "migration.lock", "another command to bring POI_HOME up to date"):
        version = home.format["version"]
        settings.migrate(home)
        if version < 2:
            from poi_dagster.upgrades import format_1

            format_1.migrate(home)
        for folder in home.path.glob("cities/[!.]*") if version < FORMAT["version"] else ():
            _from_format_2(home, folder.name)
        # Format 1 cached a chat model's answers as files with no owner, which nothing reads or can forget.
        for folder in home.path.glob("cache/llm/[0-9a-f][0-9a-f]"):
            shutil.rmtree(folder)
        home.create()
        write_json(home.path / "format.json", FORMAT)


def _from_format_2(home: Home, city: str) -> None:
    shutil.rmtree(home.folder(city) / "runs", ignore_errors=True)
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
