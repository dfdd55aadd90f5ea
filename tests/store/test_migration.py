"""A home that an earlier release built, by that release's own code, opens whole."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import replace

import pandas as pd
import pytest

from poi_dagster.data.place_filter import PlaceFilter
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.migrations.format_3 import OLD_FILES
from poi_dagster.store.opening import open_home
from tests.support.cities import METHODS, simulated
from tests.support.commands import poi, poi_json, versions
from tests.support.postgres import postgres
from tests.support.programs import ROOT
from tests.support.service import assert_queries_are_whole, checkin, files_with

FORMATS = {"b9ab45d": 1, "81d28f1": 2, "9356fb9": 3}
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
if json.loads((home / "format.json").read_text())["version"] > 1:
    from poi_dagster.serving import NextPlaces

    place = simulated().checkins["poi_id"].mode()[0]
    sent = [{"user_id": user, "poi_id": place, "time": "2024-06-03T12:00Z"} for user in ("sender", "user-29")]
    NextPlaces("town", "habit", home).add_checkins(sent)
    poi("forget", "town", "user-29", home=home)
if json.loads((home / "format.json").read_text())["version"] > 2:
    places = NextPlaces("town", "habit", home)
    places.put_place("stall", name="Stall", latitude=64.14, longitude=-21.9)
    places.add_checkins([sent[0] | {"user_id": "retrier", "id": "a-1"}])
poi("export", "town", "predictions", home / "predictions.parquet", home=home)
(home / "figures.json").write_text(json.dumps({c: poi_json("metrics", c, home=home) for c in ("town", "away")}))
"""
KILLED_IN_ERASING = """
import os, sys
from poi_dagster.store.artifacts import Store
from tests.support.commands import poi

rewrite = Store.rewrite_manifest
Store.rewrite_manifest = lambda store, ref, *rest: (
    os._exit(0) if ref.key == "queries" else rewrite(store, ref, *rest)
)
poi("forget", "town", "user-28", home=sys.argv[1])
"""
MOVE_TO_POSTGRES = """
import sys
from poi_dagster.serving import NextPlaces

NextPlaces("town", "habit", sys.argv[1])
"""


def run_with(commit, script, home):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout has no commit {commit}")
    with tempfile.TemporaryDirectory() as code, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
        environment = os.environ | {"PYTHONPATH": code}
        subprocess.run([sys.executable, "-c", script, home], cwd=code, env=environment, check=True)


@pytest.fixture(scope="module", params=FORMATS)
def commit(request):
    return request.param


@pytest.fixture(scope="module")
def as_built(commit, built_once):
    home = built_once(commit, lambda home: run_with(commit, BUILD, home))
    assert json.loads((home / "format.json").read_text())["version"] == FORMATS[commit]
    return home


@pytest.fixture(scope="module")
def shared_copy(as_built, tmp_path_factory):
    return shutil.copytree(as_built, tmp_path_factory.mktemp("old") / "home")


@pytest.fixture
def old_home(shared_copy, monkeypatch):
    monkeypatch.setenv("POI_HOME", str(shared_copy))
    return shared_copy


@pytest.mark.parametrize("city", ["town", "away"])
def test_its_figures_are_the_same(old_home, city):
    before = json.loads((old_home / "figures.json").read_text())[city]
    assert [{name: row[name] for name in before[0]} for row in poi_json("metrics", city)] == before
    assert "Leaderboard" in (old_home / poi("report", city).strip()).read_text("utf-8")


@pytest.mark.parametrize("method", METHODS)
def test_each_method_ranks_as_it_did_and_answers_every_question(old_home, commit, method):
    city, stored = ServedCity.open("town"), pd.read_parquet(old_home / "predictions.parquet")
    if (commit, method) == ("b9ab45d", "gravity"):
        assert method not in city.methods
        return
    trained = set(versions(old_home, "town").items())
    examples = city.data.examples("test").asking(city.questions[0]).take(slice(0, 4))
    # The other release stored its rankings with a user's check-ins that it then forgot.
    for query_id, query in zip(examples.ids, examples, strict=True) if commit == "b9ab45d" else ():
        expected = stored[(stored["method"] == method) & (stored["query_id"] == query_id)]["poi_id"]
        # That release offered private places to anyone, and scored so.
        unguarded = replace(query, filter=PlaceFilter())
        assert city.recommender(method).recommend([unguarded], 20)[0].poi_ids[:5] == expected.tolist()[:5]
    for asking in ([], ["--at", "2024-03-20 09:00"], ["--new"]):
        rows = poi_json("recommend", "town", "--user", "user-1", "--method", method, "-k", 3, *asking)
        assert len(rows) == 3 and 0 < sum(row["probability"] for row in rows) <= 1
    assert set(versions(old_home, "town").items()) == trained


def test_a_refresh_and_a_donor_are_kept(old_home):
    assert {row["method"] for row in poi_json("recommend", "away", "--user", "newcomer")} == {"ranker"}
    assert poi_json("recommend", "town", "--user", "user-1")[0]["method"] != "popular"
    assert poi_json("releases", "away")[0]["fingerprints"]["ranker_model"]["city"] == "town"


@pytest.mark.parametrize("commit", ["81d28f1", "9356fb9"], indirect=True)
def test_received_checkins_and_forgotten_users_are_kept(old_home):
    assert poi_json("recommend", "town", "--user", "sender")
    with pytest.raises(PoiError, match="no user 'user-29'"):
        poi("recommend", "town", "--user", "user-29")
    assert_queries_are_whole("town")


@pytest.mark.parametrize("commit", ["9356fb9"], indirect=True)
def test_corrections_and_clients_ids_are_kept_and_the_old_files_go(old_home):
    places = NextPlaces("town", "habit")
    assert places.for_newcomer(among=["stall"])["name"].tolist() == ["Stall"]
    assert places.add_checkins([checkin("retrier", "place-1", 9, id="a-1")]).duplicates == 1
    assert not [path for name in OLD_FILES for path in old_home.glob(f"cities/*/{name}")]


@pytest.mark.parametrize("commit", ["9356fb9"], indirect=True)
def test_what_was_received_in_postgresql_is_kept(as_built, commit, own_home, tmp_path, monkeypatch):
    shutil.copytree(as_built, own_home)
    with postgres(tmp_path / "log") as port:
        monkeypatch.setenv("POI_CHECKINS_URL", f"postgresql://poi@127.0.0.1:{port}/postgres")
        run_with(commit, MOVE_TO_POSTGRES, own_home)
        with monkeypatch.context() as without, pytest.raises(PoiError, match="set POI_CHECKINS_URL"):
            without.delenv("POI_CHECKINS_URL")
            open_home()
        places = NextPlaces("town", "habit")
        places.put_place("stall", category="Bakery")
        assert places.for_user("sender", among=["stall"])[["name", "category"]].to_numpy().tolist() == [
            ["Stall", "Bakery"]
        ]


def test_a_user_can_be_forgotten_and_the_city_built_again(as_built, commit, own_home):
    shutil.copytree(as_built, own_home, ignore=shutil.ignore_patterns("predictions.parquet"))
    rows = simulated().checkins.query("user_id != 'user-29'")
    # The first release showed each table's first rows, in manifests and in Dagster's history.
    user_id = next(user_id for user_id in rows["user_id"][:8] if len(user_id) > len("user-2"))
    figures = poi_json("metrics", "town")
    assert any(file.startswith("dagster") for file in files_with(own_home, user_id)) == (commit == "b9ab45d")
    poi("delete", "away", "--yes")
    poi("forget", "town", user_id)
    assert files_with(own_home, user_id) == ["away.csv", "checkins.csv"]
    assert poi_json("metrics", "town") == figures
    assert_queries_are_whole("town")
    poi("run", "town", "--methods", "frequent", "--hold")
    assert [row["methods"] for row in poi_json("releases", "town") if row["held"]] == [["frequent"]]
    assert files_with(own_home, user_id) == ["away.csv", "checkins.csv"]


@pytest.mark.parametrize("commit", ["81d28f1"], indirect=True)
def test_an_erasure_that_the_earlier_release_left_halfway_is_finished(as_built, commit, own_home):
    shutil.copytree(as_built, own_home, ignore=shutil.ignore_patterns("predictions.parquet", "away"))
    (file,) = own_home.glob("artifacts/town/queries/*/table.parquet")
    others = pd.read_parquet(file).query("user_id != 'user-28'").drop(columns="query_id")
    run_with(commit, KILLED_IN_ERASING, own_home)
    assert any("/trajectories/" in name for name in files_with(own_home, "user-28"))
    assert_queries_are_whole("town")
    poi("forget", "town", "user-28")
    assert files_with(own_home, "user-28") == ["away.csv", "checkins.csv"]
    assert_queries_are_whole("town")
    assert pd.read_parquet(file).drop(columns="query_id").equals(others.reset_index(drop=True))


def test_cached_replies_that_have_no_owner_and_so_cannot_be_forgotten_are_removed(own_home):
    (own_home / "cache" / "llm" / "3f").mkdir(parents=True)
    (own_home / "cache" / "llm" / "3f" / "3f00.json").write_text('"an ownerless reply"')
    (own_home / "format.json").write_text('{"version": 2}')
    open_home()
    assert not list(own_home.rglob("3f00.json"))
