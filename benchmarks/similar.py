"""How well "more like this" predicts held-out pairs of visits: python -m benchmarks.similar CITY...

A copy of the city has only the check-ins from before its test split. A pair is two places that one user went to in the
test split: a public one, which is asked about, and one that is new to that user and that any of the lists may hold.
A list scores if its ten places include the second. Each user gives at most `MOST_PAIRS`.
"""

import time
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from benchmarks.service import before_test_split
from poi_dagster.data.geo import distance_km
from poi_dagster.data.present import Present
from poi_dagster.data.similar import candidates
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.live import LiveCity

K, MOST_PAIRS = 10, 10


def held_out_pairs(present: Present, test: pd.DataFrame) -> pd.DataFrame:
    visits = pd.DataFrame({"user_id": test["user_id"], "place": present.catalog.places_of(test["poi_id"])})
    visits = visits[visits["place"] >= 0].drop_duplicates()
    pairs = visits[present.public[visits["place"]]].merge(visits, on="user_id", suffixes=("", "_other"))
    offered = cache(lambda place: np.isin(present.catalog.places, candidates(present, place)))
    counts = [
        offered(place)[other] and other not in present.checkins(user_id).place
        for user_id, place, other in pairs.itertuples(index=False)
    ]
    return pairs[counts].sample(frac=1, random_state=0).groupby("user_id").head(MOST_PAIRS)


def lists(
    present: Present, places: NextPlaces, seconds: list[float]
) -> dict[str, Callable[[int], np.ndarray]]:
    catalog, crowd = present.catalog, present.crowd

    def similar(place: int) -> np.ndarray:
        start = time.process_time()
        rows = places.similar(catalog.shown_ids[place], K)
        seconds.append(time.process_time() - start)
        return catalog.places_of(rows["poi_id"])

    def nearest(place: int) -> np.ndarray:
        others = candidates(present, place)
        km = distance_km(catalog.points[others], catalog.points[place])
        return others[np.lexsort((km, catalog.category_codes[others] != catalog.category_codes[place]))[:K]]

    def most_visited(place: int) -> np.ndarray:
        others = candidates(present, place)
        return others[np.argsort(-crowd.visitors_by(others, crowd.end, crowd.end), kind="stable")[:K]]

    return {"similar": similar, "nearest of the same category": nearest, "most visited": most_visited}


def main(cities: list[str]) -> None:
    for city in cities:
        rows, table, seconds = built(city).require("trajectories").table(), {}, list[float]()
        with before_test_split(city) as home:
            present, places = LiveCity(home, city).present, NextPlaces(city, home=home.path)
            pairs, codes = (
                held_out_pairs(present, rows[rows["split"] == "test"]),
                present.catalog.category_codes,
            )
            bootstrap, hits = Bootstrap(pairs["user_id"]), {}
            for name, list_of in lists(present, places, seconds).items():
                found = {place: list_of(place) for place in pairs["place"].unique()}
                each = zip(pairs["place"], pairs["place_other"], strict=True)
                hits[name] = np.array([other in found[place] for place, other in each], float)
                gain = bootstrap.mean(hits["similar"] - hits[name])
                table[name] = {
                    "HR@10": f"{hits[name].mean():.3f}",
                    "similar gains": "{:+.3f} [{:+.3f}, {:+.3f}]".format(*gain) * (name != "similar"),
                    "same category": f"{np.mean([codes[own] == codes[one] for one, own in found.items()]):.0%}",
                    "places": len(np.unique(list(found.values()))),
                }
        median, most = 1000 * np.quantile(seconds, [0.5, 0.99])
        print(
            f"{city}: {len(pairs):,} pairs of {pairs['user_id'].nunique():,} users. A call takes {median:.1f} ms of "
            f"CPU, and 99% at most {most:.1f}.\n{pd.DataFrame(table).T.to_string()}\n"
        )


if __name__ == "__main__":
    typer.run(main)
