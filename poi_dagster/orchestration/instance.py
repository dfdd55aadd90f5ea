"""The Dagster instance that the command line and the UI share: DAGSTER_HOME's, or else one under POI_HOME."""

import os
import re
import signal
import subprocess
import sysconfig
import time
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path

import dagster as dg

from poi_dagster.common.files import replacing
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.resources.asset_graph import CITIES
from poi_dagster.store.datasets import read_datasets
from poi_dagster.store.home import Home, held
from poi_dagster.store.migrations.history import set_old_history_aside
from poi_dagster.store.opening import open_home


def instance_folder(home: Home) -> Path:
    return Path(os.environ.get("DAGSTER_HOME") or home.path / "dagster").expanduser().resolve()


def open_instance(home: Home, folder: Path | None = None) -> dg.DagsterInstance:
    home.create()
    folder = folder or instance_folder(home)
    # Two commands that start together must not both create Dagster's databases.
    with held(home.path / "dagster" / "setup.lock", "another command to start"):
        set_old_history_aside(home)
        config = folder / "dagster.yaml"
        if folder == home.path / "dagster" and not (config.exists() and config.stat().st_size):
            with replacing(config) as draft:
                draft.write_bytes((files(__package__) / "dagster.yaml").read_bytes())
        if not folder.is_dir():
            raise PoiError(
                f"DAGSTER_HOME is {folder}, which is not a folder; create it, or unset the variable."
            )
        try:
            instance = dg.DagsterInstance.from_config(str(folder))
            instance.add_dynamic_partitions(str(CITIES.name), home.registered())
        except Exception as error:  # Dagster raises many kinds for a file of its own that it cannot read.
            raise history_fault(folder, error) from error
    return instance


def history_fault(folder: Path, error: BaseException) -> PoiError:
    if unset := re.search(r'environment variable "(\w+)" which is not set', str(error)):
        return PoiError(f"{folder / 'dagster.yaml'} reads the variable {unset[1]}; set it, and try again.")
    cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    return PoiError(
        f"Dagster's history in {folder} cannot be used ({cause}); fix that or, if it is damaged, move the folder "
        "away. No model or check-in is in it."
    )


def serve_ui(port: int) -> None:
    home = open_home()
    with open_instance(home) as instance:
        if not home.registered() and not read_datasets():
            instance.add_dynamic_partitions(str(CITIES.name), ["demo"])
    environment = os.environ | {"POI_HOME": str(home.path), "DAGSTER_HOME": str(instance_folder(home))}
    scripts, code = Path(sysconfig.get_path("scripts")), ["-m", "poi_dagster.definitions"]
    commands = [
        [str(scripts / "dagster-webserver"), *code, "--host", "127.0.0.1", "--port", str(port)],
        [str(scripts / "dagster-daemon"), "run", *code],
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
