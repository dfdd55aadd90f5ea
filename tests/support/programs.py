"""Real servers, each on a port of its own. `tests/install-programs.sh` installs them."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.commands import wait_for

ROOT = Path(__file__).parents[2]


def program(name):
    folders = [str(Path(sys.executable).parent), str(ROOT / ".tools" / "bin"), os.environ["PATH"]]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    return (pytest.fail if os.environ.get("POI_TEST_REQUIRE_PROGRAMS") else pytest.skip)(
        f"{name} is not installed"
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    try:
        return httpx.get(url, trust_env=False).status_code < 500
    except httpx.TransportError:
        return False


@contextmanager
def running(command, log, ready, seconds_to_stop=30, **options):
    """`ready` is an address that answers once the program is up, or a function that says so."""
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, **options
        )

    def is_up():
        assert process.poll() is None, log.read_text()[-3000:]
        return ready() if callable(ready) else answers(ready)

    try:
        wait_for(is_up, command[0])
        yield process
    finally:
        process.terminate()
        try:
            process.wait(seconds_to_stop)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
