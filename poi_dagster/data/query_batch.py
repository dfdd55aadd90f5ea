"""Several queries as arrays, for one call to compiled code. A call for each would take longer than its work."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from poi_dagster.data.query import Places, Query

T = TypeVar("T")
QUERY = np.dtype(
    [
        ("start", np.int64),  # where its history lies in the batch's `histories`
        ("end", np.int64),
        ("first_place", np.int64),  # and its places in the batch's `places`
        ("end_place", np.int64),
        ("now", np.int64),
        ("local_now", np.int64),
        ("time_given", np.int64),
        ("user", np.int64),  # their number in the crowd, or -1
        ("until", np.int64),  # the crowd is read before this moment
    ]
)


class QueryBatch:
    """Queries that share a crowd, each with some distinct places that it is asked about. Arrays are end to end."""

    def __init__(self, queries: Sequence[Query], places: Sequence[Places | Sequence[int]]) -> None:
        self.queries, self.crowd = queries, queries[0].crowd
        visits = [query.history for query in queries]
        self.histories = (
            np.concatenate([own.place for own in visits]),
            np.concatenate([own.time for own in visits]),
            np.concatenate([own.local for own in visits]),
        )
        self.places = np.array([place for some in places for place in some], np.int32)
        self._spans = list(pairwise(accumulate(map(len, places), initial=0)))
        spans = pairwise(accumulate([len(own.place) for own in visits], initial=0))
        rows = [
            (*own, *asked, q.as_of, q.local_now, q.time_given, self.crowd.user_code(q.user_id), q.crowd_until)
            for q, own, asked in zip(queries, spans, self._spans, strict=True)
        ]
        self.rows = np.array(rows, np.int64).view(QUERY)[:, 0]

    def by_query(self, values: list[T]) -> Iterator[list[T]]:
        """`values` has one for each of the batch's places."""
        return (values[start:end] for start, end in self._spans)
