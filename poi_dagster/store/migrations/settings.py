"""Brings stored settings up to `SETTINGS_VERSION` as they are read, so that renaming one cannot break a release."""

from collections.abc import Callable

from poi_dagster.settings.schema import SETTINGS_VERSION, Choices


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
