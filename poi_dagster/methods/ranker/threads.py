"""Runs compiled code, which releases the interpreter's lock, on several cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


def parallel_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Unstarted work is dropped when the iterator is, so Ctrl-C takes effect soon. `work` must not call this.

    The matrices are too small for BLAS to share out, so each thread takes whole ones.
    """
    pool, libraries = _shared(os.getpid())
    with libraries.limit(limits=1, user_api="blas"):
        yield from pool.map(work, items)


@cache
def _shared(_process: int) -> tuple[ThreadPoolExecutor, ThreadpoolController]:
    """The threads last, since each has its own working space. A forked process needs new ones."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 4)), ThreadpoolController()
