"""Runs as the UI launches them, and the sensors and schedules as the daemon ticks them, in this process."""

import warnings
from contextlib import contextmanager, nullcontext
from functools import cache

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from poi_dagster.assets import CITIES
from poi_dagster.assets.options import key_of
from poi_dagster.cli.running import command_graph
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.resources.failures import QUIET
from poi_dagster.store.opening import open_home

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
                asset_selection=keys and [key_of(key) if isinstance(key, str) else key for key in keys],
                tags=tags,
                raise_on_error=False,
            )
        )


def failures(result):
    return {
        event.step_key.partition(".")[0].replace("__", "/"): (
            data.user_failure_data.description if data.user_failure_data else str(data.error)
        )
        for event in result.get_step_failure_events()
        if (data := event.step_failure_data)
    }


def events(key, city):
    """The materializations of the asset's partition, the latest first."""
    with open_instance(open_home()) as instance:
        return instance.fetch_materializations(dg.AssetRecordsFilter(key_of(key), [city]), 100).records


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
    # A tick's context enters the instance itself, which must not happen twice.
    with (
        nullcontext(open_instance(open_home())) as instance,
        warnings.catch_warnings(action="ignore"),
        dg.partition_loading_context(dynamic_partitions_store=instance),
    ):
        yield instance
    instance.dispose()


def _launched(job, request, defs):
    if request.asset_check_keys == []:
        defs = dg.Definitions(assets=defs.assets, resources=defs.resources, jobs=defs.jobs)
    return launch(job, request.partition_key, request.asset_selection, request.run_config, request.tags, defs)


class Daemon:
    """Every sensor is switched on."""

    def __init__(self, defs=None, prefix=""):
        self.cursors, self.seen, self.defs, self.prefix = {}, set(), defs or definitions(), prefix
        self.repository = self.defs.get_repository_def()

    def asks(self, name):
        """One tick of a plain sensor, and the runs that it asks for."""
        with _ticking() as instance:
            context = dg.build_sensor_context(
                instance, self.cursors.get(name), repository_def=self.repository
            )
            tick = self.repository.get_sensor_def(name).evaluate_tick(context)
            for event in tick.asset_events:
                instance.report_runless_asset_event(event)
        self.cursors[name] = tick.cursor
        return tick.run_requests

    def after_failures(self, name):
        """Ticks a run failure sensor for each failed run that it has not seen. Returns the runs that it asks for."""
        asked = []
        with _ticking() as instance:
            for run in instance.get_runs(
                dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]), ascending=True
            ):
                if (name, run.run_id) not in self.seen:
                    self.seen.add((name, run.run_id))
                    event = instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)[0].dagster_event
                    context = dg.build_run_status_sensor_context(name, event, instance, run)
                    asked += filter(None, [self.repository.get_sensor_def(name)(context.for_run_failure())])
        return asked

    def follow_up(self):
        """Runs all that the failed runs lead to, and returns the results."""
        asked = self.after_failures("report_after_failure")
        results = [_launched(f"{self.prefix}retrain", request, self.defs) for request in asked]
        return results + (self.follow_up() if results else [])

    def tick(self):
        """Returns the results of the runs that the sensors asked for."""
        results = self.follow_up()
        results += [
            _launched(f"{self.prefix}refresh", r, self.defs) for r in self.asks("refresh_changed_cities")
        ]
        self.asks("watch_cities")
        return results

    def schedule_asks(self, name="own", job="retrain"):
        with (
            _ticking() as instance,
            dg.build_schedule_context(instance, repository_def=self.repository) as context,
        ):
            return self.repository.get_schedule_def(f"{job}_{name}").evaluate_tick(context).run_requests

    def tick_schedule(self, name="own", job="retrain"):
        return [
            _launched(f"{self.prefix}{job}", request, self.defs) for request in self.schedule_asks(name, job)
        ]


def assets_of(*methods):
    """What a run of these methods covers, from the sources to the release."""
    return command_graph().for_methods(methods)
