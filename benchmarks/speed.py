"""This code's speed beside an earlier commit's, in one run: python -m benchmarks.speed --against COMMIT

Both run in this environment, each on a new POI_HOME, after an untimed run that compiles their code. Leave the
machine idle meanwhile.
"""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import sasrec
from benchmarks.cities import file_of
from benchmarks.common import POI, Cost, measured
from benchmarks.load import Load, Requests, load
from benchmarks.service import SHARED_STORES, service
from poi_dagster.serving.city import ServedCity

PROJECT = Path(__file__).parents[1]
NYC, BIKES, BESIDE_SASREC = "nyc-own", "guadalajara-bikes", ("chicago", "charlotte", "phoenix")
Part = StrEnum("Part", "nyc bikes demo sasrec")


@dataclass(frozen=True)
class Version:
    code: Path
    home: Path
    data: Path

    @property
    def environment(self) -> dict[str, str]:
        kept = {n: v for n, v in os.environ.items() if n not in (*SHARED_STORES, "PYTHONDONTWRITEBYTECODE")}
        return kept | {"PYTHONPATH": str(self.code), "POI_HOME": str(self.home)}

    def poi(self, *arguments: str | Path) -> Cost:
        with (self.home.parent / "output.txt").open("w") as output:
            try:
                return measured(POI, *arguments, env=self.environment, stdout=output, stderr=output)
            except SystemExit:
                print(Path(output.name).read_text())
                raise

    def ranker(self, city: str, name: str = "") -> Cost:
        return self.poi("run", name or city, "--checkins", file_of(city, self.data), "--methods", "ranker")

    def recommend(self) -> Cost:
        costs = [self.poi("recommend", NYC, "--user", "1") for _ in range(6)][1:]
        return Cost(*map(statistics.median, zip(*costs, strict=True)))

    def serve(self, requests: Requests) -> Load:
        with service(self.home, environment=self.environment) as (url, pid):
            load(url, pid, requests.mixed, 16, seconds=3)
            return load(url, pid, requests.mixed, 16, seconds=15)


def main(
    against: Annotated[str, typer.Option(help="The commit to compare with.")],
    data: Annotated[Path, typer.Option(help="As for benchmarks.cities.")] = PROJECT.parent
    / "shared"
    / "data",
    only: Annotated[
        list[Part] | None, typer.Option(help="`nyc` includes `poi recommend` and the service.")
    ] = None,
) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, parts = Path(name), set(map(str, only or Part))
        archive = subprocess.run(
            ["git", "archive", against], cwd=PROJECT, check=True, stdout=subprocess.PIPE
        ).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        before, now = Version(folder, folder / "before", data), Version(PROJECT, folder / "now", data)

        def compare(title: str, cost_of: Callable[[Version], Cost]) -> None:
            old, new = cost_of(before), cost_of(now)
            print(
                f"{title}: {old.seconds / new.seconds:.2f} times as fast ({new}, against {old})", flush=True
            )

        for version in (before, now) if parts != {"sasrec"} else (now,):
            version.ranker("chicago", "warm-up")
            version.poi("delete", "warm-up", "--yes")
        if "nyc" in parts:
            compare("NYC, from the file to the ranker's scores", lambda version: version.ranker(NYC))
            compare("poi recommend", Version.recommend)
            checkins = ServedCity.open(NYC, now.home).newest("checkins").table()
            old, new = (version.serve(Requests(NYC, "ranker", checkins)) for version in (before, now))
            print(
                f"The service: {new.rate / old.rate:.2f} times the requests\n  {new}\n  against {old}",
                flush=True,
            )
        if "demo" in parts:
            compare("poi run, the demo", lambda version: version.poi("run"))
        for city in BESIDE_SASREC if "sasrec" in parts else ():
            run = now.ranker(city)
            ours, theirs, whole = sasrec.compare(ServedCity.open(city, now.home), trials=1)
            print(
                f"{city}: fitting and predicting take {ours / theirs:.2f} of SASRec's time ({ours:.1f} s, against "
                f"{theirs:.1f} s), and all of poi run {run.seconds / whole:.2f} of its whole process "
                f"({run.seconds:.1f} s, against {whole:.1f} s)",
                flush=True,
            )
        if "bikes" in parts:
            compare("The bikes, from the file to the ranker's scores", lambda version: version.ranker(BIKES))


if __name__ == "__main__":
    typer.run(main)
