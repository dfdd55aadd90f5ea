"""From a city's sources to its queries and its catalog."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
import pandas as pd

from poi_dagster.assets.options import by_city, key_of
from poi_dagster.assets.schemas import CHECKIN, PLACE, TARGET
from poi_dagster.assets.storing import stored
from poi_dagster.common.files import digest
from poi_dagster.data.readers.databases import read_once
from poi_dagster.settings.schema import Settings
from poi_dagster.settings.source import Source
from poi_dagster.store import tables
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.sources import City, source_snapshot

_CORRECTIONS = key_of("sources/corrections")
_EVENT = {
    "title": "text",
    "venue": "text",
    "start": "wall clock",
    "end": "wall clock",
    "published": "optional",
}
_TRAJECTORY = {
    **CHECKIN,
    "trajectory_id": "text",
    "split": "split",
    "is_target": "flag",
    "query_id": "integer",
}
_CATALOG = {"poi_id": "unique text", **PLACE, "area": "text", "country": "text", "fitted": "flag"}


@dg.asset(
    **by_city("received_checkins", columns=CHECKIN),
    deps=[key_of("sources/received"), _CORRECTIONS],
    group_name="data",
    kinds={"sqlite", "parquet"},
    code_version="2",
)
@stored
def received_checkins(build: Build) -> AssetOutput:
    """One row per check-in that came through `poi serve` or `NextPlaces`, in order of arrival."""
    with _reading_sources(build, Source()):
        return AssetOutput(tables.received_table(build.home, build.city))


@dg.asset(
    **by_city("checkins", ins={"source": "sources/checkins"}, columns=CHECKIN),
    deps=[_CORRECTIONS],
    group_name="data",
    kinds={"pandas", "parquet"},
    code_version="6",
)
@stored
def checkins(build: Build, source: Source, received_checkins: pd.DataFrame) -> AssetOutput:
    """One row per check-in, oldest first, in the user's own ids, with UTC and local time."""
    with _reading_sources(build, source):
        return tables.read_checkins(build.home, build.city, source, received_checkins)


@dg.asset(
    **by_city("events", ins={"source": "sources/events"}, columns=_EVENT),
    group_name="data",
    kinds={"pandas", "parquet"},
    code_version="4",
)
@stored
def events(build: Build, source: Source, checkins: pd.DataFrame) -> AssetOutput:
    """One row per dated event, on the city's wall clock. They come from its events file, or were sent to it."""
    with _reading_sources(build, source):
        return tables.read_events(build.home, build.city, source, checkins)


@dg.asset(
    **by_city("trajectories", settings="protocol", columns=_TRAJECTORY, checks=["published_counts"]),
    group_name="data",
    kinds={"pandas", "parquet"},
    code_version="4",
)
@stored
def trajectories(build: Build, checkins: pd.DataFrame, settings: Settings) -> AssetOutput:
    """One row per check-in that the protocol keeps, with its trajectory and split."""
    return tables.split_checkins(checkins, settings)


@dg.asset(
    **by_city("queries", settings="queries", columns={**TARGET, "seen_until": "integer"}),
    group_name="data",
    kinds={"pandas", "parquet"},
    code_version="3",
)
@stored
def queries(build: Build, trajectories: pd.DataFrame, settings: Settings) -> AssetOutput:
    """One row per query, with its answer. Methods never read this table; they are handed a Query."""
    return tables.list_queries(trajectories, settings)


@dg.asset(
    **by_city("poi_catalog", settings="catalog", columns=_CATALOG),
    group_name="data",
    kinds={"pandas", "parquet"},
    code_version="3",
)
@stored
def poi_catalog(
    build: Build, trajectories: pd.DataFrame, checkins: Artifact, settings: Settings
) -> AssetOutput:
    """One row per place that a method may name, with its category, position, and address or area."""
    return tables.list_places(
        trajectories, checkins.optional_table(tables.PLACES), settings, build.cache("addresses")
    )


@dg.asset(**by_city("splits", settings="splits"), group_name="data", code_version="1")
@stored
def splits(
    build: Build, trajectories: Artifact, queries: Artifact, poi_catalog: Artifact, settings: Settings
) -> AssetOutput:
    """The train, validation and test queries, as methods are handed them. It joins three tables, and stores none."""
    facts = {
        **{split: queries.facts[split] for split in ("train", "validation", "test")},
        "checkins": trajectories.facts["rows"],
        "settings": settings.model_dump(include={"protocol", "history", "seed"}),
        "tables": digest([table.version for table in (trajectories, queries, poi_catalog)]),
    }
    return AssetOutput(facts=facts)


@contextmanager
def _reading_sources(build: Build, source: Source) -> Iterator[None]:
    """A source may change after its version was taken. What was then read must not pass for that version."""
    city, versions = (
        City(name=build.city, choices={}, settings=Settings(source=source)),
        build.recipe.input_versions,
    )
    with read_once():
        yield
        for key in [key for key in versions if key.startswith("sources/")]:
            if not (now := source_snapshot(key, build.home, city)) or now.version != versions[key]:
                versions[key] = uuid.uuid4().hex


ASSETS = [received_checkins, checkins, events, trajectories, queries, poi_catalog, splits]
