"""Keeps Dagster's history true to the store.

Dagster knows only what its runs did. It does not see a file or a setting change, nor an earlier version of an asset
become current again, and its own stale marks reach only one asset downstream. `show_city` tells it.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as CheckTarget,
)
from dagster._core.storage.event_log import schema
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

from poi_dagster.common.files import digest
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.metadata import Faults, Shown, artifact_shown, city_shown, release_shown
from poi_dagster.project import current_project
from poi_dagster.resources.failures import for_the_ui
from poi_dagster.resources.store import CITY_TAG
from poi_dagster.store.artifacts import Ref
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases

CITIES = dg.DynamicPartitionsDefinition(name="city")
CITY, RELEASE = "city", "release"
DATA_VERSION = "dagster/data_version"
UNNEEDED = "none"
"""The data version of an asset that its city has no use for."""


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


def check_fields(key: dg.AssetKey, name: str, found: Faults, warnings: Collection[str]) -> dict[str, Any]:
    """Of a check's result, whether a run reports it or not."""
    return {
        "asset_key": key,
        "check_name": name,
        "passed": not found[name],
        "severity": dg.AssetCheckSeverity.WARN if name in warnings else dg.AssetCheckSeverity.ERROR,
        "metadata": {"at_fault": dg.MetadataValue.json(found[name][:100])} if found[name] else {},
    }


def provenance(code_version: str, inputs: Iterable[str]) -> dict[str, str]:
    """With these tags, Dagster shows an event as synced while its asset has this code version and these inputs."""
    tags = {"dagster/code_version": code_version}
    for key in inputs:
        tags |= {f"dagster/input_data_version/{key}": "current", f"dagster/input_event_pointer/{key}": "NULL"}
    return tags


def release_inputs() -> list[str]:
    return [
        "report",
        "latest_texts",
        *(key for key in current_project().graph if key.startswith("ablations/")),
    ]


def show_city(instance: dg.DagsterInstance, home: Home, city: str, seen: str = "") -> str:
    """Writes an event for each asset that the UI shows wrongly, and scans no database that a run has scanned.

    It returns a digest of the city's state, and does nothing if that is `seen`. A source's version is no part of the
    state, so a city that receives check-ins all day costs no event once its assets are marked stale.
    """
    history, release = _History(instance, city), release_shown(home, city)
    try:
        plan = current_project().plan(home, city, scan_after=math.inf)
        about, found = city_shown(plan), {key: plan.find(key) for key in plan.graph}
    except PoiError as error:
        about, found = Shown(digest(str(error)), {"stale": "unknown", "problem": for_the_ui(str(error))}), {}
    runs = instance.get_run_ids(dg.RunsFilter(tags={CITY_TAG: city}), limit=1)
    state = digest([about.version, release.version, runs, [a and a.ref for a in found.values()]])
    if state == seen:
        return state
    history.show(CITY, about)
    served = Releases(home, city).served_or_latest()
    for name, version in plan.versions.items() if found else ():
        status = "present" if version else "absent"
        history.show(f"sources/{name}", Shown(version or UNNEEDED, {"status": status}))
    for key, artifact in found.items():
        asset, inputs = plan.graph[key], plan.graph[key].upstream
        if artifact:
            shown = artifact_shown(artifact.ref, artifact.manifest, city)
            shown.metadata.setdefault("status", "current, from the store")
            if asset.group in ("metrics", "results") and not (served and artifact.ref in served.refs):
                shown.metadata["state"] = "current, but not served; see the asset `release`"
        elif last := history.stale_version(key):
            ref = Ref(city, key, last[1] or last[0])
            manifest = home.store.manifest(ref)
            shown = artifact_shown(ref, manifest, city) if manifest else Shown(last[0], {})
            shown.metadata["state"] = "stale: the city's data, its settings or the code have changed since"
            # Dagster shows an asset as unsynced if it was made from an input that it no longer has.
            inputs.append("earlier data or settings")
        else:
            continue
        history.show(key, shown, provenance(asset.code_version, inputs), asset.warnings)
    if Releases(home, city).all():
        history.show(RELEASE, release, provenance("", release_inputs()), release.checks)
    return state


class _History:
    """One city's events."""

    def __init__(self, instance: dg.DagsterInstance, city: str) -> None:
        self.instance, self.city = instance, city
        failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], tags={CITY_TAG: city})
        self._has_failed_runs = instance.get_runs_count(failed) > 0

    def show(self, key: str, shown: Shown, tags: Mapping[str, str] = {}, warns: Collection[str] = ()) -> None:
        """Makes this the asset's latest materialization, unless it is and no run has failed since."""
        wanted = [shown.version, *map(shown.metadata.get, ("fingerprint", "state"))]
        if self._shown(key) == wanted and not self._has_failed(key):
            return
        asset, tags = asset_key(key), {**tags, DATA_VERSION: shown.version}
        metadata = dict(sorted(shown.metadata.items(), key=lambda item: item[0] not in ("state", "status")))
        report = self.instance.report_runless_asset_event
        report(dg.AssetMaterialization(asset, None, metadata, self.city, tags))
        record, checks = self._latest(key), schema.AssetCheckExecutionsTable
        # Dagster has room for only one result of a check and partition that no run made.
        its_own = (checks.c.asset_key == asset.to_string()) & (checks.c.partition == self.city)
        execute_sql(self.instance, checks.delete().where(its_own, checks.c.run_id == ""))
        target = CheckTarget(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
        for name in shown.checks:
            fields = check_fields(asset, name, shown.checks, warns)
            report(dg.AssetCheckEvaluation(**fields, target_materialization_data=target, partition=self.city))

    def stale_version(self, key: str) -> list[Any] | None:
        """For an asset that is not current, the version that is shown, unless it is red or was never built."""
        shown = self._shown(key)
        return shown if shown and shown[0] not in (None, UNNEEDED) and not self._has_failed(key) else None

    def _shown(self, key: str) -> list[Any] | None:
        """The data version, fingerprint and state of the latest materialization."""
        if not (event := (last := self._latest(key)) and last.asset_materialization):
            return None
        facts = (event.metadata.get(name) for name in ("fingerprint", "state"))
        return [event.tags.get(DATA_VERSION), *(fact and fact.value for fact in facts)]

    def _latest(self, key: str) -> Any:
        found = self.instance.fetch_materializations(dg.AssetRecordsFilter(asset_key(key), [self.city]), 1)
        return next(iter(found.records), None)

    def _has_failed(self, key: str) -> bool:
        found = self._has_failed_runs and self.instance.get_status_by_partition(
            asset_key(key), [self.city], CITIES
        )
        return bool(found and (status := found[self.city]) and status.value == "FAILED")


def execute_sql(instance: dg.DagsterInstance, *statements: Any) -> None:
    if isinstance(storage := instance.event_log_storage, SqlEventLogStorage):
        with storage.index_connection() as connection:
            for statement in statements:
                connection.execute(statement)
