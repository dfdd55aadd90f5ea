"""Which run comes next. A command executes these requests in its own process, and a sensor hands them to the daemon."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import dagster as dg

from poi_dagster.assets.ablations import variant_plan
from poi_dagster.evaluation.variants import Variant
from poi_dagster.orchestration.history import RELEASE, asset_key
from poi_dagster.project import Project, open_home
from poi_dagster.resources.store import STORE, VARIANT_TAG, VERSIONS_TAG, selected_keys
from poi_dagster.store.plan import Plan

ABLATION_TAG, FOLLOW_UP_TAG = "poi/ablation", "poi/after_failure"


def request(
    plan: Plan, keys: Iterable[str], tags: dict[str, str] | None = None, pinned: bool = True, **release: Any
) -> dg.RunRequest:
    """A run of these assets. If it is `pinned`, it keeps to the plan's choices and versions of the sources.

    `release` is the config of that asset.
    """
    store = {STORE: {"config": {"choices": plan.choices, "versions": plan.versions}}}
    return dg.RunRequest(
        partition_key=plan.city,
        asset_selection=list(map(asset_key, keys)),
        run_config=({"resources": store} if pinned else {})
        | ({"ops": {RELEASE: {"config": release}}} if release else {}),
        tags=tags,
    )


def plan_of(project: Project, run: dg.DagsterRun) -> Plan | None:
    """The one that the run ended with, if it came to have one."""
    if VERSIONS_TAG not in run.tags:
        return None
    config: Any = run.run_config
    choices = config.get("resources", {}).get(STORE, {}).get("config", {}).get("choices")
    return project.plan(
        open_home(), run.tags["dagster/partition"], choices, json.loads(run.tags[VERSIONS_TAG])
    )


def failures_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dict[str, Any]:
    """By asset, Dagster's account of its failure."""
    events = (
        entry.get_dagster_event() for entry in instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
    )
    return {str(event.step_key).replace("__", "/"): event.step_failure_data for event in events}


def is_interruption(failure: Any) -> bool:
    return bool(failure.error_source.value == "INTERRUPT")


def after_failure(project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun) -> dg.RunRequest | None:
    """Dagster skips all that is below a failed method. This builds `fused`, the report and the release without it."""
    failed, selection = failures_of(instance, run), run.asset_selection
    if run.job_name == "refresh" or (selection and asset_key(RELEASE) not in selection):
        return None
    if not failed or RELEASE in failed or any(map(is_interruption, failed.values())):
        return None
    if (plan := plan_of(project, run)) is None:
        return None
    keys = without(plan, project.needed(plan, selected_keys(project, run)), [*failed, "latest_texts"])
    if not plan.release().methods and not any(key.startswith("metrics/") for key in keys):
        return None
    config: Any = run.run_config
    hold = config.get("ops", {}).get(RELEASE, {}).get("config", {}).get("hold", False)
    return request(plan, [*plan.stale(keys), RELEASE], {FOLLOW_UP_TAG: run.run_id}, hold=hold)


def without(plan: Plan, keys: Iterable[str], failed: Collection[str]) -> list[str]:
    """Those that can be built although the `failed` ones cannot, less any that would serve only a lost result."""
    possible = {key: not set(failed).intersection(plan.needs([key])) for key in keys}
    results = [key for key in possible if plan.graph[key].group in ("metrics", "results")]
    kept = plan.needs(key for key in results if possible[key])
    lost = plan.needs(key for key in results if not possible[key])
    return [key for key in possible if possible[key] and (key in kept or key not in lost)]


def for_ablation(plan: Plan, method: str, variants: Sequence[Variant]) -> dg.RunRequest | None:
    """The first run that the table lacks: the full method's, then each variant's."""
    key = f"metrics/{method}"
    for name, one in {
        "full": plan,
        **{v.name: variant_plan(plan, v) for v in variants if not v.why_not},
    }.items():
        if not one.has(key):
            tags = {ABLATION_TAG: method} | ({} if one is plan else {VARIANT_TAG: name})
            return request(one, one.needs([key, "events"]), tags)
    return None


def for_ablation_table(project: Project, plan: Plan, method: str) -> dg.RunRequest:
    return request(plan, [*project.assets_for(plan, [method]), f"ablations/{method}", RELEASE])
