"""The Dagster instance under POI_HOME, which the command line and the UI share."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.resources import files

import dagster as dg

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.orchestration.history import CITIES
from poi_dagster.project import open_home
from poi_dagster.store.home import Home, held


def open_instance(home: Home) -> dg.DagsterInstance:
    home.create()
    folder = home.path / "dagster"
    # Two commands that start together must not both create Dagster's databases.
    with held(folder / "setup.lock", "another command to start"):
        if not (folder / "dagster.yaml").exists():
            with replacing(folder / "dagster.yaml") as draft:
                draft.write_bytes((files(__package__) / "dagster.yaml").read_bytes())
        instance = dg.DagsterInstance.from_config(str(folder))
        instance.add_dynamic_partitions(str(CITIES.name), home.cities())
    return instance


def serve_ui(port: int) -> None:
    home = open_home()
    open_instance(home).dispose()
    environment = os.environ | {"POI_HOME": str(home.path), "DAGSTER_HOME": str(home.path / "dagster")}
    code = ["-m", "poi_dagster.definitions"]
    commands = [
        [sys.executable, "-m", f"{__package__}.webserver", *code, "--host", "127.0.0.1", "--port", str(port)],
        [sys.executable, "-m", "dagster._daemon", "run", *code],
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as running, suppress(KeyboardInterrupt):
        services = [running.enter_context(subprocess.Popen(command, env=environment)) for command in commands]
        for service in services:
            running.callback(service.terminate)
        log.info("The UI is starting at http://127.0.0.1:%d. Ctrl-C stops it.", port)
        while all(service.poll() is None for service in services):
            time.sleep(0.5)
        raise PoiError(f"The UI stopped; the lines above say why. If port {port} is taken, use --port.")
