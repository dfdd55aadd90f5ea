"""Decoding on several devices, and the GPU's attention kernel, as far as a CPU can show them."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.random_workload import SHAPES
from poi_dagster.errors import PoiError
from poi_dagster.lm import attention, decoding, reading
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.helpers import Helpers
from poi_dagster.lm.sid import adapter_samples
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.training import Hardware
from poi_dagster.store.building import AssetOutput, Build, Recipe, stored_or_built
from poi_dagster.store.home import Home
from tests.support.cities import examples_of
from tests.support.models import untrained

CPU = Hardware(device="cpu")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    prompter_for = untrained(folder)
    return SimpleNamespace(
        prompter_for=prompter_for,
        decoders=lambda hardware=CPU: AdapterDecoders(folder / "base", prompter_for("prose").ids, hardware),
        queries=list(examples_of()["test"].sample(12, 0)),
    )


def answers(decoder, prompts):
    places, searched = zip(*decoder.search(prompts, 5), strict=True)
    scored = decoder.score(prompts, [np.arange(row, row + 9, dtype=np.int32) for row in range(len(prompts))])
    return [np.concatenate(part) for part in (places, searched, scored)]


def notes(decoder, queries):
    prompts = AgentPrompts(Comapoi(prompt="prose"), decoder.vocabulary, decoder.ids)
    prompts.note_tokens = 6
    return AdapterAgents(prompts, lambda agent: decoder, True).write(queries, "long_term")


@pytest.mark.slow
def test_two_processes_decode_as_one_and_end_with_their_asset_or_say_why_not(model, monkeypatch):
    monkeypatch.setattr(reading.batches, "__defaults__", (100,))
    asked, ask = [], Helpers._ask
    monkeypatch.setattr(
        Helpers,
        "_ask",
        lambda self, rank, task: asked.append(task[2].method.__name__) or ask(self, rank, task),
    )
    alone, helpers = model.decoders()(None), []

    def asset(build):
        decoders = build.once(lambda _: model.decoders(Hardware(device="cpu", processes=2)))
        for style in ("compact", "prose"):
            prompts = list(map(model.prompter_for(style), model.queries))
            asked.clear()
            np.testing.assert_equal(answers(decoders(None), prompts), answers(alone, prompts))
            assert set(asked) == {"_search", "_score"}
        assert notes(decoders(None), model.queries) == notes(alone, model.queries) and "_write" in asked
        helpers.extend(decoders._helpers._processes)
        return AssetOutput()

    stored_or_built(Build(Home(), Recipe("town", "asset", "1", {}), Settings(), {}), asset)
    assert [helper.poll() is not None for helper in helpers] == [True]


def test_a_helper_that_dies_is_named_and_the_next_call_starts_another(monkeypatch):
    monkeypatch.setattr("poi_dagster.lm.helpers.WORKER", "no_such_module")
    helpers = Helpers(1, None)
    for _ in range(2):
        with pytest.raises(PoiError, match=r"rank 1 \(its process ended with status 1\)"):
            list(helpers.share([1, 2, 3], str))
        assert not helpers._processes
    assert list(helpers.share([1], str)) == [(0, "1")] and not helpers._processes


def test_the_profiler_writes_in_one_batch_what_it_writes_one_note_at_a_time(model, monkeypatch):
    decoder, sizes, read = model.decoders()(None), [], decoding.side_by_side
    monkeypatch.setattr(
        decoding,
        "side_by_side",
        lambda network, prompts: sizes.append(len(prompts)) or read(network, prompts),
    )
    together = notes(decoder, model.queries)
    assert sizes == [len(model.queries)] and len(set(together)) > 1
    assert together == [notes(decoder, [query])[0] for query in model.queries]


def test_a_card_writes_as_many_notes_at_once_as_its_memory_holds():
    llama = SHAPES["comapoi"].empty_model().to(torch.bfloat16)
    small, middle, large = (decoding.writing_positions(llama, gib * 2**30) for gib in (16, 40, 141))
    assert (small, large) == (decoding.WRITING_POSITIONS, decoding.MOST_WRITING_POSITIONS)
    cache_bytes = middle * 2 * 32 * 8 * 128 * 2
    assert middle > 2 * small and cache_bytes < (40 - 15) * 2**30 / 2


def test_an_assets_model_leaves_the_card_before_the_next_asset(model, monkeypatch):
    models, alive = [], []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.append(models[0]() is not None))

    def asset(build):
        models.append(weakref.ref(build.once(lambda _: model.decoders())(None).network))
        return AssetOutput()

    gc.disable()
    try:
        stored_or_built(Build(Home(), Recipe("town", "asset", "1", {}), Settings(), {}), asset)
    finally:
        gc.enable()
    assert alive == [False]


def test_flex_attention_gives_the_losses_and_answers_of_the_dense_mask(model, monkeypatch):
    """Uncompiled, and forward only: PyTorch has no way back through it on a CPU."""
    from torch.nn.attention.flex_attention import flex_attention

    calls = []

    def uncompiled(*tensors, training, **options):
        calls.append(options["block_mask"])
        return flex_attention(*tensors, **options)

    monkeypatch.setattr(
        "transformers.integrations.flex_attention.compile_friendly_flex_attention", uncompiled
    )
    dense, flex, prompter = model.decoders()(None), model.decoders()(None), model.prompter_for("prose")
    attention.switch_to_flex(flex.network.lm)
    asked, prompts = examples_of()["train"].sample(6, 0), list(map(prompter, model.queries[:3]))
    packs = list(adapter_samples(asked, asked, prompter)[0])[:2]
    with torch.no_grad(), pytest.warns(UserWarning, match="without torch.compile"):
        torch.testing.assert_close(flex.network(packs, flex.trie), dense.network(packs, dense.trie))
    assert calls and calls.pop().shape[0] == len(packs) == 2
    calls.clear()
    for found, expected in zip(answers(flex, prompts), answers(dense, prompts), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert calls and flex.write(prompts, 4) == dense.write(prompts, 4)


def test_a_gpu_that_cannot_compile_flex_attention_says_so(model, monkeypatch, caplog):
    lm = model.decoders()(None).network.lm
    assert not attention.uses_flex(Hardware(device="cpu", attention="flex"), lm)
    monkeypatch.setattr(attention, "device_for", lambda hardware: torch.device("cuda"))
    monkeypatch.setattr(attention, "find_spec", lambda name: True)
    monkeypatch.setattr(attention.shutil, "which", lambda name: name)
    assert attention.uses_flex(Hardware(), lm) and not attention.uses_flex(Hardware(attention="dense"), lm)
    monkeypatch.setattr(attention.shutil, "which", lambda name: None)
    assert not attention.uses_flex(Hardware(), lm) and "there is no C compiler" in caplog.text
    with pytest.raises(PoiError, match="there is no C compiler"):
        attention.uses_flex(Hardware(attention="flex"), lm)
