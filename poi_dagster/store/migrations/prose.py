"""Gives a stored model the prose that it was trained on."""

from functools import partial
from importlib import import_module

from poi_dagster.lm.prompts import EARLIER, WORDING


def register() -> None:
    EARLIER.update({wording: partial(_class_of, wording) for wording in range(1, WORDING)})


def _class_of(wording: int, current: type) -> type:
    """The subclass in that wording's module, which is slow to import, and which few homes need."""
    module = import_module(f"{__package__}.prose_v{wording}")
    return next(one for one in list[type](current.__subclasses__()) if one.__module__ == module.__name__)
