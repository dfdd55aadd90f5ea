"""Lets a killed training go on with the data that it began with, although more check-ins have come since."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest, read_json, write_json
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import trial_reading
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Releases

CHANCES = 2
"""How many runs may reach their end on the same data. A training that always fails must not keep new data out."""
LEAST_SHARE_KEPT = 0.99
"""If more of the check-ins have changed or gone, the data was corrected, and training starts again."""


def record_start(plan: Plan, resumable: bool) -> None:
    """Notes which versions of the sources a run uses. Call it holding the city's build lock."""
    own = _file(plan)
    for file, record in _records(plan):
        with suppress(PoiError):
            if file != own and not _trained(plan.under(record["choices"], record["versions"]), record):
                file.unlink()
    if not own.exists():
        write_json(own, {"choices": plan.choices, "versions": plan.versions, "chances": CHANCES * resumable})


def record_end(plan: Plan) -> None:
    if record := dict(_records(plan)).get(_file(plan)):
        write_json(_file(plan), record | {"chances": record["chances"] - 1})


def earlier_plans(plan: Plan) -> list[Plan]:
    """The plan with the data of each run that is in progress or may be resumed."""
    return [plan.under(versions=record["versions"]) for _, record in _records(plan)]


def resumed(plan: Plan, targets: Iterable[str]) -> Plan:
    """The plan of a run that was stopped while it trained for these targets, if there is one; else `plan`."""
    needed = plan.needs(targets)
    for _, record in _records(plan):
        earlier = plan.under(versions=record["versions"])
        trained = [k for k in _trained(earlier, record) if k in needed and earlier.ref(k) != plan.ref(k)]
        if trained and earlier.has("checkins"):
            with trial_reading(plan, ["checkins"]) as now:
                share, key = share_kept(earlier.require("checkins"), now.require("checkins")), trained[-1]
            if share >= LEAST_SHARE_KEPT:
                log.info("%s was interrupted, so this run keeps to the data that it began with.", key)
                log.info("The next run takes in what has come since.")
                return earlier
            log.info("The check-ins have been changed since %s was interrupted, so it starts again.", key)
    return plan


def share_kept(before: Artifact, after: Artifact, columns: tuple[str, ...] = ()) -> float:
    """The share of one table's rows that are in the other too, in these columns or else in all."""
    tables = (artifact.table() for artifact in (before, after))
    old, new = (pd.util.hash_pandas_object(t[list(columns or t.columns)], index=False) for t in tables)
    return float(old.isin(new).mean()) if len(old) else 1.0


def _trained(plan: Plan, record: dict[str, Any]) -> list[str]:
    """The models that have a checkpoint, or are finished and in no release."""
    released = {ref for release in Releases(plan.home, plan.city).all() for ref in release.refs}
    return [
        key
        for key, asset in plan.graph.items()
        if record["chances"] > 0 and asset.has_checkpoints and not plan.is_trained_elsewhere(key)
        if plan.work_folder(key).exists() or (plan.has(key) and plan.ref(key) not in released)
    ]


def _records(plan: Plan) -> Iterator[tuple[Path, dict[str, Any]]]:
    for file in sorted(_file(plan).parent.glob("*.json")):
        with suppress(PoiError, FileNotFoundError):
            yield file, read_json(file)


def _file(plan: Plan) -> Path:
    return plan.home.folder(plan.city) / "work" / f"{digest([plan.choices, plan.versions])}.json"
