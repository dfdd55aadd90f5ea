"""Which run comes next. A command executes these requests in its own process, and a sensor hands them to the daemon."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import dagster as dg

from poi_dagster.assets.ablations import variant_plan
from poi_dagster.evaluation.variants import Variant
from poi_dagster.orchestration.history import RELEASE, asset_key
from poi_dagster.project import current_project, open_home
from poi_dagster.resources.store import CITY_TAG, STORE, VARIANT_TAG, VERSIONS_TAG, selected_keys
from poi_dagster.store.plan import Plan

ABLATION_TAG, FOLLOW_UP_TAG = "poi/ablation", "poi/after_failure"


def request(
    plan: Plan, keys: Iterable[str], tags: dict[str, str] | None = None, pinned: bool = True, **release: Any
) -> dg.RunRequest:
    """A run of these assets. If it is `pinned`, it keeps to the plan's choices and versions of the sources.

    `release` is the config of that asset.
    """
    store = {STORE: {"config": {"choices": plan.choices, "versions": plan.versions}}} if pinned else {}
    config = {"resources": store, "ops": {RELEASE: {"config": release}} if release else {}}
    selection = list(map(asset_key, keys))
    return dg.RunRequest(partition_key=plan.city, asset_selection=selection, run_config=config, tags=tags)


def config_in(run: dg.DagsterRun, kind: str, name: str) -> dict[str, Any]:
    """Of one of the run's `ops` or `resources`."""
    config: Any = run.run_config
    return dict(config.get(kind, {}).get(name, {}).get("config", {}))


def plan_of(run: dg.DagsterRun) -> Plan:
    """The one that the run ended with. Only a run that has `VERSIONS_TAG` came to have one."""
    choices, versions = config_in(run, "resources", STORE).get("choices"), json.loads(run.tags[VERSIONS_TAG])
    return current_project().plan(open_home(), run.tags[CITY_TAG], choices, versions=versions)


def failures_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dict[str, Any]:
    """By asset, Dagster's account of its failure."""
    entries = instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
    events = (entry.get_dagster_event() for entry in entries)
    return {str(event.step_key).replace("__", "/"): event.step_failure_data for event in events}


def is_interruption(failure: Any) -> bool:
    return bool(failure.error_source.value == "INTERRUPT")


def after_failure(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dg.RunRequest | None:
    """Dagster skips all that is below a failed method. This builds `fused`, the report and the release without it."""
    failed, selection = failures_of(instance, run), run.asset_selection
    if run.job_name == "refresh" or (selection and asset_key(RELEASE) not in selection):
        return None
    is_interrupted = any(map(is_interruption, failed.values()))
    if not failed or RELEASE in failed or is_interrupted or VERSIONS_TAG not in run.tags:
        return None
    plan = plan_of(run)
    keys = without(plan, current_project().needed(plan, selected_keys(run)), [*failed, "latest_texts"])
    if keys is None:
        return None
    hold = config_in(run, "ops", RELEASE).get("hold", False)
    return request(plan, [*plan.stale(keys), RELEASE], {FOLLOW_UP_TAG: run.run_id}, hold=hold)


def without(plan: Plan, keys: Iterable[str], failed: Collection[str]) -> list[str] | None:
    """Those that can be built although the `failed` ones cannot, less any that would serve only a lost result.

    None if the failures leave no method to release.
    """
    possible = {key: not set(failed).intersection(plan.needs([key])) for key in keys}
    results = [key for key in possible if plan.graph[key].group in ("metrics", "results")]
    kept = plan.needs(key for key in results if possible[key])
    lost = plan.needs(key for key in results if not possible[key])
    left = [key for key in possible if possible[key] and (key in kept or key not in lost)]
    has_method = plan.release().methods or any(key.startswith("metrics/") for key in left)
    return left if has_method or not failed else None


def for_ablation(plan: Plan, method: str, variants: Sequence[Variant]) -> dg.RunRequest | None:
    """The first run that the table lacks: the full method's, then each variant's."""
    key = f"metrics/{method}"
    plans = {"full": plan, **{v.name: variant_plan(plan, v) for v in variants if not v.why_not}}
    for name, one in plans.items():
        if not one.has(key):
            tags = {ABLATION_TAG: method} | ({} if one is plan else {VARIANT_TAG: name})
            return request(one, one.needs([key, "events"]), tags)
    return None


def for_ablation_table(plan: Plan, method: str) -> dg.RunRequest:
    return request(plan, [*current_project().assets_for(plan, [method]), f"ablations/{method}", RELEASE])
