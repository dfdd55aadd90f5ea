"""Dated web pages, through DuckDuckGo."""

from collections.abc import Callable
from datetime import datetime, time
from typing import Any, TypeVar

import httpx
import trafilatura
from ddgs import DDGS
from ddgs.exceptions import DDGSException
from tenacity import RetryError, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.services.evidence.dating import day_written
from poi_dagster.services.evidence.fetch import AddressPolicy, FetchRefused, PageMissing, fetch, is_public
from poi_dagster.services.evidence.source import WINDOW, Source
from poi_dagster.settings.services import Web

PAGE_CHARACTERS = 4000
DATING_VERSION = 2
"""In the key of a cached page, whose date is worked out only once."""
T = TypeVar("T")


class WebEvidence:
    def __init__(
        self, settings: Web, cache: DiskCache, tally: Tally, allowed: AddressPolicy = is_public
    ) -> None:
        self.settings, self.cache, self.tally, self.allowed = settings, cache, tally, allowed

    def search(self, area: str, theme: str, now: datetime) -> list[Source]:
        """Pages on the theme, each with its own date, which the engine may not have kept to.

        The query is built here, as in AWARE's section 3.1.1, and holds nothing else.
        """
        query, dates = f"{area} {theme} {now:%B %Y}", f"{now - WINDOW:%Y-%m-%d}..{now:%Y-%m-%d}"
        request = ["search", query, dates, self.settings.results]
        addresses = self.cache.get(request)
        if addresses is None:
            # ddgs raises the same error for a rate limit and for no results, so neither is cached.
            addresses = self._retried(lambda: self.addresses(query, dates), "web_searches_failed")
            if addresses:
                self.cache.put(request, addresses)
        return [page for address in addresses or [] if (page := self.page(address))]

    def page(self, address: str) -> Source | None:
        key = ["page", DATING_VERSION, address]
        if (known := self.cache.get(key)) is None and (known := self._read(address)) is not None:
            self.cache.put(key, known)
        self.tally.add("web_pages_missing", known == {})
        return Source.model_validate(known) if known else None

    def _read(self, address: str) -> dict[str, Any] | None:
        """A source's fields. Empty if the site has no such page for us, and None if a later run may do better."""
        try:
            body = self._retried(lambda: fetch(address, self.settings, self.allowed), "web_pages_failed")
        except FetchRefused:
            self.tally.add("web_pages_refused")
            return None
        except PageMissing:
            return {}
        tree = trafilatura.load_html(body) if body else None
        if tree is None:
            return None
        day = day_written(tree)
        return Source(
            kind="web",
            title=tree.findtext(".//title") or address,
            origin=address,
            # A date has no hour, so a page is known only once its day is over.
            published=datetime.combine(day, time(23, 59, 59)) if day else None,
            text=(trafilatura.extract(tree, include_comments=False) or "")[:PAGE_CHARACTERS],
        ).model_dump(mode="json")

    def addresses(self, query: str, dates: str) -> list[str]:
        engine = DDGS(timeout=round(self.settings.timeout_seconds) or 1)
        hits = engine.text(query, backend="duckduckgo", timelimit=dates, max_results=self.settings.results)
        return [hit["href"] for hit in hits]

    def _retried(self, attempt: Callable[[], T], failure: str) -> T | None:
        retrying = Retrying(
            retry=retry_if_exception_type(
                (DDGSException, httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError)
            ),
            stop=stop_after_attempt(self.settings.retries + 1),
            wait=wait_exponential(multiplier=self.settings.pause_seconds),
        )
        try:
            return retrying(attempt)
        except RetryError:
            self.tally.add(failure)
            return None
