"""What event evidence is worth to `aware`, on the queries that an event moved: python -m benchmarks.events CITY"""

import pandas as pd
import typer

from benchmarks.common import built
from poi_dagster.cli.run import with_changes
from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.questions import Question
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.evaluation.tables import interval_text
from poi_dagster.methods.aware.events import ARRIVING, AT_VENUE_KM
from poi_dagster.settings.schema import merged


def at_an_event(targets: pd.DataFrame, events: pd.DataFrame) -> pd.Series:
    points, moved = to_points(targets["latitude"], targets["longitude"]), pd.Series(False, targets.index)
    for event in events.dropna(subset="latitude").itertuples():
        is_near = distance_km(points, to_points(event.latitude, event.longitude)) <= AT_VENUE_KM
        moved |= is_near & targets["local_time"].between(event.start - ARRIVING, event.end)
    return moved


def main(city: str) -> None:
    source = built(city)
    no_evidence = {"aware": {"hotspots": {"knowledge": "no_retrieval"}}}
    variant = with_changes(source, merged(source.release.choices, no_evidence), ["aware"])
    # An event moves a check-in at its own hour, so the time is given.
    without = variant.scores("aware", Question.AT_TIME).outcomes
    paired = source.scores("aware", Question.AT_TIME).outcomes.query("split == 'test'").set_index("query_id")
    paired["without"] = without.set_index("query_id")["rank"]
    test = source.data.examples("test")
    targets = test.timeline.rows.iloc[test.rows].set_axis(test.ids)
    moved = at_an_event(targets.loc[paired.index], source.require("events").table())
    print(f"{moved.sum()} of {len(paired):,} test targets are at an event")
    for name, rows in (("at an event", paired[moved]), ("all", paired)):
        for metric in ("hr@1", "hr@10") if len(rows) else ():
            full, bare = (METRICS[metric](rows[column].to_numpy()) for column in ("rank", "without"))
            value, low, high = Bootstrap(rows["user_id"]).mean(full - bare)
            gain = f"{value:+.4f} ({interval_text(low, high, '+')})"
            print(
                f"{name}, {metric.upper()}: {full.mean():.4f} with evidence, {bare.mean():.4f} without, {gain}"
            )


if __name__ == "__main__":
    typer.run(main)
