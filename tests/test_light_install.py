"""The install for serving alone: its size, and that it serves for a user who can write nowhere."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import pytest

from poi_dagster.methods.baselines.counting import BASELINES
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.http import asking
from poi_dagster.store.home import Home
from poi_dagster.store.received.log import Received
from tests.support.commands import poi, poi_json
from tests.support.postgres import postgres
from tests.support.programs import ROOT, free_port, running
from tests.support.service import Client, checkin, new_place, serving

AS_USER = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def python_for_the_user():
    """The tests' own may be in root's home."""
    same_version = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
    for python in (os.path.realpath(sys.executable), same_version):
        if not subprocess.run(
            ["env", python, "-c", "import sqlite3"], capture_output=True, **AS_USER
        ).returncode:
            return python
    return (pytest.fail if os.environ.get("POI_TEST_REQUIRE_PROGRAMS") else pytest.skip)(
        "there is no Python that another user can run"
    )


def test_its_libraries_are_among_the_projects_and_its_image_is_sent_what_it_copies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    ranges = project["project"]["dependencies"] + project["project"]["optional-dependencies"]["postgres"]
    assert set(project["dependency-groups"]["serve"]) < {re.split("[<>]", one)[0] for one in ranges}
    sent = re.findall("(?m)^!(.+)", (ROOT / "deploy/Dockerfile.serve.dockerignore").read_text())
    copied = " ".join(
        re.findall(r"(?m)^COPY (?!--from)(.+) \S+$", (ROOT / "deploy/Dockerfile.serve").read_text())
    )
    assert "deploy/install_serve.py" in copied
    for name in copied.split():
        assert (ROOT / name).exists() and any(fnmatch(name, pattern) for pattern in sent), name


def test_a_default_method_that_lacks_a_library_is_named_and_passed_over(village, monkeypatch):
    best, warnings = NextPlaces("village").method, []
    monkeypatch.setattr(BASELINES[best], "__init__", lambda _: import_module("no_such_library"))
    monkeypatch.setattr(asking.log, "warning", lambda text, *values: warnings.append(text % values))
    with serving() as client:
        assert client.ask(user_id="user-1").json()[0]["method"] != best
    assert [text for text in warnings if f"The method {best} needs the library no_such_library" in text]


def test_it_serves_a_read_only_copy_of_a_home_as_a_user_who_is_not_root(town, tmp_path, monkeypatch):
    # Not under `tmp_path`, which no other user may enter.
    with tempfile.TemporaryDirectory() as folder, postgres(tmp_path / "postgres.log") as database:
        light, home, url = (
            Path(folder, "light"),
            Path(folder, "home"),
            f"postgresql://poi@127.0.0.1:{database}/postgres",
        )
        script = [sys.executable, ROOT / "deploy/install_serve.py", light, "--python", python_for_the_user()]
        subprocess.run(script, check=True)
        assert sum(file.lstat().st_size for file in light.rglob("*") if file.is_file()) < 600e6

        def copy_home():
            subprocess.run(["chmod", "-R", "u+w", folder], check=True)
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(town, home)
            subprocess.run(["chmod", "-R", "a=rX", folder], check=True)

        options = {
            "cwd": folder,
            "env": {"HOME": f"{folder}/none", "POI_HOME": str(home), "POI_CHECKINS_URL": url},
        }

        def refusal(*command):
            done = subprocess.run(
                [light / "bin/poi", *command], capture_output=True, text=True, **options, **AS_USER
            )
            assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
            return done.stderr

        copy_home()
        assert "needs the library dagster" in refusal("run", "town")
        assert "record must be in PostgreSQL" in refusal("recommend", "town", "--user", "user-1")
        monkeypatch.setenv("POI_CHECKINS_URL", url)
        poi("cities")
        copy_home()

        port, log = free_port(), tmp_path / "serve.log"
        command, ready = [light / "bin/poi", "serve", "--port", port], f"http://127.0.0.1:{port}/health"
        with running(command, log, ready, **options, **AS_USER), Client(port, "town") as client:
            assert client.check_in(
                checkin("ann", "place-1"), checkin("user-1", "stall", **new_place())
            ).is_success
            assert client.put("/cities/town/places/stall", json={"name": "Stall"}).is_success
            event = {"title": "Gig", "start": "2024-06-03 19:30", "venue": "Stall"}
            assert client.put("/cities/town/events/gig", json=event).is_success
            assert len(Received(Home(), "town").read()[0]) == 2
            for user_id in ("ann", "user-1", "user-2"):
                served = client.ask(user_id=user_id, method="ranker").raise_for_status().json()
                full = poi_json("recommend", "town", "--user", user_id, "--method", "ranker")
                assert [(row["poi_id"], row["reason"]) for row in served] == [
                    (r["poi_id"], r["reason"]) for r in full
                ]
                assert [row["score"] for row in served] == pytest.approx(
                    [row["score"] for row in full], abs=1e-4
                )
            assert client.places(user_id="user-1", new=True) and client.places(position=[64.14, -21.9])
            for method in ("sid", "aware", "comapoi"):
                refused = client.ask(user_id="user-1", method=method)
                assert refused.status_code == 422 and "which is not installed" in refused.text

            assert client.delete("/cities/town/users/ann").status_code == 202
            assert client.ask(user_id="ann").status_code == 404
            assert "ann" not in set(NextPlaces("town", "habit").for_all(k=1)["user_id"])
            assert 'poi_erasures_pending{city="town"} 1' in client.get("/metrics").text
            assert client.get("/").is_success and client.get("/health").json() == {"status": "ok"}
        assert "NUMBA_CACHE_DIR" in log.read_text() and "Traceback" not in log.read_text()
