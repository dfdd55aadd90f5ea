"""The base of every group of settings."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings. It is immutable, and strict about names so that a typo is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    no_effect: ClassVar[frozenset[str]] = frozenset()
    """Fields that change how the work is done and not what comes of it. They are in no fingerprint."""
