"""How fast the service answers: python -m benchmarks.serving CITY

It starts `poi serve` on a copy of the city, so the check-ins that it sends are not kept.
"""

from functools import partial

import numpy as np
import typer

from benchmarks.common import built, timed
from benchmarks.load import Requests, load
from benchmarks.service import copy_of, service
from poi_dagster.serving import NextPlaces


def main(
    city: str,
    method: str = "ranker",
    seconds: float = 10,
    connections: int = 16,
    workers: list[int] | None = None,
) -> None:
    in_process(city, method)
    requests = Requests(city, method, built(city).newest("checkins").table())
    loads = (
        ("an empty route", requests.health, connections, seconds / 3, None),
        (f"{method}, k = 10, one write in ten", requests.mixed, connections, seconds, None),
        (
            "the same, and a place corrected each second",
            requests.mixed,
            connections,
            seconds,
            requests.correct_place,
        ),
        ("writes alone", requests.write, 1, seconds / 3, None),
    )
    for count in workers or [1, 2]:
        with copy_of(city) as home, service(home.path, count) as (url, pid):
            print(f"poi serve --workers {count}")
            load(url, pid, requests.mixed, connections, 3)
            for title, send, at_a_time, length, each_second in loads:
                figures = load(url, pid, send, at_a_time, length, each_second)
                print(f"  {title}, {at_a_time} at a time: {figures}")


def in_process(city: str, method: str) -> None:
    source, places = built(city), NextPlaces(city, method)
    recommender, queries = source.recommender(method), list(source.data.examples("validation"))[:2000]
    places.for_user(queries[0].user_id)
    recommender.recommend(queries[:10])
    single = [1000 * timed(partial(places.for_user, query.user_id))[1] for query in queries[:500]]
    print(
        "in Python, one user, with reasons: median {:.1f} ms, P99 {:.1f} ms".format(
            *np.percentile(single, [50, 99])
        )
    )
    seconds = np.median([timed(lambda: recommender.recommend(queries))[1] for _ in range(3)])
    print(f"in Python, a batch of {len(queries):,}: {len(queries) / seconds:,.0f} queries a second")


if __name__ == "__main__":
    typer.run(main)
