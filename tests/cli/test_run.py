"""`poi run`: what it rebuilds, what it remembers, and what it says when it cannot."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import yaml

from poi_dagster.errors import PoiError
from poi_dagster.methods import registry
from poi_dagster.methods.aware.ablations import aware_variants
from poi_dagster.methods.aware.method import AWARE
from poi_dagster.methods.comapoi.ablations import comapoi_variants
from poi_dagster.settings.schema import merged, resolve
from poi_dagster.store.home import Home
from tests.support.automation import launch, shown, troubled
from tests.support.cities import METHODS, checkins_from, opened, simulated, write_checkins, write_config
from tests.support.commands import poi, poi_json, poi_process, rebuilt, versions
from tests.support.servers import Response, completion, obliging_model

SUMMARY = {"leaderboard", "report"}


def test_a_moved_home_is_current_and_a_second_run_builds_nothing(town):
    before = versions(town, "town")
    (town / "checkins.csv").touch()
    printed = poi("run", "town")
    assert versions(town, "town") == before
    assert all(f"\n{method} " in printed for method in METHODS)
    assert "aware: backbone small; prompt compact; writer rules" in printed


@pytest.mark.parametrize(
    ("changes", "first", "methods"),
    [
        ({"ranker": {"epochs": 1}}, "ranker_start", {"ranker", "fused"}),
        ({"aware": {"hotspots": {"words": 80}}}, "hotspot_texts", {"aware", "fused"}),
        ({"comapoi": {"model": "another"}}, "comapoi_backbone", {"comapoi", "fused"}),
        ({"backbone": {"small": {"layers": 1}}}, "backbone", {"sid", "aware", "comapoi", "fused"}),
        ({"history": "train"}, "queries", set(METHODS)),
        ({"llm": {"concurrency": 1}, "hardware": {"gradient_checkpointing": True}}, None, set()),
        ({"backbone": {"training": {"micro_batch_size": 2}}}, None, set()),
        ({"sid": {"training": {"epochs": 2}}}, "sid_lora", {"sid", "fused"}),
        ({"aware": {"training": {"epochs": 3}}}, "aware_lora", {"aware", "fused"}),
        ({"comapoi": {"profiler": "rules"}}, "leaderboard", set()),
        ({"sid": {"beams": 3}}, "predictions/sid", {"sid", "fused"}),
        ({"aware": {"beams": 3}}, "predictions/aware", {"aware", "fused"}),
        ({"comapoi": {"beams": 3}}, "user_profiles", {"comapoi", "fused"}),
    ],
)
def test_a_setting_makes_stale_just_what_depends_on_it(built_home, changes, first, methods):
    stale = opened(built_home("town"), "town", changes).stale()
    assert stale[:1] == [first] * bool(first)
    assert "beams" not in str(changes) or not [key for key in stale if "lora" in key or "backbone" in key]
    assert {key.removeprefix("metrics/") for key in stale if key.startswith("metrics/")} == methods


def test_an_asset_that_comes_out_the_same_makes_nothing_stale(village):
    before, file = versions(village, "village"), village / "checkins.csv"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    poi("run", "village", "--methods", "frequent,habit")
    assert rebuilt(before, versions(village, "village")) == {"checkins"}


def test_a_stale_result_is_never_shown_beside_fresh_ones(town):
    before = versions(town, "town")
    poi("run", "town", "--history", "train", "--methods", "habit", "--hold")
    poi("promote", "town")
    assert rebuilt(before, versions(town, "town")) == {
        "queries",
        "splits",
        "timing",
        "predictions/habit",
        "metrics/habit",
        *SUMMARY,
    }
    assert {row["method"] for row in poi_json("metrics", "town")} == {"habit"}
    assert "history train" in poi("run", "town", "--methods", "habit")


def test_changing_the_last_days_changes_no_earlier_ranking_of_any_method(town):
    before, checkins = opened(town), simulated().checkins.copy()
    cut, place = checkins["time"].iloc[-80], ["poi_id", "latitude", "longitude", "category"]
    late = checkins["time"] >= cut
    checkins.loc[late, place] = checkins.loc[late, place].to_numpy()[::-1]
    expected = {method: before.table(f"predictions/{method}") for method in METHODS}
    write_checkins(town / "checkins.csv", checkins)
    poi("run", "town")
    for method in METHODS:
        found = opened(town).table(f"predictions/{method}").query("time < @cut")
        assert (found["split"] == "test").sum() > 200
        pd.testing.assert_frame_equal(found, expected[method].query("time < @cut"), atol=1e-4, obj=method)


def test_another_citys_models_score_this_one(town, tmp_path):
    away = simulated(seed=1).checkins
    file = write_checkins(
        tmp_path / "away.csv", away.assign(latitude=away["latitude"] - 16, longitude=away["longitude"] + 30)
    )
    printed = poi(
        "run", "away", "--checkins", file, "--trained-on", "town", "--methods", "popular,ranker,aware"
    )
    assert "trained on town" in printed and not list(town.glob("artifacts/away/*/*/*model.safetensors"))
    assert {opened(town, "away").require(key).ref.city for key in ("ranker_model", "aware_backbone")} == {
        "town"
    }
    facts = {
        method: opened(town, "away").facts(f"metrics/{method}") for method in ("popular", "ranker", "aware")
    }
    assert facts["ranker"]["test hr@5"] > facts["popular"]["test hr@5"] < facts["aware"]["test hr@5"]
    assert len(poi_json("recommend", "away", "--user", "user-1", "--method", "aware")) == 10


def test_ablations_retrain_what_they_change_and_say_what_cannot_apply(town, monkeypatch):
    kept = ("full", "without grounded synthesis", "without all components", "80-word texts")
    rows = [variant for variant in aware_variants(opened(town).settings) if variant.name in kept]
    method = replace(AWARE, variants=lambda settings: rows)
    monkeypatch.setattr(registry, "BUILT_IN", [method if m.name == "aware" else m for m in registry.BUILT_IN])
    monkeypatch.setattr(registry, "_methods", cache(registry._methods.__wrapped__))
    served = poi("metrics", "town")
    printed = poi("ablate", "town", "aware")
    assert printed.count("not applicable") == 2
    *_, full, row = poi("ablate", "town", "aware", "--row", "Without all components").splitlines()
    assert full.startswith("full") and " ".join(row.split()) in " ".join(printed.split())
    assert poi("metrics", "town") == served
    assert "Ablations of aware" in Path(poi("report", "town").strip()).read_text("utf-8")
    # The variant is stored, and the city's marks stay those of its own settings.
    assert len(Home().store.versions("town", "aware_lora")) == 2 and not troubled("town")
    assert shown("aware_lora", "town")["fingerprint"] == opened(town).require("aware_lora").ref.fingerprint
    rows = opened(town).table("ablations/aware").dropna().groupby("variant")["difference"]
    assert rows.any().to_dict() == {"full": False, "without all components": True}


@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_every_ablation_is_a_valid_change(preset):
    full = resolve({"preset": preset, "llm": {"model": "m"}, "ablations": {"backbones": ["other"]}})
    rows = [
        row for variants in (aware_variants, comapoi_variants) for row in variants(full) if not row.why_not
    ]
    same = {row.name for row in rows if resolve(merged(full.model_dump(), row.changes)) == full}
    assert len(rows) > 18 and same <= {"full", "150-word texts"}


def test_a_dead_endpoint_stops_only_its_methods_and_the_next_run_goes_on(town, server, monkeypatch):
    monkeypatch.setenv("POI_LLM_API_KEY", "made-up-secret")
    chatting = {"agents": "chat", "profiler": "rules"}
    config = write_config(town, {"llm": {"model": "m", "url": server.url, "retries": 0}, "comapoi": chatting})
    server.answer = lambda request: (
        obliging_model(request) if len(server.requests) < 30 else Response(status=503)
    )
    with pytest.raises(PoiError, match=r"candidate_sets was not built.*HTTP 503"):
        poi("run", "town", "--config", config, "--methods", "habit,comapoi")
    assert "habit" in poi("metrics", "town")
    answered = {request.body for request in server.requests[:25]}
    server.requests, server.answer = [], obliging_model
    printed = poi("run", "town", "--methods", "comapoi")
    assert not answered & {request.body for request in server.requests}
    assert "prompt chat; writer rules; repairs ids_invented" in printed
    assert not [file for file in town.rglob("*") if file.is_file() and b"made-up-secret" in file.read_bytes()]


def test_a_text_that_fell_back_to_rules_is_asked_for_again_by_the_next_run(town, server):
    config = write_config(town, {"llm": {"model": "m", "url": server.url}, "comapoi": {"teacher": "rules"}})
    home, keys = Home(), ["user_profiles"]
    home.save_choices("town", merged(home.choices("town"), yaml.safe_load(config.read_text())))

    def writers():
        launch("retrain", "town", ["city", "settings/comapoi", *keys])
        return opened(town).require(keys[0]).ref, opened(town).facts(keys[0])["writers"]

    server.answer = lambda request: (
        completion("") if 10 < len(server.requests) < 20 else obliging_model(request)
    )
    first, counts = writers()
    assert counts["rules"] > 0
    server.requests, server.answer = [], obliging_model
    second, mended = writers()
    notes_asked = [request for request in server.requests if "tools" not in request.json]
    assert set(mended) == {"llm"} and second != first and len(notes_asked) <= counts["rules"]
    assert writers() == (second, mended)


@pytest.mark.slow
def test_a_method_that_cannot_train_does_not_stop_the_others(tmp_path):
    visits = [
        (f"user {user}", "abc"[(user + day) % 3], 30 * day + user) for user in range(10) for day in range(2)
    ]
    file = write_checkins(tmp_path / "few.csv", checkins_from(*visits).assign(category="Bar"))
    with pytest.raises(PoiError, match=r"ranker_model was not built: Only \d train .* add check-ins"):
        poi("run", "few", "--checkins", file, "--methods", "frequent,ranker,habit,fused")
    assert {row["method"] for row in poi_json("metrics", "few")} == {"frequent", "habit"}


@pytest.mark.slow
def test_with_too_few_users_fused_is_the_ranker_and_says_so(tmp_path):
    file = write_checkins(tmp_path / "solo.csv", simulated().checkins.query("user_id == 'user-1'"))
    poi("run", "solo", "--checkins", file, "--config", write_config(tmp_path), "--methods", "ranker,fused")
    city = opened(None, "solo")
    assert city.table("predictions/fused")["poi_id"].equals(city.table("predictions/ranker")["poi_id"])
    assert "needs validation queries from 10 users" in city.require("fused_model").manifest.notes[0]


def test_a_bad_file_leaves_the_city_as_it_was(town, tmp_path):
    (tmp_path / "bad.csv").write_text("user,time\nu,2024-01-01 10:00\n")
    with pytest.raises(PoiError, match="no poi_id column"):
        poi("run", "town", "--checkins", tmp_path / "bad.csv")
    assert not opened(town).stale()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "../outside", "--checkins", __file__], "not a city name"),
        (["run", "mine", "--like", "../outside"], "not a city name"),
        (["run", "mine"], "no city 'mine' yet"),
        (["run", "--methods", "oracle"], "'oracle' is not a method"),
        (["run", "--timezone", "Mars"], "'Mars' is not a time zone"),
        (["run", "--protocol", "last30", "--history", "train"], "use --history all"),
        (["run", "--column", "colour=2"], "source.columns.colour"),
        (["metrics", "nyc"], "no results yet"),
    ],
)
def test_mistakes_name_their_cause_and_leave_nothing_behind(tmp_path, arguments, cause):
    with pytest.raises(PoiError, match=cause):
        poi(*arguments)
    assert not list(tmp_path.iterdir())


def test_an_error_is_one_line_with_no_traceback(tmp_path):
    result = poi_process("run", "mine", "--checkins", tmp_path / "missing.csv")
    assert (result.returncode, result.stdout) == (1, "")
    assert (
        result.stderr
        == f"Error: {tmp_path}/missing.csv is not a file that exists; give another with --checkins.\n"
    )


def test_a_home_from_a_later_release_is_refused(town):
    (town / "format.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(PoiError, match=r"has format 99.*upgrade"):
        poi("metrics", "town")


def test_results_outlive_their_source_file(town):
    shutil.move(town / "checkins.csv", town / "elsewhere.csv")
    assert len(poi_json("recommend", "town", "--user", "user-1", "--method", "habit")) == 10


def test_the_doctor_passes_a_sound_city_and_names_a_dead_endpoint(town, server):
    assert "FAIL" not in poi("doctor")
    home = Home()
    home.save_choices("town", home.choices("town") | {"llm": {"model": "m", "url": server.url}})
    with pytest.raises(PoiError, match="1 of the checks failed"):
        poi("doctor", "town")


def test_a_city_that_cannot_train_has_nothing_to_ablate(tmp_path):
    places = tmp_path / "places.csv"
    places.write_text("poi_id,name,latitude,longitude\np1,Cafe,48.85,2.35\np2,Park,48.86,2.34\n")
    poi("run", "young", "--places", places)
    with pytest.raises(PoiError, match="too few check-ins to train on"):
        poi("ablate", "young", "aware")
