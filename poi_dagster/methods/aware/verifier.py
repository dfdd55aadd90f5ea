"""Keeps a claim only if it could have been known, and is about now."""

import datetime as dt
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel

from poi_dagster.services.chat.model import at_most
from poi_dagster.services.evidence.source import WINDOW, Source


class Claim(BaseModel):
    statement: Annotated[str, at_most(160)]
    date: Annotated[str, at_most(10)]
    """The day that it describes, as YYYY-MM-DD."""
    sources: list[int]


def support(claim: Claim, sources: Mapping[int, Source], now: dt.datetime) -> list[Source]:
    """The sources that carry the claim; empty if it must go."""
    from courlan import extract_domain  # slow to import

    try:
        day = dt.date.fromisoformat(claim.date[:10])
    except ValueError:
        return []
    if abs(day - now.date()) > WINDOW:
        return []
    cited = [sources[number] for number in dict.fromkeys(claim.sources) if number in sources]
    known = [source for source in cited if source.known_by(now)]
    archived = [s for s in known if s.start and s.end and s.start.date() <= day <= s.end.date()]
    pages = [source for source in known if source.kind == "web"]
    # One site saying it twice, or one text on two sites, is one source.
    independent = min(
        len({extract_domain(page.origin) for page in pages}), len({page.text for page in pages})
    )
    return archived + (pages if independent >= 2 else [])
