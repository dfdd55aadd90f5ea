"""Runs compiled code, which releases the interpreter's lock, on several cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
_NAME, LEAST_HALVED = "ranker", 4


def parallel_map(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Unstarted work is dropped when the iterator is, so Ctrl-C takes effect soon.

    The matrices are too small for BLAS to share out, so each thread takes whole ones.
    """
    # One of the threads must not wait for the others, which may all be waiting too.
    if len(items) < 2 or _is_one_of_them():
        yield from map(work, items)
        return
    pool, libraries = _shared(os.getpid())
    with libraries.limit(limits=1, user_api="blas"):
        yield from pool.map(work, items)


def in_halves(work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """For short work that is mostly compiled. This thread takes a half, as Python would be slow on a cold core."""
    if len(items) < LEAST_HALVED or _is_one_of_them():
        return work(items)
    middle = len(items) // 2
    first, second = _in_background(partial(work, items[:middle])), work(items[middle:])
    return first.result() + second


def meanwhile(work: Callable[[], R], count: int) -> Callable[[], R]:
    """For compiled work on `count` items, while this thread goes on in Python. Call the result to get the work's."""
    return work if count < LEAST_HALVED or _is_one_of_them() else _in_background(work).result


def _in_background(work: Callable[[], R]) -> Future[R]:
    """Starts it on one of the threads."""
    return _shared(os.getpid())[0].submit(work)


def two_at_a_time(works: Iterable[Callable[[], R]]) -> Iterator[R]:
    """The results in order. Each work is taken once the result before the previous one has been used."""
    with _shared(os.getpid())[1].limit(limits=1, user_api="blas"):
        started: deque[Future[R]] = deque()
        for work in works:
            started.append(_in_background(work))
            if len(started) == 2:
                yield started.popleft().result()
        yield from map(Future.result, started)


def _is_one_of_them() -> bool:
    return threading.current_thread().name.startswith(_NAME)


@cache
def _shared(_process: int) -> tuple[ThreadPoolExecutor, ThreadpoolController]:
    """The threads last, since each has its own working space. A forked process needs new ones."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 4), _NAME), ThreadpoolController()
