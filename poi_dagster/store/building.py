"""Builds one asset of one city: calls its function on a draft, and checks the result. Dagster says when."""

import copy
import gc
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from poi_dagster.common.files import digest, file_digest
from poi_dagster.common.progress import left_to_rules, log
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import merged
from poi_dagster.store.artifacts import TABLE, Artifact, Manifest, Ref, Store
from poi_dagster.store.context import Context
from poi_dagster.store.declarations import AssetOutput
from poi_dagster.store.home import held
from poi_dagster.store.needs import DataSource
from poi_dagster.store.plan import Plan, next_attempt

LONG_SECONDS = 60
ColumnFaults = Callable[[Mapping[str, str], pd.DataFrame], list[str]]


class CheckFailed(PoiError):
    def __init__(self, key: str, failed: dict[str, list[str]]) -> None:
        found = "; ".join(f"{name}: {', '.join(faults[:5])}" for name, faults in failed.items())
        super().__init__(f"{key} failed its checks ({found}), so it was not stored.")
        self.failed = failed


@dataclass(frozen=True)
class Built:
    """An asset that is finished and checked, and not yet stored."""

    ref: Ref
    draft: Path
    manifest: Manifest
    work: Path
    stack: ExitStack
    """Closing it removes the draft, and frees the asset's lock."""

    def store(self, plan: Plan) -> None:
        with self.stack:
            plan.home.store.publish(self.ref, self.draft, self.manifest)
        shutil.rmtree(self.work, ignore_errors=True)
        plan.look_again()


def build(plan: Plan, key: str, services: Mapping[str, Any], column_faults: ColumnFaults) -> Built | Artifact:
    """The stored artifact, if it is current and cannot be bettered. `services` are by resource key."""
    if (stored := plan.find(key)) and not plan.is_unfinished(key):
        return stored
    if plan.is_trained_elsewhere(key):
        raise plan.missing(key)
    with ExitStack() as stack:
        # Two runs of a city may come to the same asset. The second then finds it current.
        lock = plan.home.store.path(plan.ref(key)).with_name(".build.lock")
        stack.enter_context(held(lock, f"{key}, which another run is building"))
        plan.look_again()
        asset, stored, started = plan.graph[key], plan.find(key), time.time()
        if stored and not plan.is_unfinished(key):
            return stored
        read = [plan.require(name).ref for name in plan.inputs(key)]
        read += [plan.ref(name) for name in plan.inputs(key, optional=True) if plan.has(name)]
        log.info("Building %s%s", key, " again, for what the chat model failed to write" if stored else "")
        draft = stack.enter_context(plan.home.store.draft(plan.city, key))
        context = Context(plan, services, out=draft, work=(work := plan.work_folder(key)))
        if asset.has_checkpoints:
            work.mkdir(parents=True, exist_ok=True)
        with _noting_versions(plan, key):
            output = context.call(asset.function)
        if output.table is not None:
            output.checks |= {"schema": column_faults(asset.columns, output.table)} if asset.columns else {}
            output.table.to_parquet(draft / TABLE, index=False)
            output.facts = {"rows": len(output.table), **output.facts}
        if failed := {name: f for name, f in output.checks.items() if f and name not in asset.warnings}:
            raise CheckFailed(key, failed)
        if time.time() - started > LONG_SECONDS:
            gc.collect()  # Large tables and models may be left in reference cycles.
        facts = output.facts | context.tally.counts()
        if stored and left_to_rules(facts) >= left_to_rules(stored.facts):
            return stored
        ref = next_attempt(stored.ref) if stored else plan.ref(key)
        manifest = Manifest(
            fingerprint=ref.fingerprint,
            content=_content(draft, output),
            seconds=time.time() - started,
            facts=facts,
            previews=output.previews,
            notes=output.notes,
            checks=output.checks,
            personal=dict(asset.personal),
            inputs=read,
        )
        return Built(ref, draft, manifest, work, stack.pop_all())


@contextmanager
def trial_reading(plan: Plan, keys: Sequence[str]) -> Iterator[Plan]:
    """A plan that has these data assets, for a look at what the sources hold. Nothing of it is kept."""
    with tempfile.TemporaryDirectory() as folder:
        if plan.stale(keys):
            # No position is sent to a geocoder for the sake of a look.
            plan = plan.under(merged(plan.choices, {"geocoding": {"nominatim_url": None}}))
            plan.home = copy.copy(plan.home)
            plan.home.store = Store(Path(folder))
            for key in plan.needs(keys):
                if plan.can_train and isinstance(built := build(plan, key, {}, lambda *_: []), Built):
                    built.store(plan)
        yield plan


@contextmanager
def _noting_versions(plan: Plan, key: str) -> Iterator[None]:
    """Makes the plan say what was really read. A source that changed meanwhile gets a version of its own."""
    sources = [need for need in plan.needs_of(key) if isinstance(need, DataSource)]
    with read_once():
        before = [plan.version_now(source) for source in sources]
        yield
        for source, version in zip(sources, before, strict=True):
            plan.versions[source.name] = version if plan.version_now(source) == version else uuid.uuid4().hex
    if sources:
        plan.look_again()
        if not all(map(plan.has, plan.inputs(key))):
            raise PoiError(f"A source of {plan.city} changed during the run; run it again.")


def _content(folder: Path, output: AssetOutput) -> str:
    files = {f.relative_to(folder).as_posix(): file_digest(f) for f in folder.rglob("*") if f.is_file()}
    return digest([files, repr(output.facts), output.notes])
