"""Loads a backbone's adapters for decoding."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch.nn.attention import SDPBackend, sdpa_kernel

from poi_dagster.lm.decoding import Batch, Decoder
from poi_dagster.lm.devices import device_for, device_held, frozen_loading, may_merge
from poi_dagster.lm.helpers import Helpers
from poi_dagster.lm.models import POINTER_FILE, load_network, own_adapter
from poi_dagster.lm.network import Network
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Hardware

# cuDNN's kernel is left out: it makes a new plan for every shape, and each step of a search has another.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class AdapterDecoders:
    """Each adapter is loaded when it is first asked for, and all of them share one copy of the backbone.

    Only in 32 bits on a CPU does an adapter get its own copy, merged. With `hardware.processes`, as many processes
    decode, each with a copy. This one locks all of their GPUs at once, so one that `is_helper` locks none.
    """

    def __init__(self, backbone: Path, ids: SemanticIds, hardware: Hardware, is_helper: bool = False) -> None:
        self.backbone, self.ids, self.hardware, self._is_helper = backbone, ids, hardware, is_helper
        self._on_gpu = device_for(hardware).type == "cuda"
        most = 1 if is_helper else torch.cuda.device_count() if self._on_gpu else hardware.processes
        self.ranks = min(hardware.processes, most)
        self._helpers = Helpers(self.ranks - 1, (backbone, ids, hardware))
        self._loaded: dict[Path | None, Decoder] = {}
        self._shared: Any = None
        self._one_at_a_time = threading.Lock()

    def __call__(self, adapter: Path | None) -> Decoder:
        """With no adapter, the backbone as it is."""
        adapter = adapter or own_adapter(self.backbone)
        with self._one_at_a_time:
            if adapter not in self._loaded:
                with self._devices_held():
                    network, name = self._network(adapter)
                decoder = Decoder(network, Vocabulary(self.backbone), self.ids, partial(self._running, name))
                if self.ranks > 1:
                    decoder.ranks, decoder.share = self.ranks, partial(self._share, adapter)
                self._loaded[adapter] = decoder
            return self._loaded[adapter]

    def unload(self) -> None:
        """Frees the device, as before training. A decoder that is asked for later is loaded again."""
        if self._loaded:
            self._loaded, self._shared = {}, None
            self._helpers.stop()
            gc.collect()
            torch.cuda.empty_cache()

    def _share(
        self, adapter: Path | None, work: list[Batch], here: Callable[[Batch], list[Any]]
    ) -> Iterator[tuple[int, list[Any]]]:
        # Processes on one CPU share its threads out.
        threads = torch.get_num_threads()
        each = threads if self._on_gpu or len(work) == 1 else max(threads // self.ranks, 1)
        torch.set_num_threads(each)
        try:
            yield from self._helpers.share(
                [(adapter, each, batch) for batch in work], lambda task: here(task[2])
            )
        finally:
            torch.set_num_threads(threads)

    def _devices_held(self) -> AbstractContextManager[None]:
        return nullcontext() if self._is_helper else device_held(self.hardware, self.ranks)

    def _network(self, adapter: Path | None) -> tuple[Network, str | None]:
        """The network, and its adapter's name if that must be switched on."""
        loading, name = frozen_loading(self.hardware), None
        lm = self._shared if adapter and self._shared else load_network(self.backbone, **loading).lm
        if adapter and may_merge(self.hardware):
            lm = PeftModel.from_pretrained(lm, adapter).merge_and_unload()
        elif adapter:
            name = f"adapter{len(self._loaded)}"
            options: dict[str, Any] = {"adapter_name": name, "autocast_adapter_dtype": False}
            if self._shared is None:
                lm = self._shared = PeftModel.from_pretrained(lm, adapter, **options)
            else:
                lm.load_adapter(adapter, **options)
        network = Network(lm)
        network.choose_attention(self.hardware)
        network.pointer.load((adapter or self.backbone) / POINTER_FILE)
        network.pointer.to(loading["dtype"])
        return network.to(device_for(self.hardware)), name

    @contextmanager
    def _running(self, name: str | None) -> Iterator[None]:
        with self._one_at_a_time, self._devices_held():
            if name and self._shared.active_adapter != name:
                self._shared.set_adapter(name, inference_mode=True)
            with torch.inference_mode(), sdpa_kernel(_KERNELS):
                yield
