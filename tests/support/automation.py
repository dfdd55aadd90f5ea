"""Runs as the UI launches them, and the sensors and schedules as the daemon ticks them, in this process."""

import warnings
from contextlib import contextmanager
from functools import cache

import dagster as dg

from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.orchestration.steps import asset_key
from poi_dagster.project import open_home

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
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


def shown(key, city):
    """The metadata that the UI shows for the asset's partition."""
    with open_instance(open_home()) as instance:
        records = instance.fetch_materializations(
            dg.AssetRecordsFilter(asset_key(key), asset_partitions=[city]), 1
        )
    return {name: value.value for name, value in records.records[0].asset_materialization.metadata.items()}


@contextmanager
def _ticking():
    with (
        open_instance(open_home()) as instance,
        warnings.catch_warnings(action="ignore"),
        dg.partition_loading_context(dynamic_partitions_store=instance),
    ):
        yield instance


class Daemon:
    """Every sensor is switched on."""

    def __init__(self):
        self.cursors, self.seen = {}, set()

    def tick(self):
        """Returns the results of the runs that the sensors asked for."""
        asked, repository = [], definitions().get_repository_def()
        with _ticking() as instance:
            for name in ("watch_cities", "refresh_changed_cities"):
                context = dg.build_sensor_context(instance, self.cursors.get(name), repository_def=repository)
                tick = repository.get_sensor_def(name).evaluate_tick(context)
                self.cursors[name] = tick.cursor
                asked += [("refresh", request) for request in tick.run_requests]
                for event in tick.asset_events:
                    instance.report_runless_asset_event(event)
            for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])):
                if run.run_id not in self.seen:
                    self.seen.add(run.run_id)
                    (event,) = instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)[:1]
                    context = dg.build_run_status_sensor_context("s", event.dagster_event, instance, run)
                    if request := repository.get_sensor_def("report_after_failure")(
                        context.for_run_failure()
                    ):
                        asked.append(("retrain", request))
        return [launch(job, r.partition_key, r.asset_selection, tags=r.tags) for job, r in asked]

    def tick_schedule(self):
        repository = definitions().get_repository_def()
        with _ticking() as instance:
            context = dg.build_schedule_context(instance, repository_def=repository)
            asked = repository.get_schedule_def("retrain_own").evaluate_tick(context).run_requests
        return [launch("retrain", r.partition_key, r.asset_selection, tags=r.tags) for r in asked]
