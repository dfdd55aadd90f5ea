"""Trains a sequential baseline on the train queries, by cross-entropy."""

import copy
import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from poi_dagster.common.progress import tracked
from poi_dagster.data.timeline import Examples
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.methods.baselines.model import SequentialModel
from poi_dagster.methods.baselines.networks import Network
from poi_dagster.methods.baselines.settings import SequentialSettings

WARM_UP, LARGEST_GRADIENT = 0.05, 5.0
LAYER_RATE = 0.2
"""The layers learn at this share of the rate. A place's vector is seldom seen, and needs larger steps."""


class Sequences:
    """The train split's check-ins, one user after another."""

    def __init__(self, train: Examples) -> None:
        timeline = train.timeline
        rows = np.flatnonzero(timeline.rows["split"] == "train")
        users, user_ids = pd.factorize(timeline.rows["user_id"].iloc[rows])
        order = np.argsort(users, kind="stable")
        self.user_ids, self.users = user_ids.tolist(), torch.from_numpy(users[order])
        self.places = torch.from_numpy(timeline.visits.place[rows[order]]).long()
        self.is_target = torch.from_numpy(np.isin(rows[order], train.rows))
        self.padding = timeline.catalog.fitted_count

    def windows(self, history: int) -> tuple[Tensor, Tensor, Tensor]:
        """An epoch's users, windows and targets, shuffled.

        Each user's check-ins are cut up from a random offset, and one more window ends at their last.
        """
        rows = torch.arange(len(self.users))
        is_last = self.users != torch.cat([self.users[1:], torch.tensor([-1])])
        offsets = torch.randint(history, (len(self.user_ids),))
        ends = rows[is_last | (rows % history == offsets[self.users])]
        ends = ends[torch.randperm(len(ends))]
        users, spans = self.users[ends], ends[:, None] + torch.arange(-history, 1)
        is_own = (spans >= 0) & (self.users[spans.clamp(min=0)] == users[:, None])
        spans = spans.clamp(min=0)
        windows, targets = self.places[spans].where(is_own, self.padding), self.is_target[spans] & is_own
        targets[:, 0] = False
        kept = targets.any(1)
        return users[kept], windows[kept], targets[kept]


def fit(
    name: str, train: Examples, validation: Examples, settings: SequentialSettings, seed: int
) -> tuple[SequentialModel, dict[str, Any]]:
    """The model as it was after its best epoch, and facts about the training."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        sequences = Sequences(train)
        model = SequentialModel(settings, sequences.padding, sequences.user_ids)
        network, held_out, figures = model.network, model.inputs(validation), list[float]()
        optimizer = _optimizer(network, settings)
        for epoch in tracked(range(settings.epochs), settings.epochs, f"{name}, epochs"):
            _train_epoch(model, optimizer, sequences, epoch)
            if not all(weights.isfinite().all() for weights in network.parameters()):
                raise PoiError(f"The training of {name} diverged; lower the setting {name}.learning_rate.")
            figures.append(_ndcg(model, *held_out, torch.from_numpy(validation.targets)))
            if np.argmax(figures) == epoch:
                best = copy.deepcopy(network.state_dict())
    network.load_state_dict(best)
    return model, {"best_epoch": int(np.argmax(figures)) + 1, "validation_ndcg@10_by_epoch": figures}


def _optimizer(network: Network, settings: SequentialSettings) -> torch.optim.Optimizer:
    # Those of places and users have a row for padding, and those of positions have none.
    embeddings = (module for module in network.modules() if isinstance(module, torch.nn.Embedding))
    tables = [module.weight for module in embeddings if module.padding_idx is not None]
    layers = [weights for weights in network.parameters() if not any(weights is table for table in tables)]
    groups = [{"params": tables, "share": 1.0}, {"params": layers, "share": LAYER_RATE}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True)


def _train_epoch(
    model: SequentialModel, optimizer: torch.optim.Optimizer, sequences: Sequences, epoch: int
) -> None:
    network, settings = model.network.train(), model.settings
    batches = list(
        zip(*(p.split(settings.batch_size) for p in sequences.windows(settings.history)), strict=True)
    )
    for step, (users, windows, targets) in enumerate(batches):
        if not (asked := network.taught(targets)).any():
            continue
        done = (epoch + (step + 0.5) / len(batches)) / settings.epochs
        for group in optimizer.param_groups:
            group["lr"] = group["share"] * settings.learning_rate * min(done / WARM_UP, 1 - done)
        optimizer.zero_grad()
        sampled_loss(network, users, windows, asked, settings.negatives).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), LARGEST_GRADIENT)
        optimizer.step()
    network.eval()


def sampled_loss(network: Network, users: Tensor, windows: Tensor, asked: Tensor, negatives: int) -> Tensor:
    """The softmax has the batch's own places, and a sample of the others that is weighted to stand for them all."""
    counts = windows.flatten().bincount(minlength=network.padding)[: network.padding]
    own, others = counts.nonzero()[:, 0], (counts == 0).nonzero()[:, 0]
    drawn = others[torch.randperm(len(others))[:negatives]]
    weights = torch.zeros(len(own) + len(drawn))
    weights[len(own) :] = math.log(max(len(others) / negatives, 1))
    scores = network(users, windows, asked, torch.cat([own, drawn])) + weights
    return torch.nn.functional.cross_entropy(scores, torch.searchsorted(own, windows[asked]))


def _ndcg(model: SequentialModel, users: Tensor, windows: Tensor, targets: Tensor) -> float:
    ranks = []
    for *inputs, true in zip(
        *(part.split(model.batch_size) for part in (users, windows, targets)), strict=True
    ):
        scores = model.scores(*inputs)
        is_hit = scores.topk(min(10, scores.shape[1])).indices == true[:, None]
        ranks.append(np.where(is_hit.any(1), is_hit.int().argmax(1) + 1, np.inf))
    return round(float(METRICS["ndcg@10"](np.concatenate(ranks)).mean()), 4)
