"""Where a model runs, and in what precision."""

import os
from contextlib import AbstractContextManager
from typing import Any

import torch
from transformers import BitsAndBytesConfig

from poi_dagster.errors import PoiError
from poi_dagster.lm.gpu_lock import gpus_held
from poi_dagster.settings.training import Hardware


def device_for(hardware: Hardware) -> torch.device:
    if hardware.device == "cuda" and not torch.cuda.is_available():
        raise PoiError(
            "These settings need a GPU (hardware.device is 'cuda') and PyTorch sees none; install a CUDA build, "
            "or use --preset pretrained on a CPU."
        )
    on_gpu = hardware.device != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")


def take_gpu(hardware: Hardware, index: int) -> bool:
    """For one of several processes, makes that GPU its device. False if the settings put it on the CPU."""
    if on_gpu := hardware.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(index)
    return on_gpu


def device_held(hardware: Hardware, processes: int = 1) -> AbstractContextManager[None]:
    """Holds this process's GPU, or one for each of several that it starts. On a CPU it holds nothing."""
    device = device_for(hardware)
    indexes = [] if device.type == "cpu" else [device.index] if processes == 1 else range(processes)
    return gpus_held(map(_gpu_uuid, indexes))


def _gpu_uuid(index: int) -> str:
    """Names the card itself. An index does not: under Slurm or in a container, every job's GPU is number 0."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[index : index + 1]
    # Jobs on different MIG slices of one card need not wait for each other.
    if named and named[0].strip().startswith("MIG-"):
        return named[0].strip()
    return str(torch.cuda.get_device_properties(index).uuid)


def uses_bf16(hardware: Hardware) -> bool:
    """`auto` is yes where the device has instructions for it. Elsewhere it is slower than 32 bits."""
    if hardware.bf16 != "auto":
        return hardware.bf16
    if device_for(hardware).type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    abilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


def may_merge(hardware: Hardware) -> bool:
    """Whether to add a LoRA to the weights. In fewer bits it would round away, and a GPU has no room for copies."""
    return device_for(hardware).type == "cpu" and not uses_bf16(hardware) and not hardware.load_in_4bit


def may_compile(hardware: Hardware) -> bool:
    """ZeRO-3 and bitsandbytes make a weight whole only inside its own module, which a compiled layer does not call."""
    return hardware.zero_stage != 3 and not hardware.load_in_4bit


def frozen_loading(hardware: Hardware) -> dict[str, Any]:
    """How to load weights that will not learn, which may be coarse."""
    device, bf16 = device_for(hardware), uses_bf16(hardware)
    loading: dict[str, Any] = {"dtype": torch.bfloat16 if bf16 else torch.float32}
    if hardware.load_in_4bit:
        loading["device_map"] = {"": device}
        loading["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=loading["dtype"],
            # ZeRO-3 shards only numbers of the model's own type, so the packed bits are kept as those.
            bnb_4bit_quant_storage=loading["dtype"] if hardware.zero_stage == 3 else torch.uint8,
        )
    return loading
