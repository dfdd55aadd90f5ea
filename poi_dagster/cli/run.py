"""The commands that build or release: `run`, `refresh`, `promote`, `rollback` and `ablate`."""

from collections.abc import Sequence

from poi_dagster.assets.ablations import ablate, build_variant, variants_of
from poi_dagster.cli.parallel import multiprocess_config, start_preloading
from poi_dagster.cli.results import print_leaderboard
from poi_dagster.cli.running import Runs, command_graph, running
from poi_dagster.common.progress import log
from poi_dagster.data.readers.databases import read_once
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import ablation_table, plain_text
from poi_dagster.evaluation.variants import Variant
from poi_dagster.methods.costs.preflight import check_machine, unreachable_models
from poi_dagster.methods.registry import Names, chosen_methods, possible_methods
from poi_dagster.orchestration.erasure import remove_runs
from poi_dagster.orchestration.runs import after_failure, assets_for
from poi_dagster.resources.asset_graph import DATA, SUMMARIES
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import Choices
from poi_dagster.store.configuring import choices_for_run
from poi_dagster.store.current import Current
from poi_dagster.store.datasets import read_datasets, take_in
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.forgotten import carry_over
from poi_dagster.store.releases import Releases
from poi_dagster.store.removing import remove_city
from poi_dagster.store.sources import CITY, RELEASE, SOURCES, is_snapshot


@read_once()
def run_city(
    city: str, changes: Choices, like: str | None, names: Names, hold: bool = False, may_fork: bool = False
) -> None:
    """With `may_fork`, this process is the `poi` command's own, and may start others for its steps."""
    home, graph = open_home(), command_graph()
    now = Current.of(
        home, city, choices_for_run(home, city, changes, like, hold), code_versions=graph.code_versions
    )
    methods = chosen_methods(graph.methods, now, names)
    for source in SOURCES:
        now.output(source)  # A file that is not there is named before anything is stored.
    is_new = not home.has_anything_of(city)
    with home.lock(city, "command"):
        try:
            with running(home, city) as runs:
                if like:
                    carry_over(home, like, city)
                is_first = city not in home.registered()
                _read(runs, now, methods)
                is_new = False
                # Only now, so that a city never forgets a good file for a bad one. A trial is saved when promoted.
                if is_first or not hold:
                    home.save_choices(city, now.choices)
                _build(runs, now, methods, hold, may_fork)
                built = runs.current(now.about)
                if (results := built.release(possible_methods(graph.methods, built))).methods:
                    print_leaderboard(ServedCity(home, city, results))
        except PoiError:
            if is_new and city not in home.registered():
                remove_city(home, city)
                remove_runs(home, city)
            raise
    if runs.failures:
        raise PoiError(" ".join(f"{key} was not built: {cause}" for key, cause in runs.failures.items()))


def run_dataset(name: str, names: Names, hold: bool) -> None:
    """A city that fails stops no other."""
    home, datasets, failed = open_home(), read_datasets(), []
    if name not in datasets:
        known = f"choose from {', '.join(datasets)}" if datasets else "set POI_DATASETS to your datasets.yaml"
        raise PoiError(f"There is no data set '{name}'; {known}.")
    if upstream := datasets[name].upstream:
        log.warning(
            "Only your own definitions can load %s, so these are its rows as Dagster last read them.",
            upstream,
        )
    with read_once():
        for city in take_in(home, datasets[name]):
            log.info("%s:", city)
            try:
                run_city(city, {}, None, names, hold, may_fork=True)
            except PoiError as error:
                log.warning("%s failed: %s", city, error)
                failed.append(city)
    if failed:
        raise PoiError(f"{', '.join(failed)} failed, and the lines above say why. Any other city was built.")


def _read(runs: Runs, now: Current, methods: Sequence[str]) -> None:
    """The first run takes the settings and the sources for all that follows, and builds the tables."""
    graph = command_graph()
    snapshots = [name for name in assets_for(graph, runs.instance, now, methods) if is_snapshot(name)]
    names = graph.needed_for([*DATA, "splits", *(name for name in snapshots if name != RELEASE)])
    config = {"choices": now.choices, "continued_by": graph.for_methods(methods)}
    runs.require("retrain", names, {CITY: config})


def _build(runs: Runs, now: Current, methods: Sequence[str], hold: bool, may_fork: bool) -> None:
    """A method that fails, or whose model cannot be had, stops no other."""
    graph, read = command_graph(), runs.current(now.about)
    done = graph.needed_for([*DATA, "splits"])
    names = assets_for(graph, runs.instance, read, methods if read.can_train else [])
    names = [name for name in names if name in SUMMARIES or not (name in done or is_snapshot(name))]
    check_machine(runs.home.path, read.settings, stale := graph.stale(read, names))
    runs.failures |= unreachable_models(read.settings, stale)
    for key, cause in runs.failures.items():
        log.warning("%s will not be built: %s", key, cause)
    names = graph.without(names, runs.failures)
    if not any(name.startswith("metrics/") for name in names) and runs.failures and not _has_results(read):
        return
    executor = multiprocess_config(read, [name for name in stale if name in names]) if may_fork else None
    if executor:
        start_preloading()
        names = _after_untrained_methods(runs, names)
    release = {"hold": hold, "may_drop": not runs.failures}
    failed = runs.execute("retrain", names, {RELEASE: release}, executor)
    while (names := after_failure(graph, names, failed)) and _has_results(runs.current(now.about)):
        failed = runs.execute("retrain", names, {RELEASE: {"hold": hold}})


def _after_untrained_methods(runs: Runs, names: list[str]) -> list[str]:
    """Builds them in this process, since each takes less time than a step's process does. Returns what is left."""
    graph = command_graph()
    untrained = [name for name, one in graph.methods.items() if not one.inputs and not one.assets]
    needed = graph.needed_for(["timing", *(f"metrics/{name}" for name in untrained)])
    runs.execute("retrain", [name for name in names if name in needed])
    return [name for name in graph.without(names, runs.failures) if name not in needed]


def _has_results(city: Current) -> bool:
    return any(city.has(f"metrics/{method}") for method in command_graph().methods)


@read_once()
def refresh_city(city: str) -> None:
    before = ServedCity.open(city)
    rows = before.newest("checkins").facts["rows"]
    with running(before.home, city) as runs:
        runs.execute("refresh")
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
    release, trial = releases.to_promote(number), releases.trial()
    with running(releases.home, city) as runs:
        runs.require("promote", None, {RELEASE: {"number": release.number}})
    if trial:
        print(f"The trial of {trial} has ended.")
    print(f"{city} now serves release {release.number}, with {', '.join(release.methods) or 'no method'}.")
    if before and (lost := [method for method in before.methods if method not in release.methods]):
        print(f"It no longer serves {', '.join(lost)}.")
    if before:
        print(f"`poi rollback {city} --to {before.number}` undoes this.")


@read_once()
def ablate_city(city: str, name: str, row: str | None = None) -> None:
    home, graph = open_home(), command_graph()
    now = Current.of(home, city, choices_for_run(home, city, {}, None, False))
    method = graph.methods[chosen_methods(graph.methods, now, [name])[0]]
    variants = variants_of(method, now) if row is None else _full_and(row, variants_of(method, now))
    with home.lock(city, "command"), running(home, city) as runs:
        runs.require("ablate", graph.needed_for([f"{'metrics' if row else 'ablations'}/{name}"]))
        if not (built := runs.current(now.about)).can_train:
            raise PoiError(f"{city} has too few check-ins to train on, and so nothing to ablate.")
        table = ablate(graph, built, method, variants) if row else built.table(f"ablations/{name}")
    print(f"{now.title}: {name} on the test split. Changes are paired, with 95% intervals.")
    print(plain_text(ablation_table(table)))


@read_once()
def with_changes(city: ServedCity, choices: Choices, methods: Sequence[str]) -> ServedCity:
    """The methods under other choices. Neither the city's own nor what it serves changes."""
    graph, names = command_graph(), [f"metrics/{method}" for method in methods]
    variant = Current.of(city.home, city.city, choices, code_versions=graph.code_versions)
    if not all(map(variant.has, names)):
        with city.home.in_use(city.city, "variant"):
            variant = build_variant(graph, variant, choices, names)
    return ServedCity(city.home, city.city, variant.release(methods))


def _full_and(row: str, variants: list[Variant]) -> list[Variant]:
    named = [variant for variant in variants[1:] if variant.name.casefold() == row.strip().casefold()]
    if not named:
        raise PoiError(f"There is no row '{row}'; choose from: {'; '.join(v.name for v in variants[1:])}.")
    if named[0].why_not:
        raise PoiError(f"The row '{row}' is not applicable: {named[0].why_not}.")
    return [variants[0], *named]
