"""The commands that look after what is stored: `cities`, `releases`, `prune` and `delete`."""

import shutil
from datetime import UTC, datetime
from typing import Any

import pandas as pd
import typer

from poi_dagster.cli.results import print_json
from poi_dagster.cli.trial_text import trial_line
from poi_dagster.common.progress import size_text, warn_once
from poi_dagster.data.words import counted
from poi_dagster.errors import DamagedFile, PoiError
from poi_dagster.evaluation.tables import plain_text
from poi_dagster.services import VectorStore
from poi_dagster.serving.release import ServedCity
from poi_dagster.settings.schema import resolve
from poi_dagster.store import pruning
from poi_dagster.store.artifacts import DamagedAsset
from poi_dagster.store.home import Home
from poi_dagster.store.opening import open_home
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.received.log import Received
from poi_dagster.store.received.tombstones import write_tombstone
from poi_dagster.store.recommendations_table import clear_users
from poi_dagster.store.releases import Release, Releases


def print_cities(as_json: bool) -> None:
    home = open_home()
    table = pd.DataFrame([_city_row(home, city) for city in home.registered()], dtype=object)
    if as_json:
        return print_json(table)
    if table.empty:
        return print(f"There is no city in {home.path} yet; add one with: poi run CITY --checkins FILE")
    table = table.assign(methods=table["methods"].map(", ".join), size=table.pop("bytes").map(size_text))
    print(plain_text(table[["city", "protocol", "checkins", "users", "release", "size", "methods"]]))
    for city in table["city"][table["trial"].notna()]:
        _print_trial(Releases(home, city))
    return None


def print_releases(city: str, as_json: bool) -> None:
    home = open_home()
    releases = Releases(home, city)
    served = releases.served() if releases.all() else releases.require()
    rows = [_release_row(home, city, release, served) for release in reversed(releases.all())]
    table = pd.DataFrame(rows, dtype=object)
    if as_json:
        return print_json(table)
    shown = table.drop(columns=["fingerprints", "held"]).assign(
        served=["*" if row["served"] else "held" * bool(row["held"]) for row in rows],
        created=table["created"].map(lambda time: f"{time.astimezone():%Y-%m-%d %H:%M}"),
        methods=table["methods"].map(", ".join),
    )
    print(plain_text(shown.rename(columns={"hr@1": "test HR@1"})))
    for number, reasons in zip(table["release"], table["held"], strict=True):
        if reasons:
            print(f"Release {number} is held back, since its results {'; they '.join(reasons)}.")
    return _print_trial(releases)


def _print_trial(releases: Releases) -> None:
    if trial := releases.trial():
        print(f"{releases.city} runs {trial_line(trial)}; see: poi trial {releases.city}")


def prune(city: str | None, keep: int, dry_run: bool) -> None:
    home, total = open_home(), 0
    for name in [_known(home, city)] if city else home.registered():
        with home.lock_all(name):
            found = pruning.prune(home, name, keep, dry_run)
        total += found.size
        print(
            f"{name}: {len(found.releases)} old releases, {len(found.artifacts)} old versions of assets and "
            f"{len(found.folders)} unfinished ones, {size_text(found.size)}"
        )
    stored = set() if city else {folder.name for folder in home.store.root.glob("[!.]*")}
    for name in stored - set(home.cities()):
        # A first run that was killed while it read the source leaves such a city.
        with home.lock_all(name):
            size = 0 if name in home.cities() else pruning.city_size(home, name)
            if size and not dry_run:
                home.store.remove_city(name)
        total += size
        print(f"{name}: never registered, {size_text(size)}")
    print(f"{'Would free' if dry_run else 'Freed'} {size_text(total)}.")


def delete(city: str, confirmed: bool) -> None:
    from poi_dagster.orchestration.erasure import has_partition, remove_runs
    from poi_dagster.store.migrations.history import OLD_HISTORY
    from poi_dagster.store.removing import remove_city

    home = open_home()
    if (
        home.path.exists()
        and city not in home.registered()
        and not home.store.sizes(city)
        and has_partition(home, city)
    ):
        # It was added in Dagster's UI, and never given any check-ins.
        remove_runs(home, city)
        print(f"Deleted the partition {city}, which had no data.")
        return
    if others := pruning.dependents(home, _known(home, city)):
        raise PoiError(
            f"{', '.join(others)} uses the models or sources of {city}; delete or change that first."
        )
    size, count = size_text(pruning.city_size(home, city)), Received(home, city).state()[1]
    received = counted(count, "received check-in")
    if not confirmed:
        lost = f" No source file has its {received}, which would go too." if count else ""
        if Forgotten.read(home, city).hashes:
            lost += " A new city of its name would not know whom it has forgotten."
        typer.confirm(f"Delete {city}, with its models and results ({size})?{lost}", abort=True, err=True)
    dataset = home.choices(city).get("dataset")
    with home.lock_all(city):
        clear_users(home, city, lambda _: True)
        write_tombstone(home, city)
        VectorStore().remove(home.folder(city))
        remove_city(home, city)
        remove_runs(home, city)
    shutil.rmtree(home.path / OLD_HISTORY, ignore_errors=True)
    if dataset:
        print(
            f"{dataset['file']} declares it. Unless it is taken out there, or out of its table, it is built again."
        )
    with_received = f" with its {received}" if count else ""
    print(f"Deleted {city}{with_received}, and freed {size}. Its source files are where they were.")


def _known(home: Home, city: str) -> str:
    home.choices(city)
    if not home.folder(city).exists():
        raise PoiError(f"Nothing is stored for {city}.")
    return city


def _city_row(home: Home, city: str) -> dict[str, Any]:
    served = (releases := Releases(home, city)).served_or_latest()
    data = _checkin_facts(home, served)
    return {
        "city": city,
        "protocol": (served.settings if served else resolve(home.choices(city))).protocol,
        "checkins": data.get("rows"),
        "users": data.get("users"),
        "release": served and served.number,
        "methods": served.methods if served else [],
        "trial": (trial := releases.trial()) and trial.described(),
        "bytes": pruning.city_size(home, city),
    }


def _release_row(home: Home, city: str, release: Release, served: Release | None) -> dict[str, Any]:
    headline: Any = {}
    try:
        headline = ServedCity(home, city, release).headline() if release.methods else {}
    except PoiError as error:
        warn_once(str(error))
    return {
        "served": release == served,
        "release": release.number,
        "created": datetime.fromtimestamp(int(release.created_at), UTC),
        "by": release.cause,
        "checkins": _checkin_facts(home, release).get("rows"),
        "seed": release.settings.seed,
        "default": headline.get("method"),
        "hr@1": headline.get("value"),
        "methods": release.methods,
        "held": release.held,
        "fingerprints": {key: ref._asdict() for key, ref in (release.artifacts | release.refreshed).items()},
    }


def _checkin_facts(home: Home, release: Release | None) -> dict[str, Any]:
    ref = release and release.newest("checkins")
    if ref and (manifest := home.store.manifest(ref)):
        return manifest.facts
    if ref:
        warn_once(str(DamagedAsset(ref, DamagedFile(home.store.path(ref)))))
    return {}
