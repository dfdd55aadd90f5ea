"""The commands that build: `run`, `refresh` and `ablate`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from poi_dagster.built.city import BuiltCity
from poi_dagster.checkins.questions import questions_of
from poi_dagster.checkins.readers.databases import read_once
from poi_dagster.cli.instance import close_dead_runs, materialize, open_instance
from poi_dagster.cli.results import print_leaderboard
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import ablation_table, plain_text
from poi_dagster.planning.graph import DATA, METHODS
from poi_dagster.planning.home import Home
from poi_dagster.planning.plan import REFRESHED, Plan, results_of
from poi_dagster.planning.registration import changed_choices
from poi_dagster.progress import log
from poi_dagster.resources.services import Services
from poi_dagster.settings.city import Choices, resolve


class Builder:
    """Hands what is stale to Dagster, one run for each call."""

    def __init__(self, home: Home, city: str, instance: dg.DagsterInstance) -> None:
        self.home, self.city, self.instance = home, city, instance
        self.failures: dict[str, str] = {}

    @property
    def built(self) -> BuiltCity:
        return BuiltCity(Plan.live(self.home, self.city), Services())

    def build(self, targets: list[str], job: str = "retrain") -> bool:
        """Whether the targets are now current. What has failed once is not tried again."""
        stale = self.built.plan.stale(targets)
        if stale and not self.failures.keys() & set(stale):
            self.failures |= materialize(self.instance, job, self.city, stale)
        return not self.built.plan.stale(targets)

    def require(self, targets: list[str], job: str = "retrain") -> None:
        if not self.build(targets, job):
            raise PoiError(next(iter(self.failures.values()), "A source changed during the run; run again."))

    def tell(self, *keys: str) -> None:
        plan = self.built.plan
        for manifest in filter(None, map(plan.manifest, keys)):
            for note in manifest.notes:
                log.info("  %s", note)


@contextmanager
def _building(home: Home, city: str) -> Iterator[Builder]:
    with home.lock(city, "command"), open_instance(home) as instance:
        close_dead_runs(instance, city)
        yield Builder(home, city, instance)


@read_once()
def run_city(city: str, changes: Choices, like: str | None, named_methods: str | None) -> None:
    home = Home()
    choices = changed_choices(home, city, changes, like)
    methods = _methods(Plan.live(home, city, resolve(choices)), named_methods)
    with _building(home, city) as builder:
        _adopt(builder, choices)
        for method in methods:
            started, key = time.monotonic(), f"metrics/{method}"
            if builder.built.plan.stale([key]) and builder.build([key]):
                facts = builder.built.facts(key)
                figures = ", ".join(
                    f"{name.upper()} {facts[f'test {name}']:.4f}" for name in ("hr@1", "hr@10", "ndcg@10")
                )
                log.info(
                    "%s: %s, test %s (%.0f s)",
                    method,
                    questions_of(builder.built.settings.protocol)[0],
                    figures,
                    time.monotonic() - started,
                )
        builder.tell("fused_model")
        if builder.built.plan.scored_methods:
            if builder.build(results_of([])):
                with home.lock(city, "build"):
                    builder.built.plan.serve()
            print_leaderboard(builder.built)
        if builder.failures:
            raise PoiError(
                " ".join(f"{key} was not built: {cause}" for key, cause in builder.failures.items())
            )


def _adopt(builder: Builder, choices: Choices) -> None:
    """Saves the choices. If the data cannot be read under them, the city keeps those that it had."""
    home, city = builder.home, builder.city
    before = home.choices(city) if city in home.registered() else None
    home.save_choices(city, choices)
    builder.instance.add_dynamic_partitions("city", [city])
    try:
        builder.require([*DATA, "events"])
    except PoiError:
        if before is None:
            home.forget(city)
        else:
            home.save_choices(city, before)
        if city not in home.cities():
            builder.instance.delete_dynamic_partition("city", city)
        raise
    builder.tell("checkins", "events", "trajectories", "queries")


def _methods(plan: Plan, named: str | None) -> list[str]:
    if named is None:
        return plan.possible_methods
    wanted = [name.strip() for name in named.split(",")]
    for name in wanted:
        if name not in METHODS:
            raise PoiError(f"'{name}' is not a method; choose from {', '.join(METHODS)}.")
        if name not in plan.possible_methods:
            raise PoiError(
                f"{plan.settings.trained_on} has no {name} model that can score another city; build ranker, sid or "
                f"aware there first, or choose from {', '.join(plan.possible_methods)}."
            )
    return [method for method in METHODS if method in wanted]


@read_once()
def refresh_city(city: str) -> None:
    home = Home()
    Plan.served(home, city)
    with _building(home, city) as builder:
        # All of them, current or not: the last one also puts the new check-ins into service.
        if failures := materialize(builder.instance, "refresh", city, list(REFRESHED)):
            cause = next(iter(failures.values()))
            raise PoiError(cause + f" Give such options to `poi run {city}`." * (" --" in cause))
        builder.tell("checkins", "events")
        added = "".join(
            f", {count:,} {name.replace('_', ' ')}"
            for name, count in builder.built.facts("latest_texts").items()
        )
        print(f"{city} now serves {builder.built.facts('checkins')['rows']:,} check-ins{added}.")


@read_once()
def ablate_city(city: str, method: str) -> None:
    home = Home()
    home.choices(city)
    with _building(home, city) as builder:
        builder.require([f"metrics/{method}"])
        builder.require([f"ablations/{method}"], "ablate")
        builder.require(results_of([]))
        synthetic = " (synthetic)" if builder.built.settings.source.synthetic else ""
        print(f"{city}{synthetic}: {method} on the test split. Changes are paired, with 95% intervals.")
        print(plain_text(ablation_table(builder.built.table(f"ablations/{method}"))))
