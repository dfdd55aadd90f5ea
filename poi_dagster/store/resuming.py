"""Lets a stopped training go on with the data that it began with, although more check-ins have come since."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ValidationError

from poi_dagster.common.files import write_json
from poi_dagster.common.progress import log
from poi_dagster.store.building import Recipe, work_folder
from poi_dagster.store.current import Current
from poi_dagster.store.home import Home
from poi_dagster.store.sources import Snapshot
from poi_dagster.store.tables import present_checkins

KEPT_SOURCES = ("sources/checkins", "sources/events", "sources/received", "sources/corrections")
MOST_FAILED_RUNS = 2
"""A training that always fails must not keep new data out."""
LEAST_SHARE_KEPT = 0.99
"""If more of the check-ins have changed or gone, the data was corrected, and training starts again."""


class Training(BaseModel):
    """One that has begun, and whose model is in no release yet. It is recorded beside its checkpoints."""

    key: str
    input_versions: dict[str, str | None]
    sources: dict[str, Snapshot]
    failed_runs: set[str] = set()


def record_start(current: Current, recipe: Recipe) -> None:
    """`current` has the sources of the run that trains."""
    if not (file := work_folder(current.home, recipe).with_suffix(".json")).exists():
        # A source that changed while it was read has another version in the asset that read it.
        read = filter(None, map(current.find, ("checkins", "events")))
        manifests = [manifest for one in read for manifest in one.with_ancestors().values()]
        versions = {key: v for manifest in manifests for key, v in (manifest.input_versions or {}).items()}
        sources = {
            key: found._replace(version=versions.get(key) or found.version)
            for key in KEPT_SOURCES
            if isinstance(found := current.output(key), Snapshot)
        }
        _save(file, Training(key=recipe.key, input_versions=recipe.input_versions, sources=sources))


def record_failure(home: Home, city: str, run_id: str) -> None:
    for file, training in _trainings(home, city):
        _save(file, training.model_copy(update={"failed_runs": training.failed_runs | {run_id}}))


def record_release(home: Home, city: str) -> None:
    """A training that has finished has no more claim on its data."""
    for file, _ in _trainings(home, city):
        if not file.with_suffix("").exists():
            file.unlink(missing_ok=True)


def unfinished(now: Current) -> Iterator[tuple[Path, Training, Current]]:
    """Each training that the present settings would go on with: its folder, and the city on the data it began with."""
    for file, training in _trainings(now.home, now.city):
        earlier = Current.of(now.home, now.city, now.choices, given=training.sources.get)
        if earlier.has_inputs(training.input_versions):
            yield file.with_suffix(""), training, earlier


def resumed_sources(now: Current, keys: Collection[str]) -> dict[str, Snapshot]:
    """For a run of these assets, the sources that it should keep to in place of the present ones."""
    for _, training, earlier in unfinished(now):
        is_wanted = training.key in keys and len(training.failed_runs) < MOST_FAILED_RUNS
        if is_wanted and not now.has_inputs(training.input_versions):
            if share_kept(earlier.table("checkins"), present_checkins(now)) >= LEAST_SHARE_KEPT:
                log.info(
                    "%s was interrupted, so this run keeps to the data that it began with.", training.key
                )
                log.info("The next run takes in what has come since.")
                return training.sources
            log.info(
                "The check-ins have been changed since %s was interrupted, so it starts again.", training.key
            )
    return {}


def share_kept(before: pd.DataFrame, after: pd.DataFrame) -> float:
    """The share of one table's check-ins that are in the other too."""
    old, new = (
        pd.util.hash_pandas_object(t[["user_id", "poi_id", "time"]], index=False) for t in (before, after)
    )
    return float(old.isin(new).mean()) if len(old) else 1.0


def _save(file: Path, training: Training) -> None:
    write_json(file, training.model_dump(mode="json"))


def _trainings(home: Home, city: str) -> Iterator[tuple[Path, Training]]:
    for file in sorted(home.folder(city).glob("work/*/*.json")):
        with suppress(ValidationError, FileNotFoundError):  # Without its record, a training starts again.
            yield file, Training.model_validate_json(file.read_bytes())
