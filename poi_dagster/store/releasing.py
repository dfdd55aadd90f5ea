"""When a plan's results go into service. Only a user who asks for it takes a method or most of the data out."""

import time

from poi_dagster.checkins.questions import questions_of
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Ref
from poi_dagster.store.home import Home
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import DONOR, Release, Releases

REFRESHED = ("checkins", "events", "latest_texts")
"""What a refresh builds, with what they are made from."""
LEAST_SHARE_OF_ROWS = 0.5


def scored_methods(plan: Plan) -> list[str]:
    keys = (key for key in plan.graph if key.startswith("metrics/") and plan.has(key))
    return [key.removeprefix("metrics/") for key in keys if not plan.stale([key])]


def release_of(plan: Plan, run: str = "", cause: str = "run") -> Release:
    """Pins the plan's current results and all that they were made from. It is not yet in service."""
    results = [f"metrics/{method}" for method in scored_methods(plan)]
    results += [key for key, asset in plan.graph.items() if asset.group == "results" and plan.has(key)]
    keys = plan.needs([*results, "events"])
    artifacts = {key: plan.ref(key) for key in keys if plan.has(key)}
    return Release(
        run=run,
        cause=cause,
        choices=plan.snapshot.choices,
        settings=plan.settings,
        questions=questions_of(plan.settings.protocol),
        artifacts=artifacts | {DONOR + key: ref for key, ref in plan.snapshot.donor.items() if key in keys},
    )


def losses(home: Home, served: Release | None, release: Release) -> list[str]:
    """What the city would no longer serve, in words."""
    if served is None:
        return []
    lost = [method for method in served.methods if method not in release.methods]
    cut = lost_rows(home, served, release.artifacts["checkins"])
    return lost + ([cut] if cut else [])


def lost_rows(home: Home, served: Release, checkins: Ref) -> str | None:
    before, after = (
        home.store.manifest(ref) if ref else None for ref in (served.newest("checkins"), checkins)
    )
    if before and after and after.facts["rows"] < LEAST_SHARE_OF_ROWS * before.facts["rows"]:
        return f"{before.facts['rows'] - after.facts['rows']:,} of its {before.facts['rows']:,} check-ins"
    return None


def offer(plan: Plan, run: str, cause: str, may_lose: bool = False) -> tuple[Release | None, list[str]]:
    """Serves the plan's results unless something would be lost. Returns the new release, if any, and the losses."""
    releases, release = Releases(plan.home, plan.city), release_of(plan, run, cause)
    if not release.methods:
        return None, []
    with releases.lock():
        served = releases.served_or_latest()
        lost = losses(plan.home, served, release)
        if lost and not may_lose:
            return None, lost
        if served and _same_data(served, release):
            release.refreshed = served.refreshed
        return releases.publish(release), lost


def serve_refresh(plan: Plan, run: str) -> list[Release]:
    """Serves the plan's check-ins, events and texts with the served models.

    Returns the releases that this removes: of a row of refreshes, only the last two are kept.
    """
    releases = Releases(plan.home, plan.city)
    with releases.lock():
        if (served := releases.served()) is None:
            return []
        refreshed = {key: plan.ref(key) for key in plan.needs(REFRESHED)}
        if not all(map(plan.has, REFRESHED)):
            raise PoiError(f"{plan.city} got a new release during the refresh; refresh it again.")
        changes = {"run": run, "cause": "refresh", "refreshed": refreshed, "created_at": time.time()}
        if releases.publish(served.model_copy(update=changes)).number == served.number:
            return []
        older = [
            r for r in releases.all() if r.number == served.previous and r.cause == served.cause == "refresh"
        ]
        for release in older:
            releases.remove(release)
    return older


def _same_data(served: Release, release: Release) -> bool:
    """Whether the served release's refresh read the very sources that the new one was trained on."""
    return all(served.refreshed.get(key) == release.artifacts.get(key) for key in ("checkins", "events"))
