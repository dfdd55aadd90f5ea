"""The parts that `fused` may draw on."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import TypeVar

import numpy as np
import pandas as pd

from poi_dagster.aware.prompt import event_levels, todays_events, venue_places
from poi_dagster.built import generators
from poi_dagster.built.city import BuiltCity
from poi_dagster.built.texts import hotspot_shelf
from poi_dagster.checkins.query import Query
from poi_dagster.checkins.recommender import Scored, top
from poi_dagster.generative.recommender import GenerativeRecommender, search
from poi_dagster.ranking.fusion import FROM_EACH_PART, Fused, Part
from poi_dagster.ranking.ranker import Ranker

PART_METHODS = {
    "sid": "sid",
    "aware": "aware",
    "events": "aware",
    "comapoi": "comapoi",
    "candidate_sets": "comapoi",
}
"""The method that each part comes with."""
T = TypeVar("T")


def available_parts(city: BuiltCity) -> list[str]:
    return [name for name, method in PART_METHODS.items() if city.plan.has(f"predictions/{method}")]


def load_fused(city: BuiltCity, serving: bool) -> Fused:
    weights = city.facts("fused_model")["weights"]
    ranker = Ranker.load(city.folder("ranker_model"))
    return Fused(ranker, load_parts(city, weights, serving), weights)


def load_parts(city: BuiltCity, names: Collection[str], serving: bool = False) -> dict[str, Part]:
    comapoi = cache(lambda: _comapoi_parts(city))
    loaders: dict[str, Callable[[], Part]] = {
        "sid": lambda: _generator_part(generators.load_sid(city)),
        "aware": lambda: _generator_part(generators.load_aware(city, serving)),
        "events": lambda: _event_part(city, serving),
        "comapoi": lambda: comapoi()[0],
        "candidate_sets": lambda: comapoi()[1],
    }
    return {name: load() for name, load in loaders.items() if name in names}


def _best(queries: Sequence[Query], proposals: Sequence[Scored]) -> list[np.ndarray]:
    return [top(query, scored, FROM_EACH_PART)[0] for query, scored in zip(queries, proposals, strict=True)]


def _generator_part(method: GenerativeRecommender) -> Part:
    prompts = _once_per_batch(lambda queries: [method.prompter(query) for query in queries])
    return Part(
        lambda queries: _best(queries, search(method.decoder, queries, prompts(queries), FROM_EACH_PART)),
        lambda queries, pools: method.decoder.score(prompts(queries), pools),
        method.needs_time,
    )


def _event_part(city: BuiltCity, serving: bool) -> Part:
    shelf = hotspot_shelf(city, serving)
    return Part(
        lambda queries: [venue_places(query, todays_events(query, shelf(query))) for query in queries],
        lambda queries, pools: [
            event_levels(query, todays_events(query, shelf(query)), pool)
            for query, pool in zip(queries, pools, strict=True)
        ],
    )


def _comapoi_parts(city: BuiltCity) -> tuple[Part, Part]:
    method = generators.load_comapoi(city)
    briefs = _once_per_batch(method.briefs)
    predicted = _once_per_batch(lambda queries: method.agents.predict(briefs(queries), FROM_EACH_PART))
    predictor = Part(
        lambda queries: _best(queries, predicted(queries)),
        lambda queries, pools: [
            pd.Series(scores, places).reindex(pool).to_numpy(float)
            for (places, scores), pool in zip(predicted(queries), pools, strict=True)
        ],
        method.needs_time,
    )
    membership = Part(
        lambda queries: [np.empty(0, np.int32) for _ in queries],
        lambda queries, pools: [
            np.sum([np.zeros(len(pool)), *(np.isin(pool, places) for places in brief.sets.values())], axis=0)
            for brief, pool in zip(briefs(queries), pools, strict=True)
        ],
        method.needs_time,
    )
    return predictor, membership


def _once_per_batch(work: Callable[[Sequence[Query]], T]) -> Callable[[Sequence[Query]], T]:
    """Fusion asks each part twice about one batch: for suggestions, then for scores."""
    latest: list = [None, None]

    def remembered(queries: Sequence[Query]) -> T:
        if latest[0] is not queries:
            latest[:] = queries, work(queries)
        return latest[1]

    return remembered
