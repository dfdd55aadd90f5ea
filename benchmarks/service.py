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

import pandas as pd

from benchmarks.common import POI, built
from poi_dagster.store.artifacts import TABLE, file_list
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Releases

SHARED_STORES = ("POI_CHECKINS_URL", "POI_ARTIFACT_URL", "POI_API_KEY")
SENT = ["user_id", "poi_id", "time", "local_time", "latitude", "longitude", "category", "name"]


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
def before_test_split(city: str) -> Iterator[Home]:
    """`copy_of`, with only the check-ins from before the test split. The city's protocol must be `temporal`."""
    served = built(city)
    rows, catalog = served.require("trajectories").table(), served.require("poi_catalog").table()
    earlier = rows[rows["split"] != "test"]
    # The places that are first seen in the test split go too, so that they arrive as new ones.
    is_known = catalog["fitted"] | catalog["poi_id"].isin(earlier["poi_id"])
    with copy_of(city) as home:
        for key, table in {"checkins": earlier, "poi_catalog": catalog[is_known]}.items():
            artifact = served.newest(key)
            folder = home.store.path(artifact.ref)
            table[artifact.table().columns].to_parquet(folder / TABLE, index=False)
            manifest = artifact.manifest.model_copy(update={"files": file_list(folder)})
            home.store.rewrite_manifest(artifact.ref, manifest)
        yield home


def as_sent(rows: pd.DataFrame) -> pd.DataFrame:
    """Check-ins with the fields of `POST /checkins`."""
    return rows[SENT].assign(
        **{name: rows[name].map(lambda time: time.isoformat()) for name in ("time", "local_time")}
    )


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
