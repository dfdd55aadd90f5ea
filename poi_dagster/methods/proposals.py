"""Checks what a user's own method proposes, so that each ordinary bug is called by its name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Scored
from poi_dagster.errors import PoiError


def checked_proposals(
    name: str, propose: Callable[[Sequence[Query], int], Any], queries: Sequence[Query], k: int
) -> list[Scored]:
    try:
        answers = list(propose(queries, k))
    except IndexError as error:
        known = queries[0].catalog.fitted_count
        if not any((query.history.place >= known).any() for query in queries):
            raise
        raise PoiError(
            f"{name} raised {error!r} on a history with a place that train lacks. Such places are numbered from "
            f"{known:,}, which is len(data.catalog); in a lookup, skip those or give them one row."
        ) from error
    if len(answers) != len(queries):
        raise PoiError(
            f"{name} gave {len(answers):,} answers to {len(queries):,} queries; give one for each."
        )
    return [_checked(name, query, answer) for query, answer in zip(queries, answers, strict=True)]


def _checked(name: str, query: Query, answer: Any) -> Scored:
    try:
        places, scores = answer
        places, scores = np.asarray(places), np.asarray(scores, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PoiError(
            f"{name}'s answer is not a pair of arrays, the places and their scores ({error})."
        ) from error
    if fault := _fault(places, scores, len(query.catalog)):
        raise PoiError(f"{name} {fault}.")
    # A score of minus infinity is the usual way to mask a place.
    is_offered = scores > -np.inf
    return places[is_offered].astype(np.int32), scores[is_offered]


def _fault(places: np.ndarray, scores: np.ndarray, catalog_size: int) -> str | None:
    if places.ndim != 1 or places.shape != scores.shape:
        return f"gave places of shape {places.shape} and scores of shape {scores.shape}; give one score for each place"
    if not len(places):
        return None
    if places.dtype.kind not in "iu":
        return f"gave places of type {places.dtype}; give row numbers, as `query.catalog.places_of(ids)` does"
    if len(outside := places[(places < 0) | (places >= catalog_size)]):
        return (
            f"proposed place {outside[0]}, and this query's catalog has {catalog_size:,}; size a model's output by "
            "len(data.catalog), and leave out any row for padding"
        )
    if np.bincount(places.astype(np.intp)).max() > 1:
        return "proposed a place twice for one query; give each place once"
    if not (scores < np.inf).all():
        return "gave a score that is NaN or infinite; its training may have diverged"
    return None
