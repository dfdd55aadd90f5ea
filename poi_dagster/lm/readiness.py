"""Checks that a run makes before it trains, so that it cannot fail on them hours later. Each raises `PoiError`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from poi_dagster.errors import PoiError
from poi_dagster.settings.training import Hardware

GIB = 1024**3
LEAST_FREE_BYTES = 2 * GIB
NO_HUB_KERNELS = {"use_kernels": False}
"""For loading any model. On a GPU, Transformers would fetch programs from its hub and run them, and fail offline."""
BACKBONE_METHODS = {"backbone": "sid", "aware_backbone": "aware", "comapoi_backbone": "comapoi"}
METHOD_OF = BACKBONE_METHODS | {
    **dict.fromkeys(("sid_lora", "predictions/sid"), "sid"),
    **dict.fromkeys(("hotspot_texts", "aware_lora", "predictions/aware"), "aware"),
    **dict.fromkeys(("rrf_samples", "comapoi_loras", "user_profiles", "mobility_patterns"), "comapoi"),
    **dict.fromkeys(("candidate_sets", "predictions/comapoi"), "comapoi"),
}
"""The assets that run a language model, and whose model it is."""


@contextmanager
def loading(what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise PoiError(f"{what} cannot be loaded ({str(error).splitlines()[0]}); {fix}.") from error


def check_device(hardware: Hardware) -> str:
    """Returns the device's name."""
    import torch

    from poi_dagster.lm.devices import device_for

    on_gpu = device_for(hardware).type == "cuda"
    if hardware.processes * hardware.nodes > 1 and not find_spec("deepspeed"):
        raise PoiError("Training on several processes needs DeepSpeed; install the 'gpu' extra.")
    if hardware.load_in_4bit and not find_spec("bitsandbytes"):
        raise PoiError("hardware.load_in_4bit needs bitsandbytes; install the 'gpu' extra.")
    if hardware.nodes > 1 and not (hardware.hostfile and Path(hardware.hostfile).is_file()):
        raise PoiError("Training on several nodes needs a file at hardware.hostfile; see docs/deployment.md.")
    if hardware.nodes > 1 and not shutil.which("pdsh"):
        raise PoiError("DeepSpeed starts the other nodes with the program pdsh; install it on this one.")
    if on_gpu and torch.cuda.device_count() < hardware.processes:
        raise PoiError(f"There are only {torch.cuda.device_count()} GPUs; lower hardware.processes.")
    return torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"


def check_disk(home: Path, needed: float = LEAST_FREE_BYTES) -> str:
    """`needed` is in bytes. `home` need not exist yet."""
    free = shutil.disk_usage(next(path for path in (home, *home.absolute().parents) if path.exists())).free
    if free < needed:
        raise PoiError(
            f"About {needed / GIB:.1f} GiB are needed at {home}, and {free / GIB:.1f} GiB are free; "
            "free some, or move POI_HOME."
        )
    return f"{free / GIB:.0f} GiB free at {home}"


def check_model(name: str) -> str:
    """Fetches the model's configuration alone, which a gated model withholds like its weights."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError

    if Path(name).is_dir():
        return "a local folder"
    try:
        hf_hub_download(name, "config.json")
    except GatedRepoError:
        raise PoiError(
            f"The model '{name}' is gated; accept its licence on Hugging Face and set HF_TOKEN."
        ) from None
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0][:120]
        raise PoiError(
            f"The model '{name}' cannot be fetched ({cause}); check its name and your access to it."
        ) from None
    return "cached or reachable"


def check_embedder(name: str) -> str:
    """Sentence Transformers finds the owner of a name that has none, so such a name is left to it."""
    return check_model(name) if "/" in name else "not checked, since its name has no owner"
