"""The lists that the ranker learns from: each query's candidates, thinned, with the true place marked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from poi_dagster.checkins.questions import Question
from poi_dagster.checkins.timeline import TARGET_FAVOUR, Examples
from poi_dagster.common.progress import tracked
from poi_dagster.features.pool import CandidatePool
from poi_dagster.features.recipes import Recipe, RoughScore
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.ranker.threads import parallel_map

OTHER_PASTS = 2
"""With history `train`, how many more times each target-like query is asked, with a past that ends elsewhere."""
ALWAYS_OWN, ALWAYS_NEW = 6, 3
"""A train list keeps this many leading candidates of each kind. The chance of the rest falls as 1 / rank."""
ROUGH_SCORE: RoughScore = "visitors"
VALIDATION_QUERIES = 5000
WAITED_SHARE = 0.25
"""How many queries are asked after a wait, for each one asked at the last check-in."""


class TrainingList(NamedTuple):
    features: NDArray[np.float16]
    """[candidate, feature]"""
    log_weights: NDArray[np.float32]
    """The log of how many candidates each stands for."""
    true_row: int
    odds: float
    """How often training draws this list, against the others."""


class City(NamedTuple):
    """The queries that a ranker may learn from. Validation only chooses the checkpoint."""

    train: Examples
    validation: Examples


class CityLists(NamedTuple):
    train: list[TrainingList]
    validation: list[TrainingList]
    validation_queries: int
    """How many were asked. Those whose true place is not a candidate have no list."""


def lists_of(cities: Sequence[City], settings: Settings, seed: int) -> CityLists:
    """The cities share `settings.samples` equally, so the work does not grow with their number."""
    counts = _equal_shares(settings.samples, [len(city.train) for city in cities])
    sets = [
        one for city, count in zip(cities, counts, strict=True) for one in train_sets(city.train, count, seed)
    ]
    checks = [city.validation.sample(math.ceil(VALIDATION_QUERIES / len(cities)), seed) for city in cities]
    return CityLists(
        _lists(sets, settings, seed, "ranker features"),
        _lists(checks, settings, seed, "ranker validation"),
        sum(map(len, checks)),
    )


def _equal_shares(total: int, sizes: Sequence[int]) -> list[int]:
    """What a small city cannot use of its share goes to the larger ones.

    >>> _equal_shares(90, [100, 10, 100])
    [40, 30, 40]
    """
    shares = [0] * len(sizes)
    for done, city in enumerate(np.argsort(sizes, kind="stable")):
        shares[city] = math.ceil(total / (len(sizes) - done))
        total -= min(shares[city], sizes[city])
    return shares


def train_sets(train: Examples, count: int, seed: int) -> list[Examples]:
    """The train queries, asked each way that the protocol allows."""
    timeline = train.timeline
    copies = 0 if timeline.sees_all else OTHER_PASTS

    def drawn(count: float, offset: int) -> Examples:
        return train.sample(math.ceil(count), seed + offset, TARGET_FAVOUR).with_other_pasts(
            copies, seed + offset
        )

    if not timeline.tells_time:
        return [drawn(count, 0)]
    # The protocol's own question gets the larger share.
    untimed, timed = (1.0, 0.5) if timeline.protocol == "temporal" else (0.3, 1.0)
    return [
        drawn(count * timed, 0).asking(Question.AT_TIME),
        drawn(count * untimed, 100).asking(Question.NEXT),
        drawn(count * untimed * 2 * WAITED_SHARE, 200).after_waits(seed),
    ]


def _lists(sets: Sequence[Examples], settings: Settings, seed: int, what: str) -> list[TrainingList]:
    """One for each query whose true place is a candidate.

    Most candidates are long shots. Keeping a few, each weighted for those left out, gives nearly the same
    loss for a tenth of the work.
    """
    new = max(settings.new_candidates, settings.discovery_candidates)
    recipe = Recipe(settings.own_candidates, new, ROUGH_SCORE)
    own_chances = np.minimum(1, ALWAYS_OWN / np.arange(1, recipe.own + 1))
    new_chances = np.minimum(1, ALWAYS_NEW / np.arange(1, recipe.new + 1))

    def labelled(chunk: Examples) -> list[TrainingList | None]:
        copies = 0 if chunk.timeline.sees_all else OTHER_PASTS
        favour = np.where(chunk.timeline.resembles_target(chunk.rows), TARGET_FAVOUR / (1 + copies), 1.0)
        random = np.random.default_rng([seed, chunk.ids[0], chunk.seen_until[0]])
        lists: list[TrainingList | None] = []
        for query, target, odds in zip(chunk, chunk.targets, favour, strict=True):
            pool = CandidatePool(query, recipe)
            places = np.concatenate([pool.own, pool.new])
            is_true = places == target
            if not is_true.any():
                lists.append(None)
                continue
            chances = np.concatenate([own_chances[: len(pool.own)], new_chances[: len(pool.new)]])
            kept = (random.random(len(chances)) < chances) | is_true
            features = torch.from_numpy(pool.features(places[kept])).half().numpy()
            log_weights = -np.log(chances[kept], dtype=np.float32)
            lists.append(TrainingList(features, log_weights, int(is_true[kept].argmax()), odds))
        return lists

    chunks = [one.take(slice(start, start + 256)) for one in sets for start in range(0, len(one), 256)]
    with parallel_map() as each:
        found = (one for lists in each(labelled, chunks) for one in lists)
        return [one for one in tracked(found, sum(map(len, sets)), what) if one]
