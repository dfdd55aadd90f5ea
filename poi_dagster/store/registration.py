"""Adding a city and changing its settings, the same way from the command line and from the UI."""

from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from poi_dagster.data.readers.databases import checked_url, is_url
from poi_dagster.errors import PoiError
from poi_dagster.settings.schema import MODEL_SUFFIX, Choices, check_names, checked_name, merged, resolve
from poi_dagster.settings.source import COLUMN_SETTINGS, FILES
from poi_dagster.store.home import Home


def changed_choices(home: Home, city: str, changes: Choices, like: str | None = None) -> Choices:
    """The city's choices with `changes` applied and checked. Nothing is saved."""
    known = checked_name(city) in home.cities()
    before = home.choices(like) if like else home.choices(city) if known else {}
    if like:
        before = {name: value for name, value in before.items() if name != "dataset"}
    return checked_choices(home, city, before, changes)


def checked_choices(home: Home, city: str, before: Choices, changes: Choices) -> Choices:
    check_names(changes)
    source = changes.get("source") or {}
    if not isinstance(source, dict):
        raise PoiError("Setting source: must be a group of settings; see docs/reference.md.")
    # An empty path forgets the file.
    paths = {name: home.stored_path(str(v)) if v else None for name, v in source.items() if name in FILES}
    choices = merged(before, changes | {"source": source | paths})
    if "history" not in changes and choices.get("protocol") != before.get("protocol"):
        choices.pop("history", None)
    if choices.get("trained_on") in (city, ""):
        choices["trained_on"] = None
    elif str(changes.get("trained_on")).endswith(MODEL_SUFFIX):
        choices["trained_on"] = home.stored_path(changes["trained_on"])
    for setting in COLUMN_SETTINGS:
        if isinstance(columns := choices["source"].get(setting), dict):
            choices["source"][setting] = {name: str(column) for name, column in columns.items() if column}
    settings = resolve(choices)
    if city in settings.training_cities:
        raise PoiError(
            f"--trained-on names {city} itself; name only the others, and {city} is fine-tuned on."
        )
    if not (settings.source.checkins or settings.source.places or settings.source.built_in):
        raise PoiError(
            f"There is no city '{city}' yet; give its check-ins with: poi run {city} --checkins FILE"
        )
    return to_jsonable_python(choices)


def read_config(path: Path) -> Choices:
    """A YAML file of settings. Files that it names are relative to it."""
    try:
        choices = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise PoiError(
            f"--config {path} cannot be read ({' '.join(str(error).split())}); fix the file."
        ) from error
    if not isinstance(choices, dict):
        raise PoiError(f"--config {path} is not a YAML mapping of settings; see docs/reference.md.")
    return with_paths_from(path.parent, choices)


def with_paths_from(folder: Path, choices: Choices) -> Choices:
    """The choices of a file in that folder, with the files that they name made relative to it."""
    choices = dict(choices)
    if str(choices.get("trained_on")).endswith(MODEL_SUFFIX):
        choices["trained_on"] = _inside(folder, choices["trained_on"])
    if isinstance(source := choices.get("source"), dict):
        choices["source"] = source | {
            name: _inside(folder, str(source[name])) for name in FILES if source.get(name)
        }
    return choices


def _inside(folder: Path, given: str) -> str:
    return checked_url(given, folder) if is_url(given) else str(folder / Path(given).expanduser())
