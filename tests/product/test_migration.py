"""A home that release 0.1.0 built, by that release's own code, opens whole."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace

import pandas as pd
import pytest

from poi_dagster.checkins.place_filter import PlaceFilter
from poi_dagster.serving.city import ServedCity
from tests.support.cities import METHODS, simulated
from tests.support.commands import poi, poi_json
from tests.support.programs import ROOT
from tests.support.service import assert_queries_are_whole, files_with

RELEASE = "b9ab45d"
BUILD = """
import json, pathlib, sys
from tests.support.cities import build_town, simulated, write_checkins
from tests.support.commands import poi, poi_json

home = pathlib.Path(sys.argv[1])
build_town(home, "town")
away = write_checkins(home / "away.csv", simulated(1).checkins)
poi("run", "away", "--checkins", away, "--trained-on", "town", "--methods", "ranker", home=home)
write_checkins(away, simulated(1).checkins.replace("user-2", "newcomer"))
poi("refresh", "away", home=home)
poi("export", "town", "predictions", home / "predictions.parquet", home=home)
(home / "figures.json").write_text(json.dumps({c: poi_json("metrics", c, home=home) for c in ("town", "away")}))
"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built_by_the_release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout has no commit {RELEASE}")
    code, home = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("old") / "home"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    subprocess.run(
        [sys.executable, "-c", BUILD, home], cwd=code, env=os.environ | {"PYTHONPATH": str(code)}, check=True
    )
    assert json.loads((home / "format.json").read_text()) == {"version": 1}
    return home


@pytest.fixture
def old_home(built_by_the_release, monkeypatch):
    monkeypatch.setenv("POI_HOME", str(built_by_the_release))
    return built_by_the_release


@pytest.mark.parametrize("city", ["town", "away"])
def test_its_figures_are_the_same(old_home, city):
    before = json.loads((old_home / "figures.json").read_text())[city]
    assert [{name: row[name] for name in before[0]} for row in poi_json("metrics", city)] == before
    assert "Leaderboard" in (old_home / poi("report", city).strip()).read_text("utf-8")


@pytest.mark.parametrize("method", [method for method in METHODS if method != "gravity"])
def test_each_method_ranks_as_it_did_and_answers_every_question(old_home, method):
    city, stored = ServedCity.open("town"), pd.read_parquet(old_home / "predictions.parquet")
    examples = city.data.examples("test").asking("at-time").take(slice(0, 4))
    for query_id, query in zip(examples.ids, examples, strict=True):
        expected = stored[(stored["method"] == method) & (stored["query_id"] == query_id)]["poi_id"]
        # That release offered private places to anyone, and scored so.
        unguarded = replace(query, filter=PlaceFilter())
        assert city.recommender(method).recommend([unguarded], 20)[0].poi_ids[:5] == expected.tolist()[:5]
    for asking in ([], ["--at", "2024-03-20 09:00"], ["--new"]):
        rows = poi_json("recommend", "town", "--user", "user-1", "--method", method, "-k", 3, *asking)
        assert len(rows) == 3 and 0 < sum(row["probability"] for row in rows) <= 1
    assert len(list(old_home.glob("artifacts/town/sid_lora/*/manifest.json"))) == 1


def test_a_refresh_and_a_donor_are_kept(old_home):
    assert {row["method"] for row in poi_json("recommend", "away", "--user", "newcomer")} == {"ranker"}
    assert poi_json("recommend", "town", "--user", "user-1")[0]["method"] != "popular"
    (release,) = poi_json("releases", "away")
    assert release["fingerprints"]["ranker_model"]["city"] == "town"


def test_a_user_can_be_forgotten(built_by_the_release, own_home):
    shutil.copytree(built_by_the_release, own_home, ignore=shutil.ignore_patterns("predictions.parquet"))
    rows = simulated().checkins
    # That release showed each table's first rows, in manifests and in Dagster's history.
    user_id = next(user_id for user_id in rows["user_id"][:8] if len(user_id) > len("user-2"))
    figures = poi_json("metrics", "town")
    poi("delete", "away", "--yes")
    assert any(file.startswith("dagster") for file in files_with(own_home, user_id))
    poi("forget", "town", user_id)
    assert (
        files_with(own_home, user_id) == ["away.csv", "checkins.csv"]
        and poi_json("metrics", "town") == figures
    )
    assert_queries_are_whole("town")
