"""The graph as Dagster sees it, its jobs and its resources."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import dagster as dg
import numpy as np
import pytest
from poi_dagster.orchestration.history import asset_key
from poi_dagster.project import Project, current_project
from poi_dagster.store.declarations import AssetOutput, asset, graph_of
from poi_dagster.store.needs import Setting
from poi_dagster.store.plan import Plan

from poi_dagster.assets.config import config_of
from poi_dagster.errors import PoiError
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.resources import LlmResource
from poi_dagster.services import VectorStore
from poi_dagster.settings.schema import merged, resolve
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.home import Home
from tests.support.automation import definitions, failures, launch, shown
from tests.support.cities import opened, simulated, write_checkins
from tests.support.commands import poi, poi_json

UNUSUAL = [
    {},
    {"comapoi": {"agents": "untuned"}},
    {"aware": {"model": "other"}, "comapoi": {"model": "other", "profiler": "adapter"}},
    {"llm": {"model": "m"}, "comapoi": {"agents": "chat", "model": "third"}},
]


def plan_under(changes, graph=None):
    return Plan(graph or Project().graph, Home(), "demo", changes)


def configure(**config):
    return launch("configure_city", config={"ops": {"save_city": {"config": config}}})


@pytest.mark.parametrize("module", ["definitions", "serving"])
def test_imports_bring_in_no_heavy_library(module):
    show = f"import sys, poi_dagster.{module}; print(*sys.modules)"
    loaded = set(
        subprocess.check_output([sys.executable, "-c", show], text=True, cwd=Path(__file__).parent).split()
    )
    assert not {"torch", "transformers", "chromadb", "matplotlib", "openai"} & loaded
    assert not {"dagster"} & loaded if module == "serving" else not {"numba", "scipy"} & loaded


@pytest.mark.parametrize("changes", UNUSUAL)
def test_dagster_has_every_edge_that_any_settings_use(changes):
    plan, graph = plan_under(changes), definitions().resolve_asset_graph()
    for key, declared in plan.graph.items():
        node = graph.get(asset_key(key))
        assert set(map(asset_key, plan.inputs(key) + plan.inputs(key, optional=True))) <= node.parent_keys
        assert node.code_version == declared.code_version
    assert "aware_backbone" in plan_under(UNUSUAL[2]).inputs("comapoi_loras")


def test_an_asset_needs_only_the_resources_that_it_names():
    def resources(key):
        return set(definitions().get_assets_def(key).required_resource_keys) - {"store", "io_manager"}

    assert [resources(key) for key in ("queries", "poi_index", "sid_lora")] == [
        set(),
        {"vectors"},
        {"trainer"},
    ]


def test_the_fingerprint_covers_the_code_version_and_just_the_settings_that_are_read():
    def fingerprint(version, changes):
        @asset("data", code_version=version)
        def counted(members: Annotated[int, Setting("ranker.members")]) -> AssetOutput:
            return AssetOutput()

        return plan_under(changes, graph_of([counted])).ref("counted")

    assert fingerprint(1, {}) == fingerprint(1, {"seed": 5, "ranker": {"epochs": 1}})
    assert len({fingerprint(1, {}), fingerprint(2, {}), fingerprint(1, {"ranker": {"members": 7}})}) == 3


def test_a_parameter_that_is_not_declared_is_refused():
    with pytest.raises(TypeError, match="'city' of peeking is not an input"):

        @asset("data", code_version=1)
        def peeking(city: object) -> AssetOutput: ...

    @asset("data", code_version=1)
    def misspelt(querys: Artifact) -> AssetOutput: ...

    with pytest.raises(TypeError, match="reads querys, which is not an asset"):
        graph_of([misspelt])


def test_the_launchpad_checks_settings_by_name_and_type():
    def valid(settings):
        config = {"ops": {"save_city": {"config": {"city": "a", "settings": settings}}}}
        return dg.validate_run_config(definitions().resolve_job_def("configure_city"), config)

    given = {"protocol": "last30", "ranker": {"members": 4}, "llm": {"max_calls": None}}
    assert valid(given)["ops"]["save_city"]["config"]["settings"] == given
    for wrong in ({"protocol": "last31"}, {"ranker": {"member": 4}}, {"seed": "seven"}):
        with pytest.raises(dg.DagsterInvalidConfigError):
            valid(wrong)


def test_a_resource_may_change_how_a_chat_model_is_called(tmp_path):
    chat_models = LlmResource(max_calls=3).create_resource(None)
    chat = chat_models.chat(resolve({"llm": {"model": "m", "url": "http://127.0.0.1:9"}}).llm, None, None)
    assert (chat.settings.max_calls, chat.settings.model) == (3, "m")


def test_a_users_own_definitions_swap_a_resource(village):
    class ByLength(VectorStore):
        def embed(self, model, texts):
            return np.array([[1, len(text), text.count("a")] for text in texts], np.float32)

    assert launch(
        "retrain", "village", ["poi_index"], defs=build_definitions({"vectors": ByLength()})
    ).success
    assert opened(village, "village").facts("poi_index")["dimensions"] == 3


def test_an_unreadable_file_is_refused_in_the_uis_own_terms_and_the_good_one_is_kept(village):
    before = Home().choices("village")
    (village / "bad.csv").write_text("user,time,spot\nu,2024-01-01 10:00,a\n")
    (cause,) = failures(configure(city="village", checkins=str(village / "bad.csv"))).values()
    assert "no latitude" in cause and "configure_city's `places`" in cause and " --" not in cause
    assert Home().choices("village") == before


def test_a_refused_city_leaves_none_of_its_checkins(village):
    file = write_checkins(village / "few.csv", simulated().checkins.head(2))
    assert failures(configure(city="few", checkins=str(file)))
    with pytest.raises(PoiError):
        poi("run", "few", "--checkins", file)
    assert not list(village.glob("*/few"))


def test_methods_are_a_choice_and_the_city_says_what_is_stale_or_missing(village, daemon):
    file = write_checkins(village / "east.csv", simulated(1).checkins)
    assert configure(
        city="east", checkins=str(file), settings={"seed": 7, "scoring": {"test_queries": 50}}
    ).success
    chosen = {"ops": {"build_methods": {"config": {"city": "east", "methods": ["habit"]}}}}
    assert launch("build_city", config=chosen).success
    assert [result.dagster_run.job_name for result in daemon.tick()] == ["build"]
    assert [(row["methods"], row["seed"]) for row in poi_json("releases", "east")] == [(["habit"], 7)]
    assert (
        shown("city", "east")["stale"] == "nothing" and "**east**" in shown("leaderboard", "east")["preview"]
    )
    file.unlink()
    daemon.tick()
    assert "east.csv is not a file" in shown("city", "east")["problem"]


def test_untuned_agents_run_in_order_and_train_no_adapter(town):
    Home().save_choices("town", merged(Home().choices("town"), {"comapoi": {"agents": "untuned"}}))
    trained = Home().store.versions("town", "comapoi_loras")
    assert not failures(launch("retrain", "town"))
    assert Home().store.versions("town", "comapoi_loras") == trained
    assert opened(town).scored_methods == list(current_project().methods)
    texts, shown_texts = (
        opened(town).table("hotspot_texts")["text"],
        shown("hotspot_texts", "town")["sample_texts"],
    )
    assert (
        any(len(text) > 120 and text.split()[-1] in shown_texts for text in texts)
        and "user-" not in shown_texts
    )


def test_the_launchpad_explains_each_setting_with_its_sentence():
    fields = config_of(Aware).fields
    assert fields["prior_places"].description.startswith("Places that the frequency")
    assert fields["layers"].description.startswith("Keeps only the model's first layers")
    assert fields["own_candidates"].description is None
