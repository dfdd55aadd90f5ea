"""Trains the ranker's networks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from poi_dagster.checkins.timeline import TARGET_FAVOUR, Examples
from poi_dagster.errors import PoiError
from poi_dagster.progress import tracked
from poi_dagster.ranking.features import FEATURES, candidates
from poi_dagster.ranking.ranker import Ranker, threads
from poi_dagster.settings.methods import Ranker as Settings

BATCH_SIZE, MIN_STEPS, MIN_LISTS, CHECKPOINTS = 128, 300, 20, 6
OTHER_PASTS = 2
Labelled = tuple[NDArray[np.float16], int]
"""A query's features, and the row of its true place."""


class Scorer(nn.Module):
    """Scores each candidate alone, then again beside a summary of its likeliest rivals."""

    def __init__(self, width: int = 96) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.Linear(len(FEATURES), width), nn.SiLU(), nn.Linear(width, width // 2), nn.SiLU()
        )
        self.own, self.rivals = nn.Linear(width // 2, width // 2), nn.Linear(width // 2, width // 2)
        self.first, self.second = nn.Linear(width // 2, 1), nn.Linear(width // 2, 1)

    def forward(self, features: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """`features` holds the rows of every list end to end; `present` is [list, position]."""
        lists = present.nonzero()[:, 0]
        hidden = self.encode(features)
        first = torch.full(present.shape, -1e4).masked_scatter(present, self.first(hidden))
        weighted = hidden * first.softmax(1)[present][:, None]
        rivals = self.rivals(hidden.new_zeros(len(present), hidden.shape[1]).index_add(0, lists, weighted))
        second = self.second(functional.silu(self.own(hidden) + rivals.index_select(0, lists)))
        return (first + torch.zeros(present.shape).masked_scatter(present, second)).log_softmax(1)


class Ensemble(nn.Module):
    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(Scorer() for _ in range(members))
        self.register_buffer("centre", torch.zeros(len(FEATURES)))
        self.register_buffer("spread", torch.ones(len(FEATURES)))

    def inputs(self, lists: Sequence[NDArray]) -> tuple[torch.Tensor, torch.Tensor]:
        sizes = torch.tensor([len(features) for features in lists])
        features = torch.from_numpy(np.concatenate(lists)).float().sub_(self.centre).div_(self.spread)
        return features, torch.arange(int(sizes.max())) < sizes[:, None]


def fit_ranker(
    train: Examples, validation: Examples, settings: Settings, seed: int
) -> tuple[Ranker, dict[str, float]]:
    """The ranker, and facts about its training. Each member keeps its best checkpoint on validation."""
    copies = 0 if train.timeline.sees_all else OTHER_PASTS
    train = train.sample(settings.samples, seed, TARGET_FAVOUR).with_other_pasts(copies, seed)
    held_out = validation.sample(5000, seed)
    lists, checks = (
        _labelled(train, settings, "ranker features"),
        _labelled(held_out, settings, "ranker validation"),
    )
    usable, checked = [one for one in lists if one], [one for one in checks if one]
    if len(usable) < MIN_LISTS or not checked:
        raise PoiError(
            f"Only {len(usable)} train and {len(checked)} validation queries have their place among the candidates, "
            f"and the ranker needs {MIN_LISTS} and 1; add check-ins, or use --trained-on with a larger city."
        )
    odds = np.where(train.timeline.resembles_target(train.ids), TARGET_FAVOUR / (1 + copies), 1.0)[
        [bool(one) for one in lists]
    ]
    torch.manual_seed(seed)
    ensemble = Ensemble(settings.members)
    some = np.concatenate([features for features, _ in usable[:: len(usable) // 2000 + 1]]).astype(np.float32)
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

    with _whole_pieces(), threads() as each:
        losses = list(each(fit, range(settings.members)))
    facts = {"train_queries": len(usable), "steps": steps, "validation_loss": float(np.mean(losses))}
    weights = {name: value.numpy() for name, value in ensemble.state_dict().items()}
    return Ranker(weights, settings), facts | {"validation_candidate_recall": len(checked) / len(checks)}


def _labelled(examples: Examples, settings: Settings, what: str) -> list[Labelled | None]:
    def label(index: int) -> Labelled | None:
        found = candidates(examples[index], settings.own_candidates, settings.new_candidates)
        rows = np.flatnonzero(found.places == targets[index])
        return (torch.from_numpy(found.features).half().numpy(), int(rows[0])) if len(rows) else None

    targets = examples.targets
    with _whole_pieces(), threads() as each:
        return list(tracked(each(label, range(len(examples))), len(examples), what))


def _fit_member(
    ensemble: Ensemble,
    member: nn.Module,
    batches: Iterator[list[Labelled]],
    steps: int,
    checked: list[Labelled],
    settings: Settings,
) -> float:
    def loss(batch: list[Labelled]) -> torch.Tensor:
        log_probs = member(*ensemble.inputs([features for features, _ in batch]))
        return functional.nll_loss(log_probs, torch.tensor([row for _, row in batch]), reduction="sum")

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
def _whole_pieces() -> Iterator[None]:
    """The pieces of work are too small for PyTorch to split, so each thread takes whole ones."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
