"""The methods, a user's own among them, and the graph of assets that they make."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

from poi_dagster.assets import data, generative
from poi_dagster.assets.ablations import ablations_of
from poi_dagster.assets.evaluation import metrics_of, predictions_of, timing
from poi_dagster.assets.method import Method
from poi_dagster.assets.refresh import latest_texts_of
from poi_dagster.assets.results import results_of, summaries
from poi_dagster.errors import PoiError
from poi_dagster.methods.built_in import BUILT_IN
from poi_dagster.methods.fused.assets import fused_over
from poi_dagster.settings.city import Choices
from poi_dagster.store.declarations import graph_of
from poi_dagster.store.home import FORMAT_VERSION, Home
from poi_dagster.store.plan import Plan, Snapshot
from poi_dagster.store.releases import Releases
from poi_dagster.store.releasing import REFRESHED

METHODS_VARIABLE = "POI_METHODS"


class Project:
    """The package's methods and these others."""

    def __init__(self, own_methods: Sequence[Method] = ()) -> None:
        methods = [*BUILT_IN, *own_methods]
        methods.append(fused_over(methods))
        self.methods = {method.name: method for method in methods}
        """Cheapest first."""
        assets = [*data.ASSETS, timing, *generative.ASSETS]
        for method in methods:
            assets += [*method.assets, predictions_of(method), metrics_of(method)]
        assets += [ablations_of(method.name, method.variants) for method in methods if method.variants]
        self.graph = graph_of([*assets, *summaries(list(self.methods)), latest_texts_of(self.methods)])

    def plan(self, home: Home, city: str, choices: Choices | None = None) -> Plan:
        """The city as its sources are now, under its own choices or these."""
        return Plan(self.graph, home, city, Snapshot.take(home, city, choices))

    def possible_methods(self, plan: Plan) -> list[str]:
        """All, unless the city is trained on another: then those that the other's release has the models for."""
        if not plan.settings.trained_on:
            return list(self.methods)
        return [
            m.name for m in self.methods.values() if m.works_on_donor and plan.can_build(f"metrics/{m.name}")
        ]

    def usual_methods(self, plan: Plan) -> list[str]:
        """Those that the city serves; if none, those that it has ever built; if none, all."""
        possible, served = self.possible_methods(plan), Releases(plan.home, plan.city).served_or_latest()
        if served and (still := [method for method in possible if method in served.methods]):
            return still
        return [m for m in possible if plan.home.store.versions(plan.city, f"metrics/{m}")] or possible

    def follows_others(self, plan: Plan, name: str) -> bool:
        """Whether the method draws on others if they are current, and has nothing else to wait for."""
        own = {
            f"predictions/{name}",
            f"metrics/{name}",
            *(declared.key for declared in self.methods[name].assets),
        }
        return any(plan.inputs(key, optional=True) for key in own) and set(plan.stale(own)) <= own

    def is_needed(self, plan: Plan, key: str) -> bool:
        """Whether any of the city's possible results reads the asset, under its settings."""
        others = [] if plan.settings.trained_on else [k for k in self.graph if k.startswith("ablations/")]
        return key in plan.needs([*results_of(self.possible_methods(plan)), *others, *REFRESHED])


def open_home(path: str | Path | None = None) -> Home:
    """POI_HOME or this folder, brought up to the current format."""
    home = Home(path)
    if home.version < FORMAT_VERSION:
        from poi_dagster.upgrades.format_1 import migrate

        migrate(home)
    return home


def current_project() -> Project:
    """With the methods of the Python files or modules that POI_METHODS names, with commas between."""
    names = filter(None, map(str.strip, os.environ.get(METHODS_VARIABLE, "").split(",")))
    return _project(tuple(str(Path(name).resolve()) if name.endswith(".py") else name for name in names))


@cache
def _project(modules: tuple[str, ...]) -> Project:
    try:
        return Project([method for name in modules for method in _methods_in(name)])
    except TypeError as error:
        raise PoiError(f"The methods in {METHODS_VARIABLE} do not fit the graph: {error}") from error


def _methods_in(name: str) -> list[Method]:
    try:
        module = _imported(name)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise PoiError(
            f"{METHODS_VARIABLE}: {name} cannot be loaded ({error!r}); mend it, or take it out."
        ) from error
    methods = [
        value for value in vars(module).values() if isinstance(value, Method) and value not in BUILT_IN
    ]
    if not methods:
        raise PoiError(f"{METHODS_VARIABLE}: {name} defines no Method; see docs/extending.md.")
    # Any edit to the file makes its results stale, so its author need not raise a version.
    edition = hashlib.sha256(Path(str(module.__file__)).read_bytes()).hexdigest()[:12]
    own = {
        declared.key: replace(declared, code_version=f"{declared.code_version}-{edition}")
        for method in methods
        for declared in method.assets
        if declared.function.__module__ == module.__name__
    }
    return [
        replace(
            m, code_version=f"{m.code_version}-{edition}", assets=tuple(own.get(a.key, a) for a in m.assets)
        )
        for m in methods
    ]


def _imported(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"poi_methods_{Path(name).stem}", name)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
