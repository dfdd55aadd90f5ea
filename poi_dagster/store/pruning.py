"""Frees disk space. This is the only code that removes trained work."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from poi_dagster.common.progress import log, size_text
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Ref, abandoned_drafts, folder_size
from poi_dagster.store.declarations import Asset
from poi_dagster.store.home import Home
from poi_dagster.store.plan import Plan
from poi_dagster.store.registration import FILES
from poi_dagster.store.releases import Release, Releases
from poi_dagster.store.resuming import earlier_plans

BUDGET_VARIABLE, KEPT_RELEASES = "POI_DISK_BUDGET_GB", 2
Graph = Mapping[str, Asset]


@dataclass
class Removable:
    """What one city can do without."""

    releases: list[Release] = field(default_factory=list)
    artifacts: dict[Ref, int] = field(default_factory=dict)
    folders: dict[Path, int] = field(default_factory=dict)
    """Checkpoints of trainings under other settings, and drafts that killed runs left."""

    @property
    def size(self) -> int:
        return sum(self.artifacts.values()) + sum(self.folders.values())


def city_size(home: Home, city: str) -> int:
    return sum(home.store.sizes(city).values()) + folder_size(home.folder(city))


def removable(graph: Graph, home: Home, city: str, keep: int = KEPT_RELEASES) -> Removable:
    """All but the releases that are kept, what any city's releases pin, and what the next run needs.

    It keeps the last `keep` releases in service, those that a rollback left, and the last `keep` that are held.
    """
    releases = Releases(home, city)
    by_number, kept = {release.number: release for release in releases.all()}, set[int]()
    release, newer = releases.served(), releases.newer()
    while release and len(kept) < keep:
        kept.add(release.number)
        release = by_number.get(release.previous or 0)
    kept |= {r.number for r in newer if not r.held} | set([r.number for r in newer if r.held][-keep:])
    old = [release for number, release in by_number.items() if number not in kept]
    used, sizes = _pinned(home, city, old), home.store.sizes(city)
    try:
        used |= _planned(Plan(graph, home, city, home.choices(city)))
    except PoiError:
        log.warning(
            "%s keeps its unreleased work, since a source cannot be read to tell what is current.", city
        )
        unpinned = {ref for release in old for ref in release.refs if ref.fingerprint not in used}
        return Removable(old, {ref: size for ref, size in sizes.items() if ref in unpinned})
    work = home.folder(city) / "work"
    folders = [path for key in graph for path in (work / key).glob("*") if path.name not in used]
    folders += abandoned_drafts((home.store.root / city).rglob(".draft-*"))
    return Removable(
        old,
        {ref: size for ref, size in sizes.items() if ref.fingerprint not in used},
        {path: folder_size(path) for path in folders},
    )


def remove(home: Home, city: str, found: Removable) -> None:
    releases = Releases(home, city)
    for release in found.releases:
        releases.remove(release)
    for ref in found.artifacts:
        home.store.remove(ref)
    for folder in found.folders:
        shutil.rmtree(folder, ignore_errors=True)


def remove_refresh(plan: Plan, release: Release) -> None:
    """Removes the release, and the check-ins and texts that only it held. None of that is trained work."""
    Releases(plan.home, plan.city).remove(release)
    used = _pinned(plan.home, plan.city, []) | _planned(plan)
    for ref in release.refreshed.values():
        if ref.fingerprint not in used:
            plan.home.store.remove(ref)


def keep_within_budget(graph: Graph, home: Home, city: str) -> None:
    """Prunes the city if the user has stated a disk budget and the home is over it. Call it holding the build lock."""
    if (budget := disk_budget()) is None or (size := _home_size(home)) <= budget:
        return
    with home.lock(city, "refresh"), Releases(home, city).lock():
        found = removable(graph, home, city)
        remove(home, city, found)
    log.info("Over %s: pruned %s of %s's older work.", BUDGET_VARIABLE, size_text(found.size), city)
    if size - found.size > budget:
        log.warning("%s is still in use; `poi cities` shows where.", size_text(size - found.size))


def disk_budget() -> float | None:
    if not (text := os.environ.get(BUDGET_VARIABLE)):
        return None
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 10**9
    raise PoiError(f"{BUDGET_VARIABLE} is '{text}'; set it to a number of gigabytes, such as 50.")


def dependents(home: Home, city: str) -> list[str]:
    """The other cities that serve, or are set to use, this one's models or the files in its folder."""

    def depends(other: str) -> bool:
        served = Releases(home, other).served_or_latest()
        pinned = served and any(ref.city == city for ref in served.refs)
        choices = home.choices(other)
        sources = [home.path / str(choices.get("source", {}).get(name)) for name in FILES]
        reads_its_files = any(path.is_relative_to(home.folder(city)) for path in sources)
        return bool(pinned) or reads_its_files or city in str(choices.get("trained_on")).split(",")

    return [other for other in home.registered() if other != city and depends(other)]


def _pinned(home: Home, city: str, without: list[Release]) -> set[str]:
    return {
        ref.fingerprint
        for other in home.registered()
        for release in Releases(home, other).all()
        if other != city or release not in without
        for ref in release.refs
        if ref.city == city
    }


def _planned(plan: Plan) -> set[str]:
    plans = [plan, *earlier_plans(plan)]
    return {ref.fingerprint for one in plans for key in plan.graph for ref in one.attempts(key)}


def _home_size(home: Home) -> int:
    return sum(city_size(home, city) for city in home.registered())
