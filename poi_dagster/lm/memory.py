"""Gives a GPU's memory back, for whatever uses the card next."""

import gc
import sys

from poi_dagster.lm.helpers import Helpers


def free_devices() -> None:
    """Models are left in reference cycles, and PyTorch keeps the memory that it has once had."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    has_gpu = cuda and cuda.is_initialized()
    if has_gpu or Helpers.started:
        gc.collect()
    if cuda and has_gpu:
        cuda.empty_cache()
