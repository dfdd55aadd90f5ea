"""What a write costs in a city with a long history, and what it costs the readers of another city.

    python -m benchmarks.late_batches CITY [--history 50000]

The service gets a copy of CITY, which takes the writes, and a second city with the same release, which is only read.
"""

import asyncio
import itertools
import random
import time
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import aiohttp
import numpy as np
import orjson
import typer
import uvloop

from benchmarks.common import built
from benchmarks.load import JSON
from benchmarks.service import copy_of, service
from poi_dagster.serving import NextPlaces
from poi_dagster.store.releases import Releases

BATCH, OTHER, USER = 1000, "benchmark-other", "long-history"
SECONDS_BETWEEN_READS = 0.01
Write = tuple[str, str, Any]
"""A method, a route and a body."""


def main(city: str, history: int = 50_000, rounds: int = 10) -> None:
    served = built(city)
    rows, dice = served.newest("checkins").table(), random.Random(0)
    users, present = rows["user_id"].unique().tolist(), served.present()
    places = [poi_id for poi_id in rows["poi_id"] if present.public[present.catalog.place_of(poi_id)]]
    # The history ends with the city's check-ins, so a late batch is also earlier than most of those.
    last, step = rows["time"].max().to_pydatetime(), timedelta(minutes=30)

    def stamp(steps: float) -> str:
        return (last + step * steps).isoformat(timespec="seconds")

    def checkins(first: float, count: int = BATCH) -> list[dict[str, str]]:
        return [
            {"user_id": USER, "poi_id": dice.choice(places), "time": stamp(first + n)} for n in range(count)
        ]

    writes: dict[str, list[Write]] = {
        "nothing": [],
        "a batch in order": [("POST", "checkins", checkins(1 + n * BATCH)) for n in range(rounds)],
        "a late batch": [("POST", "checkins", checkins(n * BATCH - history + 0.5)) for n in range(rounds)],
        "a deletion": [
            ("DELETE", f"users/{USER}/checkins/{stamp(n - history)}", None) for n in range(rounds)
        ],
        "a place's correction": [("PUT", f"places/{places[n]}", {"name": f"No. {n}"}) for n in range(rounds)],
        "forgetting a user": [("DELETE", f"users/{quote(users[0], safe='')}", None)],
    }
    with copy_of(city) as home:
        home.save_choices(OTHER, served.release.choices)
        Releases(home, OTHER).publish(served.release)
        NextPlaces(city, home=home.path).add_checkins(checkins(-history, history))
        with service(home.path) as (url, _):
            print(
                f"{city}: {len(rows):,} check-ins, and one user with {history:,} more. A batch has {BATCH:,}."
            )
            for name, some in writes.items():
                own, others = uvloop.run(_measure(url, city, some, users))
                print(
                    f"{name}: "
                    + (f"median {np.median(own):.0f} ms; " if own else "")
                    + "another city's answers: median {:.1f} ms, P99 {:.1f} ms, longest {:.1f} ms".format(
                        *np.percentile(others, [50, 99, 100])
                    ),
                    f"(n = {len(others):,})",
                )


async def _measure(
    url: str, city: str, writes: list[Write], users: list[str]
) -> tuple[list[float], list[float]]:
    """Milliseconds for each write, and for each read meanwhile. Reads come at a fixed rate, so a stall delays many."""
    bodies = [orjson.dumps(body) if body else None for *_, body in writes]
    async with aiohttp.ClientSession(url, raise_for_status=True, headers=JSON) as session:

        async def send(method: str, path: str, body: bytes | None) -> float:
            sent = time.perf_counter()
            async with session.request(method, path, data=body) as response:
                await response.read()
            return 1000 * (time.perf_counter() - sent)

        async def write_all() -> list[float]:
            await asyncio.sleep(0 if writes else 2)
            return [
                await send(method, f"/cities/{city}/{route}", body)
                for (method, route, _), body in zip(writes, bodies, strict=True)
            ]

        writing, reads, turns = asyncio.create_task(write_all()), [], itertools.cycle(users)
        while not writing.done():
            body = orjson.dumps({"user_id": next(turns)})
            reads.append(asyncio.create_task(send("POST", f"/cities/{OTHER}/recommendations", body)))
            await asyncio.sleep(SECONDS_BETWEEN_READS)
        return await writing, await asyncio.gather(*reads)


if __name__ == "__main__":
    typer.run(main)
