"""Schedules and sensors. Those that can cost money or download data start switched off."""

import json
import os
from collections.abc import Iterator

import dagster as dg

from poi_dagster.assets.results import SUMMARY, results_of
from poi_dagster.common.files import digest
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.history import DATA_VERSION, close_dead_runs, show_current
from poi_dagster.orchestration.jobs import refresh, retrain
from poi_dagster.orchestration.metadata import city_metadata, city_version
from poi_dagster.orchestration.steps import CITIES, CITY, RELEASE, asset_key
from poi_dagster.project import Project, open_home
from poi_dagster.resources.failures import for_the_ui
from poi_dagster.resources.store import SNAPSHOT_TAG
from poi_dagster.settings.city import BUILT_IN_CITIES
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import losses, release_of, scored_methods

OWN_CITIES, FOLLOW_UP_TAG = "own", "poi/after_failure"


def schedules(project: Project) -> list[dg.ScheduleDefinition]:
    return [_retraining(project, data_set) for data_set in (*BUILT_IN_CITIES, OWN_CITIES)]


def sensors(project: Project) -> list[dg.SensorDefinition]:
    return [_watching(project), _refreshing(project), _following_up(project)]


def _plans(
    project: Project, context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext
) -> Iterator[Plan]:
    """One city's fault is logged, and does not stop the others."""
    home = open_home()
    context.instance.add_dynamic_partitions(str(CITIES.name), home.cities())
    for city in home.cities():
        try:
            yield project.plan(home, city)
        except PoiError as error:
            context.log.warning(f"{city}: {for_the_ui(str(error))}")


def _retraining(project: Project, data_set: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"retrain_{data_set}",
        job=retrain,
        cron_schedule=os.environ.get("POI_RETRAIN_CRON", "0 3 * * 0"),
        description=f"Retrains what is stale in each city of the data set '{data_set}', for the methods that it has.",
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        for plan in _plans(project, context):
            if (plan.settings.source.built_in or OWN_CITIES) == data_set:
                keys = plan.needs([*results_of(project.usual_methods(plan)), "events"])
                if plan.stale(keys) or any(map(plan.is_unfinished, keys)) or _awaits_release(plan):
                    selection = list(map(asset_key, [*keys, RELEASE]))
                    yield dg.RunRequest(plan.city, partition_key=plan.city, asset_selection=selection)

    return schedule


def _awaits_release(plan: Plan) -> bool:
    """Whether results that are already stored should be served. A rollback stands until something is rebuilt."""
    releases, release = Releases(plan.home, plan.city), release_of(plan)
    if (served := releases.served_or_latest()) is None:
        return True
    is_latest = served.number == releases.all()[-1].number
    differs = any(
        served.artifacts.get(f"metrics/{m}") != release.artifacts[f"metrics/{m}"] for m in release.methods
    )
    return is_latest and differs and not losses(plan.home, served, release)


def _refreshing(project: Project) -> dg.SensorDefinition:
    @dg.sensor(job=refresh, description="Refreshes a served city when one of its sources has changed.")
    def refresh_changed_cities(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        asked = json.loads(context.cursor or "{}")
        for plan in _plans(project, context):
            releases = Releases(plan.home, plan.city)
            if served := releases.served_or_latest():
                latest, wanted = releases.all()[-1], [plan.ref("checkins"), plan.ref("events")]
                # Sources that the latest release has are not new, even if the user has rolled it back.
                is_new = all(
                    wanted != [known.newest(ref.key) for ref in wanted] for known in (served, latest)
                )
                # A change is asked for once, so a file that cannot be read does not fail on every tick.
                state = digest([wanted, latest.number])
                if is_new and asked.get(plan.city) != state:
                    yield dg.RunRequest(partition_key=plan.city)
                asked[plan.city] = state
        context.update_cursor(json.dumps(asked))

    return refresh_changed_cities


def _watching(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Keeps a partition for each city, shows on the asset `city` what is stale, and closes killed runs.",
    )
    def watch_cities(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        home, shown, events = open_home(), json.loads(context.cursor or "{}"), []
        context.instance.add_dynamic_partitions(str(CITIES.name), home.cities())
        for city in home.cities():
            close_dead_runs(context.instance, home, city)
            try:
                plan = project.plan(home, city)
                metadata, version = city_metadata(project, plan), city_version(plan)
                served = Releases(home, city).served()
            except PoiError as error:
                plan, served, version = None, None, "unreadable"
                metadata = {"stale": "unknown", "problem": for_the_ui(str(error))}
            state = digest([repr(metadata), version, served and served.number])
            if shown.get(city) != state:
                events.append(dg.AssetMaterialization(CITY, None, metadata, city, {DATA_VERSION: version}))
                if plan:
                    show_current(context.instance, plan)
            shown[city] = state
        return dg.SensorResult(asset_events=list(events), cursor=json.dumps(shown))

    return watch_cities


def _following_up(project: Project) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        request_job=retrain,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Dagster skips all that is below a failed method. This builds `fused` and the report without it.",
    )
    def report_after_failure(context: dg.RunFailureSensorContext) -> dg.RunRequest | None:
        run = context.dagster_run
        city, selected = run.tags.get("dagster/partition"), run.asset_selection
        if not city or run.job_name in ("refresh", "ablate") or {SNAPSHOT_TAG, FOLLOW_UP_TAG} & set(run.tags):
            return None
        try:
            plan = project.plan(open_home(), city)
        except PoiError:
            return None
        methods = [
            method
            for method in project.possible_methods(plan)
            if (not selected or asset_key(f"metrics/{method}") in selected)
            and project.follows_others(plan, method)
        ]
        if not scored_methods(plan) or not (stale := plan.stale(results_of(methods))):
            return None
        selection = list(map(asset_key, dict.fromkeys([*stale, *SUMMARY, RELEASE])))
        return dg.RunRequest(partition_key=city, asset_selection=selection, tags={FOLLOW_UP_TAG: run.run_id})

    return report_after_failure
