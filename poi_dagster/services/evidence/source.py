"""One piece of evidence."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

WINDOW = timedelta(days=30)
"""AWARE's Δ (Appendix E): what a claim describes, and a page that says so, must be this close to the text's date."""
UNDATED, LATER, STALE = "gives no date of publication", "was written later", f"is over {WINDOW.days} days old"
PAGE_FAULTS = {UNDATED: "undated", LATER: "from_the_future", STALE: "too_old"}
"""The name under which each is counted."""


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

    def fault_as_of(self, now: datetime) -> str:
        """Why it is no evidence for a text of that date, or nothing. An archive may list an event long ahead."""
        if self.published is None:
            return UNDATED
        return (
            LATER if self.published > now else STALE * (self.kind == "web" and self.published < now - WINDOW)
        )
