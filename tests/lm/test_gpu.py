"""What can be known of the GPU path on a CPU."""

import subprocess
import sys
import tempfile
import threading
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from poi_dagster.lm.decoding import Decoder
from poi_dagster.lm.devices import device_held
from poi_dagster.lm.models import load_network, pretrained
from poi_dagster.lm.sid import adapter_samples
from poi_dagster.lm.training import recipe
from poi_dagster.lm.training.engines import SingleDevice
from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.services import MINILM
from poi_dagster.settings.training import Hardware
from tests.support.cities import examples_of
from tests.support.models import job_in, untrained

HOLD = """
import sys
from poi_dagster.lm.gpu_lock import gpus_held
with gpus_held(sys.argv[1:]):
    print(flush=True)
    input()
"""


class Products(TorchDispatchMode):
    """Notes the inner size of every batched matrix product."""

    def __init__(self):
        super().__init__()
        self.inner_sizes, self.operations = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations += 1
        if operation is torch.ops.aten.bmm.default:
            self.inner_sizes.add(args[0].shape[2])
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("style", ["compact", "lines", "prose"])
def test_no_product_has_the_shape_that_needs_a_compiler_on_cuda(tmp_path, style):
    """PyTorch sends a `bmm` of (B, M, 1) by (B, 1, N) to Triton."""
    prompter, asked = untrained(tmp_path)(style), examples_of()["train"].sample(4, 0)
    network, samples = load_network(tmp_path / "base"), list(adapter_samples(asked, asked, prompter)[0])
    decoder, prompts = (
        Decoder(network, prompter.vocabulary, prompter.ids, torch.no_grad),
        list(map(prompter, asked)),
    )
    with Products() as products:
        for size in (1, 4):
            network(samples[:size], decoder.trie).sum().backward()
            found = decoder.search(prompts[:size], 5)
            decoder.score(prompts[:size], [places for places, _ in found])
            decoder.write(prompts[:size], 2)
    assert products.operations and 1 not in products.inner_sizes


def test_no_model_fetches_kernels_from_a_hub(tmp_path):
    """Transformers does on a GPU unless it is told not to, and offline it then fails."""
    untrained(tmp_path)
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base").use_kernels
    embedder = VectorStore().embedder(MINILM).func.__self__
    for model in (
        load_network(tmp_path / "base").lm,
        pretrained(tmp_path / "base")[0],
        embedder[0].auto_model,
    ):
        assert not model.use_kernels


@pytest.mark.parametrize(("memory", "checkpoints"), [(0, True), (2**20, True), (2**30, False)])
def test_auto_checkpoints_only_where_the_longest_sample_would_not_fit(
    tmp_path, monkeypatch, memory, checkpoints
):
    job = job_in(tmp_path, untrained(tmp_path)("prose"), max_steps=1)
    job = job.model_copy(update={"hardware": Hardware(device="cpu", gradient_checkpointing="auto")})
    monkeypatch.setattr(recipe, "card_memory", lambda device: memory)
    networks = []
    recipe.train(
        job, lambda report: None, lambda network, job: networks.append(network) or SingleDevice(network, job)
    )
    assert networks[0].lm.is_activation_checkpointing == checkpoints


@pytest.fixture
def job_on(tmp_path, monkeypatch):
    """Starts a job that sees these cards as numbers 0 and up. Returns an event, set once it holds them."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)

    def start(*cards, visible=None):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or ",".join(map(str, range(len(cards)))))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda at: SimpleNamespace(uuid=cards[at]))
        held = threading.Event()

        def train():
            with device_held(Hardware(), len(cards)):
                held.set()

        threading.Thread(target=train, daemon=True).start()
        return held

    return start


def test_a_job_waits_only_for_its_own_cards_and_a_killed_holder_lets_go(job_on):
    command = [sys.executable, "-c", HOLD, "first", "MIG-1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert job_on("second").wait(60)
        assert job_on("first", visible="MIG-2").wait(60)
        assert not (same_slice := job_on("third", visible="MIG-1")).wait(0.3)
        assert not (same_card := job_on("second", "first")).wait(0.3)
        holder.kill()
    assert same_slice.wait(60) and same_card.wait(60)
