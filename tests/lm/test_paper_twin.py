"""`paper-small` is `paper` on a small model, and that model can learn to spell."""

import pandas as pd
import pytest
import torch

from poi_dagster.errors import PoiError
from poi_dagster.lm import sid
from poi_dagster.lm.models import load_network
from poi_dagster.lm.packing import QUESTION_WEIGHT, Packer
from poi_dagster.methods.costs.preflight import unreachable_models
from poi_dagster.settings.schema import resolve
from poi_dagster.settings.training import Generator
from tests.support.cities import examples_of
from tests.support.models import untrained

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OF_THE_MODEL = {"model", "layers", "rewire", "embedder", "learning_rate", "token_rate_factor", "warmup_steps"}
BUDGETS = {
    *("samples", "epochs", "max_steps", "batch_size", "checkpoints", "validation_samples", "alignment"),
    *("history", "max_tokens", "prior_places", "words", "initial_candidates", "own_candidates", "set_size"),
    *("validation_queries", "device", "bf16", "gradient_checkpointing"),
}


def test_the_twin_changes_only_the_model_and_the_budgets():
    paper, twin = (
        pd.json_normalize(resolve({"preset": preset}).model_dump(mode="json")).iloc[0].to_dict()
        for preset in ("paper", "paper-small")
    )
    changed = {name.rpartition(".")[2] for name in paper if paper[name] != twin[name]}
    assert {"model", "epochs"} <= changed <= OF_THE_MODEL | BUDGETS | {"preset"}
    assert {twin[f"{method}.prompt"] for method in ("sid", "aware", "comapoi")} == {"prose"}


@pytest.mark.parametrize("preset", ["paper", "paper-small"])
def test_the_papers_presets_take_rule_written_texts_only_when_asked(preset):
    def refused(**choices):
        settings = resolve({"preset": preset, **choices})
        return unreachable_models(settings, ["hotspot_texts", "rrf_samples", "sid_lora"])

    assert set(refused()) == {"hotspot_texts", "rrf_samples"}
    assert all(way in refused()["hotspot_texts"] for way in ("llm.model", "writer: rules"))
    assert set(refused(aware={"hotspots": {"writer": "rules"}})) == {"rrf_samples"}
    assert set(refused(comapoi={"teacher": "rules"})) == {"hotspot_texts"}
    assert not refused(llm={"model": "m", "url": "http://127.0.0.1:1/v1"})
    assert not unreachable_models(resolve({}), ["hotspot_texts", "rrf_samples"])


def test_an_answer_that_is_not_in_the_prompt_counts_less(tmp_path):
    prompter, train = untrained(tmp_path)("prose"), examples_of()["train"]
    pack = Packer(prompter.vocabulary, prompter.ids, Generator(new_place_weight=0.25))
    weights = {}
    for sample in sid.next_place_samples(train.sample(40, 0), prompter):
        (packed,) = pack([sample], teach_history=False)
        weights.setdefault(sample.places[0] in sample.prompt.visits[:, 2], set()).add(packed.weight)
    assert weights == {True: {QUESTION_WEIGHT}, False: {QUESTION_WEIGHT / 4}}


@pytest.mark.slow
def test_rewired_layers_favour_the_tokens_that_they_have_read_before_any_training(tmp_path):
    ranks = {}
    for rewire in (False, True):
        (folder := tmp_path / str(rewire)).mkdir()
        offset = untrained(folder, SMOL, 2, rewire=rewire)("prose").vocabulary.offset
        listed = torch.randperm(1000, generator=torch.Generator().manual_seed(0))[:20]
        with torch.no_grad():
            logits = load_network(folder / "base").lm(offset + listed.repeat(2)[None]).logits
        # In the second reading of the list, where each next token stands among a thousand.
        after = logits[0, 20:-1, offset : offset + 1000]
        ranks[rewire] = (after > after.gather(1, listed[1:, None])).sum(1).median()
    print(ranks)
    assert ranks[True] < 20 and ranks[False] > 200


def test_a_model_that_cannot_be_rewired_is_refused(tmp_path):
    with pytest.raises(PoiError, match="two layers of a Llama model"):
        untrained(tmp_path, rewire=True)
