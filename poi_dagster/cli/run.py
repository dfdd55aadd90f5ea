"""The commands that build: `run`, `refresh` and `ablate`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial

import dagster as dg

from poi_dagster.assets.ablations import ablation_rows, build_variant
from poi_dagster.cli.disk import one_line_if_disk_fills
from poi_dagster.cli.results import print_leaderboard
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import ablation_table, plain_text
from poi_dagster.evaluation.variants import Variant
from poi_dagster.orchestration.columns import column_faults
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.history import show_release
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.orchestration.runner import Runner, chosen_methods
from poi_dagster.project import Project, current_project, open_home
from poi_dagster.readers.databases import read_once
from poi_dagster.resources.failures import COMMAND_TAG
from poi_dagster.services import default_services
from poi_dagster.serving.city import ServedCity
from poi_dagster.settings.city import Choices, Settings
from poi_dagster.store.building import Builder
from poi_dagster.store.plan import Plan
from poi_dagster.store.registration import changed_choices
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import REFRESHED, release_of


@cache
def _definitions(project: Project) -> dg.Definitions:
    return build_definitions(project=project)


@contextmanager
def _running(plan: Plan, lock: str = "command") -> Iterator[Runner]:
    plan.home.create()
    project, tags = current_project(), {COMMAND_TAG: plan.city}
    with one_line_if_disk_fills(plan.home.path), open_instance(plan.home) as instance:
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
        runner.materialize(runner.plan.needs(REFRESHED), "refresh")
        if runner.failures:
            cause = next(iter(runner.failures.values()))
            raise PoiError(cause + f" Give such options to `poi run {city}`." * (" --" in cause))
        runner.tell("checkins", "events")
        show_release(runner.instance, home, city)
        rows, texts = runner.plan.require("checkins").facts["rows"], runner.plan.require("latest_texts").facts
        added = "".join(f", {count:,} {name.replace('_', ' ')}" for name, count in texts.items())
        print(f"{city} now serves {rows:,} check-ins ({rows - before:+,}){added}.")


@read_once()
def ablate_city(city: str, method: str, row: str | None = None) -> None:
    plan, key = current_project().plan(open_home(), city), f"ablations/{method}"
    if plan.settings.trained_on:
        raise PoiError(f"{city} has no models of its own to ablate; ablate {plan.settings.trained_on}.")
    variants = (
        None if row is None else _full_and(row, current_project().methods[method].variants, plan.settings)
    )
    with _running(plan) as runner:
        runner.require([f"metrics/{method}", "events"])
        if variants:
            build = partial(build_variant, _builder(plan), f"metrics/{method}")
            with plan.home.lock(city, "build"):
                table = ablation_rows(variants, plan.require(f"metrics/{method}"), build)
        else:
            runner.require([key], "ablate")
            table = plan.require(key).table()
        runner.build_methods([method], may_drop=False)
        synthetic = " (synthetic)" if plan.settings.source.synthetic else ""
        print(f"{city}{synthetic}: {method} on the test split. Changes are paired, with 95% intervals.")
        print(plain_text(ablation_table(table)))


@read_once()
def build_beside(plan: Plan, keys: list[str]) -> None:
    """Builds the assets in turn under the plan's settings, and changes neither the city's nor what it serves."""
    with plan.home.lock(plan.city, "build"), redirect_stdout(sys.stderr):
        for key in keys:
            _builder(plan).build_all([key])


def _builder(plan: Plan) -> Builder:
    return Builder(plan, default_services(), column_faults)


def _full_and(
    row: str, variants_of: Callable[[Settings], list[Variant]] | None, settings: Settings
) -> list[Variant]:
    variants = variants_of(settings) if variants_of else []
    named = [variant for variant in variants[1:] if variant.name.casefold() == row.strip().casefold()]
    if not named:
        raise PoiError(f"There is no row '{row}'; choose from: {'; '.join(v.name for v in variants[1:])}.")
    if named[0].why_not:
        raise PoiError(f"The row '{row}' is not applicable: {named[0].why_not}.")
    return [variants[0], *named]
