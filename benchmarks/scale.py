"""Time and memory on synthetic cities of two sizes: python -m benchmarks.scale

Each goes from its file to the ranker's scores, and is then served. The larger is at the limit of ten million rows.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks.common import POI, measured, timed
from benchmarks.load import Requests, load
from benchmarks.service import service

SIMULATE = """
import sys
from poi_dagster.data.readers.demo import simulate
rows = int(sys.argv[2])
table = simulate(rows // 170, rows // 40, days=120).checkins.tail(rows)
table[["user_id", "poi_id", "time", "latitude", "longitude", "category"]].to_csv(sys.argv[1], index=False)
users, places = table[["user_id", "poi_id"]].nunique()
print(f"{len(table):,} synthetic check-ins of {users:,} users at {places:,} places")
"""


def main(rows: Annotated[list[int] | None, typer.Argument()] = None) -> None:
    for count in rows or (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            file, home = Path(folder) / "checkins.csv", Path(folder) / "home"
            subprocess.run([sys.executable, "-c", SIMULATE, file, str(count)], check=True)
            command = POI, "run", "large", "--checkins", file, "--methods", "ranker"
            print(
                f"From the file to the scores: {measured(*command, env=os.environ | {'POI_HOME': str(home)})}",
                flush=True,
            )
            some = pd.read_csv(file, skiprows=range(1, max(count - 100_000, 1)), parse_dates=["time"])
            with ExitStack() as stack:
                (url, pid), seconds = timed(lambda: stack.enter_context(service(home)))  # noqa: B023
                figures = load(url, pid, Requests("large", "ranker", some).mixed, 8, seconds=10)
                print(
                    f"The service starts in {seconds:.0f} s, and has {_peak_gib(pid):.1f} GiB at its peak: {figures}",
                    flush=True,
                )


def _peak_gib(pid: int) -> float:
    """Only Linux keeps the peak of a running process."""
    (line,) = (
        line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return int(line.split()[1]) / 2**20


if __name__ == "__main__":
    typer.run(main)
