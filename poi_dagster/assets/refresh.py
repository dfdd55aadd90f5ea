"""Texts for the newest check-ins, written with the served models and no retraining."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from poi_dagster.assets.data import PLACES
from poi_dagster.assets.method import Method
from poi_dagster.checkins.present import Present
from poi_dagster.errors import PoiError
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.context import Context, View
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Need, Out, Resource
from poi_dagster.store.plan import ServedRelease
from poi_dagster.store.releases import ReleaseView
from poi_dagster.store.releasing import lost_rows


class ServedWith(Need):
    """A function that gives a context for the release in service, as if it had these newer artifacts; or None."""

    def value(self, context: Context) -> Callable[..., Context] | None:
        home, city, release = context.view.home, context.view.city, ServedRelease().value(context)

        def served_with(*newer: Artifact) -> Context:
            assert release
            refreshed = release.refreshed | {artifact.ref.key: artifact.ref for artifact in newer}
            if lost := lost_rows(home, release, refreshed["checkins"]):
                raise PoiError(
                    f"This refresh would take {lost} out of {city}, so nothing was changed; mend the source or, "
                    f"if that is meant, train on it with: poi run {city}"
                )
            served = Context(
                ReleaseView(home, city, release.model_copy(update={"refreshed": refreshed})), context.services
            )
            served.tally = context.tally
            return served

        return served_with if release else None

    def parts(self, view: View | None) -> Iterator[Need]:
        yield from (ServedRelease(), Resource("llm"), Resource("evidence"))


def present_of(view: View) -> Present:
    """Every check-in that a release serves, on the catalog that its models were trained with."""
    checkins = view.newest("checkins")
    catalog = view.require("poi_catalog").table()
    return Present(catalog, checkins.optional_table(PLACES), checkins.table(), view.settings.protocol)


def latest_texts_of(methods: Mapping[str, Method]) -> Asset:
    @asset("serving", "pandas", "openai", code_version=2, served_as="refresh")
    def latest_texts(
        checkins: Artifact,
        events: Artifact,
        served_with: Annotated[Callable[..., Context] | None, ServedWith()],
        out: Out,
    ) -> AssetOutput:
        """The hotspot texts, profiles and patterns that each user's next query lacks. It ends a refresh."""
        if served_with is None:
            return AssetOutput()
        served, facts = served_with(checkins, events), dict[str, Any]()
        writers = [m.refresh for m in methods.values() if m.refresh and served.view.has(f"metrics/{m.name}")]
        if writers:
            present = present_of(served.view)
            queries = [present.for_method(present.query(u, present.visits(u))) for u in present.user_ids]
            for write in writers:
                facts |= served.call(write, queries=queries, folder=out)
        return AssetOutput(facts={f"new_{name}": count for name, count in facts.items()})

    return latest_texts
