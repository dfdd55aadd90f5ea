"""Frees disk space. This is the only code that removes trained work."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from poi_dagster.common.progress import log, size_text
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Ref, folder_size
from poi_dagster.store.current import Current
from poi_dagster.store.home import Home
from poi_dagster.store.releases import Release, Releases
from poi_dagster.store.resuming import unfinished
from poi_dagster.store.sources import LIVE_METRICS, RECOMMENDATIONS

BUDGET_VARIABLE, KEPT_RELEASES = "POI_DISK_BUDGET_GB", 2


class Removable(NamedTuple):
    """What one city can do without."""

    releases: list[Release]
    artifacts: set[Ref]
    folders: list[Path]
    """Checkpoints of trainings under other settings, and drafts that killed runs left."""
    size: int


def city_size(home: Home, city: str) -> int:
    return sum(home.store.sizes(city).values()) + folder_size(home.folder(city))


def prune(home: Home, city: str, keep: int = KEPT_RELEASES, dry_run: bool = False) -> Removable:
    """Call it holding all of the city's locks."""
    releases = Releases(home, city)
    with releases.lock():
        found = _removable(home, city, keep)
        if not dry_run:
            for release in found.releases:
                releases.remove(release)
            for ref in found.artifacts:
                home.store.remove(ref)
            for folder in found.folders:
                shutil.rmtree(folder, ignore_errors=True)
                folder.with_suffix(".json").unlink(missing_ok=True)
    return found


def _removable(home: Home, city: str, keep: int) -> Removable:
    """All but the releases that are kept, what any city's releases pin, and what the next run needs.

    It keeps the last `keep` releases in service, those that a rollback left, the last `keep` that are held, and those
    of a trial.
    """
    releases = Releases(home, city)
    by_number, kept = {release.number: release for release in releases.all()}, set[int]()
    release, newer = releases.served(), releases.newer()
    while release and len(kept) < keep:
        kept.add(release.number)
        release = by_number.get(release.previous or 0)
    kept |= {r.number for r in newer if not r.held} | set([r.number for r in newer if r.held][-keep:])
    kept |= releases.in_trial()
    old = [release for number, release in by_number.items() if number not in kept]
    used, sizes = _pinned(home, city, old), home.store.sizes(city)
    try:
        used |= _next_run_uses(Current.of(home, city))
    except PoiError:
        log.warning(
            "%s keeps its unreleased work, since a source cannot be read to tell what is current.", city
        )
        unused = {ref for release in old for ref in release.refs if ref.fingerprint not in used} & set(sizes)
        return Removable(old, unused, [], sum(sizes[ref] for ref in unused))
    work, unused = home.folder(city) / "work", {ref for ref in sizes if ref.fingerprint not in used}
    folders = [path for path in work.glob("*/*/") if path.name not in used]
    folders += home.store.abandoned_drafts(city)
    size = sum(sizes[ref] for ref in unused) + sum(map(folder_size, folders))
    return Removable(old, unused, folders, size)


def remove_refresh(current: Current, release: Release) -> None:
    """Removes the release, and the check-ins and texts that only it held. None of that is trained work."""
    Releases(current.home, current.city).remove(release)
    used = _pinned(current.home, current.city, []) | _next_run_uses(current)
    for ref in release.refreshed.values():
        if ref.fingerprint not in used:
            current.home.store.remove(ref)


def remove_older_versions(home: Home, city: str, key: str) -> None:
    """Of an asset that no release pins. The one before the latest stays, since another run may be reading it."""
    built = {
        ref: found.built_at for ref in home.store.versions(city, key) if (found := home.store.manifest(ref))
    }
    with Releases(home, city).lock():  # A backup holds it.
        for ref in sorted(built, key=built.__getitem__)[:-2]:
            home.store.remove(ref)


def keep_within_budget(home: Home, city: str, own_locks: Collection[str]) -> None:
    """Prunes the city if the user has stated a disk budget and the home is over it. A run calls it as it ends."""
    budget = disk_budget()
    if budget is None or (size := sum(city_size(home, name) for name in home.registered())) <= budget:
        return
    if any(lives and holder not in own_locks for holder, lives in home.holders(city).values()):
        log.warning("Over %s, but another run of %s may need its older work.", BUDGET_VARIABLE, city)
        return
    with home.lock(city, "build"):
        found = prune(home, city)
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
        releases = Releases(home, other)
        served = filter(None, [releases.served_or_latest(), *map(releases.require, releases.in_trial())])
        pinned = any(ref.city == city for release in served for ref in release.refs)
        reads_its_files = any(path.is_relative_to(home.folder(city)) for path in home.source_files(other))
        return pinned or reads_its_files or city in str(home.choices(other).get("trained_on")).split(",")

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


def _next_run_uses(now: Current) -> set[str]:
    """The fingerprints of what is current, and of the trainings that would be resumed with all that they read."""
    trainings, keys = list(unfinished(now)), {ref.key for ref in now.home.store.sizes(now.city)}
    views = [now, *(earlier for _, _, earlier in trainings)]
    current = (artifact for view in views for artifact in view.with_inputs(keys).values())
    # The latest `live_metrics` has the figures of earlier releases, which cannot be worked out again.
    latest = filter(None, (now.home.store.newest(now.city, key) for key in (RECOMMENDATIONS, LIVE_METRICS)))
    used = {artifact.ref.fingerprint for artifact in (*current, *latest)}
    return used | {folder.name for folder, _, _ in trainings}
