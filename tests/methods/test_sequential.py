"""FPMC, GRU4Rec, SASRec and BERT4Rec. test_contract.py has what they share with every method."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from poi_dagster.assets.collecting import asset_graph
from poi_dagster.cli.running import command_graph
from poi_dagster.data.timeline import Timeline
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.methods.baselines import fitting
from poi_dagster.methods.baselines.counting import Frequent
from poi_dagster.methods.baselines.networks import network_for
from poi_dagster.methods.method import Method
from poi_dagster.methods.registry import all_methods, chosen_methods, usual_methods
from poi_dagster.orchestration.definitions import definitions_of, graph_of
from poi_dagster.serving import NextPlaces
from poi_dagster.settings.schema import merged, resolve
from poi_dagster.store.home import Home
from tests.support.automation import events, failures, launch
from tests.support.cities import METHODS, SMALL_SEQUENTIAL, examples_of, opened
from tests.support.commands import poi
from tests.support.service import files_with

SETTINGS = resolve(SMALL_SEQUENTIAL)
each_baseline = pytest.mark.parametrize("name", SMALL_SEQUENTIAL)


@pytest.fixture(scope="module")
def splits():
    return examples_of()


def fitted(name, splits, seed=0, **changes):
    settings = getattr(SETTINGS, name).model_copy(update={"epochs": 1} | changes)
    return fitting.fit(name, splits["train"], splits["validation"], settings, seed)


def are_equal(one, other):
    return all(map(torch.equal, one.network.parameters(), other.network.parameters()))


@each_baseline
def test_it_learns_more_than_popularity_and_is_stored_without_pickle(built_home, name):
    city = opened(built_home("town", name))
    assert city.facts(f"metrics/{name}")["test hr@10"] > 1.5 * city.facts("metrics/popular")["test hr@10"]
    assert {file.suffix for file in city.folder(f"{name}_model").iterdir()} <= {
        ".safetensors",
        ".json",
        ".parquet",
    }


@each_baseline
def test_the_seed_and_the_train_split_alone_decide_the_weights(splits, name):
    timeline = splits["train"].timeline
    rows = timeline.rows.copy()
    rows.loc[rows["split"] != "train", "poi_id"] = rows["poi_id"].iloc[0]
    changed = Timeline(rows, timeline.catalog, "temporal", "all")
    other = {split: replace(examples, timeline=changed) for split, examples in splits.items()}
    model = fitted(name, splits)[0]
    assert are_equal(model, fitted(name, other)[0])
    assert not are_equal(model, fitted(name, splits, seed=1)[0])


@each_baseline
def test_a_position_cannot_see_its_own_answer(name):
    settings = getattr(SETTINGS, name)
    network, places = network_for(settings, 20, 1).eval(), torch.arange(20)
    windows = torch.arange(settings.history + 1).repeat(3, 1)
    asked, position = torch.zeros_like(windows, dtype=torch.bool), min(settings.history, 4)
    asked[:, position], windows[1, position], windows[2, position - 1] = True, 19, 19
    usual, other_answer, other_past = network(torch.zeros(3, dtype=torch.long), windows, asked, places)
    assert torch.allclose(usual, other_answer, atol=1e-7) and not torch.allclose(usual, other_past, atol=1e-7)


@pytest.mark.parametrize("history", [1, 8, 500])
def test_windows_hold_one_users_train_checkins_in_order(splits, history):
    train = splits["train"]
    sequences, rows = fitting.Sequences(train), train.timeline.rows.query("split == 'train'")
    own = {
        user: "".join(map(chr, train.timeline.visits.place[one.index]))
        for user, one in rows.groupby("user_id")
    }
    users, windows, targets = sequences.windows(history)
    for user, window in zip(users, windows, strict=True):
        assert "".join(map(chr, window[window != sequences.padding])) in own[sequences.user_ids[user]]
    assert set(windows[targets].tolist()) == set(train.targets) and targets.sum() >= len(train)
    assert history > 1 or targets.sum() == len(train)


def test_sampled_negatives_stand_for_all_the_places():
    network = network_for(SETTINGS.fpmc, 1000, 1)
    batch = torch.tensor([0]), torch.tensor([[3, 7]]), torch.tensor([[False, True]])
    whole = torch.nn.functional.cross_entropy(network(*batch, torch.arange(1000)), torch.tensor([7])).item()
    assert fitting.sampled_loss(network, *batch, 2000).item() == pytest.approx(whole, abs=1e-5)
    assert fitting.sampled_loss(network, *batch, 50).item() == pytest.approx(whole, abs=0.01)


def test_the_best_epoch_on_validation_is_kept(splits, monkeypatch):
    train_epoch = fitting._train_epoch

    def spoils_the_last(model, optimizer, sequences, epoch):
        train_epoch(model, optimizer, sequences, epoch)
        if epoch == 1:
            model.network.model.item_biases.weight.data.normal_(std=100)

    monkeypatch.setattr(fitting, "_train_epoch", spoils_the_last)
    (model, facts), asked = fitted("fpmc", splits, epochs=2), splits["validation"]
    tops = [places[np.argsort(-scores)].tolist() for places, scores in model.propose(asked, 10)]
    ranks = [
        top.index(true) + 1 if true in top else np.inf for top, true in zip(tops, asked.targets, strict=True)
    ]
    best, last = facts["validation_ndcg@10_by_epoch"]
    assert facts["best_epoch"] == 1 and best > last
    assert METRICS["ndcg@10"](np.array(ranks)).mean() == pytest.approx(best, abs=0.005)


def test_bad_settings_are_named(splits):
    with pytest.raises(PoiError, match=r"sasrec: dimensions \(128\) must be a multiple of heads \(3\)"):
        resolve({"sasrec": {"heads": 3}})
    with pytest.raises(PoiError, match=r"diverged; lower the setting fpmc\.learning_rate"):
        fitted("fpmc", splits, learning_rate=1e6)


@each_baseline
def test_places_that_came_after_training_are_passed_over(built_home, name):
    city = opened(built_home("town", name))
    model, query, unknown = city.recommender(name), city.examples("test")[0], city.catalog.fitted_count
    later = query.history.with_more((unknown, query.as_of, query.local_now))
    usual, with_it, alone = model.propose(
        [query, *(replace(query, history=h) for h in (later, later[-1:]))], 5
    )
    assert with_it[1] == pytest.approx(usual[1]) and len(usual[0]) == unknown and not len(alone[0])


def test_forgetting_a_user_removes_their_vector_and_no_other(built_home, own_home):
    shutil.copytree(built_home("town", "fpmc"), own_home)
    before = NextPlaces("town", "fpmc").for_user("user-2")["score"].tolist()
    assert any("fpmc_model" in file for file in files_with(own_home, "user-17"))
    poi("forget", "town", "user-17")
    assert not files_with(own_home / "artifacts", "user-17")
    assert NextPlaces("town", "fpmc").for_user("user-2")["score"].tolist() == before


def test_they_are_built_only_when_named_or_served(built_home):
    methods, village = all_methods(), opened(built_home("village"), "village")
    assert chosen_methods(methods, village, None) == METHODS
    assert chosen_methods(methods, village, "sasrec,habit") == ["habit", "sasrec"]
    for declared, expected in ((None, METHODS), (["habit", "fpmc"], ["habit", "fpmc"])):
        member = {"dataset": {"name": "app", "file": "datasets.yaml", "methods": declared}}
        assert usual_methods(methods, opened(built_home("village"), "village", member)) == expected
    assert chosen_methods(methods, opened(built_home("town", "fpmc")), None) == list(methods)
    assert graph_of({}, ["fpmc"]).methods["fpmc"].is_default


def test_a_job_that_names_no_method_leaves_them_out(village):
    defs = definitions_of(
        asset_graph({name: all_methods()[name] for name in ("habit", "fpmc")}, {}, []), {}, {}, None
    )
    Home().save_choices("village", merged(Home().choices("village"), SMALL_SEQUENTIAL))
    assert not failures(launch("retrain", "village", defs=defs)) and not events("fpmc_model", "village")
    upstream = command_graph().needed_for(["metrics/habit", "metrics/fpmc", "leaderboard"])
    assert not failures(launch("retrain", "village", upstream, defs=defs)) and not events(
        "fpmc_model", "village"
    )
    named = {"resources": {"poi_store": {"config": {"methods": ["fpmc"]}}}}
    assert not failures(launch("retrain", "village", config=named, defs=defs))
    assert opened(village, "village").scored_methods == ["frequent", "habit", "fpmc"]


def test_without_cornac_the_install_command_is_named_before_anything_is_built(
    built_home, own_home, monkeypatch
):
    served = built_home("town", "sasrec")
    monkeypatch.setitem(sys.modules, "cornac", None)
    with pytest.raises(PoiError, match=r"sasrec needs Cornac;.* pip install '\.\[cornac\]'"):
        poi("run", "demo", "--methods", "habit,sasrec")
    assert not list(own_home.glob("artifacts/*"))
    with pytest.raises(PoiError, match="sasrec needs Cornac"):
        NextPlaces("town", "sasrec", served).for_user("user-1")


def test_a_users_own_method_of_the_same_name_takes_its_place():
    graph = graph_of({}, [Method("sasrec", Frequent)])
    assert graph.methods["sasrec"].is_default
    assert "sasrec_model" not in graph.specs and "bert4rec_model" in graph.specs


def test_a_scored_file_of_the_same_name_is_not_mixed_up_with_it(village):
    poi("export", "village", "predictions/habit", file := village / "sasrec.parquet")
    assert "sasrec" in poi("score", "village", file) and "sasrec" in poi("compare", "village")
    with pytest.raises(PoiError, match="poi score village sasrec --remove"):
        poi("run", "village", "--methods", "sasrec")
    poi("score", "village", "sasrec", "--remove")
    assert chosen_methods(all_methods(), opened(village, "village"), "sasrec") == ["sasrec"]
