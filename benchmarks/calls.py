"""What each call costs through the command, Python and HTTP: python -m benchmarks.calls CITY...

It works on a copy of each city. The page's requests are those of HTTP. Calls are made one at a time.
"""

import itertools
import os
import random
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import pandas as pd
import typer

from benchmarks.common import POI, built, measured
from benchmarks.load import load, place_corrections, sent
from benchmarks.service import copy_of, service
from poi_dagster.cli.main import prepare_process
from poi_dagster.serving import NextPlaces
from poi_dagster.serving.release import ServedCity


class Call(NamedTuple):
    """One thing to do, in each of the ways that it can be done."""

    python: Callable[[NextPlaces], object] | None = None
    http: Callable[[], tuple[str, str, Any]] | None = None
    """Gives a method, a route under the city, and a body."""
    command: Sequence[object] = ()
    """Less the city."""


def calls_for(city: ServedCity, method: str, output: Path) -> dict[str, Call]:
    present, dice, turns = city.present(), random.Random(0), itertools.count(1)
    catalog, last = present.catalog, pd.Timestamp(present.crowd.end, unit="s", tz="UTC")
    user = partial(dice.choice, present.user_ids)
    public = catalog.table[present.public]
    place, position = partial(dice.choice, public["poi_id"].tolist()), catalog.centre
    where, category = {"latitude": position[0], "longitude": position[1]}, public["category"].mode()[0]
    corrections = place_corrections(public)
    query_id = city.require("queries").table()["query_id"].iloc[-1]

    def later() -> str:
        return (last + timedelta(seconds=next(turns))).isoformat()

    def asking(*options: object, **fields: Any) -> Call:
        return Call(
            lambda places: places.for_user(user(), **fields),
            lambda: ("POST", "recommendations", {"user_id": user(), "method": method, **fields}),
            ["recommend", "--method", method, "--user", user(), *options] if options else (),
        )

    def with_history(visit: Callable[[], dict[str, Any]]) -> Call:
        return Call(
            lambda places: places.for_user(user(), history=pd.DataFrame([visit()])),
            lambda: ("POST", "recommendations", {"user_id": user(), "method": method, "checkins": [visit()]}),
        )

    def checking_in(count: int, visit: Callable[[], dict[str, Any]]) -> Call:
        def some() -> list[dict[str, Any]]:
            return [{"user_id": user(), **visit()} for _ in range(count)]

        return Call(lambda places: places.add_checkins(some()), lambda: ("POST", "checkins", some()))

    def known() -> dict[str, Any]:
        return {"poi_id": place(), "time": later()}

    def unknown() -> dict[str, Any]:
        return {"poi_id": f"new-{next(turns)}", "time": later(), **where}

    def event() -> dict[str, Any]:
        return {"title": "A concert", "start": later(), "venue": place()}

    def put_place(places: NextPlaces) -> None:
        poi_id, fields = next(corrections)
        places.put_place(poi_id, **fields)

    def put_place_request() -> tuple[str, str, Any]:
        poi_id, fields = next(corrections)
        return "PUT", f"places/{quote(poi_id, safe='')}", fields

    return {
        "recommend": asking("-k", 10),
        "  at a time": asking(at=later()),
        "  with explain": asking(explain=True),
        "  new places": asking(new=True),
        "  from a position": asking(position=position),
        "  within 2 km": asking(near=position, within_km=2),
        **({"  of a category": asking("--category", category, category=category)} if category else {}),
        "  with a history": with_history(known),
        "  with one at an unknown place": with_history(unknown),
        "  for a newcomer": Call(
            lambda places: places.for_newcomer(position=position),
            lambda: ("POST", "recommendations", {"checkins": [], "position": position}),
        ),
        "  for all users": Call(command=["recommend", "--method", method, "--all", "--out", output]),
        "explain a query": Call(command=["explain", "--method", method, "--query", query_id]),
        "metrics": Call(command=["metrics"]),
        "categories": Call(NextPlaces.categories, lambda: ("GET", "categories", None), ["categories"]),
        "the page's places": Call(http=lambda: ("GET", "places", None)),
        "the page's users": Call(http=lambda: ("GET", f"users?prefix={quote(user()[:2])}", None)),
        "the page's visits": Call(http=lambda: ("GET", f"users/{quote(user(), safe='')}", None)),
        "a check-in": checking_in(1, known),
        "  at a new place": checking_in(1, unknown),
        "  100 of them": checking_in(100, known),
        "correct a place": Call(put_place, put_place_request),
        "put an event": Call(
            lambda places: places.put_event(f"event-{next(turns)}", **event()),
            lambda: ("PUT", f"events/event-{next(turns)}", event()),
        ),
        "recommend, with events": asking(after=later()),
        "a check-in at a new place, with events": checking_in(1, unknown),
    }


def in_python(call: Callable[[NextPlaces], object], places: NextPlaces, seconds: float) -> float:
    """A write is taken in by the call after it, so the untimed first one leaves as much work as the last."""
    call(places)
    count, started = 0, time.process_time()
    while time.process_time() < started + seconds:
        call(places)
        count += 1
    return 1000 * (time.process_time() - started) / count


def main(cities: list[str], method: str = "ranker", seconds: float = 0.5, commands: bool = True) -> None:
    prepare_process()
    for city in cities:
        with ExitStack() as stack:
            own, served = (stack.enter_context(copy_of(city)).path for _ in range(2))
            calls, places = calls_for(built(city), method, own / "all.parquet"), NextPlaces(city, method, own)
            url, pid = stack.enter_context(service(served))
            print(f"{city}: CPU milliseconds a call\n{'':40}{'command':>10}{'Python':>10}{'HTTP':>10}")
            for name, call in calls.items():

                async def send(session: aiohttp.ClientSession, call: Any = call, city: str = city) -> None:
                    verb, route, body = call.http()
                    await sent(session, verb, f"/cities/{city}/{route}", body)

                costs = (
                    commands and call.command and of_command(call.command, city, own),
                    call.python and in_python(call.python, places, seconds),
                    call.http and load(url, pid, send, 1, seconds).service_cpu_ms,
                )
                print(
                    f"{name:40}" + "".join(f"{cost:10,.1f}" if cost else " " * 10 for cost in costs),
                    flush=True,
                )


def of_command(words: Sequence[object], city: str, home: Path) -> float:
    name, *options = map(str, words)
    environment, quiet = os.environ | {"POI_HOME": str(home)}, subprocess.DEVNULL
    return 1000 * measured(POI, name, city, *options, env=environment, stdout=quiet, stderr=quiet).cpu_seconds


if __name__ == "__main__":
    typer.run(main)
