"""The eight-city table: python -m benchmarks.cities DATA

DATA is a folder with nyc/checkins.tsv.gz and cities/NAME.csv.gz. A city that is already built is not built again.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

LARGE = ("gowalla-nyc", "petaling-jaya", "guadalajara-bikes")
CITIES = ("nyc-own", "charlotte", "chicago", "phoenix", "austin", *LARGE)
POI = Path(sys.executable).with_name("poi")


def run(city: str, *options: str | Path) -> None:
    """`poi run`, and what it cost."""
    start, process = time.perf_counter(), subprocess.Popen([POI, "run", city, *options])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise typer.Exit(1)
    seconds, cpu, memory = (
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / 2**20,
    )
    print(f"{city}: {seconds:.0f} s, {cpu:.0f} CPU seconds, {memory:.1f} GiB\n", flush=True)


def main(data: Path, cities: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for city in cities or CITIES:
        file = data / ("nyc/checkins.tsv.gz" if city == "nyc-own" else f"cities/{city}.csv.gz")
        config = ("--config", Path(__file__).with_name("large-cities.yaml")) if city in LARGE else ()
        run(city, "--checkins", file, "--methods", "frequent,gravity,ranker", *config)
    subprocess.run([POI, "compare", *(cities or CITIES)], check=True)


if __name__ == "__main__":
    typer.run(main)
