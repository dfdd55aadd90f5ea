"""Decoding on several devices, and the GPU's attention kernel, as far as a CPU can show them."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.random_workload import SHAPES
from poi_dagster.errors import PoiError
from poi_dagster.lm import attention, compiled_layers, decoding, reading, writing
from poi_dagster.lm.capacity import decoding_positions, training_positions
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.helpers import Helpers
from poi_dagster.lm.prefix_tree import PrefixTree
from poi_dagster.lm.samples import Prompt
from poi_dagster.lm.sid import adapter_samples
from poi_dagster.methods.comapoi.agents import AdapterAgents
from poi_dagster.methods.comapoi.prompts import AgentPrompts
from poi_dagster.methods.comapoi.settings import Comapoi
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.training import Hardware
from poi_dagster.store.building import AssetOutput, Build, Recipe, stored_or_built
from poi_dagster.store.home import Home
from tests.support.cities import examples_of
from tests.support.models import recorded_on_a_cpu, untrained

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


def test_a_card_takes_as_many_positions_as_its_memory_holds():
    llama = SHAPES["comapoi"].empty_model().to(torch.bfloat16).requires_grad_(False)
    small, middle, large = (
        decoding.writing_positions(decoding_positions(llama, gib * 2**30)) for gib in (16, 40, 141)
    )
    assert (small, large) == (decoding.WRITING_POSITIONS, decoding.MOST_WRITING_POSITIONS)
    cache_bytes = middle * 2 * 32 * 8 * 128 * 2
    assert middle > 2 * small and cache_bytes < (40 - 15) * 2**30 / 2
    assert decoding_positions(llama, 0) == 0
    # The longest samples of `paper` need checkpointing on 40 GiB, and on 80 only if the layers are not compiled.
    fitting = [training_positions(llama, gib * 2**30, True) for gib in (40, 80)]
    assert fitting[0] < 8192 < fitting[1] and training_positions(llama, 80 * 2**30, False) < 8192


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


def test_a_gpu_with_no_block_mask_reads_larger_trees_than_a_cpu():
    prompts = [Prompt(np.full((300, 1), word, np.int32)) for word in range(4)]
    on_cpu, on_gpu = (
        reading.read_together(prompts, 0, SimpleNamespace(device=torch.device(kind), has_flex=False))
        for kind in ("cpu", "cuda")
    )
    assert (len(on_cpu), len(on_gpu)) == (4, 1)


def test_flex_attention_gives_the_losses_and_answers_of_the_dense_mask(model, monkeypatch):
    """In layers that are not compiled, as under ZeRO-3 or in 4 bits."""
    calls = []

    def uncompiled(*tensors, **options):
        calls.append(options["block_mask"])
        return flex_attention(*tensors, **options)

    dense, flex, prompter = model.decoders()(None), model.decoders()(None), model.prompter_for("prose")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "compile", lambda *_, **__: uncompiled)
        attention.switch_to_flex(flex.network.lm)
    flex.network.fitting_positions = 10_000
    monkeypatch.setattr(reading, "BRANCH_POSITIONS", 16)
    asked, prompts = examples_of()["train"].sample(6, 0), list(map(prompter, model.queries[:3]))
    packs = list(adapter_samples(asked, asked, prompter)[0])[:2]
    with torch.no_grad(), pytest.warns(UserWarning, match="without torch.compile"):
        torch.testing.assert_close(flex.network(packs, flex.trie), dense.network(packs, dense.trie))
    assert calls and calls.pop().shape[0] == len(packs) == 2
    calls.clear()
    for found, expected in zip(answers(flex, prompts), answers(dense, prompts), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert calls and flex.write(prompts, 4) == dense.write(prompts, 4)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_compiled_layers_give_the_losses_and_answers_of_the_dense_mask(model, monkeypatch):
    """Traced, but with no kernel built, and forward only: PyTorch has no way back through flex on a CPU."""
    graphs = []
    traced = torch.compile(
        compiled_layers._layer,
        backend=lambda graph, _: graphs.append(graph) or graph,
        dynamic=True,
        fullgraph=True,
    )
    monkeypatch.setattr(compiled_layers, "_compiled", lambda: traced)
    dense, prompter = model.decoders()(None), model.prompter_for("prose")
    asked, prompts = examples_of()["train"].sample(6, 0), list(map(prompter, model.queries))
    packs = list(adapter_samples(asked, asked, prompter)[0])[:2]
    with torch.no_grad():
        losses, expected, texts = (
            dense.network(packs, dense.trie),
            answers(dense, prompts),
            dense.write(prompts, 4),
        )

    monkeypatch.setattr(attention, "uses_flex", lambda *_: True)
    monkeypatch.setattr(writing, "_run_and_record", recorded_on_a_cpu)
    monkeypatch.setattr("poi_dagster.lm.network.card_memory", lambda device: 2**30)
    monkeypatch.setattr(reading, "BRANCH_POSITIONS", 16)
    flex = model.decoders()(None)
    with torch.no_grad():
        torch.testing.assert_close(flex.network(packs, flex.trie), losses)
    assert graphs and flex.network.lm.config.num_hidden_layers > 1
    graphs.clear()
    # One prompt is not worth compiling for.
    flex.search(prompts[:1], 5)
    assert not graphs and len(reading.read_together(prompts, 0, flex.network)) == 1
    for found, wanted in zip(answers(flex, prompts), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    # All layers, and trees of any size, share one function.
    assert len(graphs) == 1 and flex.network.replays_steps and flex.write(prompts, 4) == texts


def test_no_step_is_recorded_of_a_model_whose_rotation_depends_on_the_length(model, monkeypatch):
    monkeypatch.setattr(attention, "uses_flex", lambda *_: True)
    network = model.decoders()(None).network
    network.lm.config.rope_parameters |= {"rope_type": "dynamic", "factor": 2.0}
    network.choose_attention(CPU)
    assert not network.replays_steps


@pytest.mark.parametrize("seed", range(5))
def test_a_block_mask_lists_the_blocks_that_pytorch_would(seed):
    random = np.random.default_rng(seed)
    starts = random.integers(9, size=(3, 700))
    tree = PrefixTree.of(
        [np.append(starts[row % 3, : random.integers(700)], random.integers(9, size=200)) for row in range(8)]
    )
    length = attention.whole_blocks(len(tree.ends))
    until = torch.tensor(np.append(tree.ends, np.arange(len(tree.ends), length) + 1))[None]
    ours = attention.tree_mask(until, in_blocks=True)
    theirs = create_block_mask(ours.mask_mod, 1, None, length, length, "cpu")
    assert ours.full_kv_num_blocks.any() and ours.shape == theirs.shape
    for lists in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
        assert torch.equal(getattr(ours, lists), getattr(theirs, lists))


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
