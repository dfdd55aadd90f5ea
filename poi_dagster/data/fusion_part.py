"""What another method offers to `fused`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.query import Places, Query
from poi_dagster.data.recommender import Scored, top

FROM_EACH_PART = 10
T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    suggest: Callable[[Sequence[Query]], list[Places]]
    """Places that it wants considered."""
    score: Callable[[Sequence[Query], Sequence[Places]], Sequence[NDArray[np.floating]]]
    """Its view of each query's pool of places."""
    needs_time: Callable[[Query], bool] = lambda query: False


def best_places(queries: Sequence[Query], proposals: Sequence[Scored]) -> list[Places]:
    return [top(query, scored, FROM_EACH_PART)[0] for query, scored in zip(queries, proposals, strict=True)]


def once_per_batch(work: Callable[[Sequence[Query]], T]) -> Callable[[Sequence[Query]], T]:
    """Fusion asks each part twice about one batch: for suggestions, then for scores."""
    latest: list = [None, None]

    def remembered(queries: Sequence[Query]) -> T:
        if latest[0] is not queries:
            latest[:] = queries, work(queries)
        return latest[1]

    return remembered
