"""The outside world, with no Dagster: `resources` gives each its config, and serving uses these defaults."""

from typing import Any

from poi_dagster.services.chat.model import ChatModels
from poi_dagster.services.evidence.service import Evidence
from poi_dagster.services.trainer import Trainer
from poi_dagster.services.vectors import VectorStore


def default_services() -> dict[str, Any]:
    """By resource key."""
    return {"llm": ChatModels(), "evidence": Evidence(), "vectors": VectorStore(), "trainer": Trainer()}
