"""Progress with time left, and counts of what went wrong."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from tqdm import tqdm

log = logging.getLogger("poi_dagster")
SECONDS_BETWEEN_LINES = 10
T = TypeVar("T")


class Progress:
    """Whole lines and no bar, so that a terminal and Dagster's run log read the same."""

    def __init__(self, what: str) -> None:
        self.what = what
        self._start = self._last_line = 0.0
        self._first: int | None = None

    def update(self, done: int, total: int, detail: str = "") -> None:
        now = time.monotonic()
        if self._first is None:
            self._first, self._start, self._last_line = done, now, now
        elif done > self._first and now - self._last_line >= SECONDS_BETWEEN_LINES:
            left = tqdm.format_interval((now - self._start) * (total - done) / (done - self._first))
            log.info("%s: %s of %s, %s left%s", self.what, f"{done:,}", f"{total:,}", left, detail)
            self._last_line = now


def tracked(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    progress = Progress(what)
    for done, item in enumerate(items, start=1):
        yield item
        progress.update(min(done, total), total)


class Tally:
    """Named counts that threads can share."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, name: str, amount: int = 1) -> int:
        with self._lock:
            self._counts[name] += amount
            return self._counts[name]

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self._counts.copy()
        yield
        self._counts = before

    def counts(self) -> dict[str, int]:
        return {name: count for name, count in sorted(self._counts.items()) if count}


def left_to_rules(facts: Mapping[str, Any]) -> int:
    """From a build's counts, how many of its texts and answers the rules gave in place of the chat model.

    None of them is cached or reused, so building again asks the model for those and for no others.
    """
    return sum(count for name, count in facts.items() if name.endswith("_left_to_rules"))


@lru_cache(256)
def warn_once(message: str) -> None:
    log.warning("%s", message)


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
