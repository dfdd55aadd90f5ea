"""The parts of a compact prompt: one position for each check-in, candidate and question."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from poi_dagster.checkins.geo import distance_km
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.visits import DAY, HOUR, hour_of, weekday_of
from poi_dagster.features.pool import Candidates, columns_of
from poi_dagster.generative.samples import NOT_LISTED, Prompt, stacked
from poi_dagster.generative.semantic_ids import SemanticIds
from poi_dagster.generative.tokens import Bucketer, marker
from poi_dagster.generative.vocabulary import Vocabulary

_VISIT = Bucketer("age", "steps_back", "clock_apart", "day_match", "pause", "km_last")
_NOW = Bucketer("clock", "weekday", "gap_now")
Block = tuple[NDArray[np.int32], NDArray[np.int32] | None]
"""Positions, and the place that each offers for copying, if they do."""


def visit_rows(query: Query, count: int, ids: SemanticIds) -> NDArray[np.int32]:
    """The last check-ins, each with its time and distance measured from now."""
    visits = query.history[-count:]
    apart = np.abs((visits.local - query.local_now + DAY // 2) % DAY - DAY // 2) / HOUR
    days, today = weekday_of(visits.local), weekday_of(query.local_now)
    points = query.catalog.points[visits.place]
    values = [
        np.log1p((query.as_of - visits.time) / 60),
        np.log(np.arange(len(visits), 0, -1)),
        np.log1p(4 * apart),
        (days == today).astype(int) + ((days >= 5) == (today >= 5)),
        np.log1p(np.diff(visits.time, prepend=0) / 60),
        np.log(0.03 + distance_km(points, points[-1:])),
    ]
    return _rows("visit", ids.of(visits.place), _VISIT(np.stack(values, axis=1)))


class Evidence:
    """Writes candidates with some of their features as tokens."""

    def __init__(self, features: Sequence[str]) -> None:
        self._bucketer, self._columns = Bucketer(*features), columns_of(features)

    def rows(self, found: Candidates, ids: SemanticIds, *more: NDArray[np.int32]) -> NDArray[np.int32]:
        # Only what a place is: its geography would let the model memorise it, and not carry to another city.
        meaning = ids.of(found.places)[:, 2:4]
        return _rows("candidate", meaning, self._bucketer(found.features[:, self._columns]), *more)


evidence_of = cache(Evidence)


def question_row(query: Query, ids: SemanticIds, kind: str = "ask") -> NDArray[np.int32]:
    """Now, and where the user is: that is what a new place is guessed from."""
    history = query.history
    gap = query.as_of - history.time[-1] if len(history) else DAY * 365
    now = _NOW([hour_of(query.local_now), weekday_of(query.local_now), np.log1p(gap / 60)])
    return _rows(kind, now[None], ids.of(history.place[-1:]).reshape(1, -1))


def assembled(vocabulary: Vocabulary, *blocks: Block) -> Prompt:
    listed = [np.full(len(rows), NOT_LISTED) if places is None else places for rows, places in blocks]
    return Prompt(
        vocabulary.own(stacked([rows for rows, _ in blocks])), np.concatenate(listed).astype(np.int32)
    )


def _rows(kind: str, *columns: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.hstack([np.full((len(columns[0]), 1), marker(kind), np.int32), *columns])
