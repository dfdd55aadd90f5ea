"""The tokens that we add to a model. They are the same for every city."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

BLANK = -1
"""No token. A position may hold several tokens, and rows are filled out with this."""
ID_FAMILIES = {"m": 256, "n": 256, "a": 28, "b": 28, "c": 256, "x": 256}
"""Region, cell, two levels of meaning, collision counter, and geography that belongs to no city."""
SCALES_FILE = "scales.json"
"""Beside a model's tokenizer: what its buckets meant when it was made."""
MARKERS = ("ask", "visit", "candidate", "unknown", "long_term", "short_term", "predict")


class Scale(NamedTuple):
    """Cuts `low` to `high` into equal buckets, one token each. Values outside go to the ends."""

    low: float
    high: float
    buckets: int


_SHARE, _COUNT, _FLAG = Scale(0, 1, 16), Scale(0, 5, 12), Scale(0, 1, 2)
_LOG_MINUTES, _LOG_KM = Scale(0, 13, 20), Scale(-3.5, 4, 16)
# Names that are not explained here are the ranker's features.
SCALES = {
    "clock": Scale(0, 24, 24),
    "weekday": Scale(0, 7, 7),
    "age": _LOG_MINUTES,
    "steps_back": Scale(0, 5, 12),
    "clock_apart": Scale(0, 4, 12),
    "day_match": Scale(0, 3, 3),
    "pause": _LOG_MINUTES,
    "event": Scale(0, 4, 4),
    **dict.fromkeys(("in_text", "in_long_term", "in_short_term"), _FLAG),
    **dict.fromkeys(("gap_now", "since_visit"), _LOG_MINUTES),
    **dict.fromkeys(("km_last", "km_own", "km_favourite"), _LOG_KM),
    **dict.fromkeys(("visits_sum", "today_sum", "after_sum", "days_sum", "trips_alike", "peers"), _COUNT),
    **dict.fromkeys(("crowd_month", "crowd_visitors"), _COUNT),
    **dict.fromkeys(("visits_share", "recent_50_share", "recent_12_share", "recent_200_share"), _SHARE),
    **dict.fromkeys(
        ("hour_day_type_share", "hour_close_share", "hour_recent_share", "weekday_hour_share"), _SHARE
    ),
    **dict.fromkeys(("after_share", "after_recent_share", "after_gap_share", "soon_after_share"), _SHARE),
    **dict.fromkeys(("after_nearby_share", "same_context_share", "same_lag_share"), _SHARE),
    **dict.fromkeys(("ends_day_share", "category_visits", "category_hour", "exploring"), _SHARE),
    "places_since": Scale(0, 6, 12),
    "speed": Scale(0, 5, 12),
    "history": Scale(0, 7, 10),
    "crowd_hour_fit": Scale(-4, 0, 10),
}
TOKENS = [
    *(f"<{family}_{code}>" for family, size in ID_FAMILIES.items() for code in range(size)),
    *(f"<{marker}>" for marker in MARKERS),
    *(f"<{name}_{bucket}>" for name, scale in SCALES.items() for bucket in range(scale.buckets)),
]
INDEX = {name: index for index, name in enumerate(TOKENS)}


def marker(name: str) -> int:
    return INDEX[f"<{name}>"]


def first_of(family: str) -> int:
    return INDEX[f"<{family}_0>"]


class Bucketer:
    """Turns columns of values into tokens, one scale per column."""

    def __init__(self, *names: str) -> None:
        self._low, high, self._buckets = np.array([SCALES[name] for name in names], float).reshape(-1, 3).T
        self._step = (high - self._low) / self._buckets
        self._first = np.array([first_of(name) for name in names], np.int32)

    def __call__(self, values: ArrayLike) -> NDArray[np.int32]:
        buckets = np.minimum(np.maximum((np.asarray(values) - self._low) / self._step, 0), self._buckets - 1)
        return self._first + buckets.astype(np.int32)
