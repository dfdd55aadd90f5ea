"""What a stuck device does to a built city: python -m benchmarks.devices CITY

On a copy, it sends 10,000 check-ins a minute apart at the busiest place, and compares the figures and everyone's
first suggestion, before and after training again.
"""

import os
import subprocess

import pandas as pd
import typer

from benchmarks.common import POI, built
from benchmarks.service import copy_of
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity


def firsts(city: ServedCity) -> pd.DataFrame:
    answers = {method: NextPlaces(city.city, method, city.home.path).for_all(k=1) for method in city.methods}
    return pd.DataFrame({method: rows.set_index("user_id")["poi_id"] for method, rows in answers.items()})


def headline(city: ServedCity) -> pd.DataFrame:
    rows = city.metrics.query("split == 'test' and slice == 'all' and metric in ('hr@1', 'hr@10')")
    return rows.set_index(["method", "question", "metric"])[["value", "ci_low", "ci_high"]]


def main(city: str, days_before_the_end: int = 10) -> None:
    served = built(city)
    checkins, before = served.newest("checkins").table(), firsts(served)
    start = checkins["time"].max() - pd.Timedelta(days=days_before_the_end)
    pings = pd.DataFrame({"time": pd.date_range(start, periods=10_000, freq="min")})
    with copy_of(city) as home:
        NextPlaces(city, home=home.path).add_checkins(
            pings.assign(user_id="kiosk", poi_id=checkins["poi_id"].mode()[0])
        )
        same = {"as received": firsts(ServedCity.open(city, home.path)).reindex(before.index) == before}
        command = [str(POI), "run", city, "--methods", ",".join(served.methods)]
        subprocess.run(
            command, env=os.environ | {"POI_HOME": str(home.path)}, check=True, capture_output=True
        )
        after = ServedCity.open(city, home.path)
        same[f"as trained on (release {after.release.number})"] = (
            firsts(after).reindex(before.index) == before
        )
        print(headline(served).assign(with_the_device=headline(after)["value"]).round(4).to_string())
    print(f"\nThe share of {len(before):,} users whose first suggestion stays")
    print(pd.DataFrame({when: table.mean() for when, table in same.items()}).round(4).to_string())


if __name__ == "__main__":
    typer.run(main)
