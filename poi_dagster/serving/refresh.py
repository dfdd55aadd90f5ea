"""Texts for the newest check-ins, written with the served models and no retraining."""

from typing import Any

from poi_dagster.errors import PoiError
from poi_dagster.methods.registry import Methods
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.releases import Releases
from poi_dagster.store.resuming import share_kept

LEAST_SHARE_KEPT = 0.5
"""Of the served check-ins. A source that has lost or changed more is probably a bad export."""


def write_latest_texts(build: Build, checkins: Artifact, events: Artifact, methods: Methods) -> AssetOutput:
    if (release := Releases(build.home, build.city).served()) is None:
        return AssetOutput()
    _refuse_losses(ServedCity(build.home, build.city, release).newest("checkins"), checkins)
    refreshed = release.refreshed | {"checkins": checkins.ref, "events": events.ref}
    served = ServedCity(
        build.home, build.city, release.model_copy(update={"refreshed": refreshed}), build.services
    )
    served.tally, facts = build.tally, dict[str, Any]()
    if writers := [m.refresh for m in methods.values() if m.refresh and m.name in release.methods]:
        present = served.present()
        queries = [present.for_method(present.query(u, present.visits(u))) for u in present.user_ids]
        for write in writers:
            facts |= write(served, queries, build.out)
    return AssetOutput(facts={f"new_{name}": count for name, count in facts.items()})


def _refuse_losses(served: Artifact, checkins: Artifact) -> None:
    if (kept := share_kept(served.table(), checkins.table())) < LEAST_SHARE_KEPT:
        city, rows = served.ref.city, served.facts["rows"]
        raise PoiError(
            f"This refresh would take {round(rows * (1 - kept)):,} of its {rows:,} check-ins out of {city}, so "
            f"nothing was changed; fix the source or, if that is meant, train on it with: poi run {city}"
        )
