"""Brings stored settings up to `SETTINGS_VERSION`, so that renaming or removing one cannot break a release."""

from collections.abc import Callable

from poi_dagster.common.files import read_json, write_json
from poi_dagster.errors import DamagedFile
from poi_dagster.settings.schema import SETTINGS_VERSION, Choices
from poi_dagster.store.home import Home


def _from_1(settings: Choices, are_resolved: bool) -> None:
    """Version 2 has no brief prose. A release keeps those values in `retired`, for the models trained on it."""
    for method in ("sid", "aware", "comapoi"):
        own = settings.get(method, {})
        gone = {name: own.pop(name) for name in ("detail", "periodic", "facts_named") if name in own}
        if are_resolved and gone:
            own["retired"] = gone


def _from_2(settings: Choices, are_resolved: bool) -> None:
    """Version 3 has no refit of the ranker."""
    settings.get("ranker", {}).pop("refit", None)


STEPS: dict[int, Callable[[Choices, bool], None]] = {1: _from_1, 2: _from_2}
"""Each changes settings of its version, in place, into those of the next.

A release's settings are resolved: they have every value. What a user chose has only some groups and values.
"""


def upgrade(settings: Choices, version: int, are_resolved: bool) -> None:
    for step in range(version, SETTINGS_VERSION):
        STEPS[step](settings, are_resolved)


def migrate(home: Home) -> None:
    for file in (*home.path.glob("cities/*/choices.json"), *home.path.glob("cities/*/releases/[0-9]*.json")):
        try:
            record = read_json(file)
        except DamagedFile:
            continue  # Whatever needs it will name it.
        if (version := record.pop("settings_version", 1)) < SETTINGS_VERSION:
            is_release = file.name != "choices.json"
            upgrade(record["choices"] if is_release else record, version, are_resolved=False)
            upgrade(record["settings"] if is_release else {}, version, are_resolved=True)
            write_json(file, record | {"settings_version": SETTINGS_VERSION})
