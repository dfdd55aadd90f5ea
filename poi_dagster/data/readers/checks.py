"""The checks of a check-in, for files, tables, Python and HTTP alike. Numbers may be single or whole columns.

A row with a bad id or a time ahead is never used, nor is a swapped position. One that is far before the others, or far
from its place, may well be true: it is kept, and the user is told.
"""

import re
import time
from collections.abc import Container
from typing import Any

import numpy as np

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.readers.cells import cell_text
from poi_dagster.data.visits import DAY

MAX_ID_LENGTH = 256
FAR_YEARS, FAR_KM = 5, 5
NUMBER = re.compile(r"(-?(?:0|[1-9]\d{0,14}))(?:[.,](\d+))?")
ROUNDED = "was rounded by a spreadsheet or a float"
ID_FAULTS = {
    "is missing": re.compile(r"\A\Z"),
    ROUNDED: re.compile(r"\A(?:\d[.,]\d+[eE]\+?\d+|\d[eE]\+\d+|[1-9]\d{15,}[.,]0+)\Z"),
    "cannot be part of a URL": re.compile(r"(?:\A|/)\.\.?(?:/|\Z)|[\0-\x1f\x7f\ud800-\udfff]"),
    f"has over {MAX_ID_LENGTH} characters": re.compile(rf"(?s)\A.{{{MAX_ID_LENGTH + 1}}}"),
}


def as_id(value: Any, known: Container[str] = ()) -> str:
    """`42`, ` 42` and `42.0` are one id, unless the `known` ids tell them apart. It is empty if missing."""
    text = cell_text(value)
    # `7,000` is more likely seven thousand than seven.
    if not (number := NUMBER.fullmatch(text)) or text.endswith(",000"):
        return text
    whole, fraction = number[1], number[2] or "0"
    plain = text if fraction.strip("0") else whole
    # A spreadsheet may have added or dropped `.0`, or made the point a comma, in only one of a city's files.
    spellings = text, f"{whole}.{fraction}", f"{whole},{fraction}", plain
    return next((spelling for spelling in spellings if spelling in known), plain)


def id_fault(text: str) -> str | None:
    """What is wrong with the result of `as_id`, in words that follow "the id"."""
    return next((fault for fault, pattern in ID_FAULTS.items() if pattern.search(text)), None)


def is_ahead(seconds: Any) -> Any:
    """Such a check-in would stay its user's latest until its time came. A day allows for a wrong zone."""
    return seconds > time.time() + DAY


def is_far_before(seconds: Any, start: Any) -> Any:
    """As when a device's clock was reset, or its count of GPS weeks ran over."""
    return seconds < start - FAR_YEARS * 365 * DAY


def usual_start(seconds: np.ndarray) -> float:
    """When a city's check-ins begin, leaving aside a minority that is far before all the others."""
    early = np.sort(seconds)[: (len(seconds) + 1) // 2]
    after_gaps = early[1:][is_far_before(early[:-1], early[1:])]
    return float(max([*early[:1], *after_gaps], default=-np.inf))


def looks_swapped(latitude: Any, longitude: Any, centre: Any) -> Any:
    """Far from the city's median (latitude, longitude), but inside the city the other way round."""
    north, east = centre
    is_far = (abs(latitude - north) > 5) | (abs(longitude - east) > 5)
    return is_far & (abs(longitude - north) < 1) & (abs(latitude - east) < 1)


def km_too_far(latitude: Any, longitude: Any, place_latitude: Any, place_longitude: Any) -> Any:
    """How far a check-in is from its place, if so far that the id may stand for two places. Otherwise 0."""
    km = distance_km(to_points(latitude, longitude), to_points(place_latitude, place_longitude))
    return np.where(km > FAR_KM, km, 0.0)
