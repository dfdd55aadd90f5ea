"""The real webserver and daemon, on a real PostgreSQL. Each test has cities of its own."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from poi_dagster.settings.schema import merged
from poi_dagster.store.home import Home
from tests.support.automation import assets_of, events, shown
from tests.support.browser import browser_page
from tests.support.cities import TINY, opened, several_towns, simulated, write_checkins, write_config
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
SCHEDULE = """query($with: ScheduleSelector!) {
  scheduleOrError(scheduleSelector: $with) { ... on Schedule { scheduleState { id } } }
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

    def launch(self, job, config, **tags):
        run = {"selector": CODE | {"jobName": job}, "runConfigData": config}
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
    app = {"source": {"checkins": "visits.csv"}, "city_column": "town", "methods": ["habit"]}
    app |= {"schedule": {"cron": "* * * * *"}, "settings": {"scoring": TINY["scoring"]}}
    (folder / "datasets.yaml").write_text(yaml.safe_dump({"app": app}))
    with postgres(folder / "postgres.log") as database, pytest.MonkeyPatch.context() as patch:
        settings = {
            "DATASETS": folder / "datasets.yaml",
            "HOME": folder / "home",
            "RETRAIN_CRON": "* * * * *",
            "POSTGRES_PORT": database,
        }
        for name, value in (settings | {"POSTGRES_HOST": "127.0.0.1", "POSTGRES_PASSWORD": "unused"}).items():
            patch.setenv(f"POI_{name}", str(value))
        url = f"http://127.0.0.1:{port}"
        with running([POI, "ui", "--port", port], folder / "ui.log", f"{url}/server_info", cwd=folder):
            yield Deployment(folder / "home", url)


def test_a_data_sets_schedule_backfills_its_stale_cities_and_a_broken_one_fails_alone(ui):
    def tick(table, count):
        """What became of the next tick's runs."""
        earlier = {run["id"] for run in ui.runs()}
        table.to_csv(draft := ui.home.parent / "draft.csv", index=False)
        draft.replace(draft.with_name("visits.csv"))

        def outcomes():
            runs = [
                r
                for r in ui.runs()
                if r.get("dagster/schedule_name") == "retrain_app" and r["id"] not in earlier
            ]
            first = [run for run in runs if run["dagster/tick"] == runs[-1]["dagster/tick"]]
            is_done = len(first) >= count and all(run["status"] in ("SUCCESS", "FAILURE") for run in first)
            started = [run["poi/slot"] for run in runs if run["status"] in ("STARTING", "STARTED")]
            assert len(started) == len(set(started)) <= 2
            return is_done and {run["dagster/partition"]: run["status"] for run in first}

        return wait_for(outcomes, "a tick's runs", 600, pause=1)

    table = several_towns("Oslo", "Rome", "Bern", "Riga", "Bad")
    late = table.query("town == 'Rome'").index[-40:]
    three = table.query("town in ('Oslo', 'Rome', 'Bern')").drop(late)
    assert tick(three, 3) == dict.fromkeys(["oslo", "rome", "bern"], "SUCCESS")
    assert [len(poi_json("releases", city)) for city in ("oslo", "rome", "bern")] == [1, 1, 1]
    table["time"] = table["time"].astype(str).mask(table["town"] == "Bad", "soon")
    assert tick(table, 3) == {"rome": "SUCCESS", "riga": "SUCCESS", "bad": "FAILURE"}
    assert [len(poi_json("releases", city)) for city in ("oslo", "rome", "bern", "riga")] == [1, 2, 1, 1]
    state = ui.ask(
        SCHEDULE,
        CODE | {"scheduleName": "retrain_app"},
    )
    ui.ask(
        "mutation($with: String!) { stopRunningSchedule(id: $with) { __typename } }",
        state["scheduleState"]["id"],
    )


def test_cities_are_registered_and_backfilled_together_and_the_command_line_agrees(ui):
    for seed, city in enumerate(("east", "west")):
        file = write_checkins(ui.home / f"{city}.csv", simulated(seed).checkins)
        settings = {"seed": 7, "scoring": TINY["scoring"]}
        config = {"city": city, "checkins": str(file), "settings": settings}
        ui.launch("configure_city", {"ops": {"save_city": {"config": config}}}, registering=city)
    ui.finished("registering", 2)
    keys = assets_of("habit")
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
        assert set(ui.finished("dagster/schedule_name", 1, "retrain_own")) == {"south"}
    assert versions(ui.home, "north") == north
    assert {"metrics/habit", "report"} <= rebuilt(south, versions(ui.home, "south"))


def test_a_terminated_training_stops_releases_nothing_and_is_resumed(ui):
    def latest():
        return next(run for run in ui.runs() if run.get("dagster/partition") == "stopped")

    ui.build("stopped")
    longer = {"backbone": {"training": {"epochs": 20, "checkpoints": 20}}}
    Home().save_choices("stopped", merged(Home().choices("stopped"), longer))
    before, asked = (
        poi_json("releases", "stopped"),
        {"resources": {"poi_store": {"config": {"methods": ["sid"]}}}},
    )
    ui.launch("build_city", asked, **{"dagster/partition": "stopped"})
    wait_for(lambda: list(ui.home.glob("cities/stopped/work/backbone/*/*/history.json")), "a checkpoint", 900)
    stopped = latest()["id"]
    assert ui.ask(TERMINATE, stopped)["__typename"] == "TerminateRunSuccess"
    wait_for(lambda: latest()["status"] == "CANCELED", "the run to stop", pause=1)
    with Home().lock_all("stopped"):
        assert "backbone" not in versions(ui.home, "stopped") and poi_json("releases", "stopped") == before

    ui.launch("build_city", asked, **{"dagster/partition": "stopped"})
    wait_for(lambda: latest()["status"] == "SUCCESS", "the next run", 900, pause=2)
    assert "backbone: resuming from step" in str(ui.ask(LOG, latest()["id"]))
    assert poi_json("releases", "stopped")[0]["methods"] == ["habit", "sid"]


def test_the_release_names_its_report_and_a_deleted_city_leaves_no_run(ui):
    ui.build("linked")
    assert "Next-place results: linked" in Path(shown("release", "linked")["report"]).read_text("utf-8")
    poi("delete", "linked", "--yes")
    assert not events("release", "linked") and not events("city", "linked")


def test_a_browser_materializes_an_asset_and_opens_its_lineage(ui):
    ui.build("clicked")
    with browser_page() as page:
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.goto(f"{ui.url}/assets/received_checkins?view=partitions&partition=clicked")
        page.get_by_role("button", name=re.compile("Materialize")).first.click()
        page.get_by_role("button", name="Launch 1 run").click()
        wait_for(lambda: len(events("received_checkins", "clicked")) == 2, "the run")
        page.goto(f"{ui.url}/assets/trajectories?view=lineage&lineageScope=neighbors")
        for neighbour in ("checkins", "queries", "poi_catalog"):
            page.locator("foreignObject").get_by_text(neighbour, exact=True).wait_for()
        assert page.locator("foreignObject").get_by_text("semantic_ids", exact=True).count() == 0
