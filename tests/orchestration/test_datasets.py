"""datasets.yaml: one table of several cities, and the schedule that builds them."""

import dagster as dg
import pytest
import yaml

from poi_dagster.errors import PoiError
from poi_dagster.orchestration.definitions import build_definitions
from poi_dagster.store.home import Home
from tests.support.automation import Daemon, failures
from tests.support.cities import TINY, opened, several_towns
from tests.support.commands import poi, poi_json, rebuilt, versions
from tests.support.manual import blocks

APP = {
    "source": {"checkins": "visits.csv"},
    "city_column": "town",
    "methods": ["habit"],
    "schedule": {"cron": "0 3 * * *", "timezone": "America/New_York"},
    "settings": {"scoring": TINY["scoring"]},
}


@pytest.fixture
def declare(tmp_path, monkeypatch):
    def write(table=None, **changes):
        if table is not None:
            table.to_csv(tmp_path / "visits.csv", index=False)
        app = {name: value for name, value in (APP | changes).items() if value is not None}
        (tmp_path / "datasets.yaml").write_text(yaml.safe_dump({"app": app}))

    monkeypatch.setenv("POI_DATASETS", str(tmp_path / "datasets.yaml"))
    return write


def served(city):
    return next(row for row in poi_json("releases", city) if row["served"])


@pytest.mark.slow
def test_a_tick_builds_just_the_cities_whose_rows_changed_and_a_broken_one_fails_alone(declare, own_home):
    table = several_towns("North End", "east", "west", "fresh", "broken")
    first = table.query("town not in ('fresh', 'broken')").drop(table.query("town == 'east'").index[-40:])
    declare(first)
    daemon = Daemon(build_definitions())
    schedule = daemon.repository.get_schedule_def("retrain_app")
    assert (schedule.execution_timezone, schedule.default_status.value) == ("America/New_York", "RUNNING")
    asked = daemon.schedule_asks("app")
    assert [(one.run_key, one.tags["poi/slot"]) for one in asked] == [
        ("east", "app-0"),
        ("north-end", "app-1"),
        ("west", "app-0"),
    ]
    assert all(run.success for run in daemon.tick_schedule("app")) and not daemon.schedule_asks("app")
    assert served("west")["checkins"] == (table["town"] == "west").sum() and served("west")["methods"] == [
        "habit"
    ]
    assert not daemon.schedule_asks("own")

    before = versions(own_home, "west")
    declare(table.assign(time=table["time"].astype(str).mask(table["town"] == "broken", "soon")))
    runs = {run.dagster_run.tags["dagster/partition"]: run for run in daemon.tick_schedule("app")}
    assert {city: run.success for city, run in runs.items()} == {"east": True, "fresh": True, "broken": False}
    assert "unreadable time" in failures(runs["broken"])["checkins"] and not daemon.follow_up()
    assert (
        served("east")["checkins"] == (table["town"] == "east").sum() and versions(own_home, "west") == before
    )


@pytest.mark.slow
def test_the_file_is_the_whole_truth_for_its_cities(declare, own_home, monkeypatch):
    declare(
        several_towns("east", "west"),
        cities={"east": {"settings": {"seed": 4}, "methods": ["habit", "frequent"]}},
    )
    poi("run", "--dataset", "app")
    assert [(served(c)["seed"], served(c)["methods"]) for c in ("east", "west")] == [
        (4, ["frequent", "habit"]),
        (0, ["habit"]),
    ]
    for arguments, cause in (
        (["--seed", 1], "is declared in .*datasets.yaml"),
        (["--methods", "ranker"], "add it there"),
    ):
        with pytest.raises(PoiError, match=cause):
            poi("run", "west", *arguments)
    poi("run", "west", "--seed", 1, "--hold")
    assert served("west")["seed"] == 0

    before = versions(own_home, "west")
    declare(cities={"east": {"methods": ["habit", "frequent"]}})
    # A city remembers its file.
    monkeypatch.delenv("POI_DATASETS")
    poi("run", "east")
    poi("run", "west")
    assert served("east")["seed"] == 0 and not rebuilt(before, versions(own_home, "west"))
    assert "seed" not in Home().choices("east")


@pytest.mark.slow
def test_bounds_cut_the_checkins_and_the_places(declare, tmp_path):
    table = several_towns("east", "west")
    places = table.drop_duplicates("poi_id")[["poi_id", "latitude", "longitude"]]
    places.to_csv(tmp_path / "places.csv", index=False)
    middle = table.groupby("town")["latitude"].mean().mean()
    cities = {"south": {"bounds": [40, 0, float(middle), 20]}, "sea": {"bounds": [0, 0, 1, 1]}}
    source = {"checkins": "visits.csv", "places": "places.csv"}
    declare(
        table.drop(columns=["town", "latitude", "longitude"]), source=source, city_column=None, cities=cities
    )
    with pytest.raises(PoiError, match=r"^sea failed"):
        poi("run", "--dataset", "app")
    assert served("south")["checkins"] == (table["town"] == "east").sum()
    assert opened(None, "south").table("poi_catalog")["poi_id"].str.startswith("east ").all()


@pytest.mark.slow
def test_several_cities_in_one_file_are_named_and_people_who_travel_are_not(tmp_path, caplog):
    table = several_towns("east", "west", "north")
    for name, rows in {
        "three": table,
        "one": table.assign(user_id=table["user_id"].str.split().str[1]),
    }.items():
        caplog.clear()
        rows.drop(rows.query("town != 'east'").index[::2]).to_csv(tmp_path / f"{name}.csv", index=False)
        poi("run", name, "--checkins", tmp_path / f"{name}.csv", "--methods", "popular")
        notes = [line for line in caplog.messages if "several cities" in line]
        assert [(line.count("%)"), "datasets.yaml" in line) for line in notes] == [(3, True)] * (
            name == "three"
        )


def test_a_value_never_takes_over_another_city(declare, village, caplog):
    before = Home().choices("village")
    declare(several_towns("village", "east"))
    assert [one.partition_key for one in Daemon(build_definitions()).schedule_asks("app")] == ["east"]
    assert Home().choices("village") == before and "already another city" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"city_colum": "town"}, r"app\.city_colum: no such key"),
        ({"schedule": {"timezone": "Mars"}}, "'Mars' is not a time zone"),
        ({"schedule": {"cron": "nightly"}}, "'nightly' is not a cron"),
        ({"methods": ["oracle"]}, "'oracle' is not a method"),
        ({"cities": {"a": {"bounds": [0, 0, 1, 1]}}}, "either city_column or"),
        ({"city_column": None, "cities": {"a": {"bounds": [2, 0, 1, 1]}}}, r"\[south, west, north, east\]"),
        ({"cities": {"Paris": None}}, "'Paris' is not a city name"),
        ({"settings": {"ranker": {"member": 2}}}, r"app: Setting ranker\.member: no such setting"),
        ({"cities": {"a": {"settings": {"sed": 1}}}}, "app, a: Setting sed"),
        ({"city_column": "borough"}, "no column 'borough'; its columns are user_id.*Give one as city_column"),
    ],
)
def test_a_mistake_in_the_file_is_named(declare, changes, cause):
    declare(several_towns("east").head(50), **changes)
    with pytest.raises(PoiError, match=cause):
        build_definitions()
        poi("run", "--dataset", "app")


def test_the_manuals_file_loads(tmp_path):
    (tmp_path / "datasets.yaml").write_text(blocks("docs/datasets.md", "yaml")[0])
    schedules = build_definitions(datasets=tmp_path / "datasets.yaml").get_repository_def().schedule_defs
    assert "retrain_app" in {schedule.name for schedule in schedules}


def test_a_tables_cities_get_their_partitions_before_any_tick(declare, own_home):
    declare(several_towns("east", "west"), schedule=None)
    Daemon(build_definitions()).asks("watch_cities")
    with dg.DagsterInstance.from_config(str(own_home / "dagster")) as instance:
        assert instance.get_dynamic_partitions("city") == ["east", "west"]


def test_a_damaged_record_stops_no_other_citys_tick(declare, own_home):
    declare(several_towns("east", "west"))
    daemon = Daemon(build_definitions())
    daemon.asks("watch_cities")
    (own_home / "cities" / "east" / "record.sqlite").write_bytes(b"damaged")
    daemon.asks("watch_cities")
    assert [request.partition_key for request in daemon.schedule_asks("app")] == ["west"]
    (run,) = daemon.tick_schedule("own")
    assert "poi doctor east" in failures(run)["city"]
