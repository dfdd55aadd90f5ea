"""`poi serve`, in a thread of this process for speed or in its own."""

import itertools
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx
import pyarrow.parquet as pq
import uvicorn

from poi_dagster.data.timeline import query_ids
from poi_dagster.serving.http.app import create_app
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.opening import open_home
from tests.support.commands import POI, wait_for
from tests.support.programs import free_port, running

LATER = "2024-06-03T{:02}:{:02}:00Z"
"""With an hour and a minute, a time after every simulated check-in."""


class Client(httpx.Client):
    def __init__(self, port, city="village"):
        self.url, self.city = f"http://127.0.0.1:{port}", city
        super().__init__(base_url=self.url, trust_env=False, timeout=120)

    def ask(self, **body):
        return self.post(f"/cities/{self.city}/recommendations", json=body)

    def places(self, **body):
        return [row["poi_id"] for row in self.ask(**body).raise_for_status().json()]

    def check_in(self, *checkins):
        return self.post(f"/cities/{self.city}/checkins", json=checkins)

    def report(self, *feedback):
        return self.post(f"/cities/{self.city}/feedback", json=feedback)

    def facts(self):
        return next(city for city in self.get("/cities").json()["cities"] if city["city"] == self.city)


@contextmanager
def serving(city="village", home=None, **options):
    port = free_port()
    config = uvicorn.Config(
        create_app(open_home(home), **options), port=port, log_config=None, access_log=False, ws="none"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started or not thread.is_alive(), "the service", pause=0.02)
        with Client(port, city) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def serving_apart(log, *options):
    """Yields the process too."""
    port = free_port()
    command, ready = [POI, "serve", "--port", port, *options], f"http://127.0.0.1:{port}/health"
    with running(command, log, ready, env=os.environ.copy()) as process, Client(port) as client:
        yield client, process


@contextmanager
def under_load(client, threads=3):
    """Yields the users whose one check-in has been acknowledged. It stops if the service dies."""
    acknowledged, numbers, is_running = [], itertools.count(), True

    def work():
        with suppress(httpx.TransportError):
            while is_running:
                user_id = f"guest-{next(numbers)}"
                client.check_in(checkin(user_id, "place-1")).raise_for_status()
                acknowledged.append(user_id)
                assert client.places(user_id=user_id, k=1) == ["place-1"]
            return "to the end"

    with ThreadPoolExecutor(threads) as pool:
        working = [pool.submit(work) for _ in range(threads)]
        try:
            yield acknowledged, working
        finally:
            is_running = False
    for future in working:
        future.result()


def checkin(user_id, poi_id, hour=12, minute=0, **more):
    return {"user_id": user_id, "poi_id": poi_id, "time": LATER.format(hour, minute), **more}


def report(user_id, poi_id, kind, **more):
    return {"user_id": user_id, "poi_id": poi_id, "kind": kind, **more}


def showings(user_id, poi_ids, requests):
    return [report(user_id, one, "shown", request_id=f"r-{n}") for n in requests for one in poi_ids]


def without_request_ids(answer):
    """Of a table or a list of rows. No two answers have the same id."""
    if isinstance(answer, list):
        return [{name: value for name, value in row.items() if name != "request_id"} for row in answer]
    return answer.drop(columns="request_id")


def new_place(**more):
    return {"latitude": 64.14, "longitude": -21.9, "category": "Bakery", **more}


def files_with(folder, text):
    """The files that hold the text: in their bytes, or in a Parquet or SQLite table."""

    def has_it(file):
        content = file.read_bytes()
        if content.startswith(b"PAR1"):
            content += repr(pq.read_table(file).to_pydict()).encode()
        if content.startswith(b"SQLite format 3"):
            with closing(sqlite3.connect(file)) as database:
                content += "".join(database.iterdump()).encode()
        return text.encode() in content

    return sorted(str(f.relative_to(folder)) for f in list(folder.rglob("*")) if f.is_file() and has_it(f))


def assert_queries_are_whole(name):
    """Every file of the release matches its manifest, and each query id leads to its target."""
    city = ServedCity.open(name)
    assert all(city.home.store.open(ref, thorough=True) for ref in city.release.refs)
    rows = city.require("trajectories").table()
    rows = rows.set_axis(query_ids(rows))
    for table in (
        city.require("queries").table(),
        *(city.require(f"predictions/{m}").table() for m in city.methods),
    ):
        targets = rows.loc[table["query_id"], ["user_id", "poi_id", "time"]].to_numpy()
        assert len(table) and (targets == table[["user_id", "true_poi_id", "time"]].to_numpy()).all()
