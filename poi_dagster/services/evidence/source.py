"""One piece of evidence."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

WINDOW = timedelta(days=30)
"""What a claim describes must fall this close to the date of its text."""


class Source(BaseModel, frozen=True):
    """Times are the city's wall clock."""

    kind: Literal["archive", "web"]
    title: str
    origin: str
    """An address, or who compiled the archive."""
    published: datetime | None
    text: str = ""
    venue: str = ""
    start: datetime | None = None
    end: datetime | None = None
    latitude: float | None = None
    longitude: float | None = None

    def known_by(self, now: datetime) -> bool:
        return self.published is not None and self.published <= now
