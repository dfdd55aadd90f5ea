"""The commands that look after what is stored: `cities`, `releases`, `rollback`, `prune` and `delete`."""

import shutil
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import pandas as pd
import typer

from poi_dagster.checkins.words import counted
from poi_dagster.cli.results import print_json
from poi_dagster.common.progress import size_text
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import plain_text
from poi_dagster.live.forgotten import Forgotten
from poi_dagster.project import current_project, open_home
from poi_dagster.services import VectorStore
from poi_dagster.settings.city import BUILT_IN_CITIES, resolve
from poi_dagster.store import pruning
from poi_dagster.store.artifacts import Ref
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Release, Releases


def print_cities(as_json: bool) -> None:
    home, rows = open_home(), []
    for city in home.registered():
        served = Releases(home, city).served_or_latest()
        data = _facts(home, served.newest("checkins") if served else None)
        rows.append(
            {
                "city": city,
                "protocol": (served.settings if served else resolve(home.choices(city))).protocol,
                "checkins": data.get("rows"),
                "users": data.get("users"),
                "release": served and served.number,
                "methods": served.methods if served else [],
                "bytes": pruning.city_size(home, city),
            }
        )
    table = pd.DataFrame(rows, dtype=object)
    if as_json:
        return print_json(table)
    if not rows:
        return print(f"There is no city in {home.path} yet; add one with: poi run CITY --checkins FILE")
    table = table.assign(methods=table["methods"].map(", ".join), size=table.pop("bytes").map(size_text))
    return print(plain_text(table[["city", "protocol", "checkins", "users", "release", "size", "methods"]]))


def print_releases(city: str, as_json: bool) -> None:
    home = open_home()
    releases = Releases(home, city)
    served = releases.require()
    table = pd.DataFrame(
        [_release_row(home, release, served) for release in reversed(releases.all())], dtype=object
    )
    if as_json:
        return print_json(table)
    shown = table.drop(columns="fingerprints").assign(
        served=table["served"].map({True: "*", False: ""}),
        created=table["created"].map(lambda time: f"{time.astimezone():%Y-%m-%d %H:%M}"),
        methods=table["methods"].map(", ".join),
    )
    return print(plain_text(shown))


def roll_back(city: str, number: int | None) -> None:
    releases = Releases(open_home(), city)
    releases.require()
    with releases.lock():
        before, release = releases.require(), releases.roll_back(number)
    print(f"{city} now serves release {release.number}, with {', '.join(release.methods)}.")
    if lost := [method for method in before.methods if method not in release.methods]:
        print(f"It no longer serves {', '.join(lost)}.")
    print(f"`poi rollback {city} --to {before.number}` undoes this.")


def prune(city: str | None, keep: int, dry_run: bool) -> None:
    home, graph, total = open_home(), current_project().graph, 0
    for name in [_known(home, city)] if city else home.registered():
        with home.lock(name, "build"), home.lock(name, "refresh"), Releases(home, name).lock():
            found = pruning.removable(graph, home, name, keep)
            if not dry_run:
                pruning.remove(home, name, found)
        total += found.size
        print(
            f"{name}: {len(found.releases)} old releases, {len(found.artifacts)} old versions of assets and "
            f"{len(found.folders)} unfinished ones, {size_text(found.size)}"
        )
    print(f"{'Would free' if dry_run else 'Freed'} {size_text(total)}.")


def delete(city: str, confirmed: bool) -> None:
    from poi_dagster.live.received import Received
    from poi_dagster.orchestration.erasure import erase_history
    from poi_dagster.orchestration.history import forget_city
    from poi_dagster.orchestration.instance import open_instance

    home = open_home()
    if others := pruning.borrowers(home, _known(home, city)):
        raise PoiError(
            f"{', '.join(others)} uses the models or sources of {city}; delete or change that first."
        )
    size, received = size_text(pruning.city_size(home, city)), Received(home, city)
    count = received.state()[1]
    if not confirmed:
        lost = (
            f" No source file has its {counted(count, 'received check-in')}, which would go too."
            if count
            else ""
        )
        if Forgotten.read(home, city).hashes:
            lost += " Its record of forgotten users would go too."
        typer.confirm(f"Delete {city}, with its models and results ({size})?{lost}", abort=True, err=True)
    with ExitStack() as locks, open_instance(home) as instance:
        for purpose in ("command", "build", "refresh"):
            locks.enter_context(home.lock(city, purpose))
        VectorStore().remove(home.folder(city))
        forget_city(instance, city, keep_partition=city in BUILT_IN_CITIES)
        # What Dagster was told outside a run, and each asset's latest event, outlive the runs.
        erase_history(instance, [city], Forgotten(city))
        home.store.remove_city(city)
        received.delete_all()
        (home.path / "reports" / f"{city}.html").unlink(missing_ok=True)
        shutil.rmtree(home.folder(city))
    with_received = f" with its {counted(count, 'received check-in')}" if count else ""
    print(f"Deleted {city}{with_received}, and freed {size}. Its source files are where they were.")


def _known(home: Home, city: str) -> str:
    home.choices(city)
    if not home.folder(city).exists():
        raise PoiError(f"Nothing is stored for {city}.")
    return city


def _release_row(home: Home, release: Release, served: Release) -> dict[str, Any]:
    return {
        "served": release.number == served.number,
        "release": release.number,
        "created": datetime.fromtimestamp(int(release.created_at), UTC),
        "by": release.cause,
        "checkins": _facts(home, release.newest("checkins")).get("rows"),
        "seed": release.settings.seed,
        "methods": release.methods,
        "fingerprints": {key: ref._asdict() for key, ref in (release.artifacts | release.refreshed).items()},
    }


def _facts(home: Home, ref: Ref | None) -> dict[str, Any]:
    return manifest.facts if ref and (manifest := home.store.manifest(ref)) else {}
