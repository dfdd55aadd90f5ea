import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import PeftModel
from safetensors.torch import load_file

from benchmarks.peers import beam_search_with_transformers
from poi_dagster.lm.decoders import AdapterDecoders
from poi_dagster.lm.models import add_lora, load_network, merge_at_each_pass
from poi_dagster.lm.samples import Sample
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.tokens import TOKENS
from poi_dagster.lm.training import recipe
from poi_dagster.settings.training import Hardware, Training
from tests.support.cities import examples_of
from tests.support.models import by_letters, job_in, untrained

CPU = Hardware(device="cpu")


@pytest.fixture
def prompter_for(tmp_path):
    return untrained(tmp_path)


def decoding(folder, prompter, adapter=None):
    prompts = [prompter(query) for query in examples_of()["train"].sample(5, 0)]
    return AdapterDecoders(folder / "base", prompter.ids, CPU)(adapter), prompts


@settings(max_examples=8)
@given(st.sampled_from([0, 0.01, 1, 60]), st.sampled_from([2.35, 180]))
def test_ids_are_unique_at_any_extent_and_survive_saving(tmp_path, degrees, longitude):
    spread = np.random.default_rng(0).uniform(-degrees, degrees, (2, 600))
    catalog = pd.DataFrame(
        {"latitude": 10 + spread[0], "longitude": (longitude + spread[1] + 180) % 360 - 180}
    )
    catalog = catalog.assign(poi_id=catalog.index.astype(str), category="Bar", name="", fitted=True)
    ids = SemanticIds.build(catalog, by_letters, seed=0)
    ids.save(tmp_path)
    assert len(np.unique(ids.tokens, axis=0)) == 600
    assert (SemanticIds.load(tmp_path).tokens == ids.tokens).all()


def test_another_city_keeps_the_meanings_and_gets_geography_of_no_city():
    table = examples_of()["train"].timeline.catalog.table
    home = SemanticIds.build(table, by_letters, seed=0)
    away = SemanticIds.build(table.assign(longitude=table["longitude"] + 90), by_letters, 1, home.codebook)
    assert (away.tokens[:, 2:4] == home.tokens[:, 2:4]).all()
    assert {TOKENS[token][:3] for token in away.tokens[:, :2].ravel()} == {"<x_"}


def test_a_name_that_looks_like_a_token_stays_text(prompter_for):
    vocabulary = prompter_for("prose").vocabulary
    ids = vocabulary.encode(["<a_3><ask><|end|>"])
    assert ids.min() > 0 and ids.max() < vocabulary.offset
    assert vocabulary.decode(ids.tolist()) == "<a_3><ask><|end|>"


def test_beam_search_agrees_with_transformers(tmp_path, prompter_for):
    decoder, prompts = decoding(tmp_path, prompter_for("prose"))
    theirs = beam_search_with_transformers(decoder, prompts, beams=20)
    for (places, scores), (their_places, their_scores) in zip(
        decoder.search(prompts, 20), theirs, strict=True
    ):
        assert places.tolist() == their_places.tolist()
        assert scores == pytest.approx(their_scores, abs=1e-4)


@pytest.mark.parametrize("style", ["prose", "lines", "compact"])
def test_scoring_a_list_agrees_with_searching(tmp_path, prompter_for, style):
    decoder, prompts = decoding(tmp_path, prompter_for(style))
    found = decoder.search(prompts, 20)
    for (_, searched), scored in zip(found, decoder.score(prompts, [p for p, _ in found]), strict=True):
        assert scored == pytest.approx(searched, abs=1e-4)


def test_the_catalogs_probabilities_add_up_and_a_stranger_has_none(tmp_path, prompter_for):
    decoder, prompts = decoding(tmp_path, prompter_for("prose"))
    (scores,) = decoder.score(prompts[:1], [np.arange(decoder.trie.size + 1, dtype=np.int32)])
    assert np.exp(scores[:-1]).sum() == pytest.approx(1, abs=1e-4)
    assert np.isnan(scores[-1])


def test_the_loss_is_the_decoders_log_probability(tmp_path, prompter_for):
    decoder, prompts = decoding(tmp_path, prompter_for("compact"))
    places = np.arange(decoder.trie.size, dtype=np.int32)
    with torch.no_grad():
        losses = decoder.network([Sample(prompts[0], places[[place]]) for place in places], decoder.trie)
    assert -losses.numpy() == pytest.approx(decoder.score(prompts[:1], [places])[0], abs=1e-4)


def test_the_model_reads_an_id_only_as_far_as_it_leaves_a_choice(tmp_path, prompter_for, monkeypatch):
    decoder, prompts = decoding(tmp_path, prompter_for("compact"))
    read, hidden, depth = [], decoder.network.hidden, decoder.trie.depth
    monkeypatch.setattr(
        decoder.network,
        "hidden",
        lambda tokens, **more: read.append(tokens.shape[1]) or hidden(tokens, **more),
    )
    decoder.search(prompts, 20)
    assert 0 < sum(read[1:]) < 20 * (depth - 1) / 2


def test_a_lora_that_is_merged_at_each_pass_learns_as_it_does_apart(tmp_path, prompter_for):
    prompter, network = prompter_for("compact"), load_network(tmp_path / "base")
    decoder, prompts = decoding(tmp_path, prompter)
    add_lora(network, Training(lora_alpha=32), tmp_path / "base")
    weights = [value for name, value in network.named_parameters() if "lora_" in name]
    for value in weights:
        value.data.normal_(std=0.1)

    def gradients():
        return torch.autograd.grad(
            network([Sample(p, np.array([3])) for p in prompts], decoder.trie).sum(), weights
        )

    apart = gradients()
    merge_at_each_pass(network)
    torch.testing.assert_close(gradients(), apart, atol=1e-4, rtol=1e-4)


def test_training_learns_and_an_interrupted_one_ends_with_the_same_weights(tmp_path, prompter_for):
    job = job_in(tmp_path, prompter_for("compact"))
    recipe.train(job, lambda report: None)
    history = recipe.read_history(job)
    assert history[-1].validation_loss < 0.95 * history[0].validation_loss

    def interrupt(report):
        if report.step == 15:
            raise KeyboardInterrupt

    again, steps = job.model_copy(update={"work": tmp_path / "again"}), []
    with pytest.raises(KeyboardInterrupt):
        recipe.train(again, interrupt)
    recipe.train(again, lambda report: steps.append(report.step))
    assert steps[0] == 13
    assert recipe.read_history(again) == history
    one, other = (load_file(run.work / "step-24" / "weights.safetensors") for run in (job, again))
    assert all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_an_adapter_of_any_causal_lm_holds_our_tokens_and_loads_with_plain_peft(tmp_path, tied):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=tied, **shape)
    for part in (tokenizer, transformers.LlamaForCausalLM(config)):
        part.save_pretrained(tmp_path / "llama")
    prompter = untrained(tmp_path, str(tmp_path / "llama"))("prose")
    job = job_in(tmp_path, prompter, max_steps=3, batch_size=4, checkpoints=1)
    job = job.model_copy(update={"hardware": Hardware(device="cpu", bf16=True, gradient_checkpointing=True)})
    recipe.train(job, lambda report: None)
    recipe.export(job, tmp_path / "adapter", as_backbone=False)

    base = transformers.AutoModelForCausalLM.from_pretrained(job.base)
    before = base.get_output_embeddings().weight.detach().clone()
    plain = PeftModel.from_pretrained(base, tmp_path / "adapter")
    ids = torch.tensor(prompter(examples_of()["test"][0]).tokens.T, dtype=torch.long)
    ours = AdapterDecoders(job.base, prompter.ids, CPU)(tmp_path / "adapter").network.lm
    torch.testing.assert_close(plain(ids).logits, ours(ids).logits, atol=1e-4, rtol=1e-4)
    changed = (ours.get_output_embeddings().weight != before).any(dim=1).nonzero()
    assert changed.min() >= prompter.vocabulary.offset


def test_a_backbones_lora_stays_apart_and_the_next_adapter_starts_from_it(tmp_path, prompter_for):
    prompter = prompter_for("prose")
    job = job_in(tmp_path, prompter, max_steps=4, batch_size=2, checkpoints=1, lora_rank=4)
    recipe.train(job, lambda report: None)
    recipe.export(job, tmp_path / "backbone", as_backbone=True)
    assert (tmp_path / "backbone" / "model.safetensors").read_bytes() == (
        job.base / "model.safetensors"
    ).read_bytes()

    idle = job.training.model_copy(update={"learning_rate": 1e-12, "lora_rank": 8, "max_steps": 1})
    later = job.model_copy(
        update={"base": tmp_path / "backbone", "work": tmp_path / "later", "training": idle}
    )
    recipe.train(later, lambda report: None)
    recipe.export(later, tmp_path / "adapter", as_backbone=False)
    asked = [prompter(examples_of()["test"][0])], [np.arange(20, dtype=np.int32)]
    decoders = AdapterDecoders(later.base, prompter.ids, CPU)
    untuned, backbone = (
        AdapterDecoders(job.base, prompter.ids, CPU)(None).score(*asked)[0],
        decoders(None).score(*asked)[0],
    )
    assert decoders(tmp_path / "adapter").score(*asked)[0] == pytest.approx(backbone, abs=1e-4)
    assert backbone != pytest.approx(untuned, abs=1e-2)


@pytest.mark.parametrize("precision", [{"bf16": True}, {"load_in_4bit": True}], ids=["bf16", "4 bits"])
def test_coarse_adapters_share_one_unmerged_model_and_each_keeps_its_answers(
    tmp_path, prompter_for, precision
):
    if "load_in_4bit" in precision:
        pytest.importorskip("bitsandbytes", reason="it comes with the extra 'gpu'")
    prompter, hardware = prompter_for("prose"), Hardware(device="cpu", **precision)
    job = job_in(tmp_path, prompter, max_steps=3, batch_size=2, checkpoints=1, warmup_steps=0)
    for seed, name in enumerate("ab"):
        own = job.model_copy(update={"seed": seed, "work": tmp_path / f"work-{name}"})
        recipe.train(own, lambda report: None)
        recipe.export(own, tmp_path / name, as_backbone=False)
    asked = [prompter(examples_of()["test"][0])], [np.arange(20, dtype=np.int32)]
    alone = [
        AdapterDecoders(job.base, prompter.ids, hardware)(tmp_path / name).score(*asked)[0] for name in "ab"
    ]
    decoders = AdapterDecoders(job.base, prompter.ids, hardware)
    one, other = (decoders(tmp_path / name) for name in "ab")
    assert one.network.lm is other.network.lm and not np.allclose(*alone, atol=0.05)
    assert ("Linear4bit" in str(one.network.lm)) == hardware.load_in_4bit
    for decoder, expected in zip((one, other, one), (*alone, alone[0]), strict=True):
        assert decoder.score(*asked)[0] == pytest.approx(expected, abs=1e-5)
