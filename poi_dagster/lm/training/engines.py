"""The same few operations on one device and under DeepSpeed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from poi_dagster.lm.devices import device_for, uses_bf16
from poi_dagster.lm.network import Network
from poi_dagster.lm.samples import Sample
from poi_dagster.lm.training.job import Job
from poi_dagster.lm.trie import Trie

MAX_GRADIENT_NORM = 1.0


class SingleDevice:
    rank, ranks = 0, 1
    gradient_norm = 0.0
    """Of the last step, over all ranks and before clipping."""

    def __init__(self, network: Network, job: Job) -> None:
        self.device, self.bf16 = device_for(job.hardware), uses_bf16(job.hardware)
        self.network = self._placed(network, job)
        self.trainable = {name: value for name, value in network.named_parameters() if value.requires_grad}
        by_factor: dict[float, list[torch.Tensor]] = {}
        for name, value in self.trainable.items():
            factor = job.training.token_rate_factor if "trainable_tokens" in name else 1.0
            by_factor.setdefault(factor, []).append(value)
        self.rate_factors = list(by_factor)
        """For each of the optimizer's groups, its learning rate over the job's."""
        self.optimizer = torch.optim.AdamW(
            [{"params": group} for group in by_factor.values()],
            weight_decay=job.training.weight_decay,
            fused=True,
        )

    def _placed(self, network: Network, job: Job) -> Network:
        return network.to(self.device)

    def losses(self, samples: Sequence[Sample], trie: Trie) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return self.network(samples, trie)

    def backward(self, loss: torch.Tensor, then_step: bool) -> None:
        loss.backward()
        if then_step:
            self.gradient_norm = float(
                torch.nn.utils.clip_grad_norm_(self.trainable.values(), MAX_GRADIENT_NORM, foreach=True)
            )
            self.optimizer.step()
            self.optimizer.zero_grad()

    def total(self, value: float) -> float:
        """The sum over all ranks, which also waits for them."""
        return value

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: value.detach().cpu().clone() for name, value in self.trainable.items()}

    def save(self, folder: Path) -> None:
        states = self.optimizer.state_dict()["state"]
        moments = {
            f"{index}/{name}": value for index, state in states.items() for name, value in state.items()
        }
        save_file(self.weights(), folder / "weights.safetensors")
        save_file(moments, folder / "optimizer.safetensors")

    def load(self, folder: Path) -> None:
        self.network.load_state_dict(load_file(folder / "weights.safetensors"), strict=False)
        saved = self.optimizer.state_dict()
        for key, value in load_file(folder / "optimizer.safetensors").items():
            index, name = key.split("/")
            saved["state"].setdefault(int(index), {})[name] = value.clone()
        self.optimizer.load_state_dict(saved)


class DeepSpeed(SingleDevice):
    """ZeRO over the ranks that a launcher started."""

    def __init__(self, network: Network, job: Job) -> None:
        import deepspeed

        super().__init__(network, job)
        self.rank, self.ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self._gathered = deepspeed.zero.GatheredParameters
        config: dict[str, Any] = {
            # DeepSpeed insists on a size. It is given the samples of each pass, and told when a step ends.
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": MAX_GRADIENT_NORM,
            "bf16": {"enabled": self.bf16},
            "zero_optimization": {
                "stage": job.hardware.zero_stage,
                "reduce_bucket_size": 20_000_000,
                # Else a tied head's use of our tokens' rows is noticed only after a checkpoint, which breaks
                # the order of fetches that ZeRO-3 has recorded.
                "stage3_param_persistence_threshold": 0,
            },
        }
        self.engine, self.optimizer, _, _ = deepspeed.initialize(
            model=network, optimizer=self.optimizer, config=config
        )

    def _placed(self, network: Network, job: Job) -> Network:
        """ZeRO-3 moves one weight at a time to the device and keeps this rank's share, so none holds the model."""
        import deepspeed

        if job.hardware.zero_stage != 3:
            return super()._placed(network, job)
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        for value in network.parameters():
            value.data = value.data.to(dtype)
        deepspeed.zero.Init(module=network, dtype=dtype)
        network.is_sharded = True
        # Only buffers are left to move.
        return network.to(self.device)

    def losses(self, samples: Sequence[Sample], trie: Trie) -> torch.Tensor:
        return self.engine(samples, trie)

    def backward(self, loss: torch.Tensor, then_step: bool) -> None:
        self.engine.set_gradient_accumulation_boundary(then_step)
        # DeepSpeed takes the mean over ranks, and our loss is already a share of the step's.
        self.engine.backward(loss * self.ranks)
        self.engine.step()
        if then_step:
            # DeepSpeed skips a step whose gradient is not finite, and goes on. The norm is then infinite.
            self.gradient_norm = float(self.engine.get_global_grad_norm())

    def total(self, value: float) -> float:
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        torch.distributed.all_reduce(tensor)
        return tensor.item()

    def weights(self) -> dict[str, torch.Tensor]:
        with self._gathered(list(self.trainable.values())):
            return super().weights()

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(str(folder), "ranks", save_latest=False, exclude_frozen_parameters=True)

    def load(self, folder: Path) -> None:
        self.engine.load_checkpoint(str(folder), "ranks", load_module_strict=False)
