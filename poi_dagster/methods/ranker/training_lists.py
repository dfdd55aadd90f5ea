"""The lists that the ranker learns from: each query's candidates, thinned, with the true place marked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.progress import tracked
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import TARGET_FAVOUR, Examples
from poi_dagster.features.pool import candidate_lists, columns_of
from poi_dagster.features.recipes import Recipe, RoughScore
from poi_dagster.methods.ranker.network import Floats
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.ranker.threads import parallel_map

OTHER_PASTS = 2
"""With history `train`, how many more times each target-like query is asked, with a past that ends elsewhere."""
KEPT_OWN, KEPT_NEW = 2.0, 1.5
"""A train list keeps a candidate of each kind with a chance of this over its rank. More gain little on validation."""
ROUGH_SCORE: RoughScore = "visitors"
UNIT = 1 / 512
VALIDATION_QUERIES = 1500
WAITED_SHARE = 0.15
"""How many queries are asked after a wait, for each one asked at the last check-in."""


class TrainingLists(NamedTuple):
    """Lists of candidates, end to end."""

    features: NDArray[np.int16]
    """[candidate, feature], in units of `UNIT`. They take half the room of floats, and are quick to turn back."""
    log_weights: Floats
    """The log of how many candidates each stands for."""
    sizes: NDArray[np.int64]
    true_rows: NDArray[np.int64]
    """Counted from each list's start."""
    odds: NDArray[np.float64]
    """How often training draws each list, against the others."""


class City(NamedTuple):
    """The queries of a city. Validation only chooses the checkpoint."""

    train: Examples
    validation: Examples


class CityLists(NamedTuple):
    train: TrainingLists
    validation: TrainingLists
    validation_queries: int
    """How many were asked. Those whose true place is not a candidate have no list."""


def lists_of(cities: Sequence[City], features: Sequence[str], settings: Settings, seed: int) -> CityLists:
    checks = [city.validation.sample(math.ceil(VALIDATION_QUERIES / len(cities)), seed) for city in cities]
    validation = _lists(checks, features, settings, seed, "ranker validation")
    if not len(validation.sizes):
        # Where every place is new, as with one-off events, only those who came first can point to it.
        timed = [one.asking(Question.AT_TIME) for one in checks]
        validation = _lists(timed, features, settings, seed, "ranker validation")
    return CityLists(
        train_lists([city.train for city in cities], settings.samples, features, settings, seed),
        validation,
        sum(map(len, checks)),
    )


def train_lists(
    sources: Sequence[Examples], count: int, features: Sequence[str], settings: Settings, seed: int
) -> TrainingLists:
    """The sources share `count` equally, so the work does not grow with their number."""
    counts = _equal_shares(count, list(map(len, sources)))
    sets = [
        one for source, share in zip(sources, counts, strict=True) for one in train_sets(source, share, seed)
    ]
    return _lists(sets, features, settings, seed, "ranker features")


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
    untimed, timed = (1.0, 0.6) if timeline.protocol == "temporal" else (0.3, 1.0)
    return [
        drawn(count * timed, 0).asking(Question.AT_TIME),
        drawn(count * untimed, 100).asking(Question.NEXT),
        drawn(count * untimed * 2 * WAITED_SHARE, 200).after_waits(seed),
    ]


def _lists(
    sets: Sequence[Examples], features: Sequence[str], settings: Settings, seed: int, what: str
) -> TrainingLists:
    """One for each query whose true place is a candidate.

    Most candidates are long shots. Keeping a few, each weighted for those left out, gives nearly the same
    loss for a twentieth of the work.
    """
    new = max(settings.new_candidates, settings.discovery_candidates)
    recipe, columns = Recipe(settings.own_candidates, new, ROUGH_SCORE), columns_of(features)
    chances = np.minimum(
        1, np.append(KEPT_OWN / np.arange(1, recipe.own + 1), KEPT_NEW / np.arange(1, recipe.new + 1))
    )

    def labelled(chunk: Examples) -> TrainingLists:
        random = np.random.default_rng([seed, chunk.ids[0], chunk.seen_until[0]])
        kept, targets = random.random((len(chunk), len(chances))) < chances, chunk.targets
        places, ranks, values, sizes = candidate_lists(
            list(chunk), recipe, columns, None, kept, targets.tolist()
        )
        found, copies = sizes > 0, 0 if chunk.timeline.sees_all else OTHER_PASTS
        values *= 1 / UNIT
        return TrainingLists(
            values.round(out=values).astype(np.int16),
            -np.log(chances[ranks], dtype=np.float32),
            sizes[found],
            np.flatnonzero(places == targets.repeat(sizes)) - (sizes.cumsum() - sizes)[found],
            np.where(chunk.timeline.resembles_target(chunk.rows[found]), TARGET_FAVOUR / (1 + copies), 1.0),
        )

    sets = [one.in_order_asked() for one in sets]
    chunks = [one.take(slice(start, start + 128)) for one in sets for start in range(0, len(one), 128)]
    return joined(list(tracked(parallel_map(labelled, chunks), len(chunks), what)))


def joined(parts: Sequence[TrainingLists]) -> TrainingLists:
    return TrainingLists(*map(np.concatenate, zip(*parts, strict=True)))
