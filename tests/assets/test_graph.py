"""The graph as Dagster sees it, its jobs and its resources."""

import subprocess
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from poi_dagster.assets.checks import checks_of
from poi_dagster.assets.config import config_of
from poi_dagster.assets.options import key_of
from poi_dagster.cli.running import command_graph
from poi_dagster.errors import PoiError
from poi_dagster.methods.aware.settings import Aware
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.resources import LlmResource
from poi_dagster.services import VectorStore
from poi_dagster.settings.schema import merged, resolve
from poi_dagster.settings.sections import sections
from poi_dagster.store.home import Home
from tests.support.automation import definitions, events, failures, launch, shown, troubled
from tests.support.cities import METHODS, SMALL_SEQUENTIAL, TINY, opened, simulated, write_checkins
from tests.support.commands import poi, poi_json, versions


def only(*methods):
    return {"resources": {"poi_store": {"config": {"methods": list(methods)}}}}


def configure(**config):
    return launch("configure_city", config={"ops": {"save_city": {"config": config}}})


@pytest.mark.parametrize("module", ["definitions", "serving"])
def test_imports_bring_in_no_heavy_library(module):
    show = f"import sys, poi_dagster.{module}; print(*sys.modules)"
    loaded = set(
        subprocess.check_output([sys.executable, "-c", show], text=True, cwd=Path(__file__).parent).split()
    )
    assert not {"torch", "cornac", "transformers", "chromadb", "matplotlib", "openai"} & loaded
    assert not {"dagster"} & loaded if module == "serving" else not {"numba", "scipy"} & loaded


def test_the_lineage_leads_from_a_methods_metrics_back_to_its_file_and_its_settings():
    graph = definitions().resolve_asset_graph()
    upstream = {
        key.to_user_string()
        for key in dg.AssetSelection.assets(key_of("metrics/aware")).upstream().resolve(graph)
    }
    assert {
        "aware_lora",
        "hotspot_texts",
        "checkins",
        "sources/checkins",
        "settings/aware_training",
    } <= upstream
    assert not {"ranker_model", "sid_lora", "settings/ranker", "settings/comapoi"} & upstream


def test_every_setting_that_can_change_a_result_is_in_some_section():
    def paths(values, start=""):
        nested = (
            paths(v, f"{start}{n}.") if isinstance(v, dict) and v else [start + n] for n, v in values.items()
        )
        return {path for inner in nested for path in inner}

    settings = resolve({"llm": {"model": "m"}})
    read = set().union(*map(paths, sections(settings).values()))
    # The sources carry the rest. A preset only gives other settings, and the ablations read the whole city.
    unread = {path.partition(".")[0] for path in paths(settings.model_dump()) - read}
    assert unread == {"source", "trained_on", "fine_tune", "preset", "ablations"}


def test_an_asset_needs_only_the_resources_that_it_names():
    def resources(key):
        return set(definitions().get_assets_def(key).required_resource_keys) - {"poi_store", "io_manager"}

    assert [resources(key) for key in ("queries", "poi_index", "sid_lora")] == [
        set(),
        {"poi_vectors"},
        {"poi_trainer"},
    ]


def test_each_asset_and_check_is_described_and_only_those_that_use_pytorch_say_so():
    specs = command_graph().specs
    assert all(spec.description for spec in specs.values())
    assert all(check.description for check in checks_of(command_graph()).check_specs)
    assert {name for name, spec in specs.items() if "pytorch" in spec.kinds} == {
        name for name in specs if name.endswith(("backbone", "lora", "loras")) and "/" not in name
    } | {f"{name}_model" for name in SMALL_SEQUENTIAL}


def test_a_new_code_version_makes_an_asset_and_what_follows_it_stale(built_home):
    city = opened(built_home("village"), "village")
    assert not city.stale(["frequent", "habit"])
    newer = type(city)(
        city.home, city.about, code_versions=command_graph().code_versions | {"timing": "next"}
    )
    assert newer.stale(["frequent", "habit"]) == [
        "timing",
        "metrics/frequent",
        "metrics/habit",
        "leaderboard",
        "report",
    ]


def test_methods_that_name_one_model_share_one_backbone(built_home):
    city = opened(built_home("town"))
    assert len({city.require(key).ref for key in ("backbone", "aware_backbone", "comapoi_backbone")}) == 1
    assert len(list(built_home("town").glob("artifacts/town/*backbone/*/model.safetensors"))) == 1


def test_each_table_on_the_way_shows_a_sample_that_gives_away_no_person(village):
    for key in ("checkins", "trajectories", "queries", "poi_catalog", "predictions/habit"):
        sample = shown(key, "village")["sample"]
        assert len(sample.splitlines()) > 4 and "user-" not in sample and "Home" not in sample
    # Only a place with more visitors than a household and its guests is named.
    assert "place-" not in shown("checkins", "village")["sample"]
    checkins = simulated().checkins.copy()
    station = checkins.drop_duplicates("user_id").index
    checkins.loc[station, ["poi_id", "category", "latitude", "longitude"]] = "central", "Station", 64.1, -21.9
    home = checkins.drop(station).drop_duplicates("user_id").index
    checkins.loc[home, ["poi_id", "category"]] = "dorm", "Dormitory"
    poi("run", "village", "--checkins", write_checkins(village / "more.csv", checkins), "--methods", "habit")
    for key in ("checkins", "poi_catalog"):
        (row,) = [line for line in shown(key, "village")["sample"].splitlines()[2:] if "|" in line]
        assert all(cell in row for cell in ("central", "Station", "64.100", "-21.900")) and "user-" not in row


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
        "retrain",
        "village",
        ["city", "settings/comapoi_index", "poi_index"],
        defs=build_definitions({"vectors": ByLength()}),
    ).success
    assert opened(village, "village").facts("poi_index")["dimensions"] == 3


def test_an_unreadable_file_is_refused_in_the_uis_own_terms_and_the_good_one_is_kept(village):
    before = Home().choices("village")
    (village / "bad.csv").write_text("user,time,spot\nu,2024-01-01 10:00,a\n")
    (cause,) = failures(configure(city="village", checkins=str(village / "bad.csv"))).values()
    assert "no latitude" in cause and "--places FILE" in cause and "Each option is also a setting" in cause
    assert Home().choices("village") == before


def test_a_refused_city_leaves_none_of_its_checkins(village):
    file = write_checkins(village / "few.csv", simulated().checkins.head(2))
    assert failures(configure(city="few", checkins=str(file)))
    with pytest.raises(PoiError):
        poi("run", "few", "--checkins", file)
    assert not list(village.glob("*/few"))


def test_the_run_that_is_launched_builds_the_chosen_methods_and_a_missing_file_shows(village, daemon):
    file = write_checkins(village / "east.csv", simulated(1).checkins)
    assert configure(
        city="east", checkins=str(file), settings={"seed": 7, "scoring": {"test_queries": 50}}
    ).success
    assert launch("build_city", "east", config=only("habit")).success and not daemon.tick()
    assert [(row["methods"], row["seed"]) for row in poi_json("releases", "east")] == [(["habit"], 7)]
    assert not troubled("east") and "**east**" in shown("leaderboard", "east")["preview"]
    assert not events("ranker_model", "east") and not events("metrics/frequent", "east")
    file.unlink()
    daemon.tick()
    assert "east.csv is not a file" in shown("sources/checkins", "east")["problem"]
    assert troubled("east") == {"checkins": "STALE"}
    assert "east.csv is not a file" in failures(launch("retrain", "east", ["checkins"]))["checkins"]


def test_a_partition_that_is_added_in_the_ui_leads_to_a_city_or_can_be_deleted(village):
    with open_instance(Home()) as instance:
        instance.add_dynamic_partitions("city", ["paris", "typo"])
    for city in ("paris", "typo"):
        assert (
            "set `checkins` to the path of a file"
            in failures(launch("build_city", city, config=only("habit")))["city"]
        )
    given = {
        "ops": {
            "city": {
                "config": {
                    "checkins": str(village / "checkins.csv"),
                    "settings": {"scoring": TINY["scoring"]},
                }
            }
        }
    }
    assert launch("build_city", "paris", config=only("habit") | given).success
    assert poi_json("recommend", "paris", "--user", "user-1") and "release" not in troubled("paris")
    assert "Deleted the partition typo" in poi("delete", "typo")
    with open_instance(Home()) as instance:
        assert instance.get_dynamic_partitions("city") == ["village", "paris"]


def test_materializing_everything_trains_no_ablation_and_makes_one_release(village):
    result = launch("__ASSET_JOB", "village", config=only("frequent", "habit"))
    assert result.success and len(poi_json("releases", "village")) == 1
    assert not [key for key in versions(village, "village") if key.startswith(("ablations", "latest"))]


def test_untuned_agents_run_in_order_and_train_no_adapter(town):
    Home().save_choices("town", merged(Home().choices("town"), {"comapoi": {"agents": "untuned"}}))
    trained = list(town.glob("artifacts/town/comapoi_loras/*/*/adapter_model.safetensors"))
    assert not failures(launch("retrain", "town"))
    assert list(town.glob("artifacts/town/comapoi_loras/*/*/adapter_model.safetensors")) == trained != []
    assert opened(town).scored_methods == METHODS
    texts, shown_texts = (
        opened(town).table("hotspot_texts")["text"],
        Path(shown("hotspot_texts", "town")["sample_texts"]).read_text(),
    )
    assert (
        any(len(text) > 120 and text.split()[-1] in shown_texts for text in texts)
        and "user-" not in shown_texts
    )


def test_the_launchpad_explains_each_setting_with_its_sentence():
    fields = config_of(Aware).fields
    assert fields["prior_places"].description.startswith("Places that the frequency")
    assert fields["layers"].description.startswith("Keeps only the model's first layers")
    assert fields["own_candidates"].description.startswith("The user's own places")
