"""Trains the ranker, on one city or on several."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from poi_dagster.common.progress import tracked
from poi_dagster.errors import PoiError
from poi_dagster.methods.ranker.inputs import INPUTS
from poi_dagster.methods.ranker.loops import fill_inputs
from poi_dagster.methods.ranker.model import Description, Ranker
from poi_dagster.methods.ranker.network import Batch, Floats, Pass, Weights, random_weights
from poi_dagster.methods.ranker.optimizer import Optimizer
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.ranker.threads import parallel_map, two_at_a_time
from poi_dagster.methods.ranker.training_lists import (
    ROUGH_SCORE,
    UNIT,
    City,
    CityLists,
    TrainingLists,
    lists_of,
)

WIDTH, BATCH_SIZE, MIN_STEPS, MIN_LISTS, CHECKPOINTS = 64, 128, 300, 20, 6
CLEARLY_BETTER = 0.02
"""The last checkpoint is kept unless another's validation loss is this much lower. A smaller lead is mostly noise."""
FINE_TUNING_RATE, FINE_TUNING_LENGTH = 0.15, 0.5
"""From a trained start, the learning rate and the number of steps are these shares of the usual."""
MIN_LISTS_TO_FINE_TUNE, MIN_CHECKS_TO_FINE_TUNE = 1000, 100
Facts = dict[str, float]


def fit_ranker(cities: Sequence[City], settings: Settings, seed: int) -> tuple[Ranker, Facts]:
    """One ranker for all the cities, and facts about its training."""
    lists = lists_of(cities, INPUTS, settings, seed)
    found = min(len(lists.train.sizes), sum(len(city.train) for city in cities))
    if found < MIN_LISTS or not len(lists.validation.sizes):
        raise PoiError(
            f"Only {found} train and {len(lists.validation.sizes)} validation queries have their place among "
            f"the candidates, and the ranker needs {MIN_LISTS} and 1; add check-ins, or use --trained-on with a "
            "larger city."
        )
    return fit_lists(lists, settings, seed)


def fit_lists(lists: CityLists, settings: Settings, seed: int) -> tuple[Ranker, Facts]:
    """The lists must have the features `INPUTS`."""
    some = lists.train.features[:: len(lists.train.features) // 50_000 + 1] * np.float32(UNIT)
    scales = {"centre": some.mean(axis=0), "spread": some.std(axis=0) + 0.05}
    members = [
        random_weights(len(INPUTS), WIDTH, np.random.default_rng([seed, n])) for n in range(settings.members)
    ]
    return _new_ranker(INPUTS, scales, members, lists, settings, seed, False)


def fine_tune(start: Ranker, city: City, settings: Settings, seed: int) -> tuple[Ranker, Facts]:
    """`start`, trained further on the city. With too few queries for that, it is `start`, with no facts."""
    if len(city.train) < MIN_LISTS_TO_FINE_TUNE:
        return start, {}
    lists = lists_of([city], start.description.features, settings, seed)
    if (
        len(lists.train.sizes) < MIN_LISTS_TO_FINE_TUNE
        or len(lists.validation.sizes) < MIN_CHECKS_TO_FINE_TUNE
    ):
        return start, {}
    members = [start.members[index % len(start.members)] for index in range(settings.members)]
    scales = {name: start.weights[name] for name in ("centre", "spread")}
    return _new_ranker(start.description.features, scales, members, lists, settings, seed, True)


def _new_ranker(
    features: Sequence[str],
    scales: Weights,
    members: list[Weights],
    lists: CityLists,
    settings: Settings,
    seed: int,
    is_fine_tuning: bool,
) -> tuple[Ranker, Facts]:
    losses, members, steps = _trained(
        members, scales, lists.train, lists.validation, settings, seed, is_fine_tuning
    )
    description = Description(
        features=list(features),
        members=len(members),
        own_candidates=settings.own_candidates,
        new_candidates=settings.new_candidates,
        trained_without_time=True,
        rough_score=ROUGH_SCORE,
        discovery_candidates=settings.discovery_candidates,
    )
    weights = {f"members.{n}.{name}": value for n, one in enumerate(members) for name, value in one.items()}
    return Ranker(weights | scales, description), {
        "train_queries": len(lists.train.sizes),
        "steps": steps,
        "validation_loss": float(np.mean(losses)),
        "validation_candidate_recall": len(lists.validation.sizes) / lists.validation_queries,
    }


def _trained(
    members: list[Weights],
    scales: Weights,
    train: TrainingLists,
    validation: TrainingLists,
    settings: Settings,
    seed: int,
    is_fine_tuning: bool,
) -> tuple[list[float], list[Weights], int]:
    """Returns the members' losses on validation, the members and the steps. A member may be kept as it started."""
    length, rate = (FINE_TUNING_LENGTH, FINE_TUNING_RATE) if is_fine_tuning else (1, 1)
    batches, checks = _Batches(train, **scales), _Batches(validation, **scales)
    draws = length * settings.epochs * len(train.sizes)
    steps = max(math.ceil(draws / BATCH_SIZE), int(length * MIN_STEPS))
    # A small city takes as many steps, and smaller ones.
    size = max(min(math.ceil(draws / steps), BATCH_SIZE), BATCH_SIZE // 8)

    def fit(index: int) -> tuple[float, Weights]:
        order = _draw(train.odds, steps * size, np.random.default_rng([seed, index, 1])).reshape(steps, size)
        weights = _copied(members[index])
        optimizer = Optimizer(weights, rate * settings.learning_rate, settings.weight_decay, steps)
        checkpoints = [(checks.mean_loss(weights), members[index])]
        # Two gradients are worked out at once, so each is one step old. On validation that costs nothing.
        gradients = two_at_a_time(partial(batches.gradient, _copied(weights), drawn) for drawn in order)
        for step, gradient in enumerate(tracked(gradients, steps, f"ranker {index + 1}"), start=1):
            optimizer.step(gradient)
            if (steps - step) % (steps // CHECKPOINTS) == 0:
                checkpoints.append((checks.mean_loss(weights), _copied(weights)))
        best = min(checkpoints, key=lambda checked: checked[0])
        return best if best[0] < checkpoints[-1][0] - CLEARLY_BETTER else checkpoints[-1]

    losses, kept = zip(*map(fit, range(len(members))), strict=True)
    return list(losses), list(kept), steps


class _Batches:
    def __init__(self, lists: TrainingLists, centre: Floats, spread: Floats) -> None:
        self._lists, self._ends = lists, lists.sizes.cumsum()
        self._centre, self._scale = centre / UNIT, UNIT / spread

    def of(self, chosen: NDArray[np.intp]) -> Batch:
        sizes = self._lists.sizes[chosen]
        rows = (self._ends[chosen] - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
        inputs = np.empty((len(rows), len(self._centre)), np.float32)
        fill_inputs(self._lists.features, rows, self._centre, self._scale, inputs)
        return Batch(inputs, self._lists.log_weights[rows], sizes)

    def gradient(self, weights: Weights, chosen: NDArray[np.intp]) -> Weights:
        return Pass(weights, self.of(chosen)).gradient(self._lists.true_rows[chosen])

    def mean_loss(self, weights: Weights) -> float:
        def losses(part: NDArray[np.intp]) -> Floats:
            return Pass(weights, self.of(part)).losses(self._lists.true_rows[part])

        parts = np.array_split(np.arange(len(self._ends)), math.ceil(len(self._ends) / BATCH_SIZE))
        return float(np.concatenate(list(parallel_map(losses, parts))).mean())


def _copied(weights: Weights) -> Weights:
    return {name: value.copy() for name, value in weights.items()}


def _draw(odds: NDArray[np.float64], count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Indexes in passes over the data, each as often as its odds say. Independent draws would skip many."""
    order, passes = random.permutation(len(odds)), math.ceil(count / len(odds))
    ends = np.cumsum(odds[order]) * (count / odds.sum())
    drawn = order[np.searchsorted(ends, np.arange(count) + 0.5)]
    return np.concatenate([random.permutation(drawn[start::passes]) for start in range(passes)])
