"""Inside someone else's Dagster project, with a daily asset upstream and DataFrame assets downstream."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
import yaml

from tests.support.automation import Daemon, failures, launch
from tests.support.cities import TINY, opened, several_towns
from tests.support.commands import poi, poi_json
from tests.support.manual import blocks
from tests.support.programs import ROOT
from tests.support.service import files_with

pytestmark = pytest.mark.slow
PROJECT = """
from pathlib import Path

import dagster as dg
import pandas as pd

from poi_dagster.assets import CITIES
from poi_dagster.orchestration.definitions import build_definitions

HERE = Path(__file__).parent

@dg.asset(key=["warehouse", "visits"], partitions_def=dg.DailyPartitionsDefinition("2024-01-01", "2024-01-04"))
def visits(context) -> pd.DataFrame:
    return pd.read_parquet(HERE / f"{context.partition_key}.parquet")

@dg.asset(required_resource_keys={"llm"})
def events(context):
    return context.resources.llm

@dg.asset(partitions_def=CITIES, ins={"poi_catalog": dg.AssetIn(key_prefix="poi")})
def place_count(poi_catalog: pd.DataFrame):
    return dg.MaterializeResult(metadata={"places": len(poi_catalog)})

@dg.asset(ins={"leaderboard": dg.AssetIn(key_prefix="poi")})
def every_city(leaderboard: pd.DataFrame):
    return dg.MaterializeResult(metadata={"cities": ",".join(sorted(set(leaderboard["city"])))})

theirs = dg.Definitions(
    assets=[visits, events, place_count, every_city],
    jobs=[dg.define_asset_job("refresh", [events])],
    resources={"llm": "their own", "store": "their own"},
)
ours = build_definitions(datasets=HERE / "datasets.yaml", methods=["frequent", "habit"], key_prefix="poi")
defs = dg.Definitions.merge(theirs, ours)
del theirs, ours
"""
DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    table = several_towns("east", "west").sort_values("time")
    last = table.query("town == 'east'").index[-60:]
    for day, rows in zip(
        DAYS, (table.drop(last)[:999], table.drop(last)[999:], table.loc[last]), strict=True
    ):
        rows.to_parquet(tmp_path / f"{day}.parquet")
    app = {"source": {"asset": "warehouse/visits"}, "city_column": "town", "methods": ["habit"]}
    (tmp_path / "datasets.yaml").write_text(
        yaml.safe_dump({"app": app | {"settings": {"scoring": TINY["scoring"]}}})
    )
    (tmp_path / "their_project.py").write_text(PROJECT)
    (tmp_path / "instance").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "instance"))
    monkeypatch.setenv("POI_KEY_PREFIX", "poi")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "their_project", raising=False)
    return importlib.import_module("their_project").defs, table


def materialize(defs, selection, partition=None):
    keys = list(dg.AssetSelection.from_string(selection).resolve(defs.resolve_asset_graph()))
    result = launch("__ASSET_JOB", partition, keys, defs=defs)
    assert result.success, failures(result)


def metadata(key):
    with dg.DagsterInstance.get() as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(key)).asset_materialization
    return {name: entry.value for name, entry in event.metadata.items()}


def test_it_loads_beside_their_keys_and_runs_under_the_multiprocess_executor(project, tmp_path):
    defs, table = project
    dg.Definitions.validate_loadable(defs)
    for job in ("poi_retrain", "poi_refresh", "poi_build_city"):
        assert {key.path[0] for key in defs.resolve_job_def(job).asset_layer.executable_asset_keys} == {"poi"}
    assert defs.resolve_implicit_global_asset_job_def().executor_def.name == "multi_or_in_process_executor"
    for day in DAYS:
        materialize(defs, 'key:"warehouse/visits"', day)
    with dg.DagsterInstance.get() as instance:
        instance.add_dynamic_partitions("city", ["east"])
    # One run reads the upstream asset, builds a city that nothing has yet registered, and feeds their asset.
    selection = '(+key:"poi/release" and key:"poi/*") or key:"place_count"'
    steps = {"multiprocess": {"start_method": {"forkserver": {}}, "max_concurrent": 2}}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump({"execution": {"config": steps}}))
    command = [Path(sys.executable).with_name("dagster"), "asset", "materialize", "-m", "their_project"]
    command += ["--select", selection, "--partition", "east", "--config", tmp_path / "run.yaml"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0 and 'Launching subprocess for "place_count"' in run.stderr, run.stderr[-3000:]
    assert metadata("place_count")["places"] == table.query("town == 'east'")["poi_id"].nunique()
    assert poi_json("releases", "east")[0]["methods"] == ["habit"]


def test_new_upstream_rows_are_seen_and_their_assets_get_tables(project, own_home):
    (defs, table), user = project, "east user-29"
    daemon = Daemon(defs, "poi_")
    for day in DAYS[:2]:
        materialize(defs, 'key:"warehouse/visits"', day)
    assert [run.success for run in daemon.tick_schedule("app")] == [True, True]
    materialize(defs, 'key:"every_city"')
    assert metadata("every_city")["cities"] == "east,west"

    poi("forget", "east", user)
    poi("forget", "east", "east user-28", "--history")
    materialize(defs, 'key:"warehouse/visits"', DAYS[2])
    assert [request.partition_key for request in daemon.schedule_asks("app")] == ["east"]
    daemon.tick()
    # Their asset gets the latest catalog, although the source has grown since.
    materialize(defs, 'key:"place_count"', "east")
    assert metadata("place_count")["places"] > 50
    assert [run.success for run in daemon.tick_schedule("app")] == [True]
    kept = table.query("town == 'east' and user_id not in (@user, 'east user-28')")
    assert poi_json("releases", "east")[0]["checkins"] == len(kept)
    assert not files_with(own_home, user) and not files_with(own_home, "east user-28")

    # The command writes to their instance, under their prefix.
    poi("run", "west")
    with dg.DagsterInstance.get() as instance:
        assert "poi/command" in instance.get_runs(limit=1)[0].tags and not instance.has_asset_key(
            dg.AssetKey("checkins")
        )
        catalog = defs.load_asset_value(
            ["poi", "poi_catalog"], python_type=pd.DataFrame, instance=instance, partition_key="west"
        )
    assert catalog["poi_id"].str.startswith("west ").all()


def test_dg_lists_and_launches_the_project(village):
    environment = os.environ | {"DAGSTER_HOME": str(village / "dagster"), "DG_CLI_TELEMETRY_ENABLED": "false"}
    dg_command = [Path(sys.executable).with_name("dg"), "launch", "--assets", "leaderboard,report,release"]
    subprocess.run([*dg_command, "--partition", "village"], cwd=ROOT, env=environment, check=True)
    with dg.DagsterInstance.from_config(str(village / "dagster")) as instance:
        (run,) = instance.get_runs(limit=1)
    assert run.is_success and "poi/command" not in run.tags


def test_the_manuals_project_gets_tables_of_one_city_and_of_all(own_home, monkeypatch):
    monkeypatch.setenv("POI_KEY_PREFIX", "poi")
    poi("run", "--preset", "quick", "--methods", "habit")
    (example,) = blocks("docs/for-dagster-users.md", "python")
    exec(example, scope := {})
    defs = scope["defs"]
    places = launch("__ASSET_JOB", "demo", ["place_count"], defs=defs).output_for_node("place_count")
    assert places == len(opened(own_home, "demo").table("poi_catalog"))
    assert launch("__ASSET_JOB", None, ["cities_scored"], defs=defs).output_for_node("cities_scored") == 1
