import os

# Two workers share two cores, and models this small gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Compiled code then raises on a bad index, where it would read or write past its array.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import gc
import shutil
from pathlib import Path

import pytest
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.sql import create_engine
from filelock import FileLock
from hypothesis import HealthCheck, settings

from poi_dagster.services.vectors import VectorStore
from poi_dagster.settings.schema import Settings
from tests.support.cities import SMALL_SEQUENTIAL, build_town, build_with_sequential
from tests.support.servers import Server

# Dagster syncs its database after every event, which on a disk is a third of a small run.
if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 6 * 2**30:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
# The imported libraries hold millions of objects, and each full collection walks them all.
gc.set_threshold(50_000, 20, 20)
# Dagster makes a new engine for each of its queries to SQLite, and so compiles every statement again.
_engines = {}
for _storage in (sqlite_event_log, sqlite_run_storage):
    _storage.create_engine = lambda url, **options: (
        _engines.get(url) or _engines.setdefault(url, create_engine(url, **options))
    )
SLOW_FIXTURES = {"built_once", "ui", "chroma_server", "bucket", "postgres_port"}
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test touches a real POI_HOME, store or key."""
    for name in (
        "DAGSTER_HOME",
        "POI_API_KEY",
        "POI_DATASETS",
        "POI_KEY_PREFIX",
        "POI_ARTIFACT_URL",
        "POI_CHECKINS_URL",
        "POI_CHROMA_URL",
        "POI_LLM_API_KEY",
        "POI_METHODS",
        "POI_DISK_BUDGET_GB",
        "POI_WEBHOOK_URL",
    ):
        monkeypatch.delenv(name, raising=False)
    _engines.clear()
    monkeypatch.setattr(Settings, "of_methods", dict(Settings.of_methods))
    monkeypatch.setenv("POI_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """`built_once(name, build)` is a folder that `build(folder)` has filled. Workers share it, so only read it.

    POI_TEST_CITIES names a folder that keeps them from one test run to the next.
    """
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    root = Path(os.environ.get("POI_TEST_CITIES", root))

    def folder_of(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                build(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return folder_of


@pytest.fixture(scope="session")
def built_home(built_once):
    """`built_home(city)` is a POI_HOME with `village` or one of `TOWNS` built. Given a method, one that has it."""

    def home_of(city, method=None):
        if method in SMALL_SEQUENTIAL:
            return built_once(f"{city}-sequential", lambda home: build_with_sequential(home, city))
        return built_once(city, lambda home: build_town(home, city))

    return home_of


@pytest.fixture
def town(built_home, own_home):
    """The test's own POI_HOME with the city `town`, which has every default method."""
    return shutil.copytree(built_home("town"), own_home)


@pytest.fixture
def village(built_home, own_home):
    """The test's own POI_HOME with the city `village`, which has only `frequent` and `habit`."""
    return shutil.copytree(built_home("village"), own_home)


@pytest.fixture
def daemon():
    from tests.support.automation import Daemon

    return Daemon()


def pytest_collection_modifyitems(items):
    """A test is slow if it is marked so, or if it needs a trained city or a server program."""
    for item in items:
        if SLOW_FIXTURES & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def quick_embedder(monkeypatch):
    """Counts pieces of words in a model's place, for tests that are not about meaning."""
    from sklearn.feature_extraction.text import HashingVectorizer

    pieces = HashingVectorizer(analyzer="char_wb", ngram_range=(4, 4), n_features=512)
    monkeypatch.setattr(
        VectorStore, "embedder", lambda self, model: lambda texts: pieces.transform(texts).toarray()
    )


@pytest.fixture
def server():
    with Server() as running:
        yield running
