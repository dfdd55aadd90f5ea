"""The commands that build: `run`, `refresh` and `ablate`."""

from collections.abc import Sequence

import dagster as dg

from poi_dagster.assets.ablations import ablation_rows
from poi_dagster.assets.data import DATA
from poi_dagster.cli.results import print_leaderboard
from poi_dagster.cli.running import Runs, running
from poi_dagster.cli.side_run import side_method, side_run
from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import ablation_table, plain_text
from poi_dagster.evaluation.variants import Variant
from poi_dagster.orchestration import requests
from poi_dagster.orchestration.erasure import remove_city
from poi_dagster.orchestration.history import RELEASE
from poi_dagster.orchestration.preflight import check_machine, unreachable_models
from poi_dagster.project import Names, current_project, open_home
from poi_dagster.resources.store import VARIANT_TAG
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import Choices
from poi_dagster.store.plan import Plan
from poi_dagster.store.received.forgotten import carry_over
from poi_dagster.store.registration import changed_choices
from poi_dagster.store.releases import Releases
from poi_dagster.store.resuming import resumed


@read_once()
def run_city(city: str, changes: Choices, like: str | None, names: Names, hold: bool = False) -> None:
    home, project = open_home(), current_project()
    plan = project.plan(home, city, changed_choices(home, city, changes, like))
    methods = project.chosen_methods(plan, names)
    with running(home, city) as runs, home.lock(city, "command"):
        is_new = city not in home.registered()
        try:
            if like:
                carry_over(home, like, city)
                plan = project.plan(home, city, plan.choices)
            read = requests.plan_of(runs.require(requests.request(plan, plan.needs(DATA))))
        except PoiError:
            if is_new and city not in home.cities():
                remove_city(runs.instance, home, city)
            raise
        # Only now, so that a city never forgets a good file for a bad one. A trial is saved when it is promoted.
        if is_new or not hold:
            home.save_choices(city, plan.choices)
        plan = resumed(read, project.assets_for(read, methods))
        done = plan.needs(DATA) if plan is read else []
        _build(runs, plan, [key for key in project.assets_for(plan, methods) if key not in done], hold)
        plan.look_again()
        if (results := plan.release()).methods:
            print_leaderboard(ServedCity(home, city, results))
        if runs.failures:
            raise PoiError(" ".join(f"{key} was not built: {cause}" for key, cause in runs.failures.items()))


def _build(runs: Runs, plan: Plan, keys: list[str], hold: bool) -> None:
    """A method that fails, or whose model cannot be had, stops no other."""
    check_machine(plan, plan.stale(keys))
    runs.failures |= unreachable_models(plan, plan.stale(keys))
    for key, cause in runs.failures.items():
        log.warning("%s will not be built: %s", key, cause)
    if (left := requests.without(plan, keys, runs.failures)) is not None:
        request = requests.request(plan, [*left, RELEASE], hold=hold, may_drop=not runs.failures)
        with side_run(plan, side_method(plan, left)):
            run = runs.execute(request)
        while following := requests.after_failure(runs.instance, run):
            run = runs.execute(following)


@read_once()
def refresh_city(city: str) -> None:
    before = ServedCity.open(city)
    rows = before.newest("checkins").facts["rows"]
    with running(before.home, city) as runs:
        runs.execute(dg.RunRequest(partition_key=city), "refresh")
    for cause in runs.failures.values():
        raise PoiError(cause + f" Give such options to `poi run {city}`." * (" --" in cause))
    after = ServedCity.open(city)
    now, texts = after.newest("checkins").facts["rows"], after.served("latest_texts")
    added = "".join(f", {n:,} {name.replace('_', ' ')}" for name, n in (texts.facts if texts else {}).items())
    print(f"{city} now serves {now:,} check-ins ({now - rows:+,}){added}.")


def promote_release(city: str, number: int | None, rolls_back: bool = False) -> None:
    releases = Releases(open_home(), city)
    before = releases.require() if rolls_back else releases.served_or_latest()
    if before and rolls_back and not (number := number or before.previous):
        raise PoiError(f"{city} keeps no release from before its release {before.number}.")
    release = releases.to_promote(number)
    with running(releases.home, city) as runs:
        config = {"ops": {RELEASE: {"config": {"number": release.number}}}}
        runs.require(dg.RunRequest(partition_key=city, run_config=config), "promote")
    print(f"{city} now serves release {release.number}, with {', '.join(release.methods) or 'no method'}.")
    if before and (lost := [method for method in before.methods if method not in release.methods]):
        print(f"It no longer serves {', '.join(lost)}.")
    if before:
        print(f"`poi rollback {city} --to {before.number}` undoes this.")


@read_once()
def ablate_city(city: str, method: str, row: str | None = None) -> None:
    home, project = open_home(), current_project()
    plan = project.plan(home, city)
    variants = project.variants(plan, method)
    variants = variants if row is None else _full_and(row, variants)
    with running(home, city) as runs, home.lock(city, "command"):
        while following := requests.for_ablation(plan, method, variants):
            log.info("Ablation: %s", following.tags.get(VARIANT_TAG, "full"))
            plan = plan.under(versions=requests.plan_of(runs.require(following)).versions)
        if row is None:
            runs.require(requests.for_ablation_table(plan, method))
    print(f"{plan.title}: {method} on the test split. Changes are paired, with 95% intervals.")
    print(plain_text(ablation_table(ablation_rows(plan, f"metrics/{method}", variants))))


@read_once()
def build_variant(plan: Plan, name: str, keys: Sequence[str]) -> Plan:
    """Builds the assets under the plan's settings, and changes neither the city's nor what it serves."""
    if not plan.stale(keys):
        return plan
    log.info("Building %s with %s", plan.city, name)
    with running(plan.home, plan.city) as runs:
        return requests.plan_of(runs.require(requests.request(plan, plan.needs(keys), {VARIANT_TAG: name})))


def _full_and(row: str, variants: list[Variant]) -> list[Variant]:
    named = [variant for variant in variants[1:] if variant.name.casefold() == row.strip().casefold()]
    if not named:
        raise PoiError(f"There is no row '{row}'; choose from: {'; '.join(v.name for v in variants[1:])}.")
    if named[0].why_not:
        raise PoiError(f"The row '{row}' is not applicable: {named[0].why_not}.")
    return [variants[0], *named]
