"""Runs as the UI launches them, and the sensors and schedules as the daemon ticks them, in this process."""

import warnings
from contextlib import contextmanager
from functools import cache

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.history import CITIES, asset_key
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.project import open_home

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
AFTER = {
    dg.DagsterRunStatus.SUCCESS: ("continue_builds", dg.DagsterEventType.RUN_SUCCESS),
    dg.DagsterRunStatus.FAILURE: ("report_after_failure", dg.DagsterEventType.RUN_FAILURE),
}
definitions = cache(build_definitions)


def launch(job, city=None, keys=None, config=None, tags=None, defs=None):
    with open_instance(open_home()) as instance, warnings.catch_warnings(action="ignore"):
        return (
            (defs or definitions())
            .resolve_job_def(job)
            .execute_in_process(
                run_config=QUIET | (config or {}),
                instance=instance,
                partition_key=city,
                asset_selection=keys and [asset_key(key) if isinstance(key, str) else key for key in keys],
                tags=tags,
                raise_on_error=False,
            )
        )


def failures(result):
    return {
        event.step_key.replace("__", "/"): (
            data.user_failure_data.description if data.user_failure_data else str(data.error)
        )
        for event in result.get_step_failure_events()
        if (data := event.step_failure_data)
    }


def events(key, city):
    """The materializations of the asset's partition, the latest first."""
    with open_instance(open_home()) as instance:
        return instance.fetch_materializations(dg.AssetRecordsFilter(asset_key(key), [city]), 100).records


def shown(key, city):
    """The metadata that the UI shows for the asset's partition."""
    return {name: value.value for name, value in events(key, city)[0].asset_materialization.metadata.items()}


def troubled(city):
    """The assets that the UI shows as failed or unsynced, by Dagster's own reckoning."""
    graph = definitions().resolve_asset_graph()
    with _ticking() as instance:
        staleness = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
        return {
            key.to_user_string(): status
            for key in graph.materializable_asset_keys
            for status in (
                staleness.get_status(key, city).value,
                getattr(
                    (instance.get_status_by_partition(key, [city], CITIES) or {}).get(city), "value", None
                ),
            )
            if status in ("STALE", "FAILED")
        }


@contextmanager
def _ticking():
    with (
        open_instance(open_home()) as instance,
        warnings.catch_warnings(action="ignore"),
        dg.partition_loading_context(dynamic_partitions_store=instance),
    ):
        yield instance


def _launched(job, request):
    return launch(job, request.partition_key, request.asset_selection, request.run_config, request.tags)


class Daemon:
    """Every sensor is switched on."""

    def __init__(self):
        self.cursors, self.seen = {}, set()

    def asks(self, name):
        """One tick of a plain sensor, and the runs that it asks for."""
        repository = definitions().get_repository_def()
        with _ticking() as instance:
            context = dg.build_sensor_context(instance, self.cursors.get(name), repository_def=repository)
            tick = repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = tick.cursor
        return tick.run_requests

    def follow_up(self):
        """Runs all that the finished runs lead to, and returns the results."""
        asked, repository = [], definitions().get_repository_def()
        with _ticking() as instance:
            for run in instance.get_runs(dg.RunsFilter(statuses=list(AFTER)), ascending=True):
                if run.run_id not in self.seen:
                    self.seen.add(run.run_id)
                    name, kind = AFTER[run.status]
                    event = instance.all_logs(run.run_id, kind)[0].dagster_event
                    context = dg.build_run_status_sensor_context(name, event, instance, run)
                    found = repository.get_sensor_def(name)(
                        context if run.is_success else context.for_run_failure()
                    )
                    asked += [found] if isinstance(found, dg.RunRequest) else list(found or ())
        results = [_launched("build", request) for request in asked]
        return results + (self.follow_up() if results else [])

    def tick(self):
        """Returns the results of the runs that the sensors asked for."""
        results = self.follow_up() + [_launched("refresh", r) for r in self.asks("refresh_changed_cities")]
        self.asks("watch_cities")
        return results

    def tick_schedule(self):
        repository = definitions().get_repository_def()
        with _ticking() as instance:
            context = dg.build_schedule_context(instance, repository_def=repository)
            asked = repository.get_schedule_def("retrain_own").evaluate_tick(context).run_requests
        return [_launched("build", request) for request in asked]
