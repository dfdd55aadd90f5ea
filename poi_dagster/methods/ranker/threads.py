"""Runs compiled code, which releases the interpreter's lock, on several cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def parallel_map() -> Iterator[Callable[..., Iterator]]:
    """A `map` whose unstarted work is dropped on leaving, so that Ctrl-C takes effect at once."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
