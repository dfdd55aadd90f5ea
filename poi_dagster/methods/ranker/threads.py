"""Runs compiled code, which releases the interpreter's lock, on several cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)


@contextmanager
def parallel_map() -> Iterator[Callable[..., Iterator]]:
    """A `map` whose unstarted work is dropped on leaving, so that Ctrl-C takes effect at once.

    The matrices are too small for BLAS to share out, so each thread takes whole ones.
    """
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
