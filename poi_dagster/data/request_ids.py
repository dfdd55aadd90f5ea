"""An answer's id. It says what gave the answer and which list it is part of, so no request has to be stored."""

import re
from typing import NamedTuple

_PATTERN = re.compile(r"(\d{1,9})\.(.+)\.(-?\d{1,10})\.(\d{1,18})\.(100|[1-9]\d?)\.[0-9a-f]+", re.ASCII)


class FirstPage(NamedTuple):
    """What it takes to make the same list again."""

    as_of: int
    last_feedback: int
    """The number of the latest row of the user's feedback that counted, or 0."""
    k: int


class Origin(NamedTuple):
    release: int
    method: str
    """The one that was asked, also where `newcomers` answered in its place."""
    first_page: FirstPage


def request_id(release: int, method: str, first_page: tuple[int, int, int], serial: int) -> str:
    as_of, last_feedback, k = first_page
    return f"{release}.{method}.{as_of}.{last_feedback}.{k}.{serial:x}"


def origin_of(text: str) -> Origin | None:
    """None for an id that no answer had, such as one of the app's own."""
    if not (found := _PATTERN.fullmatch(text)):
        return None
    return Origin(int(found[1]), found[2], FirstPage(*map(int, found.groups()[2:])))
