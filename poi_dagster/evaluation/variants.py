"""A row of an ablation table, as changes to the settings."""

from dataclasses import dataclass

from poi_dagster.settings.schema import Choices

NEEDS_LLM = "it needs a chat model"


@dataclass(frozen=True)
class Variant:
    name: str
    changes: Choices
    why_not: str | None = None
