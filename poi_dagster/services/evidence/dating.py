"""The day on which a page was last written, by its own word."""

import re
from datetime import date, datetime
from typing import Any

from dateutil.parser import parse

_SAYS_WHEN_WRITTEN = frozenset(
    {
        *("article:published_time", "article:modified_time", "og:published_time", "og:updated_time"),
        *("datepublished", "datemodified", "pubdate", "publishdate", "publish-date", "last-modified"),
        *("dc.date.issued", "dc.date.modified", "dcterms.issued", "dcterms.modified", "parsely-pub-date"),
    }
)
_IN_JSON_LD = re.compile(r'"date(?:Published|Modified)"\s*:\s*"([^"]+)"')


def day_written(tree: Any) -> date | None:
    """The latest date that the markup gives as one of publication or of an edit. None if any of them is unclear.

    No other date counts. One in the text, the address or the footer is often an event's, or a copyright year.
    """
    stated = [
        element.get("content") or element.get("datetime") or element.text_content()
        for element in tree.xpath("//meta | //*[@itemprop] | //time[@pubdate]")
        if element.get("pubdate") is not None or _SAYS_WHEN_WRITTEN.intersection(_labels(element))
    ]
    stated += _IN_JSON_LD.findall(" ".join(tree.xpath('//script[@type="application/ld+json"]/text()')))
    try:
        return max((_day(text.strip()) for text in stated if text.strip()), default=None)
    except (ValueError, OverflowError):
        return None


def _labels(element: Any) -> list[str]:
    names = (element.get(name, "") for name in ("property", "name", "itemprop", "http-equiv"))
    return " ".join(names).casefold().split()


def _day(text: str) -> date:
    """Where day and month could be either way round, the later reading."""
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return date.fromisoformat(text[:10])
    readings = [
        {parse(text, default=default, dayfirst=order, ignoretz=True).date() for order in (False, True)}
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    ]
    if readings[0] != readings[1]:
        raise ValueError("not a whole date")
    return max(readings[0])
