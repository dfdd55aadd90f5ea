"""The manual's commands work as written, from a wheel that is installed outside the checkout."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from poi_dagster.settings.schema import Settings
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
    for target in (line[1] for line in lines if line[:1] == ["make"]):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


def test_the_reference_lists_every_setting_with_its_default():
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
    assert list(Path(os.environ["POI_HOME"]).glob("artifacts/demo/report/*/report.html"))
