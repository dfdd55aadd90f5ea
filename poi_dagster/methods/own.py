"""Loads a user's own methods from the files or modules that POI_METHODS names."""

import importlib
import importlib.util
import site
import sys
from dataclasses import replace
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType

from poi_dagster.common.files import digest, file_digest
from poi_dagster.errors import PoiError
from poi_dagster.methods.method import Method

METHODS_VARIABLE = "POI_METHODS"


def methods_in(name: str) -> list[Method]:
    try:
        module = _imported(name)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise PoiError(
            f"{METHODS_VARIABLE}: {name} cannot be loaded ({error!r}); fix it, or take it out."
        ) from error
    methods = [value for value in vars(module).values() if isinstance(value, Method)]
    if not methods:
        raise PoiError(f"{METHODS_VARIABLE}: {name} defines no Method; see docs/extending.md.")
    # Any edit to its code makes its results stale, so its author need not raise a version.
    edition = digest(sorted(map(file_digest, _code_of(module))))
    return [replace(method, code_version=f"{method.code_version}-{edition}") for method in methods]


def _imported(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    sys.path += {str(Path(name).parent)} - set(sys.path)
    spec = importlib.util.spec_from_file_location(f"poi_methods_{Path(name).stem}", name)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _code_of(module: ModuleType) -> set[Path]:
    """The whole of a package; for a single file, also the modules beside it that it imports, directly or not."""
    file = Path(str(module.__file__))
    if folders := getattr(sys.modules[module.__name__.partition(".")[0]], "__path__", None):
        return {path for folder in folders for path in Path(folder).rglob("*.py")}
    finder = ModuleFinder([str(file.parent)], excludes=["poi_dagster"])
    if str(file.parent) not in site.getsitepackages():
        finder.run_script(str(file))
    found = (getattr(one, "__file__", None) for one in finder.modules.values())
    return {file, *map(Path, filter(None, found))}
