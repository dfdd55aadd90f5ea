import re
import socket

import pytest
import torch

from benchmarks import gpu
from benchmarks.random_workload import SHAPES
from poi_dagster.errors import PoiError
from poi_dagster.lm.network import Network
from poi_dagster.lm.training.engines import SingleDevice
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.training import Hardware

SMALL = SHAPES["aware"].small()
CHECKPOINTED = Hardware(device="cpu", gradient_checkpointing=True)


@pytest.mark.parametrize(("method", "published"), [("aware", 4_022_468_096), ("comapoi", 8_030_261_248)])
def test_the_shapes_are_those_of_the_presets_models(method, published):
    shape = SHAPES[method]
    assert shape.name in getattr(resolve({"preset": "paper"}), method).model
    model = shape.empty_model()
    assert model.num_parameters() == published
    matrices = sum(weight.numel() for weight in model.model.layers.parameters() if weight.ndim == 2)
    assert shape.operations(1)[0] == 2 * matrices


@pytest.mark.slow
def test_the_benchmark_runs_at_a_tiny_shape_with_no_download(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it opened a connection"))
    (folder := tmp_path / "models").mkdir()
    gpu.main(folder=folder, tiny=True)
    printed = capsys.readouterr().out
    assert len(re.findall("^ok ", printed, re.MULTILINE)) == 4
    rates = re.findall(r"(?:train|search|write) +(?:ours|Transformers) +([\d,]+) .* \d+%", printed)
    assert len(rates) == 12 and "0" not in rates
    assert not list(folder.iterdir())


def test_a_gpu_that_is_too_small_fails_the_benchmark(capsys, monkeypatch):
    def out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu, "random_workload", out_of_memory)
    with pytest.raises(PoiError, match="will not run here"):
        gpu.main(peak=1, tiny=True)
    assert capsys.readouterr().out.count("out of GPU memory") == 4


def test_the_presets_precision_alone_passes_the_check(tmp_path):
    said = gpu.compare_with_cpu(SMALL, CHECKPOINTED.model_copy(update={"bf16": True}), tmp_path)
    losses, log_probabilities = map(float, re.findall(r"\d\.\d+", said))
    assert losses > 0 and 0 < log_probabilities < gpu.LOG_PROBABILITY_TOLERANCE / 4


def test_the_check_notices_a_device_that_ignores_the_mask(tmp_path, monkeypatch):
    masked = Network.tree_inputs
    monkeypatch.setattr(
        Network,
        "tree_inputs",
        lambda self, *args: {} if self.lm.is_activation_checkpointing else masked(self, *args),
    )
    with pytest.raises(PoiError, match="and on the CPU"):
        gpu.compare_with_cpu(SMALL, CHECKPOINTED, tmp_path)


def test_the_check_notices_a_checkpoint_that_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(SingleDevice, "load", lambda self, folder: None)
    with pytest.raises(PoiError, match="and resumed at"):
        gpu.compare_with_cpu(SMALL, CHECKPOINTED, tmp_path)
