"""The version of the prose. A model understands only the sentences that it was trained on, so it stores this."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from poi_dagster.common.files import read_json

WORDING, WORDING_FILE = 3, "wording.json"
"""Raise it when a prose prompt changes, and keep the earlier prompts in `upgrades`."""
EARLIER: dict[int, Callable[[type], type]] = {}
"""By version, what gives the class that takes the place of one of today's. `upgrades` fills it in."""
Prompts = TypeVar("Prompts")


def as_trained(prompts: type[Prompts], model: Path) -> type[Prompts]:
    """The class `prompts`, or its earlier form if that is what the model knows. The first version had no file."""
    wording = int(read_json(model / WORDING_FILE)) if (model / WORDING_FILE).exists() else 1
    return prompts if wording == WORDING else EARLIER[wording](prompts)
