"""The real webserver and daemon, on a real PostgreSQL. The tests of this module follow one story, in order."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from poi_dagster.planning.plan import results_of
from tests.support.browser import browser_page
from tests.support.cities import opened, simulated, write_checkins
from tests.support.commands import POI, poi, rebuilt, versions, wait_for
from tests.support.programs import ROOT, free_port, program, running

CODE = {"repositoryLocationName": "poi_dagster.definitions", "repositoryName": "__repository__"}
LAUNCH = "mutation($with: ExecutionParams!) { launchRun(executionParams: $with) { __typename } }"
BACKFILL = (
    "mutation($with: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $with) { __typename } }"
)
SCHEDULE = "mutation($with: ScheduleSelector!) { startSchedule(scheduleSelector: $with) { __typename } }"
SENSOR = "mutation($with: SensorSelector!) { startSensor(sensorSelector: $with) { __typename } }"
RUNS = "{ runsOrError { ... on Runs { results { jobName status tags { key value } } } } }"


@contextmanager
def postgres(log):
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run(
            [program("initdb"), "-D", folder, "-U", "poi", "-N"], user=user, cwd=folder, check=True
        )
        command = [program("postgres"), "-D", folder, "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with running(command, log, lambda: "ready to accept" in log.read_text(), user=user, cwd=folder):
            yield port


class Deployment:
    def __init__(self, home, url):
        self.home, self.url = home, url

    def ask(self, query, given=None):
        body = {"query": query, "variables": {"with": given}}
        answer = httpx.post(f"{self.url}/graphql", json=body, timeout=120, trust_env=False).json()
        assert "errors" not in answer and 'Error"' not in str(answer).replace("'", '"').replace(
            "OrError", ""
        ), answer
        return next(iter(answer["data"].values()))

    def finished(self, tag, count):
        """The cities of the runs that carry the tag, once `count` of them have succeeded."""

        def cities():
            runs = [{t["key"]: t["value"] for t in run["tags"]} | run for run in self.ask(RUNS)["results"]]
            runs = [run for run in runs if tag in run]
            assert "FAILURE" not in {run["status"] for run in runs}
            done = len(runs) >= count and all(run["status"] == "SUCCESS" for run in runs)
            return done and sorted(run.get("dagster/partition", "") for run in runs)

        return wait_for(cities, f"runs with {tag}", 400, pause=2)


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("ui"), free_port()
    (folder / "home" / "dagster").mkdir(parents=True)
    shutil.copy(ROOT / "deploy" / "dagster.yaml", folder / "home" / "dagster")
    with postgres(folder / "postgres.log") as database, pytest.MonkeyPatch.context() as patch:
        settings = {"HOME": folder / "home", "RETRAIN_CRON": "* * * * *", "POSTGRES_PORT": database}
        for name, value in (settings | {"POSTGRES_HOST": "127.0.0.1", "POSTGRES_PASSWORD": "unused"}).items():
            patch.setenv(f"POI_{name}", str(value))
        url = f"http://127.0.0.1:{port}"
        with running([POI, "ui", "--port", port], folder / "ui.log", f"{url}/server_info", cwd=folder):
            yield Deployment(folder / "home", url)


def test_definitions_import_no_heavy_library():
    show = "import sys, poi_dagster.definitions; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", show], text=True, cwd=Path(__file__).parent
    ).split()
    assert not {"torch", "transformers", "chromadb", "numba", "scipy", "matplotlib", "openai"} & set(loaded)


def test_cities_are_registered_and_backfilled_together_and_the_command_line_agrees(ui):
    for seed, city in enumerate(("east", "west")):
        file = write_checkins(ui.home / f"{city}.csv", simulated(seed).checkins)
        config = {
            "ops": {"save_city": {"config": {"city": city, "checkins": str(file), "settings": {"seed": 7}}}}
        }
        tags = {"tags": [{"key": "registering", "value": city}]}
        selector = CODE | {"jobName": "configure_city"}
        ui.ask(LAUNCH, {"selector": selector, "runConfigData": config, "executionMetadata": tags})
    ui.finished("registering", 2)
    keys = opened(ui.home, "east").plan.needs([*results_of(["habit"]), "events"])
    ui.ask(
        BACKFILL,
        {"partitionNames": ["east", "west"], "assetSelection": [{"path": k.split("/")} for k in keys]},
    )
    assert ui.finished("dagster/backfill", 2) == ["east", "west"]
    before = versions(ui.home, "east")
    assert "habit" in poi("run", "east", "--methods", "habit", home=ui.home)
    assert versions(ui.home, "east") == before and opened(ui.home, "east").settings.seed == 7


def test_the_sensor_refreshes_and_a_schedule_tick_rebuilds_only_the_changed_city(ui):
    east, west = (versions(ui.home, city) for city in ("east", "west"))
    write_checkins(ui.home / "west.csv", simulated(1).checkins.head(-50))
    ui.ask(SENSOR, CODE | {"sensorName": "refresh_changed_cities"})
    assert ui.finished("dagster/sensor_name", 1) == ["west"]
    assert rebuilt(west, versions(ui.home, "west")) == {"checkins", "events", "latest_texts"}
    ui.ask(SCHEDULE, CODE | {"scheduleName": "retrain_own"})
    assert set(ui.finished("dagster/schedule_name", 1)) == {"west"}
    assert versions(ui.home, "east") == east
    assert {"metrics/habit", "report"} <= rebuilt(west, versions(ui.home, "west"))


def test_a_browser_materializes_an_asset_and_opens_its_lineage(ui):
    with browser_page() as page:
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.goto(f"{ui.url}/assets/checkins?view=partitions&partition=demo")
        page.get_by_role("button", name=re.compile("Materialize")).first.click()
        page.get_by_role("button", name="Launch 1 run").click()
        wait_for(lambda: "checkins" in versions(ui.home, "demo"), "the run")
        page.goto(f"{ui.url}/assets/trajectories?view=lineage&lineageScope=neighbors")
        for neighbour in ("checkins", "queries", "poi_catalog"):
            page.locator("foreignObject").get_by_text(neighbour, exact=True).wait_for()
        assert page.locator("foreignObject").get_by_text("semantic_ids", exact=True).count() == 0
