"""The manual's commands work as written, from a wheel that is installed outside the checkout."""

import json
import os
import re
import runpy
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from fastapi.testclient import TestClient

import poi_dagster
from poi_dagster.methods.registry import all_methods
from poi_dagster.serving.http.app import create_app
from poi_dagster.settings.schema import Settings
from poi_dagster.store.opening import open_home
from tests.support.cities import write_checkins
from tests.support.commands import poi
from tests.support.manual import blocks
from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_readmes_commands_and_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_checkins(tmp_path / "visits.csv")
    lines = [
        shlex.split(line, comments=True) for block in blocks("README.md", "sh") for line in block.splitlines()
    ]
    commands = [line[1:] for line in lines if line[:1] == ["poi"] and line[1] not in ("ui", "serve")]
    assert len(commands) >= 4
    # Other tests train every method.
    for command in [["run"], *commands]:
        poi(*command, *(["--methods", "habit"] if command[0] == "run" else []))
    (example,) = blocks("docs/recommending.md", "python")
    exec(example, scope := {})
    assert scope["places"].method == "habit"
    (example,) = blocks("docs/feedback.md", "python")
    exec(example, scope)
    assert scope["places"].marked_places("ann")["poi_id"].tolist() == [scope["first"]["poi_id"][0]]
    for target in (line[1] for line in lines if line[:1] == ["make"]):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/for-researchers.md", "docs/for-engineers.md"])
def test_a_path_works_from_start_to_end(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    steps = re.findall(r"(?ms)^\$ ([^\n]+)|^```python\n(.*?)```", (ROOT / page).read_text("utf-8"))
    assert len(steps) > 5
    for command, code in steps:
        words = shlex.split(command)
        if code:
            exec(code, {})
        elif words[0] == "poi":
            poi(*words[1:])
        else:
            _, url, _, body = words
            with TestClient(create_app(open_home(), None, None)) as client:
                answer = client.post(f"http://{url}", json=json.loads(body))
            assert answer.status_code == 200 and answer.json(), answer.text


def test_the_generated_pages_are_what_the_code_gives():
    for page, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert page.read_text("utf-8") == text, f"{page.name} is out of date; run `make docs`"


def test_the_version_is_printed_with_no_heavy_import():
    command = [sys.executable, "-X", "importtime", "-c", "from poi_dagster.cli.main import main; main()"]
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True, cwd=ROOT)
    assert done.stdout == f"poi-dagster {poi_dagster.__version__}\n"
    assert not re.findall(r"(?m) (dagster|numpy|pandas|pydantic|torch)$", done.stderr)


def test_the_reference_lists_every_environment_variable():
    code = "".join(file.read_text("utf-8") for file in (ROOT / "poi_dagster").rglob("*.py"))
    # `poi serve` sets this one for its own workers.
    used = set(re.findall(r'"(POI_[A-Z_]+|DAGSTER_HOME)"', code)) - {"POI_SERVE_TILES"}
    assert used == set(
        re.findall(r"`(POI_[A-Z_]+|DAGSTER_HOME)`", (ROOT / "docs/reference.md").read_text("utf-8"))
    )


def test_the_reference_lists_every_setting_with_its_default():
    all_methods()
    (listed,) = blocks("docs/reference.md", "yaml")
    assert yaml.safe_load(listed) == Settings().model_dump(mode="json")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower().replace(
            "-", " "
        )


@pytest.mark.slow
def test_a_built_wheel_runs_by_itself(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT / "poi_dagster", source / "poi_dagster", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", installed, source], check=True
    )
    # -S leaves out the checkout's editable install, and the path brings back only its dependencies.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), *site.getsitepackages()])}
    command = [
        sys.executable,
        "-S",
        installed / "bin" / "poi",
        "run",
        "--preset",
        "quick",
        "--methods",
        "habit",
    ]
    assert "demo (synthetic)" in subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
    assert (installed / f"poi_dagster-{poi_dagster.__version__}.dist-info").is_dir()
    assert list(Path(os.environ["POI_HOME"]).glob("artifacts/demo/report/*/report.html"))
