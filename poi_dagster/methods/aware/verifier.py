"""Keeps a claim only if its sources could have been known, are about now, and bear it out.

AWARE's section 3.1.1 asks for two independent sources, and its Appendix E for sources dated within 30 days.
"""

import datetime as dt
import re
from collections.abc import Iterable
from typing import Annotated, NamedTuple

from pydantic import BaseModel

from poi_dagster.services.chat.request import at_most
from poi_dagster.services.evidence.source import WINDOW, Source

SHARE_OF_WORDS = 0.5
"""Of a statement's longer words, a source must have more than this share."""


class Claim(BaseModel):
    statement: Annotated[str, at_most(160)]
    date: Annotated[str, at_most(10)]
    """The day that it describes, as YYYY-MM-DD."""


class Verdict(NamedTuple):
    sources: list[Source]
    """Those that carry the claim. It is dropped if there are none."""
    fault: str = ""

    def __str__(self) -> str:
        return "kept" if self.sources else f"dropped, since {self.fault}"


def verdict(claim: Claim, sources: Iterable[Source], now: dt.datetime) -> Verdict:
    """It looks for the claim in all that was found, since a weak model's own citations are arbitrary numbers."""
    from courlan import extract_domain  # slow to import

    try:
        day = dt.date.fromisoformat(claim.date[:10])
    except ValueError:
        return Verdict([], "it has no date")
    if abs(day - now.date()) > WINDOW:
        return Verdict([], f"its date is over {WINDOW.days} days from today")
    about_it = [source for source in dict.fromkeys(sources) if _shares_words(claim.statement, source)]
    faults = [
        source.fault_as_of(now) or "gives another day" * (not _has_day(source, day)) for source in about_it
    ]
    sound = [source for source, fault in zip(about_it, faults, strict=True) if not fault]
    if not sound:
        return Verdict([], f"its source {faults[0]}" if faults else "no source says it")
    archived, pages = ([one for one in sound if one.kind == kind] for kind in ("archive", "web"))
    # One site saying it twice, or one text on two sites, is one source.
    independent = min(
        len({extract_domain(page.origin) for page in pages}), len({page.text for page in pages})
    )
    carried_by = archived + (pages if independent >= 2 else [])
    return Verdict(carried_by, "" if carried_by else "no second site bears it out")


def _shares_words(statement: str, source: Source) -> bool:
    """This catches a claim on another subject, and not one that twists its source."""
    words = _stems(statement)
    shared = words & _stems(f"{source.title} {source.venue} {source.text}")
    return bool(shared) and len(shared) > SHARE_OF_WORDS * len(words)


def _has_day(source: Source, day: dt.date) -> bool:
    """A page may be in any language, so only the day of the month is looked for, unless it has the date in digits."""
    if source.start and source.end:
        return source.start.date() <= day <= max(source.start, source.end - dt.timedelta(seconds=1)).date()
    said = f"{source.title} {source.text}"
    numbers = re.findall(r"\d+", re.sub(r"\d{4}-\d\d-\d\d|\d+:\d\d", " ", said))
    return day.isoformat() in said or any(number.lstrip("0") == str(day.day) for number in numbers)


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W\d]{4,}", text.casefold())}
