"""The commands that build: `run`, `refresh` and `ablate`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import dagster as dg

from poi_dagster.checkins.readers.databases import read_once
from poi_dagster.cli.results import print_leaderboard
from poi_dagster.errors import DISK_IS_FULL, PoiError
from poi_dagster.evaluation.tables import ablation_table, plain_text
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.history import show_release
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.orchestration.runner import Runner, chosen_methods
from poi_dagster.project import Project, current_project, open_home
from poi_dagster.resources.failures import COMMAND_TAG
from poi_dagster.serving.city import ServedCity
from poi_dagster.settings.city import Choices
from poi_dagster.store.plan import Plan
from poi_dagster.store.registration import changed_choices
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import REFRESHED, release_of

LEAST_FREE_BYTES = 20 * 10**6
"""With less, Dagster cannot even record that a run failed."""


@cache
def _definitions(project: Project) -> dg.Definitions:
    return build_definitions(project=project)


@contextmanager
def _running(plan: Plan, lock: str = "command") -> Iterator[Runner]:
    plan.home.create()
    if shutil.disk_usage(plan.home.path).free < LEAST_FREE_BYTES:
        raise PoiError(DISK_IS_FULL)
    project, tags = current_project(), {COMMAND_TAG: plan.city}
    with open_instance(plan.home) as instance:
        runner = Runner(
            project, plan, instance, lambda name: _definitions(project).resolve_job_def(name), tags
        )
        with runner.running(lock):
            yield runner


@read_once()
def run_city(city: str, changes: Choices, like: str | None, named_methods: str | None) -> None:
    home, project = open_home(), current_project()
    plan = project.plan(home, city, changed_choices(home, city, changes, like))
    names = None if named_methods is None else [name.strip() for name in named_methods.split(",")]
    methods = chosen_methods(project, plan, names)
    with _running(plan) as runner:
        runner.adopt()
        runner.build_methods(methods, may_drop=True)
        if (results := release_of(plan)).methods:
            print_leaderboard(ServedCity(home, city, results))
        runner.raise_failures()


@read_once()
def refresh_city(city: str) -> None:
    home = open_home()
    before = ServedCity(home, city, Releases(home, city).require()).newest("checkins").facts["rows"]
    with _running(current_project().plan(home, city), "refresh-command") as runner:
        # All of them, current or not: the last one also puts the new check-ins into service.
        runner.materialize(list(REFRESHED), "refresh")
        if runner.failures:
            cause = next(iter(runner.failures.values()))
            raise PoiError(cause + f" Give such options to `poi run {city}`." * (" --" in cause))
        runner.tell("checkins", "events")
        show_release(runner.instance, home, city)
        rows, texts = runner.plan.require("checkins").facts["rows"], runner.plan.require("latest_texts").facts
        added = "".join(f", {count:,} {name.replace('_', ' ')}" for name, count in texts.items())
        print(f"{city} now serves {rows:,} check-ins ({rows - before:+,}){added}.")


@read_once()
def ablate_city(city: str, method: str) -> None:
    plan, key = current_project().plan(open_home(), city), f"ablations/{method}"
    if plan.settings.trained_on:
        raise PoiError(f"{city} has no models of its own to ablate; ablate {plan.settings.trained_on}.")
    with _running(plan) as runner:
        runner.require([f"metrics/{method}", "events"])
        runner.require([key], "ablate")
        runner.build_methods([method], may_drop=False)
        synthetic = " (synthetic)" if plan.settings.source.synthetic else ""
        print(f"{city}{synthetic}: {method} on the test split. Changes are paired, with 95% intervals.")
        print(plain_text(ablation_table(plan.require(key).table())))
