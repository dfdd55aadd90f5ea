"""The methods, a user's own among them, and the graph of assets that they make."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from poi_dagster.assets import data, generative
from poi_dagster.assets.ablations import ablations_of, variant_plan
from poi_dagster.assets.evaluation import metrics_of, predictions_of, timing
from poi_dagster.assets.guarded import guarded_loader, refuse_answers
from poi_dagster.assets.method import Method
from poi_dagster.assets.refresh import latest_texts_of
from poi_dagster.assets.results import results_of, summaries
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.variants import Variant
from poi_dagster.methods.built_in import BUILT_IN
from poi_dagster.methods.fused.assets import fused_over
from poi_dagster.own_methods import METHODS_VARIABLE, methods_in
from poi_dagster.settings.schema import Choices, Settings
from poi_dagster.store.declarations import graph_of
from poi_dagster.store.home import FORMAT, Home
from poi_dagster.store.migrations import prose
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import REFRESHED, Releases

prose.register()
Names = str | Sequence[str] | None
"""Of methods. A text has commas between them."""


class Project:
    """The package's methods and these others."""

    def __init__(self, own_methods: Sequence[Method] = ()) -> None:
        methods = [*BUILT_IN, *(replace(method, load=guarded_loader(method.load)) for method in own_methods)]
        methods.append(fused_over(methods))
        self.methods = {method.name: method for method in methods}
        """Cheapest first."""
        self.own_methods = [method.name for method in own_methods]
        self.settings = {method.name: method.settings for method in methods if method.settings}
        if taken := self.settings.keys() & Settings.model_fields:
            raise TypeError(f"{taken.pop()} is the name of other settings; give the method another.")
        Settings.of_methods |= self.settings
        assets = [*data.ASSETS, timing, *generative.ASSETS]
        for method in methods:
            assets += [*method.assets, predictions_of(method), metrics_of(method)]
        assets += [ablations_of(method.name, method.variants) for method in methods if method.variants]
        self.graph = graph_of([*assets, *summaries(list(self.methods)), latest_texts_of(self.methods)])
        own_keys = [declared.key for method in own_methods for declared in method.assets]
        for method in own_methods:
            for function in (method.load, *(declared.function for declared in method.assets)):
                refuse_answers(function, own_keys, self.graph)

    def plan(self, home: Home, city: str, choices: Choices | None = None, **sources: Any) -> Plan:
        """By default, the city under its own choices, with its sources as they are now. `Plan` has the keywords."""
        return Plan(self.graph, home, city, home.choices(city) if choices is None else choices, **sources)

    def possible_methods(self, plan: Plan) -> list[str]:
        """All, unless the city is trained on another: then those that the other's release has the models for."""
        if not plan.settings.trained_on:
            return list(self.methods)
        return [
            m.name for m in self.methods.values() if m.can_transfer and plan.can_build(f"metrics/{m.name}")
        ]

    def usual_methods(self, plan: Plan) -> list[str]:
        """Those that the city serves; if none, those that it has ever built; if none, all."""
        possible, served = self.possible_methods(plan), Releases(plan.home, plan.city).served_or_latest()
        if served and (still := [method for method in possible if method in served.methods]):
            return still
        return [m for m in possible if plan.home.store.versions(plan.city, f"metrics/{m}")] or possible

    def chosen_methods(self, plan: Plan, names: Names) -> list[str]:
        """Cheapest first. With no names, all that the city can have."""
        names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
        possible = self.possible_methods(plan)
        for name in names or ():
            if name not in self.methods:
                raise PoiError(f"'{name}' is not a method; choose from {', '.join(self.methods)}.")
            if name not in possible:
                cause = (
                    f"{plan.settings.trained_on} has no {name} model that can score another city; build ranker, "
                    "sid or aware there first, or"
                    if plan.settings.trained_on_city
                    else f"Several cities, or a model file, give only a ranker and no {name};"
                )
                raise PoiError(f"{cause} choose from {', '.join(possible)}.")
        return [method for method in possible if names is None or method in names]

    def assets_for(self, plan: Plan, methods: Sequence[str]) -> list[str]:
        """What a run of these methods covers. A served method that draws on others, like `fused`, follows them."""
        if not plan.can_train:
            return plan.needs(["checkins"])
        keys = plan.needs([*results_of(methods), "events"])
        for name in self.usual_methods(plan) if Releases(plan.home, plan.city).served_or_latest() else ():
            own = {f"predictions/{name}", f"metrics/{name}", *(a.key for a in self.methods[name].assets)}
            if any(plan.inputs(key, optional=True) for key in own) and set(plan.stale(own)) <= {*own, *keys}:
                keys = plan.needs([*keys, *own])
        return keys

    def variants(self, plan: Plan, method: str) -> list[Variant]:
        if plan.settings.trained_on:
            raise PoiError(
                f"{plan.city} has no models of its own to ablate; ablate {plan.settings.trained_on}."
            )
        return variants_of(plan.settings) if (variants_of := self.methods[method].variants) else []

    def needed(self, plan: Plan, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if not self.why_unneeded(plan, key)]

    def why_unneeded(self, plan: Plan, key: str) -> str | None:
        """Dagster has one graph for all cities, so a run may come to an asset that its city has no use for."""
        family, _, method = key.partition("/")
        if not plan.can_train and key not in plan.needs(["checkins"]):
            return "the city has too few check-ins to train on"
        if family == "ablations" and plan.has(key):
            return None
        if family == "ablations" and not plan.settings.trained_on:
            variants = [variant_plan(plan, v) for v in self.variants(plan, method) if not v.why_not]
            is_ready = all(variant.has(f"metrics/{method}") for variant in variants)
            return None if is_ready else "its variants are not built; launch the job `ablate`"
        is_read = key in plan.needs([*results_of(self.possible_methods(plan)), *REFRESHED])
        return None if is_read else "this city's settings make no use of it"


def open_home(path: str | Path | None = None) -> Home:
    """POI_HOME or this folder, brought up to the current format."""
    current_project()  # Its methods say what their stored settings mean.
    home = Home(path)
    if home.format != FORMAT:
        from poi_dagster.store.migrations.homes import upgrade

        upgrade(home)
    return home


def current_project() -> Project:
    """With the methods of the Python files or modules that POI_METHODS names, with commas between."""
    names = filter(None, map(str.strip, os.environ.get(METHODS_VARIABLE, "").split(",")))
    return _project(tuple(str(Path(name).resolve()) if name.endswith(".py") else name for name in names))


@cache
def _project(modules: tuple[str, ...]) -> Project:
    try:
        return Project([method for name in modules for method in methods_in(name)])
    except TypeError as error:
        raise PoiError(f"The methods in {METHODS_VARIABLE} do not fit the graph: {error}") from error
