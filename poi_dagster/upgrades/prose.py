"""Gives a stored model the prose that it was trained on."""

from functools import partial
from importlib import import_module

from poi_dagster.generative.wording import EARLIER, WORDING


def register() -> None:
    EARLIER.update({wording: partial(_class_of, wording) for wording in range(1, WORDING)})


def _class_of(wording: int, current: type) -> type:
    """The module is slow to import, and few homes need it."""
    return import_module(f"{__package__}.prose_v{wording}").CLASSES[current]
