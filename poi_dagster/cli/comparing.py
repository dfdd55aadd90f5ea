"""Gathers the results that `poi compare` shows, and builds those of other seeds and settings."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd
import yaml
from pydantic import BaseModel

from poi_dagster.cli.results import built_city, left_out_entries
from poi_dagster.common.files import digest
from poi_dagster.common.progress import log
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.comparison import comparison
from poi_dagster.evaluation.metrics import figures
from poi_dagster.methods.lineage import code_behind, settings_behind
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import Choices, check_names, merged
from poi_dagster.settings.training import SMALL

NO_SEED = -1
MOST_SHARED = 0.01
"""Two cities that share more of their queries than this are not independent."""
_SEEDED = re.compile(r"(.+)[._-]seed(\d+)")


class Request(BaseModel):
    """The options that decide the table."""

    cities: list[str]
    seeds: str | None = None
    vary: str | None = None
    methods: str | None = None
    question: Question | None = None
    metrics: list[str] = []
    against: str | None = None


class Compared(NamedTuple):
    table: pd.DataFrame
    cities: dict[str, ServedCity]
    """The release of each name."""
    scored: dict[str, ServedCity]
    """The same or, where methods were built again, the first of those builds."""


class _Run(NamedTuple):
    """One model under one seed."""

    city: ServedCity
    name: str
    """The method or the entry."""
    label: str
    seed: int = NO_SEED
    note: str = ""


def compared(request: Request) -> Compared:
    seeds, values = _seeds(request.seeds), _values(request.vary)
    cities = {name: built_city(name) for name in dict.fromkeys(request.cities)}
    served = pd.concat(city.leaderboard for city in cities.values())
    known = served["method"].map(lambda name: model_of(name)[0])
    chosen = _checked("--methods", request.methods.split(",") if request.methods else [], known)
    _checked(
        "--against", [request.against] if request.against else [], pd.Series(chosen) if chosen else known
    )
    metrics = _checked("--metric", [metric.lower() for metric in request.metrics], served["metric"])
    parts, scored, titles = list[tuple[pd.DataFrame, pd.DataFrame]](), {}, {}
    for name, city in cities.items():
        runs = list(_method_runs(city, chosen, seeds, values, request))
        scored[name] = runs[0].city if runs else city
        if note := left_out_entries(scored[name]):
            log.warning("%s", note)
        titles[name] = title = name + " (synthetic)" * city.settings.source.synthetic
        release = city.build + ", built again" * (scored[name] is not city)
        for run in [*runs, *_entry_runs(scored[name], chosen)]:
            parts += _results(run, request.question, city=title, release=release)
    rows, outcomes = ([part[side] for part in parts] for side in (0, 1))
    copies = _copies({titles[name]: city for name, city in scored.items()})
    if (
        not parts
        or (table := comparison(pd.concat(rows), pd.concat(outcomes), metrics, request.against, copies)).empty
    ):
        raise PoiError(
            "There is no such result; leave out --methods, --question or --metric to see what there is."
        )
    return Compared(table, cities, scored)


def _seeds(text: str | None) -> list[int]:
    if text is not None and not re.fullmatch(r" *\d+ *(, *\d+ *)*", text):
        raise PoiError(f"--seeds takes whole numbers, not '{text}'; write it like --seeds 0,1,2.")
    return list(dict.fromkeys(map(int, text.split(",")))) if text else [NO_SEED]


def _values(vary: str | None) -> dict[str, Choices]:
    """The changes that each value makes."""
    if vary is None:
        return {"": {}}
    if not re.fullmatch(r"\w+(\.\w+)+=[\w./+-]+(,[\w./+-]+)*", vary):
        raise PoiError(
            f"--vary '{vary}' is not a method's setting and values; write it like ranker.members=1,4."
        )
    path, _, values = vary.partition("=")
    found = {value: yaml.safe_load(value) for value in values.split(",")}
    for name in reversed(path.split(".")):
        found = {value: {name: changes} for value, changes in found.items()}
    check_names(next(iter(found.values())))
    return found


def _method_runs(
    city: ServedCity, chosen: list[str], seeds: list[int], values: dict[str, Choices], request: Request
) -> Iterator[_Run]:
    """Of several values, only the one that is best on validation comes to be tested."""
    if not (methods := [method for method in city.methods if method in (chosen or [method])]):
        return
    builds = {
        value: {seed: _built(city, changes, seed, methods) for seed in seeds}
        for value, changes in values.items()
    }
    path, question = (request.vary or "").partition("=")[0], request.question or city.questions[0]
    varied = [m for m in methods if path and any(_reads(one[seeds[0]], m, path) for one in builds.values())]
    if path and not varied:
        raise PoiError(f"--vary: {path} is no setting of {', '.join(methods)}; name one that shapes a model.")
    for method in methods:
        value, label, note = next(iter(values)), method, ""
        if method in varied:
            scores = {
                one: _on_validation(list(by_seed.values()), method, question)
                for one, by_seed in builds.items()
            }
            value = max(scores, key=scores.__getitem__)
            tried = ", ".join(f"{one}: {score:.4f}" for one, score in scores.items())
            label = f"{method} [{path}={value}]"
            note = f"{city.city}, {method}: {path} was chosen by NDCG@10 on validation, for {question} ({tried})."
        yield from (_Run(built, method, label, seed, note) for seed, built in builds[value].items())


def _built(city: ServedCity, changes: Choices, seed: int, methods: list[str]) -> ServedCity:
    """The methods under other settings. They stay until a prune, and what is served does not change."""
    if not (changes := changes | ({} if seed == NO_SEED else {"seed": seed})):
        return city
    from poi_dagster.cli.run import with_changes

    log.info("%s with %s", city.city, changes)
    return with_changes(city, merged(city.release.choices, changes), methods)


def _reads(city: ServedCity, method: str, path: str) -> bool:
    found: list[Any] = list(settings_behind(city, method).values())
    for name in path.split("."):
        found = [one[name] for one in found if isinstance(one, dict) and name in one]
    return bool(found)


def _on_validation(builds: list[ServedCity], method: str, question: Question) -> float:
    metrics = pd.concat(city.scores(method, question).metrics for city in builds)
    return float(figures(metrics, split="validation", metric="ndcg@10")["value"].mean())


def _entry_runs(city: ServedCity, chosen: list[str]) -> list[_Run]:
    runs = [_Run(city, name, *model_of(name)) for name in dict.fromkeys(name for name, _ in city.entries)]
    for one, other in combinations(runs, 2):
        if (one.label, one.seed) == (other.label, other.seed):
            raise PoiError(f"The entries {one.name} and {other.name} are one model and seed; remove one.")
    if taken := [run for run in runs if run.label in city.taken_names]:
        raise PoiError(
            f"The entry {taken[0].name} would count as the method {taken[0].label}; rename its file."
        )
    return [run for run in runs if run.label in (chosen or [run.label])]


def model_of(name: str) -> tuple[str, int]:
    """Entries such as `gru.seed0` and `gru.seed1` are one model under two seeds."""
    return (found[1], int(found[2])) if (found := _SEEDED.fullmatch(name)) else (name, NO_SEED)


def _results(
    run: _Run, question: Question | None, **about: str
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Its metrics and its test outcomes on each question."""
    city, small = run.city, run.city.settings.backbone.small
    if run.name in city.methods:
        asked = [question] if question else city.facts(f"predictions/{run.name}")["questions"]
        settings = digest([settings_behind(city, run.name), code_behind(city, run.name)])[:8]
    else:
        asked, settings = [on for name, on in city.entries if name == run.name and question in (None, on)], ""
    named: dict[str, Any] = about | {"method": run.label, "seed": run.seed}
    for _, outcomes, rows in (city.scores(run.name, Question(one)) for one in asked):
        rows = rows.replace({"backbone": {SMALL: f"{SMALL}: {small.layers} layers, {small.width} wide"}})
        rows = rows.assign(**named, protocol=_protocol(city), settings=settings, note=run.note)
        yield rows, outcomes.query("split == 'test'").assign(**named)


def _protocol(city: ServedCity) -> str:
    settings = city.settings
    return f"{settings.protocol}, history {settings.history}" + ", synthetic" * settings.source.synthetic


def _copies(cities: dict[str, ServedCity]) -> dict[str, str]:
    """For each city that has the check-ins of one named before it under the same protocol, that one."""
    key, copies = ["query_id", "true_poi_id"], dict[str, str]()
    queries = {name: city.table("queries")[key] for name, city in cities.items() if len(cities) > 1}
    for first, second in combinations(queries, 2):
        if first not in copies and _protocol(cities[first]) == _protocol(cities[second]):
            ours, theirs = queries[first], queries[second]
            if len(ours.merge(theirs)) > MOST_SHARED * min(len(ours), len(theirs)):
                copies.setdefault(second, first)
    return copies


def _checked(option: str, given: list[str], known: pd.Series) -> list[str]:
    given = [name.strip() for name in given]
    if unknown := [name for name in given if name not in set(known)]:
        raise PoiError(
            f"{option}: there is no result for '{unknown[0]}'; choose from {', '.join(known.unique())}."
        )
    return given
