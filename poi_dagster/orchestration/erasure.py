"""Takes a city, or what may show one person, out of Dagster's history. Samples of people's texts never go into it."""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import cast

import dagster as dg

from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.instance import instance_folder, open_instance
from poi_dagster.resources.asset_graph import CITIES
from poi_dagster.resources.store import CITY_TAG
from poi_dagster.store.home import Home
from poi_dagster.store.migrations.history import OLD_HISTORY
from poi_dagster.store.received.erasure import Erasure
from poi_dagster.store.received.forgotten import Forgotten, record_erased


def remove_runs(home: Home, city: str) -> None:
    """The city's runs, and its partition."""
    for instance, folder in _instances(home):
        _delete(
            instance,
            folder,
            [one.dagster_run for one in instance.get_run_records(dg.RunsFilter(tags={CITY_TAG: city}))],
        )
        instance.delete_dynamic_partition(str(CITIES.name), city)


def has_partition(home: Home, city: str) -> bool:
    return any(instance.has_dynamic_partition(str(CITIES.name), city) for instance, _ in _instances(home))


def erase_pending(home: Home, city: str) -> None:
    """Takes those whom the city has forgotten out of its files and the history. Waits for any run of it to end."""
    with home.lock_all(city):
        forgotten = Forgotten.read(home, city)
        if not forgotten.pending:
            return  # Another process has done it meanwhile.
        Erasure(home, forgotten).run()
        erase_history(home, forgotten)
        record_erased(home, forgotten)


def erase_history(home: Home, forgotten: Forgotten) -> None:
    """A failure or a note may quote a cell of the source. A run that quotes a forgotten user's id is deleted."""
    for instance, folder in _instances(home):
        records = instance.get_run_records(dg.RunsFilter(tags={CITY_TAG: forgotten.city}))
        runs = [record.dagster_run for record in records]
        _delete(
            instance,
            folder,
            [run for run in runs if any(cell in forgotten for cell in _quoted(instance, run))],
        )
        if instance.has_asset_key(dg.AssetKey(["sources", "forgotten"])):
            log.warning(
                "Dagster's history at %s has runs from before POI_HOME format 4, whose sample texts and prompts "
                "cannot be erased; give it an empty database.",
                folder,
            )
    shutil.rmtree(home.path / OLD_HISTORY, ignore_errors=True)


def _instances(home: Home) -> Iterator[tuple[dg.DagsterInstance, Path]]:
    """A deployment keeps its history apart from POI_HOME, where a command may have left one too."""
    # Opening one that is not there would make it, in SQLite, on what may be a network volume.
    for folder in {instance_folder(home), *(file.parent for file in home.path.glob("dagster/dagster.yaml"))}:
        with open_instance(home, folder) as instance:
            yield instance, folder


def _quoted(instance: dg.DagsterInstance, run: dg.DagsterRun) -> set[str]:
    kinds = dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.ASSET_MATERIALIZATION
    texts = []
    for event in (entry.get_dagster_event() for entry in instance.all_logs(run.run_id, set(kinds))):
        if event.is_step_failure:
            texts.append(event.step_failure_data.error_display_string)
        elif notes := event.step_materialization_data.materialization.metadata.get("notes"):
            texts += map(str, cast(list, notes.value))
    return {cell for text in texts for cell in re.findall(r"(?<!\w)'(.+?)'(?!\w)", text)}


def _delete(instance: dg.DagsterInstance, folder: Path, runs: list[dg.DagsterRun]) -> None:
    for run in runs:
        instance.delete_run(run.run_id)
    # Until it is vacuumed, SQLite keeps deleted rows in its free space.
    names = ["index", *(run.run_id for run in runs)] if runs else []
    for file in filter(Path.exists, (folder / "history" / "runs" / f"{name}.db" for name in names)):
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
            database.execute("VACUUM")
            if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise PoiError(f"Another program keeps {file} busy; stop it, and try again.")
