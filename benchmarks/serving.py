"""How fast the service answers: python -m benchmarks.serving CITY

It starts `poi serve` on a copy of the city, so the check-ins that it sends are not kept.
"""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import aiohttp
import numpy as np
import orjson
import pandas as pd
import psutil
import typer
import uvloop

from benchmarks.common import built, timed
from benchmarks.service import copy_of, service
from poi_dagster.serving import NextPlaces

JSON = {"Content-Type": "application/json"}
Send = Callable[[aiohttp.ClientSession], Awaitable[None]]


def main(
    city: str,
    method: str = "ranker",
    seconds: float = 10,
    connections: int = 16,
    workers: list[int] | None = None,
) -> None:
    in_process(city, method)
    checkins, dice = built(city).newest("checkins").table(), random.Random(0)
    users, writes, turns = checkins["user_id"].unique().tolist(), later_checkins(checkins), itertools.count()

    async def health(session: aiohttp.ClientSession) -> None:
        async with session.get("/health") as response:
            await response.read()

    async def post(session: aiohttp.ClientSession, route: str, body: Any) -> None:
        async with session.post(f"/cities/{city}/{route}", data=orjson.dumps(body), headers=JSON) as response:
            await response.read()

    async def write(session: aiohttp.ClientSession) -> None:
        await post(session, "checkins", [next(writes)])

    async def mixed(session: aiohttp.ClientSession) -> None:
        if next(turns) % 10 == 0:
            return await write(session)
        return await post(session, "recommendations", {"user_id": dice.choice(users), "method": method})

    loads = (
        ("an empty route", health, connections, seconds / 3),
        (f"{method}, k = 10, one write in ten", mixed, connections, seconds),
        ("writes alone", write, 1, seconds / 3),
    )
    for count in workers or [1, 2]:
        with copy_of(city) as home, service(home, count) as (url, pid):
            print(f"poi serve --workers {count}")
            uvloop.run(load(url, psutil.Process(pid), mixed, connections, 1))
            for title, send, at_a_time, length in loads:
                figures = uvloop.run(load(url, psutil.Process(pid), send, at_a_time, length))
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


def later_checkins(checkins: pd.DataFrame) -> Iterator[dict[str, str]]:
    """Users and places as often as the city has them, a second apart, after its last check-in."""
    drawn, last = (
        checkins.sample(100_000, replace=True, random_state=0),
        checkins["time"].max().to_pydatetime(),
    )
    pairs = itertools.cycle(zip(drawn["user_id"].tolist(), drawn["poi_id"].tolist(), strict=True))
    for second, (user_id, poi_id) in enumerate(pairs, start=1):
        yield {"user_id": user_id, "poi_id": poi_id, "time": (last + timedelta(seconds=second)).isoformat()}


async def load(url: str, server: psutil.Process, send: Send, connections: int, seconds: float) -> str:
    """Each connection sends its next request when the last is answered. Any status but 200 ends the benchmark."""
    waits: list[float] = []

    async def connection() -> None:
        while (sent := time.perf_counter()) < started + seconds:
            await send(session)
            waits.append(1000 * (time.perf_counter() - sent))

    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        before = cpu_seconds(server)
        started = time.perf_counter()
        await asyncio.gather(*(connection() for _ in range(connections)))
        rate = len(waits) / (time.perf_counter() - started)
        cpu = 1000 * (cpu_seconds(server) - before) / len(waits)
    return "{:,.0f} requests a second, median {:.1f} ms, P99 {:.1f} ms; ".format(
        rate, *np.percentile(waits, [50, 99])
    ) + "CPU for each: {:.2f} ms in the service, {:.2f} ms in the load generator".format(*cpu)


def cpu_seconds(server: psutil.Process) -> np.ndarray:
    """Of the service and of this process."""
    processes = [server, *server.children(recursive=True)]
    return np.array([sum(sum(process.cpu_times()[:2]) for process in processes), time.process_time()])


if __name__ == "__main__":
    typer.run(main)
