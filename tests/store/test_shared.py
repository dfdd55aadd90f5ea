"""Homes that share PostgreSQL and an object store, and no disk. `benchmarks.cluster` runs them on separate hosts."""

import os
import shutil
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import fsspec
import pytest
import yaml
from dagster._core.execution.plan.resume_retry import ReexecutionStrategy
from dagster._core.storage.tags import RETRY_STRATEGY_TAG
from filelock import Timeout

from poi_dagster.errors import DamagedRecord, PoiError
from poi_dagster.orchestration.runs import PARTITION_TAG, close_killed_runs
from poi_dagster.resources.store import ArtifactStore
from poi_dagster.store.database import HEADS
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.forgotten import Forgotten
from tests.support.commands import poi, wait_for
from tests.support.postgres import postgres
from tests.support.service import files_with, recommended

ASK = ("village", "--user", "user-1")


@pytest.fixture(scope="module")
def postgres_port(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("postgres") / "log") as port:
        yield port


@pytest.fixture
def machine(postgres_port, village, tmp_path, monkeypatch):
    """`machine(name)` moves the test to that machine, and returns its home. `first` built the village by itself."""
    import psycopg

    name, server = f"test_{uuid.uuid4().hex}", f"postgresql://poi@127.0.0.1:{postgres_port}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    expected = recommended(*ASK)
    open_home().cache("llm", "village").put("earlier", "answer", "user-29")
    fsspec.filesystem("memory").put(f"{village}/artifacts/", f"/{name}/", recursive=True)
    shutil.rmtree(village / "artifacts")
    shutil.move(village, tmp_path / "first" / "home")
    monkeypatch.setenv("POI_CHECKINS_URL", f"{server}/{name}")
    monkeypatch.setenv("POI_ARTIFACT_URL", f"memory://{name}")

    def move_to(machine):
        monkeypatch.setenv("POI_HOME", str(tmp_path / machine / "home"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine / "cache"))
        return open_home()

    move_to("first")
    assert recommended(*ASK) == expected
    yield move_to
    fsspec.filesystem("memory").store.clear()


def test_an_empty_machine_serves_and_follows_a_forgetting_and_a_deletion(machine, tmp_path, caplog):
    expected, second = recommended(*ASK), machine("second")
    assert second.registered() == ["village"] and recommended(*ASK) == expected
    assert "missing or damaged" not in caplog.text
    (second.folder("village") / "work").mkdir()
    (second.folder("village") / "work" / "samples").write_text("user-29")
    (cache := second.cache("llm", "village")).put("asked", ["answer"], "user-29")
    cache.put("asked", ["another"], "user-28")
    assert len(files_with(tmp_path / "second", "user-29")) > 1

    first = machine("first").cache("llm", "village")
    assert (first.get("asked", "user-29"), first.get("earlier", "user-29")) == (["answer"], "answer")
    poi("forget", "village", "user-29")
    assert not first.get("earlier", "user-29") and not cache.get("asked", "user-29")
    assert cache.get("asked", "user-28") == ["another"]
    expected = recommended(*ASK)
    assert second.registered() == ["village"] and not files_with(tmp_path / "second", "user-29")
    machine("second")
    assert recommended(*ASK) == expected and files_with(tmp_path / "second", "user-28")

    machine("first")
    poi("delete", "village", "--yes")
    assert second.registered() == [] and not files_with(tmp_path / "second", "user-28")


def test_a_record_that_was_lost_is_not_taken_for_one_that_was_deleted(machine):
    second = machine("second")
    second.choices("village")
    second.database.execute(f"DELETE FROM {HEADS}")
    with pytest.raises(DamagedRecord, match="is missing"):
        second.choices("village")
    machine("first")
    poi("doctor", "village", "--accept-loss")
    assert second.choices("village")["source"]


def test_locks_hold_across_machines_and_a_lost_machines_run_is_closed(machine):
    first, second, instance = machine("first"), machine("second"), dg.DagsterInstance.ephemeral()
    with first.lock("village", "releases"), pytest.raises(Timeout), second.lock("village", "releases", False):
        pass
    with second.lock("village", "releases", False):
        pass

    run = dg.DagsterRun(
        "retrain", str(uuid.uuid4()), status=dg.DagsterRunStatus.STARTED, tags={PARTITION_TAG: "village"}
    )
    instance.add_run(run)
    erased = threading.Event()

    def erase():
        with second.lock_all("village"):
            erased.set()

    with first.in_use("village", run.run_id):
        assert close_killed_runs(instance, second, "village")
        assert not instance.get_run_by_id(run.run_id).is_finished
        (run_lock,) = second.database.execute("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")
        (thread := threading.Thread(target=erase)).start()
        assert not erased.wait(0.3)
        # As the server does once a machine has stopped answering.
        second.database.execute("SELECT pg_terminate_backend(?)", *run_lock)
        wait_for(erased.is_set, "the lock")
        thread.join()
        assert not close_killed_runs(instance, second, "village")
        assert instance.get_run_by_id(run.run_id).is_failure and not second.holders("village")


def test_a_pod_forgets_with_the_charts_password_and_makes_no_database_file(
    machine, postgres_port, tmp_path, monkeypatch
):
    home, name = machine("pod"), os.environ["POI_CHECKINS_URL"].rpartition("/")[2]
    database = {"hostname": "127.0.0.1", "port": postgres_port, "username": "poi", "db_name": name}
    database |= {"password": {"env": "DAGSTER_PG_PASSWORD"}, "scheme": "postgresql+psycopg2"}
    (tmp_path / "dagster.yaml").write_text(
        yaml.safe_dump({"storage": {"postgres": {"postgres_db": database}}})
    )
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    with pytest.raises(PoiError, match="reads the variable DAGSTER_PG_PASSWORD"):
        poi("forget", "village", "user-29")
    monkeypatch.setenv("DAGSTER_PG_PASSWORD", "unused")
    poi("forget", "village", "user-29")
    assert not Forgotten.read(home, "village").pending
    files = filter(Path.is_file, (tmp_path / "pod").rglob("*"))
    assert not [file for file in files if file.read_bytes().startswith(b"SQLite format")]


@pytest.mark.parametrize(("retries", "strategy"), [(True, ReexecutionStrategy.ALL_STEPS.name), (False, None)])
def test_a_run_that_dagster_may_retry_asks_for_all_of_its_steps(retries, strategy):
    instance = dg.DagsterInstance.ephemeral(settings={"run_retries": {"enabled": retries}})
    run = instance.add_run(dg.DagsterRun("retrain", str(uuid.uuid4())))
    with ExitStack() as locks:
        ArtifactStore(None, SimpleNamespace(instance=instance, run=run, resource_config={}), locks).use(
            "town"
        )
    assert instance.get_run_by_id(run.run_id).tags.get(RETRY_STRATEGY_TAG) == strategy
