"""What the UI shows of an asset. Dagster keeps all of it for good, so none of it names a user."""

from typing import Any, NamedTuple

import dagster as dg
import pandas as pd
import yaml

from poi_dagster.assets.results import results_of
from poi_dagster.common.files import digest
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import fenced, markdown, questions_table
from poi_dagster.project import current_project
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.artifacts import Manifest, Ref
from poi_dagster.store.home import Home
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Release, Releases

Faults = dict[str, list[str]]
"""What each check found at fault."""


class Shown(NamedTuple):
    """One materialization."""

    version: str
    metadata: dict[str, Any]
    checks: Faults = {}


def artifact_shown(ref: Ref, manifest: Manifest, city: str) -> Shown:
    facts = manifest.facts | ({"notes": manifest.notes} if manifest.notes else {})
    facts = {name: dg.MetadataValue.json(v) if isinstance(v, dict | list) else v for name, v in facts.items()}
    if "rows" in facts:
        facts["dagster/partition_row_count"] = facts.pop("rows")
    shown: dict[str, Any] = {"fingerprint": ref.fingerprint, "seconds": round(manifest.seconds, 2)}
    shown |= {} if ref.city == city else {"status": f"taken from {ref.city}"}
    shown |= facts | {name: dg.MetadataValue.md(text) for name, text in manifest.previews.items()}
    return Shown(manifest.content or ref.fingerprint, shown, manifest.checks)


def release_shown(home: Home, city: str) -> Shown:
    releases, shown, faults = Releases(home, city), dict[str, Any](status="nothing is served"), []
    served, held = releases.served_or_latest(), [r for r in releases.newer() if r.held][-1:]
    if served:
        pinned = pd.DataFrame(sorted(served.refs), columns=["city", "asset", "fingerprint"])
        shown = {
            "status": f"release {served.number} is served",
            "release": served.number,
            "methods": ", ".join(served.methods),
            "served_scores": _scores(home, city, served),
            "report": dg.MetadataValue.url(f"/reports/{city}"),
            "pinned": dg.MetadataValue.md(markdown(pinned)),
        }
    for release in held:
        faults = [f"These results {reason}." for reason in release.held]
        shown["status"] += f"; release {release.number} is held back"
        shown["held_back"] = f"{' '.join(faults)} The job `promote` serves them all the same."
        shown["held_scores"] = _scores(home, city, release)
    return Shown(
        digest([shown["status"], faults, served and served.created_at]), shown, {"nothing_held": faults}
    )


def city_shown(plan: Plan) -> Shown:
    """Of the methods that the city has: one that was never asked for is not stale."""
    targets = results_of(current_project().usual_methods(plan))
    to_build, store = plan.stale(targets), plan.home.store
    states = {
        key: "current" if key not in to_build else "stale" if store.versions(plan.city, key) else "not built"
        for key in plan.needs(targets)
    }
    settings = yaml.safe_dump(plan.settings.model_dump(mode="json"), sort_keys=False)
    metadata = {
        "stale": ", ".join(key for key, state in states.items() if state == "stale") or "nothing",
        "assets": dg.MetadataValue.md(markdown(pd.DataFrame(states.items(), columns=["asset", "state"]))),
        "settings": dg.MetadataValue.md(fenced(settings)),
    }
    return Shown(digest([states, settings]), metadata)


def _scores(home: Home, city: str, release: Release) -> dg.MetadataValue:
    try:
        table = questions_table(ServedCity(home, city, release).metrics, release.questions)
    except PoiError as error:
        return dg.MetadataValue.text(str(error))
    return dg.MetadataValue.md(f"On the test split, the default method first\n\n{markdown(table)}")
