"""Stores what an asset's function makes, under a fingerprint of its inputs, and skips work that is already stored."""

import gc
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest, file_digest
from poi_dagster.common.progress import left_to_rules, log
from poi_dagster.errors import PoiError
from poi_dagster.lm.memory import free_devices
from poi_dagster.settings.schema import Settings
from poi_dagster.store.artifacts import TABLE, Artifact, Manifest, Ref
from poi_dagster.store.home import Home
from poi_dagster.store.view import View

LONG_SECONDS = 60


@dataclass
class AssetOutput:
    """What the function of a `stored` asset returns. Other files go straight into the build's folder `out`."""

    table: pd.DataFrame | None = None
    """What later assets get as a DataFrame."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Small values that later assets and the UI read."""
    previews: dict[str, str] = field(default_factory=dict)
    """Markdown for the UI. Dagster keeps it for good, so it must name no user."""
    notes: list[str] = field(default_factory=list)
    """Lines that a run prints."""
    checks: dict[str, list[str]] = field(default_factory=dict)
    """What each declared check found at fault."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """More tables, by the name of their file."""
    same_as: Artifact | None = None
    """An artifact that is stored elsewhere, and stands for this one."""


class CheckFailed(PoiError):
    def __init__(self, key: str, failed: dict[str, list[str]]) -> None:
        found = "; ".join(f"{name}: {', '.join(faults[:5])}" for name, faults in failed.items())
        super().__init__(f"{key} failed its checks ({found}), so it was not stored.")
        self.failed = failed


@dataclass
class Recipe:
    """All that decides what an asset holds."""

    city: str
    key: str
    code_version: str
    input_versions: dict[str, str | None]
    inputs: Mapping[str, Artifact] = field(default_factory=dict)
    """Those that are stored, by asset."""
    personal: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    """The checks that may fail without keeping it from being stored."""
    shared_by: Sequence[str] = ()
    """Assets that do the same work. Given equal inputs, the first to be built stands for the others."""

    @property
    def work_name(self) -> str:
        return self.shared_by[0] if self.shared_by else self.key

    @property
    def fingerprint(self) -> str:
        return digest([self.work_name, self.code_version, sorted(filter(None, self.input_versions.values()))])

    def made(self, manifest: Manifest) -> bool:
        return (manifest.code_version, manifest.input_versions) == (self.code_version, self.input_versions)


class Build(View):
    """An asset that is being built. As a view, it has the asset's inputs and no others."""

    out: Path
    """An empty folder. What is written there is stored with the asset."""

    def __init__(self, home: Home, recipe: Recipe, settings: Settings, services: Mapping[str, Any]) -> None:
        super().__init__(home, recipe.city, settings, services)
        self.recipe = recipe
        self.on_checkpoints: Callable[[], None] = lambda: None
        """It is called when the folder `work` is first asked for."""

    @property
    def work(self) -> Path:
        """A folder that outlives a killed run, so that the next one resumes. It goes once the asset is stored."""
        folder = work_folder(self.home, self.recipe)
        folder.mkdir(parents=True, exist_ok=True)
        self.on_checkpoints()
        self.on_checkpoints = lambda: None
        return folder

    def unload(self) -> None:
        """Lets go of the models that it has loaded, which would take the room of the next asset's."""
        self._results.clear()
        free_devices()

    def find(self, key: str) -> Artifact | None:
        return self.recipe.inputs.get(key)

    def require(self, key: str) -> Artifact:
        if key not in self.recipe.inputs:
            raise PoiError(f"{self.recipe.key} reads {key}, which is not one of its inputs.")
        return self.recipe.inputs[key]

    def earlier(self, key: str) -> Artifact | None:
        """The asset's most recently stored version, current or not. It saves work that need not be done again."""
        return self.home.store.newest(self.city, key)


def work_folder(home: Home, recipe: Recipe) -> Path:
    return home.folder(recipe.city) / "work" / recipe.work_name / recipe.fingerprint


def stored_or_built(build: Build, function: Callable[[Build], AssetOutput]) -> tuple[Artifact, bool]:
    """The asset, and whether it had to be built. One that a chat model left partly to the rules is tried again."""
    store, recipe = build.home.store, build.recipe
    lock = store.root / recipe.city / recipe.work_name / f".{recipe.fingerprint}.lock"
    # Two runs of a city may come to the same work. The second then finds it stored.
    with build.home.held(lock, f"{recipe.work_name}, which is being built"):
        stored = store.newest(recipe.city, recipe.key, recipe.made)
        if stored and not left_to_rules(stored.facts):
            return stored, False
        twins = (store.newest(recipe.city, key, _has(recipe.fingerprint)) for key in recipe.shared_by)
        if twin := next(filter(None, twins), None):
            return _built(build, lambda _: AssetOutput(same_as=twin.resolved()), None), False
        log.info(
            "Building %s%s", recipe.key, " again, for what the chat model failed to write" * bool(stored)
        )
        return (built := _built(build, function, stored)), built is not stored


def _has(fingerprint: str) -> Callable[[Manifest], bool]:
    return lambda manifest: manifest.fingerprint == fingerprint


def _built(build: Build, function: Callable[[Build], AssetOutput], earlier: Artifact | None) -> Artifact:
    store, recipe, started = build.home.store, build.recipe, time.time()
    work = work_folder(build.home, recipe)
    with store.draft(recipe.city, recipe.key) as build.out:
        try:
            output = function(build)
        finally:
            build.unload()
        if failed := {name: f for name, f in output.checks.items() if f and name not in recipe.warnings}:
            raise CheckFailed(recipe.key, failed)
        if output.table is not None:
            output.table.to_parquet(build.out / TABLE, index=False)
            output.facts = {"rows": len(output.table), **output.facts}
        for name, table in output.tables.items():
            table.to_parquet(build.out / name)
        if time.time() - started > LONG_SECONDS:
            gc.collect()  # Large tables and models may be left in reference cycles.
        facts, same_as = output.facts | build.tally.counts(), output.same_as
        if earlier and left_to_rules(facts) >= left_to_rules(earlier.facts):
            return earlier
        files = {
            f.relative_to(build.out).as_posix(): file_digest(f) for f in build.out.rglob("*") if f.is_file()
        }
        # Erasing a user needs the tables behind `splits`, which say whose each query is.
        tables = splits.manifest.inputs if (splits := build.find("splits")) else []
        manifest = Manifest(
            fingerprint=digest(["again", earlier.ref.fingerprint]) if earlier else recipe.fingerprint,
            content=same_as.version if same_as else digest([files, repr(output.facts), output.notes]),
            seconds=time.time() - started,
            facts=facts,
            previews=output.previews,
            notes=output.notes,
            checks=output.checks,
            personal=dict(recipe.personal),
            code_version=recipe.code_version,
            input_versions=recipe.input_versions,
            inputs=[artifact.ref for artifact in recipe.inputs.values()] + tables,
            same_as=same_as.ref if same_as else None,
        )
        artifact = store.publish(Ref(recipe.city, recipe.key, manifest.fingerprint), build.out, manifest)
    shutil.rmtree(work, ignore_errors=True)
    return artifact
