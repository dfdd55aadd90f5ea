"""Executes a command's Dagster runs."""

import os
import shutil
import sqlite3
import sys
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import dagster as dg
import sqlalchemy as sa

from poi_dagster.errors import DISK_IS_FULL, PoiError
from poi_dagster.methods.registry import all_methods
from poi_dagster.orchestration.definitions import PREFIX_VARIABLE, definitions_of, graph_of
from poi_dagster.orchestration.instance import history_fault, instance_folder, open_instance
from poi_dagster.orchestration.runs import PARTITION_TAG, asset_of, close_killed_runs
from poi_dagster.resources.asset_graph import CITIES, AssetGraph
from poi_dagster.resources.failures import COMMAND_TAG, QUIET, causes_of
from poi_dagster.resources.store import CITY_TAG, CONTINUES_TAG, materialized
from poi_dagster.store.current import Current
from poi_dagster.store.home import Home
from poi_dagster.store.pruning import disk_budget
from poi_dagster.store.sources import City

LEAST_FREE_BYTES = 10**7
"""With less, Dagster cannot even record that a run failed."""


@dataclass
class Runs:
    """One command's, for one city. Each goes on from the outputs of those before it."""

    home: Home
    city: str
    instance: dg.DagsterInstance
    lock: str
    run_ids: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by asset."""

    def execute(
        self,
        job: str,
        names: Sequence[str] | None = None,
        steps: Mapping[str, Any] = {},
        multiprocess: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Returns the steps that failed. `steps` has each one's config, and `multiprocess` that executor's."""
        graph = command_graph()
        config: dict[str, Any] = QUIET | {
            "ops": {graph.prefixed(step): {"config": one} for step, one in steps.items()}
        }
        tags = {COMMAND_TAG: self.lock, CITY_TAG: self.city, PARTITION_TAG: self.city}
        tags |= {CONTINUES_TAG: ",".join(self.run_ids)} if self.run_ids else {}
        options: dict[str, Any] = {"instance": self.instance, "tags": tags, "raise_on_error": False}
        options["asset_selection"] = names and list(map(graph.key, names))
        # Standard output is for results, whatever a library prints.
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning), redirect_stdout(sys.stderr):
            if multiprocess:
                config |= {"execution": {"config": multiprocess}}
                result: Any = dg.execute_job(
                    dg.reconstructable(multiprocess_job), run_config=config, **options
                )
            else:
                result = _job(graph, job).execute_in_process(config, partition_key=self.city, **options)
        self.run_ids.append(result.run_id)
        failed = causes_of(result.get_step_failure_events())
        self.failures |= {asset_of(graph, step): cause for step, cause in failed.items()}
        if DISK_IS_FULL in self.failures.values():
            raise PoiError(DISK_IS_FULL)
        if not result.success and not failed:
            raise PoiError("The run was stopped outside its steps; `poi ui` has its log.")
        return list(failed)

    def require(self, job: str, names: Sequence[str] | None = None, steps: Mapping[str, Any] = {}) -> None:
        self.execute(job, names, steps)
        for cause in self.failures.values():
            raise PoiError(cause)

    def current(self, city: City) -> Current:
        """The stored assets that were made from the sources as these runs read them."""
        graph = command_graph()

        def given(name: str) -> Any:
            return materialized(
                self.instance, self.home, graph, self.city, name, self.run_ids, or_latest=False
            )

        return Current(self.home, city, given, graph.code_versions)


@contextmanager
def running(home: Home, city: str) -> Iterator[Runs]:
    disk_budget()  # A mistake in it is found before the training, not after.
    home.create()
    with _one_line_if_a_write_fails(home), open_instance(home) as instance:
        instance.add_dynamic_partitions(str(CITIES.name), [city])
        close_killed_runs(instance, home, city)
        with home.in_use(city, lock := uuid.uuid4().hex):
            yield Runs(home, city, instance, lock)


def command_graph() -> AssetGraph:
    """Of the present methods and key prefix, which may change between two calls."""
    return _graph(os.environ.get(PREFIX_VARIABLE), *all_methods().values())


def multiprocess_job() -> dg.JobDefinition:
    return _job(command_graph(), "retrain", dg.multiprocess_executor)


@cache
def _graph(*_unchanged_while: object) -> AssetGraph:
    return graph_of({})


@cache
def _job(graph: AssetGraph, name: str, executor: dg.ExecutorDefinition | None = None) -> dg.JobDefinition:
    return definitions_of(graph, {}, {}, executor).resolve_job_def(graph.prefixed(name))


@contextmanager
def _one_line_if_a_write_fails(home: Home) -> Iterator[None]:
    """Dagster's database calls a full disk an I/O error, and prints each write that fails."""
    if _is_full(home.path):
        raise PoiError(DISK_IS_FULL)
    try:
        with redirect_stderr(_SilentWhenFull(sys.stderr, home.path)):
            yield
    except Exception as error:
        if _is_full(home.path):
            raise PoiError(DISK_IS_FULL) from None
        if cause := _database_error(error):
            raise history_fault(instance_folder(home), cause) from None
        raise


def _database_error(error: BaseException | None) -> BaseException | None:
    if error is None or isinstance(error, PoiError):
        return None
    is_database = isinstance(error, sa.exc.DBAPIError | sqlite3.Error)
    return error if is_database else _database_error(error.__cause__ or error.__context__)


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
