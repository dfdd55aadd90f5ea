"""Builds one asset of one city: calls its function on a draft, checks the result, and stores it."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.common.progress import left_to_rules, log
from poi_dagster.errors import PoiError
from poi_dagster.readers.databases import read_once
from poi_dagster.store.artifacts import TABLE, Artifact, Draft, Manifest, Ref
from poi_dagster.store.context import Context
from poi_dagster.store.declarations import Asset, AssetOutput
from poi_dagster.store.plan import Plan, next_try

CheckColumns = Callable[[Mapping[str, str], pd.DataFrame], list[str]]


class CheckFailed(PoiError):
    def __init__(self, key: str, failed: dict[str, list[str]]) -> None:
        found = "; ".join(f"{name}: {', '.join(faults[:5])}" for name, faults in failed.items())
        super().__init__(f"{key} failed its checks ({found}), so it was not stored; please report this.")
        self.failed = failed


@dataclass(frozen=True)
class Built:
    """An asset that is finished and checked, and not yet stored."""

    ref: Ref
    draft: Draft
    manifest: Manifest
    work: Path


@dataclass(frozen=True)
class Builder:
    """Builds the assets of one plan.

    Args:
        plan: The city.
        services: By resource key.
        check_columns: Gives the faults of a table, from the kinds of its columns.
    """

    plan: Plan
    services: Mapping[str, Any]
    check_columns: CheckColumns

    def build_all(self, targets: list[str]) -> None:
        """Builds and stores what is stale, with no Dagster run: for variants of a city and trial readings."""
        for key in self.plan.stale(targets):
            if isinstance(built := self.build(key), Built):
                store_built(self.plan, built)

    def build(self, key: str, inputs: Mapping[str, Artifact | None] | None = None) -> Built | Artifact:
        """The stored artifact, if it is current and cannot be bettered."""
        plan = self.plan
        stored = plan.find(key)
        if stored and not plan.is_unfinished(key):
            return stored
        if plan.is_borrowed(key):
            raise plan.missing(key)
        for name in plan.inputs(key):
            plan.require(name)
        log.info("Building %s%s", key, " again, for what fell back to rules" if stored else "")
        draft = plan.home.store.draft(plan.city, key)
        try:
            context = BuildContext(self, key, draft.folder, inputs)
            manifest = self._run(plan.graph[key], context)
        except BaseException:
            draft.discard()
            raise
        if stored and left_to_rules(manifest.facts) >= left_to_rules(stored.facts):
            # Nothing was mended, so what was made from it need not be made again.
            draft.discard()
            return stored
        ref = next_try(stored.ref) if stored else plan.ref(key)
        return Built(
            ref, draft, manifest.model_copy(update={"fingerprint": ref.fingerprint}), context.work_path
        )

    def _run(self, asset: Asset, context: "BuildContext") -> Manifest:
        plan, started = self.plan, time.time()
        with read_once():
            before = plan.source_digests(asset.key)
            output = context.call(asset.function)
            plan.record_reading(before, plan.source_digests(asset.key))
        self._check(asset, output)
        if output.table is not None:
            output.table.to_parquet(context.out / TABLE, index=False)
            output.facts = {"rows": len(output.table), **output.facts}
        read = [*plan.inputs(asset.key), *filter(plan.has, plan.inputs(asset.key, optional=True))]
        return Manifest(
            fingerprint="",
            built_at=time.time(),
            seconds=time.time() - started,
            facts=output.facts | context.tally.counts(),
            previews=output.previews,
            notes=output.notes,
            checks=output.checks,
            personal=dict(asset.personal),
            inputs=[plan.ref(key) for key in read],
        )

    def _check(self, asset: Asset, output: AssetOutput) -> None:
        if asset.columns and output.table is not None:
            output.checks["schema"] = self.check_columns(asset.columns, output.table)
        failed = {name: faults for name, faults in output.checks.items() if name not in asset.warnings}
        if any(failed.values()):
            raise CheckFailed(asset.key, {name: faults for name, faults in failed.items() if faults})


class BuildContext(Context):
    def __init__(
        self, builder: Builder, key: str, out: Path, inputs: Mapping[str, Artifact | None] | None
    ) -> None:
        super().__init__(builder.plan, builder.services, inputs)
        self.builder, self.out = builder, out
        self.work_path = self.city_folder / "work" / key / builder.plan.ref(key).fingerprint

    @cached_property
    def work(self) -> Path:
        self.work_path.mkdir(parents=True, exist_ok=True)
        return self.work_path


def store_built(plan: Plan, built: Built) -> Artifact:
    with built.draft:
        artifact = plan.home.store.publish(built.ref, built.draft, built.manifest)
    shutil.rmtree(built.work, ignore_errors=True)
    plan.look_again()
    return artifact
