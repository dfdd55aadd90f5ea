"""The Dagster instance under POI_HOME, which the command line and the UI share."""

import os
import signal
import subprocess
import sys
import time
import warnings
from contextlib import redirect_stdout
from importlib.resources import files

import dagster as dg

from poi_dagster.assets.wiring import CITIES, asset_key
from poi_dagster.errors import PoiError
from poi_dagster.planning.home import Home, held
from poi_dagster.progress import log

COMMAND_TAG = "poi/command"


def open_instance(home: Home) -> dg.DagsterInstance:
    home.create()
    folder = home.path / "dagster"
    # Two commands that start together must not both create Dagster's databases.
    with held(folder / "setup.lock", "another command to start"):
        if not (folder / "dagster.yaml").exists():
            (folder / "draft.yaml").write_bytes((files(__package__) / "dagster.yaml").read_bytes())
            (folder / "draft.yaml").replace(folder / "dagster.yaml")
        instance = dg.DagsterInstance.from_config(str(folder))
        instance.add_dynamic_partitions(str(CITIES.name), home.cities())
    return instance


def close_dead_runs(instance: dg.DagsterInstance, city: str) -> None:
    """Call with the city's command lock held: any unfinished run of an earlier command was then killed."""
    unfinished = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
    for run in instance.get_runs(dg.RunsFilter(statuses=unfinished, tags={COMMAND_TAG: city})):
        instance.report_run_failed(run, "The command was killed.")


def materialize(instance: dg.DagsterInstance, job: str, city: str, keys: list[str]) -> dict[str, str]:
    """Runs the assets in this process. Returns the cause for each that failed."""
    from poi_dagster.definitions import defs

    # Standard output is for results, whatever a library prints.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning), redirect_stdout(sys.stderr):
        result = defs.resolve_job_def(job).execute_in_process(
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            partition_key=city,
            asset_selection=list(map(asset_key, keys)),
            tags={COMMAND_TAG: city},
            raise_on_error=False,
        )
    failures = {}
    for event in result.get_step_failure_events():
        key, data = str(event.step_key).replace("__", "/"), event.step_failure_data
        error = data.error.cause or data.error if data.error else None
        if data.error and "Interrupt" in f"{data.error.cls_name} {error and error.cls_name}":
            raise KeyboardInterrupt
        if data.user_failure_data:
            failures[key] = str(data.user_failure_data.description)
        else:
            cause = error.message.strip().splitlines()[0] if error else "unknown cause"
            failures[key] = f"{key} failed ({cause}); `poi ui` has the traceback."
    return failures


def serve_ui(port: int) -> None:
    home = Home()
    open_instance(home).dispose()
    environment = os.environ | {"POI_HOME": str(home.path), "DAGSTER_HOME": str(home.path / "dagster")}
    code = ["-m", "poi_dagster.definitions"]
    commands = [
        [sys.executable, "-m", "dagster_webserver", *code, "--host", "127.0.0.1", "--port", str(port)],
        [sys.executable, "-m", "dagster._daemon", "run", *code],
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    services = [subprocess.Popen(command, env=environment) for command in commands]
    log.info("The UI is starting at http://127.0.0.1:%d. Ctrl-C stops it.", port)
    try:
        while all(service.poll() is None for service in services):
            time.sleep(0.5)
        raise PoiError(f"The UI stopped; the lines above say why. If port {port} is taken, use --port.")
    except KeyboardInterrupt:
        pass
    finally:
        for service in services:
            service.terminate()
        for service in services:
            service.wait()
