"""Executes a command's Dagster runs in its own process."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import dagster as dg

from poi_dagster.cli.disk import one_line_if_disk_fills
from poi_dagster.errors import DISK_IS_FULL, PoiError
from poi_dagster.orchestration import requests
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.history import CITIES, show_city
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.project import Project, current_project
from poi_dagster.resources.failures import COMMAND_TAG
from poi_dagster.store.home import Home
from poi_dagster.store.pruning import disk_budget

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class Runs:
    """One command's."""

    instance: dg.DagsterInstance
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by asset."""

    def execute(self, request: dg.RunRequest, job: str = "build") -> dg.DagsterRun:
        # Standard output is for results, whatever a library prints.
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning), redirect_stdout(sys.stderr):
            result = _job(current_project(), job).execute_in_process(
                run_config={**QUIET, **request.run_config},
                instance=self.instance,
                partition_key=request.partition_key,
                asset_selection=request.asset_selection,
                tags={**request.tags, COMMAND_TAG: job},
                raise_on_error=False,
            )
        failures = requests.failures_of(self.instance, result.dagster_run)
        self.failures |= {key: _cause(key, failure) for key, failure in failures.items()}
        if DISK_IS_FULL in self.failures.values():
            raise PoiError(DISK_IS_FULL)
        if not result.success and not failures:
            raise PoiError("The run was stopped outside its steps; `poi ui` has its log.")
        return result.dagster_run

    def require(self, request: dg.RunRequest, job: str = "build") -> dg.DagsterRun:
        run = self.execute(request, job)
        for cause in self.failures.values():
            raise PoiError(cause)
        return run


@contextmanager
def running(home: Home, city: str) -> Iterator[Runs]:
    disk_budget()  # A mistake in it is found before the training, not after.
    home.create()
    with one_line_if_disk_fills(home.path), open_instance(home) as instance:
        instance.add_dynamic_partitions(str(CITIES.name), [city])
        try:
            yield Runs(instance)
        finally:
            if city in home.cities():
                show_city(instance, home, city)


@cache
def _job(project: Project, name: str) -> dg.JobDefinition:
    """The definitions are of the current project, which POI_METHODS may change between two calls."""
    return build_definitions().resolve_job_def(name)


def _cause(key: str, failure: Any) -> str:
    if requests.is_interruption(failure):
        raise KeyboardInterrupt
    if failure.user_failure_data:
        return str(failure.user_failure_data.description)
    error = failure.error.cause or failure.error
    return f"{key} failed ({error.message.strip().splitlines()[0]}); `poi ui` has the traceback."
