"""Synthetic pages on real games and made-up happenings, served from three local sites, with a sloppy search engine."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd

from poi_dagster.common.cache import DiskCache
from poi_dagster.common.progress import Tally
from poi_dagster.services.evidence.web import WebEvidence
from poi_dagster.settings.services import Web

SITES = ("127.0.0.1", "127.0.0.2", "127.0.0.3")
PORT = 18641
"""Fixed, since a page's address is in the key of what is cached."""
MADE_UP = {
    "Coffee fair": ("Union Square", "coffee shop cafe bakery breakfast"),
    "Jazz night": ("Bowery Hall", "live music concert bar nightlife venue"),
    "Street food market": ("Pier Nine", "food restaurant dining deli pizza drink"),
    "Charity run": ("Central Park", "gym fitness park outdoor sport"),
    "Art walk": ("Chelsea Arcade", "art museum gallery theater movie shopping"),
}
"""Each is held every other week, at this venue, and is found by these words."""
WORDINGS = ("{title} at {venue} on {day}.", "Coming to {venue} on {day}: {title}.</p><p>Come by train.")


@dataclass(frozen=True)
class Page:
    address: str
    title: str
    day: date
    """Of the happening."""
    keywords: str
    html: str | None
    """None for a dead link."""
    is_evidence: bool


def pages_on(games: pd.DataFrame) -> list[Page]:
    """Two sites announce each happening, and the third has a page that must not count."""
    days = pd.date_range(games["start"].min(), games["start"].max(), freq="14D")
    happenings = [
        (g.title, g.venue, g.start.date(), f"{g.category} sport stadium") for g in games.itertuples()
    ]
    happenings += [
        (title, venue, day.date() + timedelta(3 * turn), words)
        for day in days
        for turn, (title, (venue, words)) in enumerate(MADE_UP.items())
    ]
    pages = []
    for number, (title, venue, day, words) in enumerate(happenings):
        texts = [one.format(title=title, venue=venue, day=day) for one in WORDINGS]
        announced = _stated("published", day - timedelta(16))
        kind, html = _unsound(number, title, day, announced)
        for site, name, page in (
            *(
                (site, "listing", _html(title, text, announced))
                for site, text in zip(SITES, texts, strict=False)
            ),
            (SITES[2], kind, html),
        ):
            address = f"http://{site}:{PORT}/{name}-{number}"
            pages.append(Page(address, title, day, f"{title} {words}", page, name == "listing"))
    return pages


def _unsound(number: int, title: str, day: date, announced: str) -> tuple[str, str | None]:
    report = f"{title} on {day} drew a record crowd."
    return (
        ("undated", _html(title, report, "")),
        ("misdated", _html(title, report, f'<meta itemprop="copyrightYear" content="{day.year}">')),
        ("later", _html(title, report, _stated("published", day + timedelta(1)))),
        ("edited", _html(title, report, announced + _stated("modified", day + timedelta(1)))),
        ("dead", None),
    )[number % 5]


def _stated(what: str, day: date) -> str:
    return f'<meta property="article:{what}_time" content="{day}">'


def _html(title: str, text: str, head: str) -> str:
    return f"<html><head><title>{title}</title>{head}</head><body><p>{text}</p></body></html>"


class ArchiveWeb(WebEvidence):
    """Only the search engine is replaced. It keeps loosely to the dates, and pages are fetched and dated as ever."""

    def __init__(self, pages: list[Page], cache: DiskCache, tally: Tally) -> None:
        super().__init__(Web(enabled=True, results=len(SITES)), cache, tally, SITES.__contains__)
        self.pages = pages

    def addresses(self, query: str, dates: str) -> list[str]:
        today, words = date.fromisoformat(dates[-10:]), set(re.findall(r"\w{3,4}", query.casefold()))
        coming = [page for page in self.pages if 0 < (page.day - today).days <= 15]
        coming.sort(
            key=lambda page: (-sum(one[:4] in words for one in page.keywords.casefold().split()), page.day)
        )
        return [page.address for page in coming[: self.settings.results]]


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, pages: dict[str, str | None], *arguments: object) -> None:
        self.pages = pages
        super().__init__(*arguments)

    def do_GET(self) -> None:
        html = self.pages.get(f"http://{self.headers['Host']}{self.path}")
        self.send_response(200 if html else 404)
        self.end_headers()
        self.wfile.write((html or "").encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(pages: list[Page]) -> Iterator[None]:
    handler = partial(_Handler, {page.address: page.html for page in pages})
    with ExitStack() as stack:
        for site in SITES:
            server = stack.enter_context(ThreadingHTTPServer((site, PORT), handler))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
        yield
