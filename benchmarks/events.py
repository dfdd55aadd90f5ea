"""What event evidence is worth to `aware`, on the queries that an event moved: python -m benchmarks.events CITY"""

import tempfile
from pathlib import Path

import pandas as pd
import typer

import poi_dagster.definitions  # noqa: F401  (registers how each asset is built)
from benchmarks.common import built
from poi_dagster.assets.ablations import variant_outcomes
from poi_dagster.aware.prompt import ARRIVING, AT_VENUE_KM
from poi_dagster.bootstrap import Bootstrap
from poi_dagster.built.results import outcomes_of
from poi_dagster.checkins.geo import distance_km, to_points
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.planning.store import Overlay


def at_an_event(targets: pd.DataFrame, events: pd.DataFrame) -> pd.Series:
    points, moved = to_points(targets["latitude"], targets["longitude"]), pd.Series(False, targets.index)
    for event in events.dropna(subset="latitude").itertuples():
        is_near = distance_km(points, to_points(event.latitude, event.longitude)) <= AT_VENUE_KM
        moved |= is_near & targets["local_time"].between(event.start - ARRIVING, event.end)
    return moved


def main(city: str) -> None:
    source = built(city)
    with tempfile.TemporaryDirectory() as folder:
        changes = {"aware": {"hotspots": {"knowledge": "no_retrieval"}}}
        without = variant_outcomes(source, Overlay(Path(folder), source.plan.store), "aware", changes)
    paired = outcomes_of(source, "aware").query("split == 'test'").set_index("query_id")
    paired["without"] = without.set_index("query_id")["rank"]
    moved = at_an_event(source.table("trajectories").loc[paired.index], source.table("events"))
    print(f"{moved.sum()} of {len(paired):,} test targets are at an event")
    for name, rows in (("at an event", paired[moved]), ("all", paired)):
        for metric in ("hr@1", "hr@10") if len(rows) else ():
            full, bare = (METRICS[metric](rows[column].to_numpy()) for column in ("rank", "without"))
            gain = "{:+.4f} ({:+.3f} to {:+.3f})".format(*Bootstrap(rows["user_id"]).mean(full - bare))
            print(
                f"{name}, {metric.upper()}: {full.mean():.4f} with evidence, {bare.mean():.4f} without, {gain}"
            )


if __name__ == "__main__":
    typer.run(main)
