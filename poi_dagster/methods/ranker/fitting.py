"""Trains the ranker, on one city or on several."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from poi_dagster.common.progress import tracked
from poi_dagster.errors import PoiError
from poi_dagster.features.table import FEATURES
from poi_dagster.methods.ranker.model import Description, Ranker
from poi_dagster.methods.ranker.networks import Ensemble, Muon
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.ranker.threads import parallel_map
from poi_dagster.methods.ranker.training_lists import ROUGH_SCORE, City, CityLists, TrainingList, lists_of

BATCH_SIZE, MIN_STEPS, MIN_LISTS, CHECKPOINTS = 128, 300, 20, 6
FINE_TUNING_RATE, FINE_TUNING_LENGTH = 0.15, 0.5
"""From a trained start, the learning rate and the number of steps are these shares of the usual."""
MIN_LISTS_TO_FINE_TUNE, MIN_CHECKS_TO_FINE_TUNE = 1000, 100
Facts = dict[str, float]


def fit_ranker(cities: Sequence[City], settings: Settings, seed: int) -> tuple[Ranker, Facts]:
    """One ranker for all the cities, and facts about its training."""
    with _single_threaded_torch():
        lists = lists_of(cities, settings, seed)
    found = min(len(lists.train), sum(len(city.train) for city in cities))
    if found < MIN_LISTS or not lists.validation:
        raise PoiError(
            f"Only {found} train and {len(lists.validation)} validation queries have their place among "
            f"the candidates, and the ranker needs {MIN_LISTS} and 1; add check-ins, or use --trained-on with a "
            "larger city."
        )
    return fit_lists(lists, settings, seed)


def fine_tune(start: Ranker, city: City, settings: Settings, seed: int) -> tuple[Ranker, Facts]:
    """`start`, trained further on the city. With too few queries for that, it is `start`, with no facts."""
    if len(city.train) >= MIN_LISTS_TO_FINE_TUNE:
        with _single_threaded_torch():
            lists = lists_of([city], settings, seed)
        if len(lists.train) >= MIN_LISTS_TO_FINE_TUNE and len(lists.validation) >= MIN_CHECKS_TO_FINE_TUNE:
            return fit_lists(lists, settings, seed, start)
    return start, {}


def fit_lists(
    lists: CityLists, settings: Settings, seed: int, start: Ranker | None = None
) -> tuple[Ranker, Facts]:
    """Each member keeps its best checkpoint on validation, which may be `start` as it was."""
    torch.manual_seed(seed)
    ensemble, train = Ensemble(settings.members), lists.train
    ensemble.standardise(train)
    length, rate = (FINE_TUNING_LENGTH, FINE_TUNING_RATE) if start else (1.0, 1.0)
    if start:
        ensemble.copy_from(start)
    draws = length * settings.epochs * len(train)
    steps = max(math.ceil(draws / BATCH_SIZE), int(length * MIN_STEPS))
    # A small city takes as many steps, and smaller ones.
    size = max(min(math.ceil(draws / steps), BATCH_SIZE), BATCH_SIZE // 8)
    odds = np.array([one.odds for one in train])

    def fit(index: int) -> float:
        order = _draw(odds, steps * size, np.random.default_rng([seed, index])).reshape(steps, size)
        batches = tracked(([train[row] for row in rows] for rows in order), steps, f"ranker {index + 1}")
        member = ensemble.members[index]
        optimizers = _optimizers(member, rate * settings.learning_rate, settings.weight_decay, steps)
        return _fit_member(ensemble, member, optimizers, batches, steps, lists.validation)

    with _single_threaded_torch(), parallel_map() as each:
        losses = list(each(fit, range(settings.members)))
    description = Description(
        features=list(FEATURES),
        members=settings.members,
        own_candidates=settings.own_candidates,
        new_candidates=settings.new_candidates,
        trained_without_time=True,
        rough_score=ROUGH_SCORE,
        discovery_candidates=settings.discovery_candidates,
    )
    weights = {name: value.numpy() for name, value in ensemble.state_dict().items()}
    return Ranker(weights, description), {
        "train_queries": len(train),
        "steps": steps,
        "validation_loss": float(np.mean(losses)),
        "validation_candidate_recall": len(lists.validation) / lists.validation_queries,
    }


def _draw(odds: NDArray[np.float64], count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Indexes in passes over the data, each as often as its odds say. Independent draws would skip many."""
    order, passes = random.permutation(len(odds)), math.ceil(count / len(odds))
    ends = np.cumsum(odds[order]) * (count / odds.sum())
    drawn = order[np.searchsorted(ends, np.arange(count) + 0.5)]
    return np.concatenate([random.permutation(drawn[start::passes]) for start in range(passes)])


def _optimizers(
    member: nn.Module, rate: float, weight_decay: float, steps: int
) -> list[torch.optim.lr_scheduler.OneCycleLR]:
    """Schedules, each with its optimizer: Muon for the hidden layers' matrices, and AdamW for the rest."""
    matrices = [p for p in member.parameters() if p.ndim == 2 and len(p) > 1]
    rest = [p for p in member.parameters() if p.ndim < 2 or len(p) == 1]
    return [
        torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1, cycle_momentum=False)
        for optimizer in (
            Muon(matrices, weight_decay),
            torch.optim.AdamW(rest, weight_decay=weight_decay, fused=True),
        )
    ]


def _fit_member(
    ensemble: Ensemble,
    member: nn.Module,
    schedules: list[torch.optim.lr_scheduler.OneCycleLR],
    batches: Iterator[list[TrainingList]],
    steps: int,
    validation: list[TrainingList],
) -> float:
    """Returns the mean validation loss of the checkpoint that it keeps."""

    def loss(batch: list[TrainingList]) -> torch.Tensor:
        log_probs = member(*ensemble.inputs(batch))
        return functional.nll_loss(log_probs, torch.tensor([one.true_row for one in batch]), reduction="sum")

    @torch.no_grad()
    def checkpoint() -> tuple[float, dict[str, torch.Tensor]]:
        starts = range(0, len(validation), BATCH_SIZE)
        total = sum(loss(validation[start : start + BATCH_SIZE]).item() for start in starts)
        return total / len(validation), {name: value.clone() for name, value in member.state_dict().items()}

    checkpoints = [checkpoint()]
    for step, batch in enumerate(batches, start=1):
        member.zero_grad()
        (loss(batch) / len(batch)).backward()
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.step()
        if (steps - step) % (steps // CHECKPOINTS) == 0:
            checkpoints.append(checkpoint())
    lowest, kept = min(checkpoints, key=lambda checked: checked[0])
    member.load_state_dict(kept)
    return lowest


@contextmanager
def _single_threaded_torch() -> Iterator[None]:
    """The pieces of work are too small for PyTorch to split, so each thread takes whole ones."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
