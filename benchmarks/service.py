"""`poi serve` on a copy of a city, for the benchmarks that send it check-ins."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from benchmarks.common import built
from poi_dagster.store.home import Home

SHARED_STORES = ("POI_CHECKINS_URL", "POI_ARTIFACT_URL", "POI_API_KEY")


@contextmanager
def copy_of(city: str) -> Iterator[Home]:
    """A home with the city's release and nothing else. It is inside POI_HOME, so that it is on the same disk."""
    served = built(city)
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=served.home.path) as folder:
        for ref in served.release.refs:
            shutil.copytree(served.home.store.folder(ref), Path(folder, "artifacts", *ref))
        shutil.copytree(served.home.folder(city) / "releases", Path(folder, "cities", city, "releases"))
        for name in SHARED_STORES:
            os.environ.pop(name, None)
        home = Home(folder)
        home.save_choices(city, served.release.choices)
        yield home


@contextmanager
def service(home: Home) -> Iterator[tuple[str, int]]:
    """Its address and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, command = (
        f"http://127.0.0.1:{port}",
        [Path(sys.executable).with_name("poi"), "serve", "--port", str(port)],
    )
    with subprocess.Popen(command, env=os.environ | {"POI_HOME": str(home.path)}) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/health", trust_env=False).raise_for_status()
                    break
                time.sleep(0.2)
            yield url, process.pid
        finally:
            process.terminate()
