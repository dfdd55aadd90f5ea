"""This code's speed beside an earlier commit's, in one run: python -m benchmarks.speed --against COMMIT

Both run in this environment, each on a new POI_HOME, after an untimed run that compiles their code. Leave the
machine idle meanwhile. Its speed may drift, so in the short measurements the two take turns, and medians are given.
"""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from itertools import starmap
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from benchmarks import sasrec
from benchmarks.cities import file_of
from benchmarks.common import POI, Cost, measured
from benchmarks.load import Load, Requests, load
from benchmarks.service import SHARED_STORES, service
from poi_dagster.serving.release import ServedCity

PROJECT = Path(__file__).parents[1]
NYC, BIKES, BESIDE_SASREC = "nyc-own", "guadalajara-bikes", ("chicago", "charlotte", "phoenix")
CONNECTIONS, TURNS, MOST_P99_MS = (8, 16, 24, 32, 48, 64), 7, 50
Part = StrEnum("Part", "nyc service bikes demo sasrec")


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
        with self.home.with_suffix(".txt").open("w") as output:
            try:
                return measured(POI, *arguments, env=self.environment, stdout=output, stderr=output)
            except SystemExit:
                print(Path(output.name).read_text())
                raise

    def ranker(self, city: str, name: str = "") -> Cost:
        return self.poi("run", name or city, "--checkins", file_of(city, self.data), "--methods", "ranker")


def recommended_in_turns(versions: Sequence[Version]) -> list[Cost]:
    turns = [[version.poi("recommend", NYC, "--user", "1") for version in versions] for _ in range(TURNS + 1)]
    return list(starmap(Cost, np.median(turns[1:], axis=0)))


def served_in_turns(versions: Sequence[Version], checkins: pd.DataFrame, turns: int) -> dict[str, list[Load]]:
    """Each version's best load, and the same while places are corrected."""
    with ExitStack() as stack:
        services = [
            (
                *stack.enter_context(service(one.home, environment=one.environment)),
                Requests(NYC, "ranker", checkins),
            )
            for one in versions
        ]

        def turn(seconds: int, corrects: bool) -> list[list[Load]]:
            return [
                [
                    load(
                        url, pid, requests.mixed, count, seconds, requests.correct_place if corrects else None
                    )
                    for count in CONNECTIONS
                ]
                for url, pid, requests in services
            ]

        turn(2, False)  # It only warms up.
        plain = [turn(2, False) for _ in range(turns)]
        # In three seconds, each kind of correction comes once.
        corrected = [turn(3, True) for _ in range(turns)]
    return {"The service": best_loads(plain), "With one place corrected each second": best_loads(corrected)}


def best_loads(turns: list[list[list[Load]]]) -> list[Load]:
    """For each version, its best rate with a P99 within the limit, or if it has none, its load of least P99."""
    return [
        max(starmap(Load, loads), key=lambda one: (-max(one.p99_ms, MOST_P99_MS), one.rate))
        for loads in np.median(turns, axis=0)
    ]


def main(
    against: Annotated[str, typer.Option(help="The commit to compare with.")],
    data: Annotated[Path, typer.Option(help="As for benchmarks.cities.")] = PROJECT.parent
    / "shared"
    / "data",
    only: Annotated[
        list[Part] | None, typer.Option(help="`nyc` includes `poi recommend` and the service.")
    ] = None,
    turns: Annotated[int, typer.Option(min=1, help="How often each service gets each load.")] = TURNS,
) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, parts = Path(name), set(map(str, only or Part))
        archive = subprocess.run(
            ["git", "archive", against], cwd=PROJECT, check=True, stdout=subprocess.PIPE
        ).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        before, now = Version(folder, folder / "before", data), Version(PROJECT, folder / "now", data)

        def compare(title: str, old: Cost, new: Cost) -> None:
            print(
                f"{title}: {old.seconds / new.seconds:.2f} times as fast ({new}, against {old})", flush=True
            )

        for version in (before, now) if parts & {"nyc", "demo", "bikes"} else (now,) * ("sasrec" in parts):
            version.ranker("chicago", "warm-up")
            version.poi("delete", "warm-up", "--yes")
        if "nyc" in parts:
            compare("NYC, from the file to the ranker's scores", before.ranker(NYC), now.ranker(NYC))
            compare("poi recommend", *recommended_in_turns((before, now)))
        elif "service" in parts:
            with ThreadPoolExecutor() as threads:  # These runs are not timed.
                list(threads.map(lambda version: version.ranker(NYC), (before, now)))
        if parts & {"nyc", "service"}:
            checkins = ServedCity.open(NYC, now.home).newest("checkins").table()
            for title, (old, new) in served_in_turns((before, now), checkins, turns).items():
                print(
                    f"{title}: {new.rate / old.rate:.2f} times the requests\n  {new}\n  against {old}",
                    flush=True,
                )
        if "demo" in parts:
            compare("poi run, the demo", before.poi("run"), now.poi("run"))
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
            compare(
                "The bikes, from the file to the ranker's scores", before.ranker(BIKES), now.ranker(BIKES)
            )


if __name__ == "__main__":
    typer.run(main)
