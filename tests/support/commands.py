"""The `poi` command, in this process for speed or in its own."""

import json
import subprocess
import sys
import time
from pathlib import Path

from typer.testing import CliRunner

from poi_dagster.cli.main import app

POI = str(Path(sys.executable).with_name("poi"))


def poi(*arguments, home=None):
    """What the command prints. A user's mistake is raised as PoiError."""
    environment = {"POI_HOME": str(home)} if home else {}
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def poi_json(*arguments, home=None):
    return json.loads(poi(*arguments, "--json", home=home))


def poi_process(*arguments, **options):
    return subprocess.run([POI, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def wait_for(condition, what, seconds=240, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def versions(home, city):
    """When each stored asset was built."""
    root = Path(home) / "artifacts" / city
    return {
        str(file.parent.parent.relative_to(root)): (file.parent.name, file.stat().st_mtime_ns)
        for file in sorted(root.rglob("manifest.json"), key=lambda file: file.stat().st_mtime_ns)
    }


def rebuilt(before, after):
    return {key for key in after if after[key] != before.get(key)}
