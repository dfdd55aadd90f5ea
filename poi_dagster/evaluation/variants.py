"""A row of an ablation table, as changes to the settings."""

from dataclasses import dataclass

from poi_dagster.settings.schema import Choices

NEEDS_LLM = "it needs a chat model"


@dataclass(frozen=True)
class Variant:
    """One row of an ablation table. The others are compared with the first, which changes nothing."""

    name: str
    changes: Choices
    """Laid out like a config file."""
    why_not: str | None = None
    """Why the row does not apply, if it does not."""
