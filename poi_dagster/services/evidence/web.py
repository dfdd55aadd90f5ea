"""Dated web pages, through DuckDuckGo."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar

import httpx
import trafilatura
from ddgs import DDGS
from ddgs.exceptions import DDGSException
from htmldate import find_date
from tenacity import RetryError, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.services.evidence.fetch import AddressPolicy, FetchRefused, fetch, is_public
from poi_dagster.services.evidence.source import WINDOW, Source
from poi_dagster.settings.services import Web

PAGE_CHARACTERS = 4000
T = TypeVar("T")


class WebEvidence:
    def __init__(
        self, settings: Web, cache: DiskCache, tally: Tally, allowed: AddressPolicy = is_public
    ) -> None:
        self.settings, self.cache, self.tally, self.allowed = settings, cache, tally, allowed

    def search(self, area: str, theme: str, now: datetime) -> list[Source]:
        """Pages on the theme that were published by `now`. The query is built here and holds nothing else."""
        query, dates = f"{area} {theme} {now:%B %Y}", f"{now - WINDOW:%Y-%m-%d}..{now:%Y-%m-%d}"
        request = ["search", query, dates, self.settings.results]
        addresses = self.cache.get(request)
        if addresses is None:
            # ddgs raises the same error for a rate limit and for no results, so neither is cached.
            addresses = self._retried(lambda: self._addresses(query, dates), "web_searches_failed")
            if addresses:
                self.cache.put(request, addresses)
        pages = [page for address in addresses or [] if (page := self.page(address))]
        self.tally.add("web_pages_undated", sum(page.published is None for page in pages))
        self.tally.add(
            "web_pages_from_the_future", sum(bool(p.published and p.published > now) for p in pages)
        )
        return [page for page in pages if page.known_by(now)]

    def page(self, address: str) -> Source | None:
        if cached := self.cache.get(["page", address]):
            return Source.model_validate(cached)
        try:
            body = self._retried(lambda: fetch(address, self.settings, self.allowed), "web_pages_failed")
        except FetchRefused:
            self.tally.add("web_pages_refused")
            return None
        tree = trafilatura.load_html(body) if body else None
        if tree is None:
            return None
        # A page edited later may describe later events, so the newer of its two dates counts.
        dates = [find_date(tree, extensive_search=False, original_date=first) for first in (True, False)]
        latest = max(filter(None, dates), default=None)
        page = Source(
            kind="web",
            title=tree.findtext(".//title") or address,
            origin=address,
            # A date has no hour, so a page is known only once its day is over.
            published=datetime.fromisoformat(latest) + timedelta(days=1, seconds=-1) if latest else None,
            text=(trafilatura.extract(tree, include_comments=False) or "")[:PAGE_CHARACTERS],
        )
        self.cache.put(["page", address], page.model_dump(mode="json"))
        return page

    def _addresses(self, query: str, dates: str) -> list[str]:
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
