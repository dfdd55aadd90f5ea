"""`--dry-run`, the checks before training, `poi explain` and a trial of the chat model."""

import re
import shutil

import numpy as np
import pytest
import torch
import transformers
import yaml

from poi_dagster.errors import PoiError
from poi_dagster.lm import sid
from poi_dagster.lm.samples import read_samples
from poi_dagster.methods.costs.token_counts import TokenCounter
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import resolve
from tests.support.automation import failures, launch
from tests.support.cities import examples_of, opened, write_checkins, write_config
from tests.support.commands import poi, versions
from tests.support.servers import calling_model, completion, obliging_model
from tests.support.service import files_with

FEW = {"samples": 12, "batch_size": 4, "checkpoints": 1, "validation_samples": 2}
PROSE = {"prompt": "prose", "history": 8, "training": FEW}


def row_of(printed, asset):
    """Training tokens, other tokens and LLM calls."""
    (line,) = (line for line in printed.splitlines() if line.startswith(f"{asset} "))
    return [int(cell.replace(",", "")) for cell in line.split()[1:4]]


@pytest.mark.slow
def test_a_dry_run_stores_nothing_and_asks_no_server(tmp_path, own_home, server):
    changes = {"llm": {"model": "m", "url": server.url}, "geocoding": {"nominatim_url": server.url}}
    source = ["--checkins", write_checkins(tmp_path / "c.csv"), "--config", write_config(tmp_path, changes)]
    printed = poi("run", "new", *source, "--dry-run")
    assert re.search(r"A run would build .*\bcheckins, ", printed) and "would fail" not in printed
    assert row_of(printed, "rrf_samples")[2] == 3 * 320 and row_of(printed, "user_profiles")[2] == 2 * 160
    assert not own_home.exists() and not server.requests


def test_a_dry_run_counts_what_is_stale_as_training_would(town):
    assert "would build nothing" in poi("run", "town", "--dry-run")
    printed = poi(
        "run", "town", "--dry-run", "--config", write_config(town, {"aware": {"training": {"epochs": 3}}})
    )
    assert "aware_lora" in printed and "backbone" not in printed
    stored = read_samples(opened(town).require("aware_samples").folder / "train.parquet")
    assert row_of(printed, "aware_lora")[0] == pytest.approx(3 * sum(s.length for s in stored), rel=0.1)


def test_the_rough_count_is_near_a_real_tokenizers(monkeypatch):
    settings, splits = resolve({"sid": {"prompt": "prose"}}), examples_of()
    counter = TokenCounter(settings, splits)
    prompter = sid.HistoryPrompter(settings.sid, counter.vocabulary, counter.ids)
    rough = len(prompter(splits["test"][0]).tokens)
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.setattr(
        counter.vocabulary, "_encode_text", lambda text: np.array(tokenizer.encode(text), np.int32)
    )
    assert rough == pytest.approx(len(prompter(splits["test"][0]).tokens), rel=0.12)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_paper_preset_refuses_a_cpu_before_it_trains_anything(town):
    before = versions(town, "town")
    with pytest.raises(PoiError, match="need a GPU"):
        poi("run", "town", "--preset", "paper")
    assert versions(town, "town") == before


def test_a_model_that_cannot_be_had_and_a_full_disk_are_found_before_training(town, monkeypatch):
    before, changes = versions(town, "town"), {"comapoi": {"model": str(town / "missing"), "set_size": 5}}
    options = ["--config", write_config(town, changes), "--methods", "comapoi"]
    with pytest.raises(PoiError, match=r"comapoi_backbone was not built: .*missing' cannot be fetched"):
        poi("run", "town", *options)
    assert versions(town, "town")["rrf_samples"] == before["rrf_samples"]

    launched = launch("retrain", "town", ["rrf_samples", "comapoi_backbone"])
    assert "missing' cannot be fetched" in failures(launched)["rrf_samples"]

    transformers.LlamaConfig().save_pretrained(town / "missing")
    usage = shutil.disk_usage(town)._replace(free=2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(PoiError, match=r"About \d\d\.\d GiB are needed .* 1.0 GiB are free"):
        poi("run", "town", *options)


@pytest.mark.parametrize("method", ["habit", "sid", "aware", "comapoi"])
def test_explain_gives_the_answer_that_was_scored(built_home, method):
    home = built_home("town")
    table = opened(home).table(f"predictions/{method}").query("split == 'test' and question == 'next'")
    rows = table[table["query_id"] == table["query_id"].iloc[0]]
    printed = poi("explain", "town", "--method", method, "--query", rows["query_id"].iloc[0], home=home)
    answer = printed.partition("== Answer")[2]
    assert re.findall(r"^\d\. .*?\((place-\d+)\)", answer, re.MULTILINE) == rows["poi_id"].tolist()[:5]
    assert f"({rows['true_poi_id'].iloc[0]}):" in answer and ("rompt (" in printed) == (method != "habit")
    with pytest.raises(PoiError, match="no validation or test query 0"):
        poi("explain", "town", "--method", method, "--query", 0, home=home)


def test_all_three_generators_run_on_prose_and_explain_it(town):
    comapoi = PROSE | {"profiler": "adapter", "from_backbone": False, "initial_candidates": 6, "set_size": 3}
    changes = {"scoring": {"validation_queries": 3, "test_queries": 3}, "backbone": {"training": FEW}}
    changes |= {"sid": PROSE, "aware": PROSE, "comapoi": comapoi | {"predictor_inputs": "agents"}}
    poi(
        "run",
        "prose",
        "--like",
        "town",
        "--config",
        write_config(town, changes),
        "--methods",
        "sid,aware,comapoi",
    )
    city = opened(town, "prose")
    assert city.facts("comapoi_backbone")["steps"] == 0 < city.facts("backbone")["steps"]
    query = city.examples("test").ids[0]
    aware, agents = (poi("explain", "prose", "--method", m, "--query", query) for m in ("aware", "comapoi"))
    text = aware.partition("== Hotspot text, by rules\n")[2].splitlines()[0]
    assert f"Context: {text}" in aware and re.search(r"Most visits: \d+ visits<m_\d+>\S+\[\w", aware)
    predictors = agents.partition("== Predictor's prompt")[2]
    for title in ("Profile", "Pattern"):
        note = re.search(rf"== {title}, by \w+\n(.*)", agents)[1]
        assert f"{title}: {note}" in predictors and f"Candidates by {title.lower()}" in predictors


def test_the_pretrained_preset_runs_all_three_generators_on_smollm2(town):
    few = {"training": FEW, "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    changes = {
        "scoring": {"validation_queries": 6, "test_queries": 6},
        "sid": few,
        "aware": few,
        "comapoi": few,
    }
    (town / "few.yaml").write_text(yaml.safe_dump(changes))
    options = ["--preset", "pretrained", "--config", town / "few.yaml", "--methods", "sid,aware,comapoi"]
    poi("run", "lines", "--checkins", town / "checkins.csv", *options)
    city = opened(town, "lines")
    assert set(city.table("metrics/aware")["backbone"]) == {f"{few['model']}, first layer"}
    assert city.facts("user_profiles")["true_share"] == 1
    query = city.examples("test").ids[0]
    aware, agents = (poi("explain", "lines", "--method", m, "--query", query) for m in ("aware", "comapoi"))
    assert "User: " + aware.partition("== Hotspot text, by rules\n")[2].splitlines()[0] in aware
    assert re.search(r"Visit next:\n\w.*<c_\d+>( \w+){16} \[offers ", aware)
    assert (
        "Profile: " + re.search(r"== Profile, by rules\n(.*)", agents)[1]
        in agents.partition("== Predictor")[2]
    )


def test_a_chat_model_is_tried_on_one_user_and_nothing_is_saved(town, server):
    options = ["doctor", "town", "--config", write_config(town, {"llm": {"model": "m", "url": server.url}})]
    server.script(completion("<think>Let me see", "length"))
    with pytest.raises(PoiError, match="did not write every text"):
        poi(*options, "--user", "user-1")
    server.answer = obliging_model
    assert poi(*options, "--user", "user-1").count(", by llm:") == 3
    assert opened(town).settings.llm.model is None
    with pytest.raises(PoiError, match="no user 'nobody'"):
        poi(*options, "--user", "nobody")


def test_transcripts_are_explained_and_go_with_a_forgotten_user(town, server, quick_embedder):
    server.answer = calling_model
    changes = {
        "llm": {"model": "m", "url": server.url},
        "scoring": {"validation_queries": 6, "test_queries": 6},
    }
    changes |= {"aware": {"training": FEW}, "comapoi": {"agents": "chat"}}
    poi("run", "town", "--config", write_config(town, changes), "--methods", "aware,comapoi")
    notes = opened(town).table("user_profiles").query("transcript != ''").iloc[-1]
    asked = len(server.requests)
    aware, agents = (
        poi("explain", "town", "--method", m, "--query", notes["query_id"]) for m in ("aware", "comapoi")
    )
    assert "== Agent's transcript\nTurn 1, by tool calls\n  web_search: concerts" in aware
    assert f"== Profiler's transcript for the profile\n{notes['transcript']}" in agents
    assert len(server.requests) == asked
    theirs = notes["transcript"].splitlines()[0]
    assert files_with(town, theirs)
    poi("forget", "town", notes["user_id"])
    assert not files_with(town, theirs)
    texts = ServedCity.built("town").table("hotspot_texts")
    assert notes["user_id"] not in set(texts["user_id"]) and texts["transcript"].all()
