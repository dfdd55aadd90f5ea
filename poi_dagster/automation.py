"""Jobs, schedules and sensors. Those that can cost money or download data start switched off."""

import json
import os
from collections.abc import Iterator
from typing import Any

import dagster as dg
import yaml

from poi_dagster.assets.city import standing
from poi_dagster.assets.wiring import CITIES, CITY_ASSET, asset_key, plain_failures
from poi_dagster.errors import PoiError
from poi_dagster.planning.home import Home
from poi_dagster.planning.plan import REFRESHED, Plan, results_of
from poi_dagster.planning.registration import changed_choices
from poi_dagster.resources.storage import StorageResource
from poi_dagster.settings.city import BUILT_IN_CITIES, merged
from poi_dagster.storage import digest

OWN_CITIES = "own"
_ABLATIONS = dg.AssetSelection.key_prefixes("ablations")
retrain = dg.define_asset_job(
    "retrain",
    dg.AssetSelection.all() - _ABLATIONS - dg.AssetSelection.assets("latest_texts"),
    description="Builds a city from its source to its report. What is current is skipped.",
)
refresh = dg.define_asset_job(
    "refresh",
    dg.AssetSelection.assets(*REFRESHED),
    description="Takes in new check-ins and events and writes the missing texts. Split, ids and weights stay.",
)
ablate = dg.define_asset_job("ablate", _ABLATIONS, description="Runs a paper's ablation table.")


class CityChanges(dg.Config):
    city: str = "mycity"
    checkins: str | None = None
    places: str | None = None
    events: str | None = None
    like: str | None = None
    settings: dict[str, Any] = {}


@dg.op
def save_city(context: dg.OpExecutionContext, config: CityChanges, storage: StorageResource) -> None:
    files = {
        name: path for name in ("checkins", "places", "events") if (path := getattr(config, name)) is not None
    }
    with plain_failures():
        home = storage.home()
        choices = changed_choices(home, config.city, merged(config.settings, {"source": files}), config.like)
        home.save_choices(config.city, choices)
    context.instance.add_dynamic_partitions(str(CITIES.name), [config.city])
    context.log.info(f"{config.city} now has:\n{yaml.safe_dump(choices)}")


@dg.job(
    description="Registers a city, or changes its settings. `settings` is laid out like a --config file.",
    config={"ops": {"save_city": {"config": {"city": "mycity", "settings": {}}}}},
)
def configure_city() -> None:
    save_city()


def _live_plans(
    home: Home, context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext
) -> Iterator[Plan]:
    """One city's fault is logged, and does not stop the others."""
    for city in home.cities():
        try:
            yield Plan.live(home, city)
        except PoiError as error:
            context.log.warning(f"{city}: {error}")


def _backfill(data_set: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"retrain_{data_set}",
        job=retrain,
        cron_schedule=os.environ.get("POI_RETRAIN_CRON", "0 3 * * 0"),
        description=f"Retrains what is stale in each city of the data set '{data_set}', for the methods that it has.",
    )
    def backfill(context: dg.ScheduleEvaluationContext, storage: StorageResource) -> Iterator[dg.RunRequest]:
        home = storage.home()
        context.instance.add_dynamic_partitions(str(CITIES.name), home.cities())
        for plan in _live_plans(home, context):
            if (plan.settings.source.built_in or OWN_CITIES) == data_set:
                built = [m for m in plan.possible_methods if home.store.versions(plan.city, f"metrics/{m}")]
                if stale := plan.stale(results_of(built or plan.possible_methods)):
                    yield dg.RunRequest(
                        plan.city, partition_key=plan.city, asset_selection=list(map(asset_key, stale))
                    )

    return backfill


@dg.sensor(job=refresh, description="Refreshes a served city when one of its files has changed.")
def refresh_changed_cities(
    context: dg.SensorEvaluationContext, storage: StorageResource
) -> Iterator[dg.RunRequest]:
    home, asked = storage.home(), json.loads(context.cursor or "{}")
    for plan in _live_plans(home, context):
        if plan.is_served:
            served = Plan.served(home, plan.city)
            have = [served.refreshed.get(key, served.fingerprint(key)) for key in ("checkins", "events")]
            wanted = [plan.fingerprint(key) for key in ("checkins", "events")]
            # A change is asked for once, so a file that cannot be read does not fail on every tick.
            if wanted != have and asked.get(plan.city) != [have, wanted]:
                yield dg.RunRequest(partition_key=plan.city)
            asked[plan.city] = [have, wanted]
    context.update_cursor(json.dumps(asked))


@dg.sensor(
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Keeps a partition for each city, and shows on the asset `city` what is stale. It builds nothing.",
)
def watch_cities(context: dg.SensorEvaluationContext, storage: StorageResource) -> dg.SensorResult:
    home, shown, events = storage.home(), json.loads(context.cursor or "{}"), []
    context.instance.add_dynamic_partitions(str(CITIES.name), home.cities())
    for plan in _live_plans(home, context):
        metadata = standing(plan)
        state = digest([metadata["assets"].value, metadata["settings"].value, plan.sources])
        if shown.get(plan.city) != state:
            version = {"dagster/data_version": plan.fingerprint("checkins")}
            events.append(
                dg.AssetMaterialization(CITY_ASSET, partition=plan.city, metadata=metadata, tags=version)
            )
        shown[plan.city] = state
    return dg.SensorResult(asset_events=list(events), cursor=json.dumps(shown))


@dg.run_failure_sensor(
    request_job=retrain,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Dagster skips all that is below a failed method. This builds the leaderboard and report without it.",
)
def report_after_failure(
    context: dg.RunFailureSensorContext, storage: StorageResource
) -> dg.RunRequest | None:
    run, summary = context.dagster_run, results_of([])
    city = run.tags.get("dagster/partition")
    if not city or "poi/command" in run.tags or "poi/after_failure" in run.tags:
        return None
    try:
        plan = Plan.live(storage.home(), city)
    except PoiError:
        return None
    if not plan.scored_methods or not (stale := plan.stale(summary)) or not set(stale) <= set(summary):
        return None
    return dg.RunRequest(
        partition_key=city,
        asset_selection=list(map(asset_key, stale)),
        tags={"poi/after_failure": run.run_id},
    )


JOBS: list[Any] = [retrain, refresh, ablate, configure_city]
SCHEDULES = [_backfill(data_set) for data_set in (*BUILT_IN_CITIES, OWN_CITIES)]
SENSORS = [watch_cities, refresh_changed_cities, report_after_failure]
