"""A `compact` prompt: one position for each check-in, candidate and question, which is the sum of our tokens."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.geo import distance_km
from poi_dagster.data.query import Query
from poi_dagster.data.visits import DAY, HOUR, hour_of, weekday_of
from poi_dagster.lm.pointing import Block, Listing, assembled, columns_of
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.tokens import Bucketer, marker
from poi_dagster.lm.vocabulary import Vocabulary

_VISIT = Bucketer("age", "steps_back", "clock_apart", "day_match", "pause", "km_last")
_NOW = Bucketer("clock", "weekday", "gap_now")
_bucketer = cache(Bucketer)


def compact_prompt(vocabulary: Vocabulary, ids: SemanticIds, listing: Listing) -> Prompt:
    query, blocks = listing.query, list[Block]()
    if listing.history:
        offered = query.history.place[-listing.history :] if listing.offers_history else None
        blocks.append((_visit_rows(query, listing.history, ids), offered))
    if found := listing.candidates:
        features = vocabulary.evidence.features(*listing.evidence)
        values = np.column_stack([found.features[:, columns_of(*features)], *listing.marks.values()])
        # Only what a place is: its geography would let the model memorise it, and not carry to another city.
        meaning = ids.of(found.places)[:, 2:4]
        facts = _bucketer(*features, *listing.marks)(values)
        blocks.append((_rows("candidate", meaning, facts), found.places))
    prompt = assembled(*blocks, (_question_row(query, ids, listing.task), None))
    return Prompt(vocabulary.own(prompt.tokens), prompt.listed)


def _visit_rows(query: Query, count: int, ids: SemanticIds) -> NDArray[np.int32]:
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
        np.log1p((visits.time - np.concatenate([[0], visits.time[:-1]])) / 60),
        np.log(0.03 + distance_km(points, points[-1:])),
    ]
    return _rows("visit", ids.of(visits.place), _VISIT(np.array(values).T))


def _question_row(query: Query, ids: SemanticIds, kind: str) -> NDArray[np.int32]:
    """Now, and where the user is: that is what a new place is guessed from."""
    history = query.history
    gap = query.as_of - history.time[-1] if len(history) else DAY * 365
    now = _NOW([hour_of(query.local_now), weekday_of(query.local_now), np.log1p(gap / 60)])
    return _rows(kind, now[None], ids.of(history.place[-1:]).reshape(1, -1))


def _rows(kind: str, *columns: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.concatenate([np.full((len(columns[0]), 1), marker(kind), np.int32), *columns], axis=1)
