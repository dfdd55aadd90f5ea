"""A backfill on two hosts that share no disk, one of which dies; then two replicas: python -m benchmarks.cluster"""

import os
import secrets
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import dagster as dg
import httpx
import pandas as pd
import s3fs
import sqlalchemy as sa
import typer
import yaml

from benchmarks import hosts
from benchmarks.hosts import DISK, ROOT, Host, passed, require, run, started, wait_for
from poi_dagster.data.readers.demo import simulate
from poi_dagster.orchestration.runs import PARTITION_TAG
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.releases import Releases

PASSWORD, KEY, USERS = secrets.token_hex(8), secrets.token_hex(16), 30
DATABASE = "postgresql://poi@head/postgres"
SHARED = {
    **{
        "POI_CHECKINS_URL": DATABASE,
        "POI_ARTIFACT_URL": "s3://poi/artifacts",
        "POI_BROKER_URL": "redis://head",
    },
    **{"POI_POSTGRES_HOST": "head", "POI_POSTGRES_PORT": "5432", "POI_POSTGRES_PASSWORD": PASSWORD},
    **{"AWS_ENDPOINT_URL": "http://head:8333", "AWS_ACCESS_KEY_ID": "poi", "AWS_SECRET_ACCESS_KEY": PASSWORD},
    **{"AWS_EC2_METADATA_DISABLED": "true", "DAGSTER_HOME": f"{DISK}/dagster", "POI_API_KEY": KEY},
}
ALONE = {"POI_CHECKINS_URL": "", "POI_ARTIFACT_URL": "", "POI_HOME": f"{DISK}/alone"}
CODE = ["--workspace", f"{DISK}/workspace.yaml"]
LAUNCH = """mutation { launchPartitionBackfill(backfillParams: {allPartitions: true, selector: {
    partitionSetName: "retrain_partition_set",
    repositorySelector: {repositoryLocationName: "poi", repositoryName: "__repository__"}
}}) { __typename ... on PythonError { message } } }"""
"""What the UI sends. `dagster job backfill` ends its backfill at once, after which Dagster retries none of its runs."""


def main(cities: Annotated[int, typer.Option(min=2, max=20)] = 8, methods: str = "frequent,habit") -> None:
    """The cities are synthetic, and in one table. The exit status is 1 if any check fails."""
    hosts.become_head("initdb", "postgres", "weed", "valkey-server", "celery")
    names = [f"town-{number}" for number in range(cities)]
    os.environ |= {"POI_DATASETS": f"{DISK}/datasets.yaml", "POI_DATABASE_PASSWORD": PASSWORD}
    start_servers(names)
    install(DISK, methods)
    alone = started("alone", ["poi", "run", "--dataset", "app"], ALONE)
    os.environ |= SHARED
    create_bucket()

    workers = [start_host(name, methods) for name in ("one", "two")]
    with dg.DagsterInstance.get() as instance:
        backfill(instance, workers, names)
    found = rankings(open_home(), names)
    require(not alone.wait(), "the run on one machine failed")
    with patch.dict(os.environ, ALONE):
        expected = rankings(open_home(), names)
    require(len(expected) >= cities, "one machine made no rankings")
    for key, table in expected.items():
        require(table.equals(found.get(key)), f"{key} is not as on one machine")
    passed(f"all {sum(map(len, expected.values())):,} ranks and scores are those of one machine")
    # The second comes back with an empty disk.
    check_replicas([workers[0], start_host("two", methods)], names)


def start_servers(cities: list[str]) -> None:
    (data := DISK / "postgres").mkdir()
    shutil.chown(data, "nobody")
    (DISK / "password").write_text(PASSWORD)
    as_nobody: dict[str, Any] = {"user": "nobody", "cwd": data}
    access = ["-U", "poi", "-A", "scram-sha-256", "--pwfile", DISK / "password"]
    run("initdb", ["initdb", "-D", data, "-N", "-E", "UTF8", *access], **as_nobody)
    (data / "pg_hba.conf").write_text("host all poi 10.77.0.0/24 scram-sha-256\n")
    started("postgres", ["postgres", "-D", data, "-h", "head", "-k", data], **as_nobody)
    started("valkey", ["valkey-server", "--bind", "head", "--protected-mode", "no"], cwd=DISK)
    # SeaweedFS talks to itself through sockets in /tmp, where another one would find them.
    weed = (
        "mount -t tmpfs own /tmp && cd /tmp && TMPDIR=/tmp exec weed server -s3 -ip=head -dir=."
        " -master.volumeSizeLimitMB=64 -master.telemetry=false -s3.port.iceberg=0"
    )
    started("s3", ["unshare", "--mount", "sh", "-c", weed], SHARED)
    rows = pd.concat(
        simulate(USERS, 90, 70, seed)
        .checkins[["user_id", "poi_id", "time", "latitude", "longitude", "category"]]
        .assign(town=city)
        for seed, city in enumerate(cities)
    )
    wait_for(lambda: "ready to accept" in (hosts.LOGS / "postgres.log").read_text(), "PostgreSQL", 120)
    engine = sa.create_engine(sa.make_url(DATABASE).set(password=PASSWORD))
    rows.to_sql("visits", engine, index=False)


def create_bucket() -> None:
    wait_for(lambda: hosts.listens("head", 8333), "the object store")
    s3fs.S3FileSystem().mkdir("poi")


def install(disk: Path, methods: str) -> None:
    """What an image would hold, beside the code."""
    shutil.copytree(ROOT / "deploy" / "celery", disk / "dagster")
    dataset = {
        "source": {"checkins": f"{DATABASE}?table=visits"},
        "city_column": "town",
        "methods": methods.split(","),
        "settings": {"ranker": {"samples": 600, "members": 1, "own_candidates": 20, "new_candidates": 10}},
    }
    (disk / "datasets.yaml").write_text(yaml.safe_dump({"app": dataset}))


def start_host(name: str, methods: str) -> Host:
    install((host := Host(name)).disk, methods)
    return host


def backfill(instance: dg.DagsterInstance, workers: list[Host], cities: list[str]) -> None:
    """The second host is lost once it is in the middle of a run, and half of the cities have been started."""
    celery = ["celery", "--workdir", SHARED["DAGSTER_HOME"], "--app", "dagster_celery.app", "worker"]
    for host in workers:
        started(f"worker-{host.name}", host.command(*celery, "--concurrency", 1))
    server = {"host": "127.0.0.1", "port": 4000, "location_name": "poi"}
    (DISK / "workspace.yaml").write_text(yaml.safe_dump({"load_from": [{"grpc_server": server}]}))
    started("code", ["dagster", "api", "grpc", "--port", 4000, "--module-name", "poi_dagster.definitions"])
    wait_for(lambda: hosts.listens("127.0.0.1", 4000), "the code server")
    started("daemon", ["dagster-daemon", "run", *CODE])
    wait_for(lambda: set(cities) <= set(instance.get_dynamic_partitions("city")), "the partitions")
    run("backfill", ["dagster-graphql", *CODE, "--text", LAUNCH])
    require(instance.get_backfills(), "the backfill was refused")

    def city_on_second_host() -> dg.DagsterRun | None:
        runs = [one for one in instance.get_runs() if instance.get_run_stats(one.run_id).start_time]
        for one in runs if 2 * len(runs) >= len(cities) else ():
            built = instance.all_logs(one.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
            if not one.is_finished and _host_of(one) == "two":
                return one if any(event.step_key == "splits" for event in built) else None
        return None

    lost = wait_for(city_on_second_host, "a run on the second host")
    workers[1].unplug()
    workers[1].kill()
    city, start = lost.tags[PARTITION_TAG], time.monotonic()
    wait_for(
        lambda: instance.get_runs(dg.RunsFilter([lost.run_id]))[0].is_finished, "the loss to be noticed", 600
    )
    passed(
        f"the second host was lost during {city}, which Dagster knew {time.monotonic() - start:.0f} s later"
    )

    def finished() -> list[dg.DagsterRun] | None:
        runs = instance.get_runs()
        require({one.run_id for one in runs if one.is_failure} == {lost.run_id}, "another run failed")
        done = [one for one in runs if one.is_success]
        return done if len(done) == len(cities) else None

    done = wait_for(finished, "the backfill", pause=3)
    require(sorted(one.tags[PARTITION_TAG] for one in done) == sorted(cities), "a city was not built once")
    retries = [one.tags[PARTITION_TAG] for one in done if one.parent_run_id == lost.run_id]
    require(retries == [city], f"{city} was not retried")
    by_host = Counter(map(_host_of, done))
    passed(
        f"{len(done)} cities are built, {by_host['one']} on the first host and {by_host['two']} on the second"
    )


def _host_of(one: dg.DagsterRun) -> str:
    logs = {name: (hosts.LOGS / f"worker-{name}.log").read_text() for name in ("one", "two")}
    return next((name for name, log in logs.items() if one.run_id in log), "")


def rankings(home: Home, cities: list[str]) -> dict[tuple[str, str], pd.DataFrame]:
    return {
        (city, key): home.store.require(ref).table()
        for city in cities
        for key, ref in Releases(home, city).require().artifacts.items()
        if key.startswith("predictions/")
    }


def check_replicas(replicas: list[Host], cities: list[str]) -> None:
    for host in replicas:
        started(f"serve-{host.name}", host.command("poi", "serve", "--host", "0.0.0.0"))
    started("serve-head", ["poi", "serve", "--host", "0.0.0.0"], ALONE)
    client = httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, timeout=300)

    def send(host: str, method: str, path: str, body: Any = None) -> httpx.Response:
        return client.request(method, f"http://{host}:8000/cities/{path}", json=body)

    def answer(host: str, city: str, user: str) -> list[tuple[str, float]] | int:
        response = send(host, "POST", f"{city}/recommendations", {"user_id": user})
        rows = response.json()
        return (
            [(row["poi_id"], row["probability"]) for row in rows]
            if response.is_success
            else response.status_code
        )

    for name in hosts.ADDRESSES:
        wait_for(lambda name=name: hosts.listens(name, 8000), f"the service on {name}", 600)
    asked = [(city, f"user-{number}") for city in cities for number in range(USERS)]
    for city, user in asked:
        first, second, expected = (answer(name, city, user) for name in ("one", "two", "head"))
        require(
            isinstance(first, list) and first == second == expected,
            f"{city}'s {user} is answered differently",
        )
    passed(f"both replicas give {len(asked)} users the answers of one machine")

    city, checkin = cities[0], {"user_id": "newcomer", "poi_id": "place-12", "time": "2024-03-18T12:00:00Z"}
    require(send("one", "POST", f"{city}/checkins", [checkin]).is_success, "a check-in was refused")
    require(isinstance(given := answer("one", city, "newcomer"), list), "a check-in did not count")
    wait_for(lambda: answer("two", city, "newcomer") == given, "the check-in on the other replica", 60)
    passed("a check-in that one replica takes counts on the other")

    # The first host built cities, so it has more copies than a replica needs.
    require(all(_has(host.disk, city, "user-29") for host in replicas), "the hosts had no copies to erase")
    require(send("two", "DELETE", f"{city}/users/user-29").is_success, "a user could not be forgotten")
    wait_for(lambda: not any(_has(host.disk, city, "user-29") for host in replicas), "the erasure", 300)
    wait_for(lambda: answer("one", city, "user-29") == 404, "the other replica to forget", 60)
    passed("a user whom one replica forgets leaves the answers and the disks of both")


def _has(disk: Path, city: str, user: str) -> bool:
    for file in disk.glob(f".cache/poi-dagster/*/{city}/**/*.parquet"):
        try:
            table = pd.read_parquet(file)
        except FileNotFoundError:  # It is being erased.
            continue
        if "user_id" in table and (table["user_id"] == user).any():
            return True
    return False


if __name__ == "__main__":
    typer.run(main)
