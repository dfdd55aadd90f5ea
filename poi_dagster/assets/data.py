"""From a source to queries and a catalog. Libraries are imported inside, so that definitions load fast."""

from pathlib import Path

import pandas as pd

from poi_dagster.assets.building import Made
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import PLACES, BuiltCity
from poi_dagster.checkins.protocols import apply_protocol
from poi_dagster.checkins.timeline import query_table
from poi_dagster.evaluation.published import published_counts
from poi_dagster.evaluation.tables import markdown

PUBLISHED_TOLERANCE = 0.05


@city_asset("data", "pandas", "parquet")
def checkins(city: BuiltCity, out: Path) -> Made:
    """One row per check-in, oldest first, in the user's own ids, with UTC and local time."""
    from poi_dagster.checkins.demo import simulate
    from poi_dagster.checkins.readers.city import read_city

    source, home = city.settings.source, city.plan.home
    if source.synthetic:
        table, notes = (
            simulate().checkins,
            ["The demo city is synthetic: its places, people and events are simulated."],
        )
    else:
        read = read_city(source, home.path)
        if read.places is not None:
            read.places.to_parquet(out / PLACES)
        table, notes = read.checkins, read.notes
    facts = {
        "users": table["user_id"].nunique(),
        "places": table["poi_id"].nunique(),
        "synthetic": source.synthetic,
    }
    return Made(table, facts, notes=notes)


@city_asset("data", "pandas", "parquet")
def events(city: BuiltCity, out: Path) -> Made:
    """One row per dated event, on the city's wall clock. Empty unless the city has an events file."""
    from poi_dagster.checkins.demo import simulate
    from poi_dagster.checkins.readers.city import read_city_events
    from poi_dagster.checkins.readers.events import events_table

    source = city.settings.source
    if not source.events:
        return Made(simulate().events if source.synthetic else events_table([]))
    table, notes = read_city_events(source, city.plan.home.path, city.table("checkins"))
    return Made(table, notes=notes)


@city_asset("data", "pandas", "parquet", checks=("published_counts",))
def trajectories(city: BuiltCity, out: Path) -> Made:
    """One row per check-in that the protocol keeps, with its trajectory and split."""
    settings = city.settings
    rows, funnel = apply_protocol(city.table("checkins"), settings.protocol, settings.source.built_in)
    last, targets = funnel.steps[-1], rows.loc[rows["is_target"], "split"]
    ours = {name: int(last[name]) for name in ("checkins", "users", "places")} | {
        "test_queries": int((targets == "test").sum())
    }
    published = published_counts(settings.source.built_in, settings.protocol)
    beside = {
        name: f"{name.replace('_', ' ')} {ours[name]:,} (published {count:,})"
        for name, count in published.items()
    }
    notes = [
        f"{step['step']}: {step['checkins']:,} check-ins, {step['users']:,} users, {step['places']:,} places"
        + (
            " (dropped {checkins_dropped:,}, {users_dropped:,}, {places_dropped:,})".format(**step)
            if number
            else ""
        )
        for number, step in enumerate(funnel.steps)
    ]
    far_off = [
        beside[name] for name, count in published.items() if abs(ours[name] / count - 1) > PUBLISHED_TOLERANCE
    ]
    return Made(
        rows,
        {
            **ours,
            "trajectories": rows["trajectory_id"].nunique(),
            "funnel": funnel.steps,
            "published": published,
        },
        {"steps": markdown(pd.DataFrame(funnel.steps))},
        notes + ([", ".join(beside.values())] if beside else []),
        {"published_counts": far_off},
    )


@city_asset("data", "pandas", "parquet")
def queries(city: BuiltCity, out: Path) -> Made:
    """One row per query, with its answer. Methods never read this table; they are handed a Query."""
    settings = city.settings
    most = {"validation": settings.scoring.validation_queries, "test": settings.scoring.test_queries}
    table = query_table(city.table("trajectories"), settings.protocol, settings.history, settings.seed, most)
    counts = {split: int((table["split"] == split).sum()) for split in ("train", "validation", "test")}
    return Made(
        table,
        counts,
        notes=["queries: " + ", ".join(f"{count:,} {split}" for split, count in counts.items())],
    )


@city_asset("data", "pandas", "parquet")
def poi_catalog(city: BuiltCity, out: Path) -> Made:
    """One row per place that a method may name, with its category, position, and address or area."""
    from poi_dagster.checkins.addresses import with_street_addresses
    from poi_dagster.checkins.catalog_table import catalog_table

    table = catalog_table(city.table("trajectories"), city.settings.protocol, city.listed())
    if city.settings.geocoding.nominatim_url:
        table = with_street_addresses(table, city.settings.geocoding, city.plan.home.cache("addresses"))
    return Made(table, {"fitted": int(table["fitted"].sum()), "categories": table["category"].nunique()})
