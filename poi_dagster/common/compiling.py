"""How functions are compiled by Numba.

None of them allocates. That lets Numba leave out reference counting, which would double both their time
and the time to compile them.
"""

import functools
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numba import config, njit

from poi_dagster.common.progress import warn_once

_OPTIONS = {"error_model": "numpy", "fastmath": True, "_nrt": False, "no_cfunc_wrapper": True}
compiled = njit(no_cpython_wrapper=True, **_OPTIONS)
merged = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
"""For a step of a hot loop. A call would copy each field of each array that it is given."""
inlined = njit(inline="always")
"""Without reference counting, only an inlined function can return a slice or a record."""


@inlined
def index(number: int) -> Any:
    """For one that is never negative. With a signed index, each lookup first checks whether it counts from the end."""
    return np.uint32(number)


def called_from_python(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's cache watches one file and ignores NUMBA_BOUNDSCHECK, so the name carries a hash of its folder."""
    folder = Path(function.__code__.co_filename).parent
    function.__qualname__ += f"_{_hash_of_sources(folder)}_{bool(config.BOUNDSCHECK)}"
    try:
        dispatcher = njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:
        # The cache is pickled code, so a temporary folder that others can write to will not do.
        warn_once(
            "Neither the install nor the user's cache folder can be written, so the ranker is compiled at each "
            "start; set NUMBA_CACHE_DIR to a folder of your own to keep it."
        )
        return njit(nogil=True, **_OPTIONS)(function)
    # Before it loads cached code, Numba imports all that it would need to compile it. Code that does not allocate
    # needs none of that, and it would be a tenth of a cold start.
    if load := getattr(cache := getattr(dispatcher, "_cache", None), "_load_overload", None):
        cache.load_overload = load  # type: ignore[union-attr]
    return dispatcher


@functools.cache
def _hash_of_sources(folder: Path) -> str:
    files = [Path(__file__), *sorted(folder.glob("*.py"))]
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
