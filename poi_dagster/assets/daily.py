"""What is made each day beside the release in service: every active user's list, its accuracy, and its feedback."""

import dagster as dg

from poi_dagster.assets.options import by_city, key_of
from poi_dagster.assets.schemas import ESTIMATE
from poi_dagster.assets.storing import stored_anew
from poi_dagster.data.readers.databases import read_once, shown_name
from poi_dagster.resources import SERVICES
from poi_dagster.resources.asset_graph import STORE
from poi_dagster.serving.lists import active_lists
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.monitoring import monitored
from poi_dagster.serving.release import ServedCity
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.current import Current
from poi_dagster.store.datasets import Monitoring, Recommendations, dataset_for
from poi_dagster.store.recommendations_table import replace_rows
from poi_dagster.store.releases import Releases
from poi_dagster.store.sources import CITY, LIVE_METRICS, RECEIVED_FEEDBACK, RECOMMENDATIONS, RELEASE
from poi_dagster.store.tables import feedback_table, present_checkins, present_events

_LIST = {"city": "text", "user_id": "text", "rank": "integer", "poi_id": "text", "probability": "number"}
_FEEDBACK = {"user_id": "text", "poi_id": "text", "kind": "text", "time": "UTC time", "request_id": "text"}
_RESOURCES = {STORE, *(f"poi_{name}" for name in SERVICES)}


@dg.asset(
    **by_city(RECOMMENDATIONS, columns={**_LIST, "method": "text", "release": "integer", "time": "UTC time"}),
    deps=[CITY, RELEASE],
    required_resource_keys=_RESOURCES,
    group_name="serving",
    kinds={"pandas", "sql"},
    code_version="1",
)
@stored_anew
def recommendations(build: Build) -> AssetOutput:
    """One row per active user and rank: where they will go next. A data set can have it written to a SQL table."""
    dataset = dataset_for(build.settings)
    wanted = (dataset and dataset.recommendations) or Recommendations()
    url = dataset.table if dataset else None
    live = LiveCity(build.home, build.city, build.services, build.services["store"].graph.methods)
    live.city.tally = build.tally
    rows = active_lists(live, wanted.k, wanted.active_days, wanted.method)
    replace_rows(build.home, build.city, url, rows)
    facts = {"users": int((rows["rank"] == 1).sum()), "release": live.city.release.number}
    return AssetOutput(rows, facts | ({"written_to": shown_name(url)} if url else {}))


@dg.asset(
    **by_city(
        LIVE_METRICS,
        columns={"day": "wall clock", "release": "integer", "method": "text", "metric": "text", **ESTIMATE},
        checks=["accuracy_holds", "source_is_growing", "release_is_recent"],
    ),
    deps=[
        CITY,
        RELEASE,
        *(key_of(f"sources/{n}") for n in ("checkins", "events", "received", "corrections")),
    ],
    required_resource_keys=_RESOURCES,
    group_name="serving",
    kinds={"pandas"},
    code_version="1",
)
@stored_anew
def live_metrics(build: Build) -> AssetOutput:
    """One row per day, method and metric: how the release in service does on the check-ins that came after it."""
    home, name, dataset = build.home, build.city, dataset_for(build.settings)
    methods, earlier = build.services["store"].graph.methods, build.earlier(LIVE_METRICS)
    city = ServedCity(home, name, Releases(home, name).require(), build.services, methods)
    city.as_scored.tally = build.tally
    with read_once():
        checkins = present_checkins(now := Current.of(home, name))
        events = present_events(now, checkins)
    limits = (dataset and dataset.monitoring) or Monitoring()
    return monitored(city, checkins, events, limits, earlier.table() if earlier else None)


@dg.asset(
    **by_city(RECEIVED_FEEDBACK, columns={**_FEEDBACK, "release": "optional", "method": "text"}),
    deps=[key_of("sources/feedback"), key_of("sources/corrections")],
    group_name="serving",
    kinds={"sqlite", "parquet"},
    code_version="1",
)
@stored_anew
def received_feedback(build: Build) -> AssetOutput:
    """One row per report of what was shown, clicked, saved, dismissed or cleared, in order of arrival."""
    table = feedback_table(build.home, build.city)
    return AssetOutput(table, {str(kind): int(count) for kind, count in table["kind"].value_counts().items()})


ASSETS = [recommendations, live_metrics, received_feedback]
