"""Trains the ranker's networks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from poi_dagster.checkins.timeline import Examples
from poi_dagster.errors import PoiError
from poi_dagster.features.table import FEATURES
from poi_dagster.progress import tracked
from poi_dagster.ranking.ranker import Description, Ranker
from poi_dagster.ranking.threads import parallel_map
from poi_dagster.ranking.training_lists import TrainingList, train_sets, training_lists
from poi_dagster.settings.methods import Ranker as Settings

BATCH_SIZE, MIN_STEPS, MIN_LISTS, CHECKPOINTS = 128, 300, 20, 6
VALIDATION_QUERIES = 5000


class Scorer(nn.Module):
    """Scores each candidate alone, then again beside a summary of its likeliest rivals."""

    def __init__(self, inputs: int, width: int = 96) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width // 2), nn.SiLU()
        )
        self.own, self.rivals = nn.Linear(width // 2, width // 2), nn.Linear(width // 2, width // 2)
        self.first, self.second = nn.Linear(width // 2, 1), nn.Linear(width // 2, 1)

    def forward(
        self, features: torch.Tensor, log_weights: torch.Tensor, present: torch.Tensor
    ) -> torch.Tensor:
        """`features` and `log_weights` hold the rows of every list end to end; `present` is [list, position]."""
        lists = present.nonzero()[:, 0]
        hidden = self.encode(features)
        first = torch.full(present.shape, -1e4).masked_scatter(
            present, self.first(hidden)[:, 0] + log_weights
        )
        weighted = hidden * first.softmax(1)[present][:, None]
        rivals = self.rivals(hidden.new_zeros(len(present), hidden.shape[1]).index_add(0, lists, weighted))
        second = self.second(functional.silu(self.own(hidden) + rivals.index_select(0, lists)))
        return (first + torch.zeros(present.shape).masked_scatter(present, second)).log_softmax(1)


class Ensemble(nn.Module):
    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, members: int, inputs: int = len(FEATURES)) -> None:
        super().__init__()
        self.members = nn.ModuleList(Scorer(inputs) for _ in range(members))
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))

    def inputs(self, lists: Sequence[TrainingList]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        sizes = torch.tensor([len(one.features) for one in lists])
        features = torch.from_numpy(np.concatenate([one.features for one in lists])).float()
        log_weights = torch.from_numpy(np.concatenate([one.log_weights for one in lists]))
        present = torch.arange(int(sizes.max())) < sizes[:, None]
        return features.sub_(self.centre).div_(self.spread), log_weights, present


def fit_ranker(
    train: Examples, validation: Examples, settings: Settings, seed: int
) -> tuple[Ranker, dict[str, float]]:
    """The ranker, and facts about its training. Each member keeps its best checkpoint on validation."""
    with _single_threaded_torch():
        lists = training_lists(train_sets(train, settings, seed), settings, seed, "ranker features")
        checks = training_lists(
            [validation.sample(VALIDATION_QUERIES, seed)], settings, seed, "ranker validation"
        )
    usable, checked = [one for one in lists if one], [one for one in checks if one]
    if len(train) < MIN_LISTS or len(usable) < MIN_LISTS or not checked:
        raise PoiError(
            f"Only {min(len(train), len(usable))} train and {len(checked)} validation queries have their place among "
            f"the candidates, and the ranker needs {MIN_LISTS} and 1; add check-ins, or use --trained-on with a "
            "larger city."
        )
    odds = np.array([one.odds for one in usable])
    torch.manual_seed(seed)
    ensemble = Ensemble(settings.members)
    some = np.concatenate([one.features for one in usable[:: len(usable) // 2000 + 1]]).astype(np.float32)
    ensemble.centre, ensemble.spread = torch.tensor(some.mean(0)), torch.tensor(some.std(0) + 0.05)
    steps = max(math.ceil(settings.epochs * len(usable) / BATCH_SIZE), MIN_STEPS)
    # A small city takes as many steps, and smaller ones.
    size = max(min(math.ceil(settings.epochs * len(usable) / steps), BATCH_SIZE), BATCH_SIZE // 8)
    draws = np.random.default_rng(seed).choice(
        len(usable), (settings.members, steps, size), p=odds / odds.sum()
    )

    def fit(index: int) -> float:
        batches = tracked(
            ([usable[row] for row in rows] for rows in draws[index]), steps, f"ranker {index + 1}"
        )
        return _fit_member(ensemble, ensemble.members[index], batches, steps, checked, settings)

    with _single_threaded_torch(), parallel_map() as each:
        losses = list(each(fit, range(settings.members)))
    facts = {"train_queries": len(usable), "steps": steps, "validation_loss": float(np.mean(losses))}
    weights = {name: value.numpy() for name, value in ensemble.state_dict().items()}
    description = Description(
        list(FEATURES),
        settings.members,
        settings.own_candidates,
        settings.new_candidates,
        trained_without_time=True,
    )
    return Ranker(weights, description), facts | {"validation_candidate_recall": len(checked) / len(checks)}


def _fit_member(
    ensemble: Ensemble,
    member: nn.Module,
    batches: Iterator[list[TrainingList]],
    steps: int,
    checked: list[TrainingList],
    settings: Settings,
) -> float:
    def loss(batch: list[TrainingList]) -> torch.Tensor:
        log_probs = member(*ensemble.inputs(batch))
        return functional.nll_loss(log_probs, torch.tensor([one.true_row for one in batch]), reduction="sum")

    optimizer = torch.optim.AdamW(member.parameters(), weight_decay=settings.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, settings.learning_rate, total_steps=steps, pct_start=0.1
    )
    lowest, kept = math.inf, member.state_dict()
    for step, batch in enumerate(batches, start=1):
        optimizer.zero_grad()
        (loss(batch) / len(batch)).backward()
        optimizer.step()
        schedule.step()
        if (steps - step) % (steps // CHECKPOINTS) == 0:
            with torch.no_grad():
                total = sum(
                    loss(checked[i : i + BATCH_SIZE]).item() for i in range(0, len(checked), BATCH_SIZE)
                )
            if total < lowest:
                lowest, kept = total, {name: value.clone() for name, value in member.state_dict().items()}
    member.load_state_dict(kept)
    return lowest / len(checked)


@contextmanager
def _single_threaded_torch() -> Iterator[None]:
    """The pieces of work are too small for PyTorch to split, so each thread takes whole ones."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
