"""Texts for the newest check-ins, written with the served models and no retraining."""

from collections.abc import Mapping
from typing import Annotated, Any

from poi_dagster.assets.data import PLACES
from poi_dagster.assets.method import Method
from poi_dagster.assets.sources import SERVED
from poi_dagster.data.present import Present
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.context import Context, View
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Counts, Out, Provided, Resource, each
from poi_dagster.store.releases import Release, ReleaseView
from poi_dagster.store.resuming import share_kept

LEAST_SHARE_KEPT = 0.5
"""Of the served check-ins. A source that has lost or changed more is probably a bad export."""


def present_of(view: View) -> Present:
    """Every check-in that a release serves, on the catalog that its models were trained with."""
    checkins = view.newest("checkins")
    catalog = view.require("poi_catalog").table()
    is_bounded = view.require("trajectories").facts.get("bounds_people", False)
    return Present(
        catalog, checkins.optional_table(PLACES), checkins.table(), view.settings.protocol, is_bounded
    )


def latest_texts_of(methods: Mapping[str, Method]) -> Asset:
    @asset("serving", "pandas", "openai", code_version=2, personal={"*.parquet": "user_id"})
    def latest_texts(
        checkins: Artifact,
        events: Artifact,
        release: Annotated[Release | None, SERVED],
        view: Annotated[View, Provided(lambda context: context.view)],
        services: Annotated[dict[str, Any], each({name: Resource(name) for name in ("llm", "evidence")})],
        counts: Counts,
        out: Out,
    ) -> AssetOutput:
        """The hotspot texts, profiles and patterns that each user's next query lacks, for a refresh to serve."""
        if release is None:
            return AssetOutput()
        _refuse_losses(ReleaseView(view.home, view.city, release).newest("checkins"), checkins)
        refreshed = release.refreshed | {"checkins": checkins.ref, "events": events.ref}
        release, facts = release.model_copy(update={"refreshed": refreshed}), dict[str, Any]()
        served = Context(ReleaseView(view.home, view.city, release), services)
        served.tally = counts
        if writers := [m.refresh for m in methods.values() if m.refresh and m.name in release.methods]:
            present = present_of(served.view)
            queries = [present.for_method(present.query(u, present.visits(u))) for u in present.user_ids]
            for write in writers:
                facts |= served.call(write, queries=queries, folder=out)
        return AssetOutput(facts={f"new_{name}": count for name, count in facts.items()})

    return latest_texts


def _refuse_losses(served: Artifact, checkins: Artifact) -> None:
    if (kept := share_kept(served, checkins, ("user_id", "poi_id", "time"))) < LEAST_SHARE_KEPT:
        city, rows = served.ref.city, served.facts["rows"]
        raise PoiError(
            f"This refresh would take {round(rows * (1 - kept)):,} of its {rows:,} check-ins out of {city}, so "
            f"nothing was changed; fix the source or, if that is meant, train on it with: poi run {city}"
        )
