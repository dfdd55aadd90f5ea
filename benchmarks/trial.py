"""Whether a trial names the better side, and only a better one: python -m benchmarks.trial CITY

A new city is trained on CITY's check-ins from before its test split, and those of the test split are then sent through
a trial over HTTP, in time order. Before each, its user's ten places are asked for and reported as shown. The clicks are
simulated: a place is reported as clicked if the check-in is there.

The same is then done with one method on both sides. Its users' rates do not depend on their side, so they are judged
again under each of many seeded salts. The city's protocol must be `temporal`.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import pandas as pd
import typer

from benchmarks.common import POI, built
from benchmarks.service import SENT, SHARED_STORES, as_sent, service
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.rescoring import present_tables
from poi_dagster.serving.trial_rates import judged, user_rates
from poi_dagster.store.releases import Releases


def poi(home: Path, *arguments: str | Path) -> str:
    return subprocess.check_output([POI, *arguments], env=os.environ | {"POI_HOME": str(home)}, text=True)


def replay(home: Path, city: str, checkins: pd.DataFrame) -> pd.DataFrame:
    """For each list that was given, its user, its method, and whether it held the check-in."""
    lists = []
    with service(home) as (url, _), httpx.Client(base_url=f"{url}/cities/{city}", trust_env=False) as client:
        for checkin in as_sent(checkins).to_dict("records"):
            user = {"user_id": checkin["user_id"]}
            # A user is unknown until their first check-in.
            if (answer := client.post("/recommendations", json=user)).status_code != 404:
                rows = answer.raise_for_status().json()
                about = [user | {name: row[name] for name in ("poi_id", "request_id")} for row in rows]
                clicked = [one | {"kind": "clicked"} for one in about if one["poi_id"] == checkin["poi_id"]]
                shown = [one | {"kind": "shown"} for one in about]
                client.post("/feedback", json=shown + clicked).raise_for_status()
                lists.append(user | {"method": rows[0]["method"], "hit": bool(clicked)})
            client.post("/checkins", json=[checkin]).raise_for_status()
    return pd.DataFrame(lists)


def false_winners(home: Path, city: str, counts: list[int]) -> None:
    served = ServedCity.open(city, home)
    trial = Releases(served.home, city).trial()
    assert trial
    rates = user_rates(served, trial, *present_tables(served), served.questions[0])
    for share in (0.5, 0.2):
        trials = (trial.model_copy(update={"salt": str(seed), "share": share}) for seed in range(max(counts)))
        named = [judged(one, rates).winner is not None for one in trials]
        figures = ", ".join(f"{sum(named[:count])} of {count:,}" for count in counts)
        print(f"{trial} with --share {share}: a winner is named in {figures} trials")


def main(city: str, better: str = "ranker", worse: str = "popular") -> None:
    rows = built(city).require("trajectories").table()
    test = rows[rows["split"] == "test"]
    for name in SHARED_STORES:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        file, one, other = (Path(folder, name) for name in ("earlier.parquet", "one", "other"))
        rows.loc[rows["split"] != "test", SENT].to_parquet(file)
        poi(one, "run", city, "--checkins", file, "--methods", f"{better},{worse}")
        shutil.copytree(one, other)
        poi(one, "trial", city, better, worse)
        lists = replay(one, city, test)
        print(poi(one, "metrics", city, "--live"))
        served = lists.groupby(["method", "user_id"])["hit"].mean().groupby("method").mean()
        print(f"The hit rate of the lists as they were served: {served.round(4).to_dict()}\n")
        poi(other, "trial", city, better, better)
        replay(other, city, test)
        false_winners(other, city, [200, 5000])


if __name__ == "__main__":
    typer.run(main)
