"""Time and memory on synthetic cities of two sizes: python -m benchmarks.scale"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

from benchmarks.common import timed

SIZES = {"small": (850, 6_300), "large": (8_500, 63_000)}
"""Users and places, for about 150,000 and 1.5 million check-ins. A fifth of the places get none."""
SIMULATE = """
import sys
from poi_dagster.readers.demo import simulate
table = simulate(int(sys.argv[2]), int(sys.argv[3]), days=120).checkins
table[["user_id", "poi_id", "time", "latitude", "longitude", "category"]].to_csv(sys.argv[1], index=False)
print(f"{len(table):,} synthetic check-ins at {table['poi_id'].nunique():,} places")
"""
INGEST = """
import sys, pathlib
from poi_dagster.readers.checkins import read_checkins
from poi_dagster.settings.source import Reading
read_checkins(pathlib.Path(sys.argv[1]), Reading())
"""


def measure(what: str, command: list[str | Path], home: Path) -> None:
    process = subprocess.Popen(command, env=os.environ | {"POI_HOME": str(home)})
    (_, status, usage), seconds = timed(lambda: os.wait4(process.pid, 0))
    if status:
        sys.exit(f"{what} failed")
    print(f"{what}: {seconds:.1f} s, {usage.ru_maxrss / 1024**2:.2f} GiB at the peak", flush=True)


def main(ranker_on: str = "large") -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, size in SIZES.items():
            file, home = Path(folder) / f"{name}.csv", Path(folder) / "home"
            subprocess.run([sys.executable, "-c", SIMULATE, file, *map(str, size)], check=True)
            measure("ingest", [sys.executable, "-c", INGEST, file], home)
            if name == ranker_on:
                poi = Path(sys.executable).with_name("poi")
                measure(
                    "from file to metrics",
                    [poi, "run", name, "--checkins", file, "--methods", "ranker"],
                    home,
                )


if __name__ == "__main__":
    typer.run(main)
