"""`poi forget`: the user is in no answer and no file, and everyone else is served as before."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import dagster as dg
import pyarrow.parquet as pq
import pytest

from poi_dagster.assets import CITIES
from poi_dagster.cli.notebook import train
from poi_dagster.data.readers import city_sources
from poi_dagster.errors import PoiError
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.http import cities
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.artifacts import Store
from poi_dagster.store.home import Home
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received
from tests.support.automation import shown
from tests.support.cities import FILE_COLUMNS, opened, simulated
from tests.support.commands import poi, poi_json, wait_for
from tests.support.postgres import postgres
from tests.support.programs import ROOT
from tests.support.service import assert_queries_are_whole, checkin, files_with, new_place, serving

USER, OTHER = "user-29", "user-28"
"""Neither is the start of another id."""
SOURCE = ["checkins.csv"]


def test_the_user_is_in_no_file_and_every_method_serves_the_rest(town):
    places, cache = NextPlaces("town"), Home().cache("llm", "town")
    places.add_checkins([checkin(USER, "den", **new_place(name="Secret Den")), checkin(OTHER, "place-1")])
    cache.put("a prompt", "a private answer", USER)
    poi("refresh", "town")
    ServedCity.open("town").scores("sid", "at-time")
    poi("report", "town")
    (work := town / "cities/town/work/sid_lora/0").mkdir(parents=True)
    (work / "train.parquet").write_text(USER)
    figures, ranks = poi_json("metrics", "town"), poi_json("metrics", "town", "--compare", "ranker,habit")
    assert len(files_with(town, USER)) > 20 and {"artifacts"} == {
        f.split("/")[0] for f in files_with(town, "**By rules")
    }

    assert "stale" in poi("forget", "town", USER)

    assert files_with(town, USER) == SOURCE
    assert not any(files_with(town, text) for text in ("Secret Den", "**By rules"))
    assert not files_with(town / "artifacts", "sample_prompt")
    assert cache.get("a prompt", USER) is None and not list(town.glob("reports/*"))
    samples = [*town.rglob("train.parquet"), *town.rglob("validation.parquet")]
    assert samples and not any(pq.read_metadata(file).num_rows for file in samples)
    assert shown("aware_lora", "town")["steps"]
    assert poi_json("metrics", "town") == figures
    assert 0 < poi_json("metrics", "town", "--compare", "ranker,habit")[0]["n"] <= ranks[0]["n"]
    after = ServedCity.open("town")
    asked = [
        set(after.scores(method, "at-time").outcomes["query_id"]) for method in ("sid", "aware", "habit")
    ]
    assert asked[0] == asked[1] == asked[2]
    assert_queries_are_whole("town")
    assert {"checkins", "ranker_model", "aware_lora"} <= set(opened(town).stale())
    poi("rollback", "town")
    assert set(places.for_all(k=1)["user_id"]) == set(simulated().checkins["user_id"]) - {USER}
    for method in ServedCity.open("town").methods:
        assert len(NextPlaces("town", method).for_user(OTHER)) == 10
    assert places.add_checkins([checkin(USER, "place-1")]).forgotten == 1
    poi("refresh", "town")
    assert files_with(town, USER) == SOURCE


def test_the_next_run_skips_their_rows_and_an_unknown_id_changes_nothing(village):
    with pytest.raises(PoiError, match="no user 'user-99'"):
        poi("forget", "village", "user-99")
    assert not opened(village, "village").stale(["frequent", "habit"])
    poi("forget", "village", USER)
    poi("run", "village", "--methods", "frequent,habit")
    assert poi_json("cities")[0]["users"] == 29 and files_with(village, USER) == SOURCE


def test_a_table_that_has_lost_its_manifest_keeps_no_row_of_theirs(village):
    (manifest,) = village.glob("artifacts/village/queries/*/manifest.json")
    manifest.unlink()
    poi("forget", "village", USER)
    assert files_with(village, USER) == SOURCE


def test_an_erasure_that_is_cut_short_is_finished_by_the_next(village, monkeypatch):
    rewrite, calls = Store.rewrite_manifest, []

    def dying(*arguments):
        calls.append(arguments)
        return rewrite(*arguments) if len(calls) < 3 else 1 / 0

    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Store, "rewrite_manifest", dying)
        poi("forget", "village", USER)
    poi("forget", "village", OTHER)
    assert files_with(village, USER) == files_with(village, OTHER) == SOURCE
    assert_queries_are_whole("village")


@pytest.mark.slow
def test_a_dataframes_copy_and_a_place_that_only_they_know(own_home):
    rows = simulated().checkins[FILE_COLUMNS].assign(name="")
    theirs = rows.index[rows["user_id"] == USER]
    rows.loc[theirs[:2], ["poi_id", "name", "latitude"]] = "den", "Secret Den", 64.123456
    rows.loc[theirs[-1], ["poi_id", "name"]] = "late den", "Secret Den"
    train("frame", rows.rename(columns={"user_id": "Who"}), methods="frequent", columns={"user_id": "Who"})
    poi("forget", "frame", USER)
    assert not any(files_with(own_home, text) for text in (USER, "Secret Den", "64.123456", "late den"))
    NextPlaces("frame").add_checkins([checkin("ann", "den", **new_place(name="Cafe"))])
    poi("refresh", "frame")
    checkins = ServedCity.open("frame").newest("checkins").table()
    assert len(checkins) == len(rows) - len(theirs) + 1 and checkins["name"].iloc[-1] == "Cafe"


FLAT = new_place(name="Her Flat", address="12 Elm Street", category="", latitude=64.123456)
FLAT_DETAILS = ("Her Flat", "12 Elm Street", "64.123456")


@pytest.mark.parametrize("mark", [{"private": True}, {"closed": True}])
def test_marking_a_private_place_shows_it_to_no_stranger(village, mark):
    places = NextPlaces("village")
    places.add_checkins([checkin("ann", "no-12", **FLAT)])
    places.put_place("no-12", **mark)
    places.add_checkins([checkin("bob", "no-12", **new_place(name="Elsewhere"))])
    assert places.for_user("bob", k=1)["name"].tolist() == ["Elsewhere"]
    assert "Her Flat" not in str(Received(Home(), "village").corrections())


@pytest.mark.parametrize(
    ("put", "forgetting", "is_trained_on"),
    [({"private": True}, [], False), (FLAT | {"private": True}, ["--history"], True)],
)
def test_a_place_that_was_marked_private_goes_with_its_last_visitor(village, put, forgetting, is_trained_on):
    places = NextPlaces("village")
    places.add_checkins(
        checkin(user_id, "no-12", time="2024-01-20 09:00", **FLAT) for user_id in ("ann", "partner")
    )
    places.put_place("no-12", **put)
    if is_trained_on:
        poi("run", "village", "--methods", "frequent,habit")
    poi("forget", "village", "partner")
    assert places.for_user("ann", among=["no-12"])["name"].tolist() == ["Her Flat"]
    poi("forget", "village", "ann", *forgetting)
    assert not any(files_with(village, text) for text in FLAT_DETAILS)
    assert_queries_are_whole("village")
    with pytest.raises(PoiError, match="no place 'no-12'"):
        places.add_checkins([checkin("bob", "no-12")])


def test_over_http_they_leave_the_answers_at_once_and_the_files_when_a_run_ends(village, monkeypatch):
    monkeypatch.setattr(cities, "ERASURE_WAIT_SECONDS", 0.1)
    with serving() as client:
        client.check_in(
            *(checkin(user_id, "bakery", **new_place()) for user_id in ("a/b", "ann", "bob"))
        ).raise_for_status()
        assert client.places(user_id=OTHER, among=["bakery"]) == ["bakery"]
        with Home().lock("village", "build"):
            assert client.delete("/cities/village/users/a/b").status_code == 202
            assert client.ask(user_id="a/b").status_code == 404
            assert client.places(user_id=OTHER, among=["bakery"]) == [], "they have left the crowd too"
        monkeypatch.setattr(cities, "ERASURE_WAIT_SECONDS", 120)
        with ThreadPoolExecutor(1) as pool:
            erasing = pool.submit(client.delete, f"/cities/village/users/{USER}")
            wait_for(lambda: client.places(user_id=OTHER) and erasing.done(), "the erasure", pause=0.05)
        assert erasing.result().json()["erased"] and not Forgotten.read(Home(), "village").pending
        assert files_with(village, USER) == SOURCE and not files_with(village / "cities", "a/b")
        assert client.delete("/cities/village/users/nobody").status_code == 404
        poi("forget", "village", OTHER)
        assert client.ask(user_id=OTHER).status_code == 404


@pytest.mark.parametrize("storage", ["sqlite", "postgresql"])
def test_a_run_that_quotes_their_id_goes_and_no_other_does(village, tmp_path, monkeypatch, storage):
    @dg.asset(partitions_def=CITIES)
    def theirs():
        return dg.MaterializeResult(metadata={"preview": dg.MetadataValue.md("| user_id |\n|---|\n| 1 |")})

    (folder := tmp_path / "instance").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(folder))
    with postgres(tmp_path / "log") if storage == "postgresql" else nullcontext() as port:
        if port:
            shutil.copy(ROOT / "deploy" / "dagster.yaml", folder)
        for name, value in {"HOST": "127.0.0.1", "PORT": str(port), "PASSWORD": "none"}.items():
            monkeypatch.setenv(f"POI_POSTGRES_{name}", value)
        poi("refresh", "village")
        with monkeypatch.context() as patch, pytest.raises(PoiError, match=USER):
            patch.setattr(
                city_sources, "read_city", lambda *_: (_ for _ in ()).throw(PoiError(f"'{USER}' is odd."))
            )
            poi("run", "village", "--timezone", "UTC", "--methods", "habit")
        with dg.DagsterInstance.get() as instance:
            dg.materialize([theirs], instance=instance, partition_key="village")
            assert files_with(folder, USER) or port
            poi("forget", "village", USER)
            assert [run.status.value for run in instance.get_runs()] == ["SUCCESS"] * 2
            assert (
                "preview"
                in instance.get_latest_materialization_event(theirs.key).asset_materialization.metadata
            )
    assert not files_with(folder, USER)
