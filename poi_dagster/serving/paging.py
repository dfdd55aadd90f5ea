"""Later pages of a list. No list is stored: each page is cut from the list as its first page had it."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.query import Query
from poi_dagster.data.recommender import MAX_K, RANKS
from poi_dagster.data.request_ids import FirstPage, origin_of
from poi_dagster.errors import BadField, PoiError

if TYPE_CHECKING:
    from poi_dagster.serving.answers import Answer

REMEMBERED, REMEMBERED_SECONDS = 50_000, 30 * 60


class Page(NamedTuple):
    """What a caller asks for."""

    k: int
    offset: int = 0
    request_id: str | None = None
    """Of any earlier page of the list."""

    @property
    def starts_a_list(self) -> bool:
        return not self.offset and self.request_id is None


class LaterPage(NamedTuple):
    first: FirstPage
    offset: int
    dismissed: NDArray[np.bool_] | None
    """The places that are dismissed by now. They keep their ranks, so that no other place moves, and are left out."""


class FirstPages:
    """The latest ones that this process has answered, for a caller who gives an offset and no request id."""

    def __init__(self) -> None:
        self._latest: OrderedDict[int, tuple[float, tuple[int, int, int]]] = OrderedDict()

    def note(self, asked: Hashable, query: Query, k: int) -> None:
        self._latest.pop(key := hash(asked), None)
        self._latest[key] = time.monotonic(), first_page_of(query, k)
        if len(self._latest) > REMEMBERED:
            self._latest.popitem(last=False)

    def find(self, asked: Hashable, page: Page) -> FirstPage | None:
        """Raises if the page cannot be given."""
        check_k(page.k)
        if not 0 <= page.offset <= MAX_K - page.k:
            raise BadField(
                f"A list has {MAX_K} places at most, and this asks for ranks {page.offset + 1} to "
                f"{page.offset + page.k}; keep offset + k within {MAX_K}, and narrow the list with a filter for more.",
                "offset",
            )
        if page.request_id is None:
            noted, first = self._latest.get(hash(asked), (-math.inf, (0, 0, 0)))
            return FirstPage(*first) if time.monotonic() - noted < REMEMBERED_SECONDS else None
        if not (origin := origin_of(page.request_id)):
            raise BadField("No answer had this request_id; give that of the list's first page.", "request_id")
        return origin.first_page


def check_k(k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise PoiError(f"k is {k}; ask for 1 to {MAX_K} places.")


def first_page_of(query: Query, k: int) -> tuple[int, int, int]:
    """The fields of a `FirstPage`. Every request needs them, and a plain tuple is quicker to make."""
    return query.as_of, query.preferences.last_feedback if query.preferences else 0, k


def later_page(
    ranked: Callable[[Query, int], "Answer"], query: Query, k: int, page: LaterPage
) -> tuple["Answer", list[int]]:
    """And its ranks. A method's best may change when it is asked for more, so the first page is made as it was."""
    allowed, end = query.filter, page.offset + k
    length = page.first.k if allowed.new_share else max(page.first.k, RANKS)
    first = usual = new = ranked(query, length)
    if end > length:
        plain = replace(allowed, new_share=0.0)
        usual = new = ranked(replace(query, filter=plain), MAX_K)
        if allowed.new_share and not allowed.new:
            new = ranked(replace(query, filter=replace(plain, new=True)), MAX_K)
    places = continued(query, first.places, usual.places, new.places)[:end]
    figures = {
        place: (one.scores[index], one.chances[index])
        for one in (new, usual, first)
        for index, place in enumerate(one.places)
    }
    # The lists were scored apart.
    scores = list(accumulate((figures[place][0] for place in places), min))
    kept = [
        i for i in range(page.offset, len(places)) if page.dismissed is None or not page.dismissed[places[i]]
    ]
    chances = [figures[places[index]][1] for index in kept]
    answer = first._replace(
        places=[places[i] for i in kept], scores=[scores[i] for i in kept], chances=chances
    )
    return answer, [index + 1 for index in kept]


def continued(query: Query, first: Sequence[int], usual: Sequence[int], new: Sequence[int]) -> list[int]:
    """`first`, and then the other `usual` places. The best `new` one comes wherever the list would lack its share."""
    places, visited = dict.fromkeys(first), set(query.history.place.tolist())
    usual_left, new_left = ((place for place in some if place not in places) for some in (usual, new))
    new_count = len(places.keys() - visited)
    while len(places) < MAX_K:
        is_due = new_count < math.ceil(round(query.filter.new_share * (len(places) + 1), 9))
        place = next(new_left, None) if is_due else None
        if place is None and (place := next(usual_left, None)) is None:
            break
        places[place] = None
        new_count += place not in visited
    return list(places)
