"""A second process builds one generative method beside the command's own run."""

import shutil
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest
import torch
from filelock import FileLock

from poi_dagster.cli import side_run
from poi_dagster.orchestration.instance import open_instance
from poi_dagster.resources.store import SIDE_RUN_TAG
from poi_dagster.settings.schema import merged
from poi_dagster.store.home import Home
from tests.support.cities import opened
from tests.support.commands import poi, wait_for

SHARES_OUT_ANY_WORK = """
import torch
from poi_dagster.cli import side_run
from poi_dagster.cli.main import main

side_run.LEAST_SAMPLES = 0
torch.set_num_threads(2)
main()
"""
TRAINED = ("backbone", "sid_lora", "aware_lora", "predictions/sid", "predictions/aware", "metrics/aware")


@pytest.fixture
def untrained(town):
    """The predictions that `town` had before it lost its models for `sid` and `aware`."""
    expected = {key: opened(town).table(key) for key in ("predictions/sid", "predictions/aware")}
    for key in TRAINED:
        shutil.rmtree(town / "artifacts" / "town" / key)
    return expected


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def started():
    command = [sys.executable, "-c", SHARES_OUT_ANY_WORK, "run", "town", "--methods", "sid,aware"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def second_process(run):
    def found():
        # Libraries start short-lived programs too, which may be gone before they are looked at.
        with suppress(psutil.NoSuchProcess):
            return [one for one in psutil.Process(run.pid).children() if side_run.__name__ in one.cmdline()]

    return wait_for(found, "the second process")[0]


def side_runs():
    with open_instance(Home()) as instance:
        return [run for run in instance.get_runs() if SIDE_RUN_TAG in run.tags]


def test_two_processes_build_each_asset_once_and_rank_as_one_does(town, untrained):
    with started() as run:
        log = run.communicate()[1]
    assert run.returncode == 0 and "stopped early" not in log
    assert [log.count(f"Building {key}\n") for key in TRAINED] == [1] * len(TRAINED)
    assert log.count("aware: next, test") == 1
    (beside,) = side_runs()
    assert beside.is_success
    for key, expected in untrained.items():
        pd.testing.assert_frame_equal(opened(town).table(key), expected, check_exact=True)


def test_the_command_builds_what_a_killed_second_process_left(town, untrained):
    with started() as run:
        second_process(run).kill()
        log = run.communicate()[1]
    assert run.returncode == 0 and "The second process stopped early, so this one took over aware." in log
    pd.testing.assert_frame_equal(opened(town).table("predictions/aware"), untrained["predictions/aware"])


def test_the_second_process_ends_with_a_killed_command(town, untrained):
    # While this lock is held, neither process can get past the backbone by itself.
    (folder := town / "artifacts" / "town" / "backbone").mkdir()
    with FileLock(folder / ".build.lock"), started() as run:
        second_process(run)
        wait_for(side_runs, "its run")
        run.kill()
        # Its standard error closes only when both have ended.
        run.communicate(timeout=120)
    assert side_runs()[0].is_finished
    assert "aware" in poi("run", "town", "--methods", "aware")


@pytest.mark.parametrize(
    ("methods", "changes", "expected"),
    [
        ("sid,aware", {}, "aware"),
        ("aware", {}, None),
        ("sid,aware", {"aware": {"training": {"samples": 99}}}, None),
        ("sid,aware", {"sid": {"model": "owner/large"}}, None),
        ("sid,aware", {"llm": {"model": "owner/chat"}}, None),
        ("sid,aware", {"hardware": {"processes": 2}}, None),
    ],
)
def test_only_several_small_models_with_enough_to_learn_are_shared_out(
    town, untrained, two_threads, monkeypatch, methods, changes, expected
):
    monkeypatch.setattr(side_run, "LEAST_SAMPLES", 100)
    plan = opened(town).plan
    keys = [f"metrics/{method}" for method in methods.split(",")]
    assert side_run.side_method(plan.under(merged(plan.choices, changes)), keys) == expected
