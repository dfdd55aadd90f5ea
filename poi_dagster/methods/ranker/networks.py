"""The ranker's networks as PyTorch trains them. `ranker` runs the same arithmetic in NumPy."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from poi_dagster.features.pool import columns_of
from poi_dagster.features.table import FEATURES
from poi_dagster.methods.ranker.model import Ranker
from poi_dagster.methods.ranker.training_lists import TrainingList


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
        """A `Scorer`'s arguments."""
        sizes = torch.tensor([len(one.features) for one in lists])
        features = torch.from_numpy(np.concatenate([one.features for one in lists])).float()
        log_weights = torch.from_numpy(np.concatenate([one.log_weights for one in lists]))
        present = torch.arange(int(sizes.max())) < sizes[:, None]
        return features.sub_(self.centre).div_(self.spread), log_weights, present

    def standardise(self, lists: Sequence[TrainingList]) -> None:
        """Sets each feature's centre and spread from a sample of the lists."""
        some = np.concatenate([one.features for one in lists[:: len(lists) // 2000 + 1]]).astype(np.float32)
        self.centre, self.spread = torch.tensor(some.mean(0)), torch.tensor(some.std(0) + 0.05)

    def copy_from(self, ranker: Ranker) -> None:
        """Takes a trained ranker's weights. A feature that it does not read starts with none."""
        columns, state = columns_of(ranker.description.features), self.state_dict()
        for name, value in state.items():
            if name in ("centre", "spread"):
                value[columns] = torch.tensor(ranker.weights[name])
                continue
            _, index, layer = name.split(".", 2)
            theirs = torch.tensor(
                ranker.weights[f"members.{int(index) % ranker.description.members}.{layer}"]
            )
            if layer == "encode.0.weight":
                value.zero_()[:, columns] = theirs
            else:
                value.copy_(theirs)


class Muon(torch.optim.Optimizer):
    """Momentum, with each matrix's step made nearly orthogonal. It beat AdamW on validation.

    PyTorch's own works in bfloat16, which on a processor without it takes longer than the rest of the step.
    """

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 1e-3, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9)
            update /= update.norm() + 1e-7
            # Newton-Schulz steps, X <- aX + (bA + cA²)X with A = XXᵀ, move every singular value towards 1.
            for _ in range(5):
                gram = update @ update.T
                update = 3.4445 * update + (-4.775 * gram + 2.0315 * gram @ gram) @ update
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            # This scale gives steps the size of AdamW's, so that one learning rate serves both.
            matrix.add_(update, alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5)
