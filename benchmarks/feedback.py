"""What feedback costs: python -m benchmarks.feedback CITY

A copy of the city gets synthetic feedback. Each user is shown lists of ten of their first 30 new places, and now and
then clicks, saves or dismisses one. Times are of the CPU.
"""

import random
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import typer

from benchmarks.service import copy_of
from poi_dagster.data.feedback import Report
from poi_dagster.data.request_ids import request_id
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.live import LiveCity
from poi_dagster.store.received.feedback import apply_changes, changes_after

CHANCES = {"clicked": 0.2, "saved": 0.02, "dismissed": 0.02}
CALLS, ROWS_AT_A_TIME = 200, 50_000


def simulated(offered: dict[str, list[str]]) -> Iterator[Report]:
    dice, users, now = random.Random(0), list(offered), time.time_ns() // 1000
    while now := now + 1:
        user_id = dice.choice(users)
        request, shown = (
            request_id(1, "ranker", (now // 10**6, 0, 10), now),
            dice.sample(offered[user_id], 10),
        )
        yield from (Report(user_id, poi_id, "shown", now, request) for poi_id in shown)
        for kind in (kind for kind, chance in CHANCES.items() if dice.random() < chance):
            yield Report(user_id, dice.choice(shown), kind, now, request)


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def main(city: str, rows: int = 1_000_000, method: str = "ranker") -> None:
    with copy_of(city) as home:
        places, live = NextPlaces(city, method, home.path), LiveCity(home, city)
        offered = {
            str(user): list(own) for user, own in places.for_all(k=30, new=True).groupby("user_id")["poi_id"]
        }
        users = list(offered)[:CALLS]

        def each(what: str, call: Callable[[str], object]) -> None:
            print(f"  {what}: {1000 * np.median([cpu_seconds(call, user_id) for user_id in users]):.1f} ms")

        def costs() -> None:
            print(f"  Loading the city: {cpu_seconds(LiveCity, home, city):.1f} s")
            each("A first page", places.for_user)
            each("A third page", lambda user_id: places.for_user(user_id, offset=20))

        print(f"{live.present.checkin_count:,} check-ins of {len(offered):,} users, and no feedback")
        costs()
        reports = simulated(offered)
        for start in range(0, rows, ROWS_AT_A_TIME):
            live.received.add_feedback(list(islice(reports, min(ROWS_AT_A_TIME, rows - start))))
        print(f"With {rows:,} rows, the record has {live.received.file.stat().st_size / 2**20:.0f} MiB")
        tracemalloc.start()
        with live.received.reading() as session:
            apply_changes(live.standings, changes_after(session, 0)[0])
        pairs = sum(len(own.places) for own in live.standings.values())
        print(
            f"  In memory: {tracemalloc.get_traced_memory()[0] / 2**20:.0f} MiB, for {pairs:,} users' places"
        )
        tracemalloc.stop()
        costs()
        each(
            "Reporting ten places as shown",
            lambda user_id: places.add_feedback(
                [
                    {"user_id": user_id, "poi_id": one, "kind": "shown", "request_id": "a"}
                    for one in offered[user_id][:10]
                ]
            ),
        )
        each("Merging a user", lambda user_id: places.merge_user(f"account-{user_id}", user_id))


if __name__ == "__main__":
    typer.run(main)
