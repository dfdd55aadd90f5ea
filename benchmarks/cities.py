"""The eight-city table: python -m benchmarks.cities DATA

DATA is a folder with nyc/checkins.tsv.gz and cities/NAME.csv.gz. A city that is already built is not built again.
"""

import subprocess
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common import POI, measured

LARGE = ("gowalla-nyc", "petaling-jaya", "guadalajara-bikes")
CITIES = ("nyc-own", "charlotte", "chicago", "phoenix", "austin", *LARGE)


def file_of(city: str, data: Path) -> Path:
    return data.resolve() / ("nyc/checkins.tsv.gz" if city == "nyc-own" else f"cities/{city}.csv.gz")


def main(data: Path, cities: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for city in cities or CITIES:
        config = ("--config", Path(__file__).with_name("large-cities.yaml")) if city in LARGE else ()
        cost = measured(
            POI,
            "run",
            city,
            "--checkins",
            file_of(city, data),
            "--methods",
            "frequent,gravity,ranker",
            *config,
        )
        print(f"{city}: {cost}\n", flush=True)
    subprocess.run([POI, "compare", *(cities or CITIES)], check=True)


if __name__ == "__main__":
    typer.run(main)
