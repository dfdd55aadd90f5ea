"""From a source to queries and a catalog. Slow libraries are imported inside, so that definitions load fast."""

from pathlib import Path
from typing import Annotated

import pandas as pd

from poi_dagster.assets.columns import CHECKIN, PLACE, TARGET
from poi_dagster.assets.inputs import CityProtocol
from poi_dagster.assets.sources import (
    CHECKINS_FILE,
    CORRECTIONS,
    EVENTS_FILE,
    FORGOTTEN,
    PLACES_FILE,
    RECEIVED,
)
from poi_dagster.common.cache import DiskCache
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.checkin import Checkin, checkin_table, with_received
from poi_dagster.data.crowd import Crowd
from poi_dagster.data.privacy import MIN_PEOPLE
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.stays import as_stays
from poi_dagster.data.timeline import History, query_table
from poi_dagster.data.words import counted
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.published import published_counts
from poi_dagster.evaluation.tables import markdown
from poi_dagster.settings.schema import Scoring, Settings
from poi_dagster.settings.services import Geocoding
from poi_dagster.settings.source import Source
from poi_dagster.store.artifacts import Artifact
from poi_dagster.store.declarations import AssetOutput, asset
from poi_dagster.store.needs import Cache, Input, Out, Seed, Setting
from poi_dagster.store.received.corrections import Corrections
from poi_dagster.store.received.forgotten import Forgotten

PUBLISHED_TOLERANCE = 0.05
FEWEST_TO_TRAIN = 100
PLACES = "places.parquet"
DATA = ("trajectories", "queries", "poi_catalog", "events")
"""Once these are built, a city's sources are known to be readable."""


def _without_events(settings: Settings) -> Source:
    return settings.source.model_copy(update={"events_columns": {}, "events_time_format": None})


@asset("data", "sqlite", "parquet", code_version=1, columns=CHECKIN)
def received_checkins(
    received: Annotated[list[Checkin], RECEIVED], forgotten: Annotated[Forgotten, FORGOTTEN]
) -> AssetOutput:
    """One row per check-in that came through `poi serve` or `NextPlaces`, in order of arrival."""
    return AssetOutput(forgotten.left_out_of(checkin_table(received)))


@asset("data", "pandas", "parquet", code_version=4, columns=CHECKIN)
def checkins(
    received: Annotated[pd.DataFrame, Input("received_checkins", as_table=True)],
    forgotten: Annotated[Forgotten, FORGOTTEN],
    source: Annotated[Source, Setting(_without_events)],
    home: Annotated[Path, CHECKINS_FILE],
    _places: Annotated[Path, PLACES_FILE],
    out: Out,
    corrections: Annotated[Corrections, CORRECTIONS],
) -> AssetOutput:
    """One row per check-in, oldest first, in the user's own ids, with UTC and local time."""
    from poi_dagster.data.readers.city_sources import read_city
    from poi_dagster.data.readers.demo import simulate

    if source.synthetic:
        table, listed = simulate().checkins, None
        notes = ["The demo city is synthetic: its places, people and events are simulated."]
    else:
        read = read_city(source, home)
        table, listed, notes = read.checkins, read.places, list(read.notes)
    is_from_places = table.empty
    table, listed = corrections.applied(table, listed)
    if corrections.made:
        notes.append(f"{counted(len(corrections.made), 'correction')} applied")
    if listed is not None:
        listed.to_parquet(out / PLACES)
    if len(received):
        in_source, table = len(table), with_received(table, received, listed)
        use = "; the split is ready-made, so they are served and not trained on" * ("split" in table)
        notes.append(f"{len(table) - in_source:,} received check-ins were added{use}")
    if forgotten.hashes:
        with_them, table = len(table), forgotten.left_out_of(table)
        notes.append(f"{with_them - len(table):,} check-ins of forgotten users were skipped")
    if table.empty and not is_from_places:
        raise PoiError("Every check-in is deleted, or a forgotten user's; add others, or delete the city.")
    if is_from_places and (listed is None or listed["latitude"].isna().all()):
        raise PoiError("There is no check-in yet, and no place has a position; give --places with positions.")
    lacking = FEWEST_TO_TRAIN - as_stays(table).duplicated("user_id").sum() if is_from_places else 0
    if lacking > 0:
        notes.append(
            f"It answers from its places, and can train after {lacking} more check-ins by returning users"
        )
    facts = {
        "users": table["user_id"].nunique(),
        "places": table["poi_id"].nunique(),
        "first_day": str(table["local_time"].min())[:10] if len(table) else "",
        "last_day": str(table["local_time"].max())[:10] if len(table) else "",
        "can_train": bool(lacking <= 0),
        "synthetic": source.synthetic,
    }
    is_common = table.groupby("category")["user_id"].transform("nunique") >= MIN_PEOPLE
    categories = table.loc[is_common, "category"].value_counts().head(8).rename("check-ins").reset_index()
    return AssetOutput(table, facts, {"commonest_categories": markdown(categories)}, notes)


@asset(
    "data",
    "pandas",
    "parquet",
    code_version=3,
    columns={
        "title": "text",
        "venue": "text",
        "start": "wall clock",
        "end": "wall clock",
        "published": "optional",
    },
)
def events(
    checkins: Artifact,
    source: Annotated[Source, Setting("source")],
    home: Annotated[Path, EVENTS_FILE],
) -> AssetOutput:
    """One row per dated event, on the city's wall clock. Empty unless the city has an events file."""
    from poi_dagster.data.readers.city_sources import read_city_events
    from poi_dagster.data.readers.demo import simulate
    from poi_dagster.data.readers.events import events_table

    if not source.events:
        unused = "--events-column and --events-time-format have no effect, since there is no --events"
        notes = [unused] if source.events_columns or source.events_time_format else []
        return AssetOutput(simulate().events if source.synthetic else events_table([]), notes=notes)
    table, notes = read_city_events(source, home, checkins.table())
    return AssetOutput(table, previews={"preview": markdown(table.head(8))}, notes=notes)


@asset(
    "data",
    "pandas",
    "parquet",
    code_version=3,
    columns={
        **CHECKIN,
        "trajectory_id": "text",
        "split": "split",
        "is_target": "flag",
        "query_id": "integer",
    },
    warnings=("published_counts",),
)
def trajectories(
    checkins: pd.DataFrame,
    protocol: CityProtocol,
    data_set: Annotated[str | None, Setting("source.built_in")],
) -> AssetOutput:
    """One row per check-in that the protocol keeps, with its trajectory and split."""
    rows, funnel = apply_protocol(checkins, protocol, data_set)
    ours = {name: int(funnel.steps[-1][name]) for name in ("checkins", "users", "places")}
    ours["test_queries"] = int((rows.loc[rows["is_target"], "split"] == "test").sum())
    published, beside, far_off = published_counts(data_set, protocol), [], []
    for name, count in published.items():
        beside.append(f"{name.replace('_', ' ')} {ours[name]:,} (published {count:,})")
        far_off += beside[-1:] if abs(ours[name] / count - 1) > PUBLISHED_TOLERANCE else []
    left = "{step}: {checkins:,} check-ins, {users:,} users, {places:,} places"
    dropped = " (dropped {checkins_dropped:,}, {users_dropped:,}, {places_dropped:,})"
    notes = [(left + dropped if number else left).format(**step) for number, step in enumerate(funnel.steps)]
    notes += [", ".join(beside)] if beside else []
    facts = {
        **ours,
        "trajectories": rows["trajectory_id"].nunique(),
        "funnel": funnel.steps,
        "bounds_people": protocol == "temporal",
        "published": published,
    }
    previews = {"steps": markdown(pd.DataFrame(funnel.steps))}
    return AssetOutput(rows, facts, previews, notes, {"published_counts": far_off})


@asset("data", "pandas", "parquet", code_version=3, columns={**TARGET, "seen_until": "integer"})
def queries(
    trajectories: pd.DataFrame,
    protocol: CityProtocol,
    history: Annotated[History, Setting("history")],
    scoring: Annotated[Scoring, Setting("scoring")],
    seed: Seed,
) -> AssetOutput:
    """One row per query, with its answer. Methods never read this table; they are handed a Query."""
    most = {"validation": scoring.validation_queries, "test": scoring.test_queries}
    table = query_table(trajectories, protocol, history, seed, most)
    counts = {split: int((table["split"] == split).sum()) for split in ("train", "validation", "test")}
    note = "queries: " + ", ".join(f"{count:,} {split}" for split, count in counts.items())
    if (unscored := trajectories["is_target"].sum() - counts["validation"] - counts["test"]) > 0:
        note += f"; {unscored:,} more targets are not scored, to bound a split's size or one user's share"
    return AssetOutput(table, counts, notes=[note])


@asset(
    "data",
    "pandas",
    "parquet",
    code_version=3,
    columns={"poi_id": "unique text", **PLACE, "area": "text", "country": "text", "fitted": "flag"},
)
def poi_catalog(
    trajectories: pd.DataFrame,
    checkins: Artifact,
    protocol: CityProtocol,
    geocoding: Annotated[Geocoding, Setting("geocoding")],
    addresses: Annotated[DiskCache, Cache("addresses")],
) -> AssetOutput:
    """One row per place that a method may name, with its category, position, and address or area."""
    from poi_dagster.data.catalog_table import catalog_table
    from poi_dagster.data.readers.addresses import with_street_addresses

    table = catalog_table(trajectories, protocol, checkins.optional_table(PLACES))
    if geocoding.nominatim_url:
        table = with_street_addresses(table, geocoding, addresses)
    facts = {"fitted": int(table["fitted"].sum()), "categories": table["category"].nunique()}
    catalog, known = Catalog(table), trajectories[trajectories["poi_id"].isin(table["poi_id"])]
    is_public = (crowd := Crowd(known, catalog)).is_public(catalog.places, crowd.end)
    areas = table.loc[is_public, "area"].value_counts().head(8).rename("public places").reset_index()
    return AssetOutput(table, facts, {"commonest_areas": markdown(areas)})


ASSETS = [received_checkins, checkins, events, trajectories, queries, poi_catalog]
