"""`poi run` trains several small models under Dagster's multiprocess executor."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch

from poi_dagster.cli import parallel
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.store.home import Home
from tests.support.cities import opened

SHARES_OUT_ANY_WORK = """
import torch
from poi_dagster.cli import parallel
from poi_dagster.cli.main import main

parallel.LEAST_SAMPLES = 0
torch.set_num_threads(2)
main()
"""
TRAINED = ("sid_lora", "aware_lora", "predictions/sid", "predictions/aware", "metrics/aware")


@pytest.fixture
def untrained(town):
    """The predictions that `town` had before it lost its models for `sid` and `aware`."""
    expected = {key: opened(town).table(key) for key in ("predictions/sid", "predictions/aware")}
    for key in (*TRAINED, "backbone", "aware_backbone", "comapoi_backbone"):
        shutil.rmtree(town / "artifacts" / "town" / key)
    return expected


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_several_processes_build_each_asset_once_and_rank_as_one_does(town, untrained):
    command = [sys.executable, "-c", SHARES_OUT_ANY_WORK, "run", "town", "--methods", "sid,aware"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [run.stderr.count(f"Building {key}\n") for key in TRAINED] == [1] * len(TRAINED)
    assert run.stderr.count("backbone\n") == run.stderr.count("aware: next, test") == 1
    assert run.stdout.startswith("town: protocol")
    assert "DEBUG" not in run.stderr and "Warning" not in run.stderr
    with open_instance(Home()) as instance:
        assert instance.get_runs(limit=1)[0].run_config["execution"]["config"]["max_concurrent"] == 2
    for key, expected in untrained.items():
        pd.testing.assert_frame_equal(opened(town).table(key), expected, check_exact=True)


@pytest.mark.parametrize(
    ("methods", "changes", "expected"),
    [
        ("sid,aware", {}, True),
        ("aware", {}, False),
        ("sid,aware", {"aware": {"training": {"samples": 99}}}, False),
        ("sid,aware", {"sid": {"model": "owner/large"}}, False),
        ("sid,aware", {"llm": {"model": "owner/chat"}}, False),
        ("sid,aware", {"hardware": {"processes": 2}}, False),
    ],
)
def test_only_several_small_models_with_enough_to_learn_are_shared_out(
    town, untrained, two_threads, monkeypatch, methods, changes, expected
):
    monkeypatch.setattr(parallel, "LEAST_SAMPLES", 100)
    city = opened(town, changes=changes)
    assert bool(parallel.multiprocess_config(city, city.stale(methods.split(",")))) == expected
