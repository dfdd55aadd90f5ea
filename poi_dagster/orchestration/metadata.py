"""What the UI shows of an asset. Dagster keeps all of it for good, so none of it names a user."""

from typing import Any

import dagster as dg
import pandas as pd
import yaml

from poi_dagster.assets.results import results_of
from poi_dagster.common.files import digest
from poi_dagster.evaluation.tables import fenced, markdown
from poi_dagster.project import Project
from poi_dagster.store.artifacts import Manifest, Ref
from poi_dagster.store.plan import Plan
from poi_dagster.store.releases import Release


def artifact_metadata(ref: Ref, manifest: Manifest, city: str, status: str) -> dict[str, Any]:
    facts = {
        name: dg.MetadataValue.json(v) if isinstance(v, dict | list) else v
        for name, v in manifest.facts.items()
    }
    if "rows" in facts:
        facts["dagster/partition_row_count"] = facts.pop("rows")
    shown = {
        "status": status if ref.city == city else f"taken from {ref.city}",
        "seconds": round(manifest.seconds, 2),
    }
    shown |= {"open": _report_link(city)} if ref.key == "report" else {}
    previews = {name: dg.MetadataValue.md(text) for name, text in manifest.previews.items()}
    return (
        shown
        | facts
        | previews
        | ({"notes": dg.MetadataValue.json(manifest.notes)} if manifest.notes else {})
    )


def release_metadata(city: str, release: Release) -> dict[str, Any]:
    pinned = pd.DataFrame(sorted(release.refs), columns=["city", "asset", "fingerprint"])
    return {
        "release": release.number,
        "methods": ", ".join(release.methods),
        "report": _report_link(city),
        "pinned": dg.MetadataValue.md(markdown(pinned)),
    }


def city_metadata(project: Project, plan: Plan) -> dict[str, Any]:
    """Of the methods that the city has: one that was never asked for is not stale."""
    targets = results_of(project.usual_methods(plan))
    to_build, store = plan.stale(targets), plan.home.store
    states = {
        key: "current" if key not in to_build else "stale" if store.versions(plan.city, key) else "not built"
        for key in plan.needs(targets)
    }
    settings = yaml.safe_dump(plan.settings.model_dump(mode="json"), sort_keys=False)
    return {
        "stale": ", ".join(key for key, state in states.items() if state == "stale") or "nothing",
        "assets": dg.MetadataValue.md(
            markdown(pd.DataFrame({"asset": states.keys(), "state": states.values()}))
        ),
        "settings": dg.MetadataValue.md(fenced(settings)),
    }


def city_version(plan: Plan) -> str:
    return digest([plan.ref("checkins").fingerprint, plan.ref("events").fingerprint])


def _report_link(city: str) -> dg.MetadataValue:
    return dg.MetadataValue.url(f"/reports/{city}")
