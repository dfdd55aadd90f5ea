"""The package's methods and a user's own, and which of them a city has."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from poi_dagster.data.questions import QUESTIONS
from poi_dagster.errors import PoiError
from poi_dagster.methods.aware.method import AWARE
from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.methods.baselines.sequential import SEQUENTIAL
from poi_dagster.methods.comapoi.method import COMAPOI
from poi_dagster.methods.fused.method import fused_over
from poi_dagster.methods.guarded import guarded_loader
from poi_dagster.methods.method import Method
from poi_dagster.methods.own import METHODS_VARIABLE, methods_in
from poi_dagster.methods.ranker.method import RANKER
from poi_dagster.methods.sid.method import SID
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.sections import sections
from poi_dagster.store.releases import Releases
from poi_dagster.store.transfer import trained_on
from poi_dagster.store.view import View

Methods = Mapping[str, Method]
Names = str | Sequence[str] | None
"""Of methods. A text has commas between them."""
BUILT_IN = [
    *(Method(name, lambda _, kind=kind: kind()) for name, kind in BASELINES.items()),
    *(RANKER, *SEQUENTIAL, SID, AWARE, COMAPOI),
]
"""Cheapest first. A user's own methods follow these, and then `fused`, which may draw on any of them."""
BUILT_IN_NAMES = (*(method.name for method in BUILT_IN), "fused")
Settings.of_methods |= {method.name: method.settings for method in BUILT_IN if method.settings}


def all_methods(more: Sequence[Method] = ()) -> Methods:
    """By name: the package's, those of the files or modules that POI_METHODS names, and these."""
    names = filter(None, map(str.strip, os.environ.get(METHODS_VARIABLE, "").split(",")))
    modules = tuple(str(Path(name).resolve()) if name.endswith(".py") else name for name in names)
    methods = _methods(modules, tuple(more))
    Settings.of_methods |= {name: method.settings for name, method in methods.items() if method.settings}
    return methods


@cache
def _methods(modules: tuple[str, ...], more: tuple[Method, ...]) -> Methods:
    own = [method for name in modules for method in methods_in(name)]
    own += [method for method in more if method.name not in {one.name for one in own}]
    # A user's own `sasrec` takes the place of ours.
    ours = [
        method for method in BUILT_IN if method.is_default or method.name not in {one.name for one in own}
    ]
    names = [*(method.name for method in ours), "fused"]
    other_settings = {*Settings.model_fields, *sections(Settings())} - set(Settings.of_methods)
    for method in own:
        if method.name in names or (method.settings and method.name in other_settings):
            raise PoiError(
                f"'{method.name}' is the name of another method, or of other settings; rename yours."
            )
        names.append(method.name)
    methods = [*ours, *(replace(method, load=guarded_loader(method.name, method.load)) for method in own)]
    return {method.name: method for method in (*methods, fused_over(methods))}


def possible_methods(methods: Methods, city: View) -> list[str]:
    """Those that its data set declares, or else all. A city that is trained on another needs that one's models."""
    declared = city.settings.dataset and city.settings.dataset.methods
    names = [name for name in methods if not declared or name in declared]
    if not (others := trained_on(city.home, city.settings)):
        return names
    other = others.one_city(city.home)
    has = {name: bool(other and other.has(f"{name}_lora")) for name in ("sid", "aware")}
    has["ranker"] = other is None or other.has("ranker_model")
    return [name for name in names if methods[name].can_transfer and has.get(name, True)]


def default_methods(methods: Methods, city: View) -> list[str]:
    """What a run builds if it names none."""
    declared = city.settings.dataset and city.settings.dataset.methods
    served = Releases(city.home, city.city).served_or_latest()
    named = declared or (served.methods if served else ())
    return [name for name in possible_methods(methods, city) if methods[name].is_default or name in named]


def usual_methods(methods: Methods, city: View) -> list[str]:
    """Those that its data set declares; or else those that it serves, or has ever built, or the default ones."""
    possible, served = default_methods(methods, city), Releases(city.home, city.city).served_or_latest()
    if city.settings.dataset:
        return possible
    if served and (still := [method for method in possible if method in served.methods]):
        return still
    return [m for m in possible if city.home.store.versions(city.city, f"metrics/{m}")] or possible


def chosen_methods(methods: Methods, city: View, names: Names) -> list[str]:
    """Cheapest first. With no names, the default ones."""
    names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    possible, settings = possible_methods(methods, city), city.settings
    for name in names or ():
        if name not in methods:
            raise PoiError(f"'{name}' is not a method; choose from {', '.join(methods)}.")
        if name not in possible:
            if (dataset := settings.dataset) and dataset.methods and name not in dataset.methods:
                cause = f"{dataset.file} does not give {city.city} the method {name}; add it there, or"
            elif settings.trained_on_city:
                cause = (
                    f"{settings.trained_on} has no {name} model that can score another city; build ranker, sid or "
                    "aware there first, or"
                )
            else:
                cause = f"Several cities, or a model file, give only a ranker and no {name};"
            raise PoiError(f"{cause} choose from {', '.join(possible)}.")
    chosen = default_methods(methods, city) if names is None else [name for name in possible if name in names]
    for method in map(methods.__getitem__, chosen):
        if method.check_installed:
            method.check_installed()
        if not method.is_default and _has_entry(city, method.name):
            raise PoiError(
                f"{city.city} has a scored file called {method.name}; take it off with `poi score {city.city} "
                f"{method.name} --remove`, and score it under another name."
            )
    return chosen


def _has_entry(city: View, name: str) -> bool:
    return any(city.home.store.versions(city.city, f"entries/{name}/{question}") for question in QUESTIONS)
