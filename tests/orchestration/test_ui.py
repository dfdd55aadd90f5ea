"""The real webserver and daemon, on a real PostgreSQL. Each test has cities of its own."""

import re
import shutil
from contextlib import contextmanager

import httpx
import pytest

from poi_dagster.assets.results import results_of
from poi_dagster.settings.schema import merged
from poi_dagster.store.home import Home
from tests.support.automation import events
from tests.support.browser import browser_page
from tests.support.cities import TINY, opened, simulated, write_checkins, write_config
from tests.support.commands import POI, poi, poi_json, rebuilt, versions, wait_for
from tests.support.postgres import postgres
from tests.support.programs import ROOT, free_port, running

CODE = {"repositoryLocationName": "poi_dagster.definitions", "repositoryName": "__repository__"}
LAUNCH = "mutation($with: ExecutionParams!) { launchRun(executionParams: $with) { __typename } }"
BACKFILL = (
    "mutation($with: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $with) { __typename } }"
)
SWITCH = "mutation($with: {kind}Selector!) {{ {verb}{kind}({lower}Selector: $with) {{ __typename }} }}"
TERMINATE = "mutation($with: String!) { terminateRun(runId: $with) { __typename } }"
LOG = """query($with: ID!) {
  logsForRun(runId: $with) { ... on EventConnection { events { ... on LogMessageEvent { message } } } }
}"""
RUNS = "{ runsOrError { ... on Runs { results { id jobName status tags { key value } } } } }"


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

    def build(self, city):
        file = write_checkins(self.home / f"{city}.csv")
        poi(
            "run",
            city,
            "--checkins",
            file,
            "--config",
            write_config(self.home),
            "--methods",
            "habit",
            home=self.home,
        )
        return versions(self.home, city)

    @contextmanager
    def switched_on(self, kind, name):
        """So that it acts on no other test's cities."""
        selector = CODE | {f"{kind.lower()}Name": name}
        self.ask(SWITCH.format(verb="start", kind=kind, lower=kind.lower()), selector)
        yield
        self.ask(SWITCH.format(verb="reset", kind=kind, lower=kind.lower()), selector)

    def launch(self, job, op, config, **tags):
        run = {"selector": CODE | {"jobName": job}, "runConfigData": {"ops": {op: {"config": config}}}}
        tags = [{"key": name, "value": value} for name, value in tags.items()]
        self.ask(LAUNCH, run | {"executionMetadata": {"tags": tags}})

    def runs(self):
        """The latest first, each with its tags."""
        return [{t["key"]: t["value"] for t in run["tags"]} | run for run in self.ask(RUNS)["results"]]

    def finished(self, tag, count, value=""):
        """The cities of the runs that carry the tag, once `count` of them have succeeded."""

        def cities():
            runs = [run for run in self.runs() if run.get(tag) == value or (tag in run and not value)]
            assert "FAILURE" not in {run["status"] for run in runs}
            done = len(runs) >= count and all(run["status"] == "SUCCESS" for run in runs)
            return done and sorted(run.get("dagster/partition", "") for run in runs)

        return wait_for(cities, f"runs with {tag}", 400, pause=2)


@pytest.fixture
def ui(deployment, monkeypatch):
    monkeypatch.setenv("POI_HOME", str(deployment.home))
    return deployment


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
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


def test_cities_are_registered_and_backfilled_together_and_the_command_line_agrees(ui):
    for seed, city in enumerate(("east", "west")):
        file = write_checkins(ui.home / f"{city}.csv", simulated(seed).checkins)
        settings = {"seed": 7, "scoring": TINY["scoring"]}
        config = {"city": city, "checkins": str(file), "settings": settings}
        ui.launch("configure_city", "save_city", config, registering=city)
    ui.finished("registering", 2)
    keys = [*opened(ui.home, "east").plan.needs([*results_of(["habit"]), "events"]), "release"]
    ui.ask(
        BACKFILL,
        {"partitionNames": ["east", "west"], "assetSelection": [{"path": k.split("/")} for k in keys]},
    )
    assert ui.finished("dagster/backfill", 2) == ["east", "west"]
    before = versions(ui.home, "east")
    assert "habit" in poi("metrics", "west", home=ui.home)
    assert "habit" in poi("run", "east", "--methods", "habit", home=ui.home)
    assert versions(ui.home, "east") == before and opened(ui.home, "east").settings.seed == 7


def test_the_sensor_refreshes_and_a_schedule_tick_rebuilds_only_the_changed_city(ui):
    north, south = (ui.build(city) for city in ("north", "south"))
    write_checkins(ui.home / "south.csv", simulated().checkins.head(-50))
    with ui.switched_on("Sensor", "refresh_changed_cities"):
        assert ui.finished("dagster/sensor_name", 1, "refresh_changed_cities") == ["south"]
    assert rebuilt(south, versions(ui.home, "south")) == {"checkins", "events", "latest_texts"}
    with ui.switched_on("Schedule", "retrain_own"):
        assert set(ui.finished("dagster/schedule_name", 1)) == {"south"}
    assert versions(ui.home, "north") == north
    assert {"metrics/habit", "report"} <= rebuilt(south, versions(ui.home, "south"))


def test_a_terminated_training_stops_releases_nothing_and_is_resumed(ui):
    def latest():
        return next(run for run in ui.runs() if run.get("dagster/partition") == "stopped")

    ui.build("stopped")
    longer = {"backbone": {"training": {"epochs": 20, "checkpoints": 20}}}
    Home().save_choices("stopped", merged(Home().choices("stopped"), longer))
    before, asked = poi_json("releases", "stopped"), {"city": "stopped", "methods": ["sid"]}
    ui.launch("build_city", "build_methods", asked)
    wait_for(lambda: list(ui.home.glob("cities/stopped/work/backbone/*/*/history.json")), "a checkpoint", 900)
    stopped = latest()["id"]
    assert ui.ask(TERMINATE, stopped)["__typename"] == "TerminateRunSuccess"
    wait_for(lambda: latest()["status"] == "CANCELED", "the run to stop", pause=1)
    with Home().lock("stopped", "build"):
        assert "backbone" not in versions(ui.home, "stopped") and poi_json("releases", "stopped") == before

    ui.launch("build_city", "build_methods", asked)
    wait_for(lambda: latest()["status"] == "SUCCESS", "the next run", 900, pause=2)
    assert "backbone: resuming from step" in str(ui.ask(LOG, latest()["id"]))
    assert poi_json("releases", "stopped")[0]["methods"] == ["habit", "sid"]


def test_the_release_links_to_its_report(ui):
    ui.build("linked")
    with browser_page() as page:
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.goto(f"{ui.url}/assets/release?view=partitions&partition=linked")
        page.goto(ui.url + page.get_by_role("link", name="/reports/linked").first.get_attribute("href"))
        assert page.inner_text("h1") == "Next-place results: linked"
    poi("delete", "linked", "--yes")
    assert not events("release", "linked") and not events("city", "linked")


def test_a_browser_materializes_an_asset_and_opens_its_lineage(ui):
    latest = '{ assetNodeOrError(assetKey: {path: ["%s"]}) { ... on AssetNode { assetMaterializations { runId } } } }'
    wait_for(lambda: ui.ask(latest % "city")["assetMaterializations"], "the first tick", pause=1)
    with browser_page() as page:
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.goto(f"{ui.url}/assets/received_checkins?view=partitions&partition=demo")
        page.get_by_role("button", name=re.compile("Materialize")).first.click()
        page.get_by_role("button", name="Launch 1 run").click()
        wait_for(lambda: "received_checkins" in versions(ui.home, "demo"), "the run")
        page.goto(f"{ui.url}/assets/trajectories?view=lineage&lineageScope=neighbors")
        for neighbour in ("checkins", "queries", "poi_catalog"):
            page.locator("foreignObject").get_by_text(neighbour, exact=True).wait_for()
        assert page.locator("foreignObject").get_by_text("semantic_ids", exact=True).count() == 0
