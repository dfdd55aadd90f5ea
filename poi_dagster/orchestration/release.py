"""The asset `release`. Nothing else changes what a city serves."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from poi_dagster.assets.sources import SERVED
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.history import CITIES, RELEASE, asset_key, provenance, release_inputs
from poi_dagster.orchestration.metadata import release_shown
from poi_dagster.orchestration.steps import check_results, check_specs, last_found
from poi_dagster.project import open_home
from poi_dagster.resources.failures import reported
from poi_dagster.resources.store import STORE, CityStore
from poi_dagster.services import default_services
from poi_dagster.serving.gate import reasons_to_hold
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.plan import Plan
from poi_dagster.store.pruning import keep_within_budget, remove_refresh
from poi_dagster.store.releases import REFRESHED, Releases
from poi_dagster.store.resuming import record_end

CONFIG = {
    "hold": dg.Field(bool, False, description="Record the results, and serve nothing."),
    "may_drop": dg.Field(bool, False, description="They may lack served methods, but for the default one."),
    "number": dg.Field(
        dg.Noneable(int),
        None,
        description="For the job `promote`: which release. By default the newest held one.",
    ),
}


def release_asset() -> dg.AssetsDefinition:
    out = dg.AssetOut(key=RELEASE, group_name="serving", dagster_type=dg.Nothing, is_required=False)

    @dg.multi_asset(
        outs={"result": out},
        can_subset=True,
        deps=list(map(asset_key, release_inputs())),
        partitions_def=CITIES,
        config_schema=CONFIG,
        check_specs=check_specs(RELEASE, ["nothing_held"]),
        required_resource_keys={STORE, *default_services()},
    )
    def release(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """What the city serves, with its scores. New results go into service unless a comparison holds them back."""
        if not context.selected_asset_keys:
            found = last_found(context, lambda home, city: release_shown(home, city).checks)
            yield from check_results(context, found, warnings=found)
            return
        store: CityStore = getattr(context.resources, STORE)
        city, job = context.partition_key, context.run.job_name
        config = context.op_execution_context.op_config
        with reported(context.run, context.log):
            if job == "promote":
                with (releases := Releases(open_home(), city)).lock():
                    releases.promote(releases.to_promote(config["number"]))
            elif job == "refresh" and store.plan(city).can_train:
                serve_refresh(store.plan(city))
            else:
                services = {name: getattr(context.resources, name) for name in default_services()}
                cause = "schedule" if "dagster/schedule_name" in context.run.tags else "run"
                offer(store.plan(city), cause, config["hold"], config["may_drop"], services)
                if job != "refresh":
                    keep_within_budget(store.plan(city).graph, open_home(), city)
            shown = release_shown(open_home(), city)
        tags = provenance("", release_inputs())
        yield dg.Output(None, "result", shown.metadata, dg.DataVersion(shown.version), tags=tags)
        yield from check_results(context, shown.checks, warnings=shown.checks)

    return release


def offer(plan: Plan, cause: str, hold: bool, may_drop: bool, services: Mapping[str, Any]) -> None:
    """Records the plan's results as a release, and serves it unless there is a reason not to."""
    home, city = plan.home, plan.city
    releases, release = Releases(home, city), plan.release(cause)
    if not release.methods and plan.can_train:
        raise PoiError(f"{city} has no current results; build them with: poi run {city}")
    release.held = ["were built to be held"] * hold
    if (served := releases.served_or_latest()) and served.artifacts != release.artifacts:
        old, new = (ServedCity(home, city, one, services) for one in (served, release))
        release.held += reasons_to_hold(old, new, may_drop)
    if city not in home.registered():
        home.save_choices(city, plan.choices)
    with releases.lock():
        served = releases.served_or_latest()
        if served and all(served.refreshed.get(key) == release.artifacts.get(key) for key in REFRESHED[:2]):
            release.refreshed = served.refreshed
        # A trial that changes nothing must not change the settings that are served either.
        unchanged = served if hold and served and served.artifacts == release.artifacts else None
        release = unchanged or releases.publish(release)
    record_end(plan)
    if release.held:
        log.warning(
            "These results are held back as release %d, since they %s. %s`poi promote %s` serves them.",
            release.number,
            "; they ".join(release.held),
            f"Release {served.number} stays in service. " if served else "",
            city,
        )
    elif served and (lost := [method for method in served.methods if method not in release.methods]):
        log.warning("%s no longer serves %s; `poi rollback %s` undoes that.", city, ", ".join(lost), city)
    else:
        log.info("%s serves release %d.", city, release.number)


def serve_refresh(plan: Plan) -> None:
    """Serves the plan's check-ins, events and texts with the served models. Of refreshes in a row, two are kept."""
    releases = Releases(plan.home, plan.city)
    with releases.lock():
        served = releases.require()
        if not all(map(plan.has, REFRESHED)) or plan.version_now(SERVED) != plan.versions[SERVED.name]:
            raise PoiError(f"{plan.city} got a new release during the refresh; refresh it again.")
        refresh = served.model_copy(update={"cause": "refresh", "created_at": time.time()})
        refresh.refresh_of = served.refresh_of or served.number
        refresh.refreshed = {key: plan.ref(key) for key in plan.needs(REFRESHED)}
        if releases.publish(refresh).number != served.number:
            for older in releases.all():
                if older.number == served.previous and older.cause == served.cause == "refresh":
                    remove_refresh(plan, older)
