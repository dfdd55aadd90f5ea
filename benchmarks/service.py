"""`poi serve` on a copy of a city, for the benchmarks that send it check-ins."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import POI, built
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases

SHARED_STORES = ("POI_CHECKINS_URL", "POI_ARTIFACT_URL", "POI_API_KEY")


@contextmanager
def copy_of(city: str) -> Iterator[Home]:
    """A home with the city's release and nothing else. It is inside POI_HOME, so that it is on the same disk."""
    served = built(city)
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=served.home.path) as folder:
        for ref in served.release.refs:
            shutil.copytree(served.home.store.folder(ref), Path(folder, "artifacts", *ref))
        for name in SHARED_STORES:
            os.environ.pop(name, None)
        home = Home(folder)
        home.save_choices(city, served.release.choices)
        Releases(home, city).publish(served.release)
        yield home


@contextmanager
def service(
    home: Path, workers: int = 1, environment: Mapping[str, str] = os.environ
) -> Iterator[tuple[str, int]]:
    """Its address and its process id, once every worker has loaded the city."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(POI), "serve", f"--port={port}", f"--workers={workers}"]
    url, log = f"http://127.0.0.1:{port}", home / "service.log"
    environment = {**environment, "POI_HOME": str(home)}
    with log.open("w") as output, subprocess.Popen(command, env=environment, stderr=output) as process:
        try:
            while log.read_text().count("serving release") < workers:
                if process.poll() is not None or "failed" in log.read_text():
                    sys.exit(log.read_text())
                time.sleep(0.2)
            time.sleep(1)
            yield url, process.pid
        finally:
            process.terminate()
