"""Builds one asset of one city: skip if current, else write a draft, check it, and publish it."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from dagster_pandas.constraints import ConstraintViolationException
from dagster_pandas.validation import validate_constraints

from poi_dagster.assets.schemas import SCHEMAS
from poi_dagster.built.city import TABLE, BuiltCity
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import markdown
from poi_dagster.planning.store import Manifest

ADVISORY_CHECKS = ("published_counts",)
"""These warn. Any other check that fails keeps its asset from being published."""


@dataclass
class Made:
    """What an asset's function returns. Other files go straight into the folder that it was given."""

    table: pd.DataFrame | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    previews: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    checks: dict[str, list[str]] = field(default_factory=dict)


Recipe = Callable[[BuiltCity, Path], Made]
RECIPES: dict[str, Recipe] = {}


class CheckFailed(PoiError):
    def __init__(self, key: str, failed: dict[str, list[str]]) -> None:
        found = "; ".join(f"{name}: {', '.join(faults[:5])}" for name, faults in failed.items())
        super().__init__(f"{key} failed its checks ({found}), so it was not stored; please report this.")
        self.failed = failed


def build(city: BuiltCity, key: str) -> tuple[Manifest, bool]:
    """The asset's manifest, and whether it had to be built."""
    plan, started = city.plan, time.time()
    if manifest := plan.manifest(key):
        return manifest, False
    for name in plan.steps[key].inputs:
        plan.folder(name)
    fingerprint = plan.fingerprint(key)
    for other in _work_root(city, key).glob("*"):
        if other.name != fingerprint:
            shutil.rmtree(other)
    with plan.store.draft(plan.city, key) as draft:
        made = RECIPES[key](city, draft)
        if made.table is not None:
            made.checks["schema"] = _schema_faults(key, made.table)
            made.facts = {"rows": len(made.table), **made.facts}
            made.previews.setdefault("preview", markdown(made.table.head(8), most=120))
            made.table.to_parquet(draft / TABLE, index=False)
        if failed := {
            name: faults for name, faults in made.checks.items() if faults and name not in ADVISORY_CHECKS
        }:
            raise CheckFailed(key, failed)
        manifest = Manifest(
            fingerprint=fingerprint,
            built_at=time.time(),
            seconds=time.time() - started,
            facts=made.facts | city.tally.counts(),
            previews=made.previews,
            notes=made.notes,
            checks=made.checks,
        )
        plan.store.publish(plan.city, key, draft, manifest)
    plan.store.prune(plan.city, key, [fingerprint, *plan.served_versions(key)])
    shutil.rmtree(_work_root(city, key), ignore_errors=True)
    plan.forget()
    return manifest, True


def work_folder(city: BuiltCity, key: str) -> Path:
    """Outlives a killed run, so that the next one resumes. It goes once the asset is published."""
    folder = _work_root(city, key) / city.plan.fingerprint(key)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _work_root(city: BuiltCity, key: str) -> Path:
    return city.plan.store.scratch(city.plan.home.folder(city.plan.city)) / key


def _schema_faults(key: str, table: pd.DataFrame) -> list[str]:
    try:
        validate_constraints(table, SCHEMAS[key.partition("/")[0]].columns)
    except ConstraintViolationException as error:
        return [str(error).splitlines()[0]]
    return []
