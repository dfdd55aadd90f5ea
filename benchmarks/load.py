"""Sends the service requests as fast as it answers them."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import numpy as np
import orjson
import pandas as pd
import psutil
import uvloop

JSON = {"Content-Type": "application/json"}
Send = Callable[[aiohttp.ClientSession], Awaitable[None]]


class Requests:
    """The kinds of request, for a city that has these check-ins."""

    def __init__(self, city: str, method: str, checkins: pd.DataFrame) -> None:
        self._city, self._method, self._users = city, method, checkins["user_id"].unique().tolist()
        self._writes, self._turns, self._dice = _later_checkins(checkins), itertools.count(), random.Random(0)
        self._corrections = place_corrections(checkins)

    async def health(self, session: aiohttp.ClientSession) -> None:
        async with session.get("/health") as response:
            await response.read()

    async def write(self, session: aiohttp.ClientSession) -> None:
        await self._post(session, "checkins", [next(self._writes)])

    async def mixed(self, session: aiohttp.ClientSession) -> None:
        """One write in ten."""
        if next(self._turns) % 10 == 0:
            return await self.write(session)
        return await self._post(
            session, "recommendations", {"user_id": self._dice.choice(self._users), "method": self._method}
        )

    async def correct_place(self, session: aiohttp.ClientSession) -> None:
        poi_id, fields = next(self._corrections)
        await sent(session, "PUT", f"/cities/{self._city}/places/{quote(poi_id, safe='')}", fields)

    async def _post(self, session: aiohttp.ClientSession, route: str, body: Any) -> None:
        await sent(session, "POST", f"/cities/{self._city}/{route}", body)


async def sent(session: aiohttp.ClientSession, method: str, path: str, body: Any) -> None:
    data = None if body is None else orjson.dumps(body)
    async with session.request(method, path, data=data, headers=JSON) as response:
        await response.read()


def place_corrections(rows: pd.DataFrame) -> Iterator[tuple[str, dict[str, Any]]]:
    """Ids and fields, for places drawn from the rows. In turn, one is moved, gets a category, and is renamed."""
    drawn = rows.sample(1000, replace=True, random_state=1).to_dict("records")
    for turn, (row, other) in enumerate(itertools.pairwise(itertools.cycle(drawn))):
        moved = {"latitude": row["latitude"] + 0.001, "longitude": row["longitude"]}
        yield (
            row["poi_id"],
            (moved, {"category": other["category"] or "Cafe"}, {"name": f"No. {turn}"})[turn % 3],
        )


class Load(NamedTuple):
    rate: float
    median_ms: float
    p99_ms: float
    service_cpu_ms: float
    own_cpu_ms: float

    def __str__(self) -> str:
        return (
            "{:,.0f} requests a second, median {:.1f} ms, P99 {:.1f} ms; "
            "CPU for each: {:.2f} ms in the service, {:.2f} ms in the load generator"
        ).format(*self)


def load(
    url: str, pid: int, send: Send, connections: int, seconds: float, each_second: Send | None = None
) -> Load:
    """Each connection sends its next request when the last is answered. Any status but 200 ends the benchmark.

    `each_second` is sent beside them, in the middle of each second, and counts as a request too.
    """
    waits: list[float] = []

    async def timed(request: Send, session: aiohttp.ClientSession) -> None:
        began = time.perf_counter()
        await request(session)
        waits.append(1000 * (time.perf_counter() - began))

    async def connection(session: aiohttp.ClientSession) -> None:
        while time.perf_counter() < started + seconds:
            await timed(send, session)

    async def beside(request: Send, delay: float, session: aiohttp.ClientSession) -> None:
        await asyncio.sleep(delay)
        await timed(request, session)

    async def run() -> None:
        async with aiohttp.ClientSession(url, raise_for_status=True) as session:
            others = (
                [beside(each_second, n + 0.5, session) for n in range(int(seconds))] if each_second else []
            )
            await asyncio.gather(*(connection(session) for _ in range(connections)), *others)

    before, started = _cpu_seconds(pid), time.perf_counter()
    uvloop.run(run())
    rate = len(waits) / (time.perf_counter() - started)
    return Load(rate, *np.percentile(waits, [50, 99]), *1000 * (_cpu_seconds(pid) - before) / len(waits))


def _later_checkins(checkins: pd.DataFrame) -> Iterator[dict[str, str]]:
    """Users and places as often as the city has them, a second apart, after its last check-in."""
    drawn, last = (
        checkins.sample(100_000, replace=True, random_state=0),
        checkins["time"].max().to_pydatetime(),
    )
    pairs = itertools.cycle(zip(drawn["user_id"].tolist(), drawn["poi_id"].tolist(), strict=True))
    return (
        {"user_id": user_id, "poi_id": poi_id, "time": (last + timedelta(seconds=second)).isoformat()}
        for second, (user_id, poi_id) in enumerate(pairs, start=1)
    )


def _cpu_seconds(pid: int) -> np.ndarray:
    """Of the service and of this process."""
    processes = [server := psutil.Process(pid), *server.children(recursive=True)]
    return np.array([sum(sum(process.cpu_times()[:2]) for process in processes), time.process_time()])
