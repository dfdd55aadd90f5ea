"""Executes a command's Dagster runs in its own process."""

import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import dagster as dg

from poi_dagster.errors import DISK_IS_FULL, PoiError
from poi_dagster.orchestration import requests
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.history import CITIES, show_city
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.project import Project, current_project
from poi_dagster.resources.failures import COMMAND_TAG
from poi_dagster.store.home import Home
from poi_dagster.store.pruning import disk_budget

LEAST_FREE_BYTES = 10**7
"""With less, Dagster cannot even record that a run failed."""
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
    with _one_line_if_disk_fills(home.path), open_instance(home) as instance:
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


@contextmanager
def _one_line_if_disk_fills(folder: Path) -> Iterator[None]:
    """Dagster's database calls a full disk an I/O error, and prints each write that fails."""
    if _is_full(folder):
        raise PoiError(DISK_IS_FULL)
    try:
        with redirect_stderr(_SilentWhenFull(sys.stderr, folder)):
            yield
    except Exception:
        if _is_full(folder):
            raise PoiError(DISK_IS_FULL) from None
        raise


class _SilentWhenFull:
    def __init__(self, stream: TextIO, folder: Path) -> None:
        self._stream, self._folder = stream, folder

    def write(self, text: str) -> int:
        # A library may keep this stream after the command, and after the folder, has gone.
        is_silent = self._folder.exists() and _is_full(self._folder)
        return len(text) if is_silent else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < LEAST_FREE_BYTES
