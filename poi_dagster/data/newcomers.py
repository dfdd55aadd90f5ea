"""Answers for someone who has no check-in yet. Nothing is trained, so they serve beside any method."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.data.visits import HOUR

LATEST_ROWS, PROPOSED = 20_000, 500
FIRST_EVER, UNVISITED = 3.0, 0.1
"""The weight of someone's very first check-in, and of a place with no visit. Another first visit has 1."""
HOURS_WIDTH, ANY_HOUR = 2.0, 0.1
"""A visit counts for the hours around it, and a little for every hour."""
CATEGORY_VISITS = 5.0
"""A place's hours are smoothed with its category's, as if by this many visits."""


class Popular(Recommender):
    """The city's most visited places."""

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        found = (query.crowd.popular(query.crowd_until) for query in queries)
        return [
            (places, counts * query.nearness(places))
            for query, (places, counts) in zip(queries, found, strict=True)
        ]

    def from_position(self, query: Query) -> Query:
        return query


class Newcomers(Popular):
    """Where people have lately gone for the first time, at about this hour, and above all on their first check-in."""

    gives_log_probabilities = True

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        return [self._scores(query) for query in queries]

    def _scores(self, query: Query) -> Scored:
        catalog = query.catalog
        pull = _first_visits(query) + UNVISITED * (catalog.listed | (catalog.places < catalog.fitted_count))
        pull *= query.nearness(catalog.places)
        places = np.flatnonzero(pull if query.filter.wanted is None else pull * query.filter.wanted)
        order = np.argsort(-(pull * query.liking(catalog.places))[places], kind="stable")
        best = places[order[:PROPOSED]].astype(np.int32)
        return best, np.log(pull[best] / pull.sum())


def for_newcomers(method: str) -> Recommender:
    """What answers in a method's place. `popular` stays as it is, as the baseline."""
    return Popular() if method == "popular" else Newcomers()


def _first_visits(query: Query) -> NDArray[np.float64]:
    """For each place, its weighted first visits, times how well its hours fit. A person counts once at a place."""
    catalog, rows = query.catalog, query.crowd.latest(LATEST_ROWS, query.crowd_until)
    rows = rows[rows["is_first_visit"]]
    place, kinds = rows["place"], catalog.category_codes
    weight = np.where(rows["origin"] < 0, FIRST_EVER, 1.0)
    # With no time given, the check-in is taken to come within the next hours.
    hour, width = query.local_now / HOUR + (not query.time_given), HOURS_WIDTH + (not query.time_given)
    fit = ANY_HOUR + np.exp(-0.5 * (((rows["hour"] - hour % 24 + 12) % 24 - 12) / width) ** 2)
    total, fitting = (np.bincount(place, values, len(catalog)) for values in (weight, weight * fit))
    usual = (np.bincount(kinds, fitting) + ANY_HOUR) / (np.bincount(kinds, total) + 1)
    prior = CATEGORY_VISITS * (weight.mean() if len(rows) else 1)
    return total * (fitting + prior * usual[kinds]) / (total + prior)
