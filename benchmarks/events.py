"""What knowing the events is worth, paired by query: python -m benchmarks.events --help"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from benchmarks.one_off_city import one_off_city
from poi_dagster.cli.run import with_changes
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.events.calendar import Calendar
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.questions import Question
from poi_dagster.data.readers.city_sources import read_city_events
from poi_dagster.data.recommender import Recommender
from poi_dagster.data.timeline import Examples, Timeline, query_table
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.events import event_slices
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.evaluation.predictions import rank_all, true_ranks
from poi_dagster.evaluation.tables import interval_text, plain_text
from poi_dagster.methods.ranker.events.fitting import fit_event_weights
from poi_dagster.methods.ranker.events.term import UNFITTED
from poi_dagster.methods.ranker.fitting import fit_ranker
from poi_dagster.methods.ranker.model import Ranker
from poi_dagster.methods.ranker.settings import Ranker as RankerSettings
from poi_dagster.methods.ranker.training_lists import City
from poi_dagster.settings.schema import merged
from poi_dagster.settings.source import Source
from poi_dagster.store.tables import PLACES

MOST_OTHERS = 13_000
"""How many targets that are not at an event are scored."""
app = typer.Typer()


@app.command()
def ranker(
    city: str, events: Path, split: str = "test", train_share: float = 0, priors: bool = False
) -> None:
    """The split's targets, in a city that was built under `temporal`, with its stored network.

    With --train-share, a network is trained on that share of the check-ins, and all but the next 5% are the test split.
    With --priors, nothing is learned from the events in train.
    """
    served = built(city)
    rows, listed = served.table("trajectories"), served.require("checkins").optional_table(PLACES)
    calendar = Calendar(read_city_events(Source(events=str(events)), Path.cwd(), rows)[0])
    if train_share:
        part = np.digitize(np.arange(len(rows)) / len(rows), [train_share, train_share + 0.05])
        is_later = rows["time"] > rows.groupby("user_id")["time"].transform("min")
        rows = rows.assign(
            split=np.array(["train", "validation", "test"])[part], is_target=is_later & (part > 0)
        )
    splits = splits_with(rows, listed, calendar)
    network = (
        trained(splits, served.settings.ranker) if train_share else Ranker.load(served.folder("ranker_model"))
    )
    compare(network, splits, calendar, split, priors)


@app.command()
def synthetic(split: str = "test", seed: int = 0, priors: bool = False) -> None:
    """One-off events at venues that are used once: listed in --places, and not."""
    city = one_off_city(seed=seed)
    rows, calendar = apply_protocol(city.checkins, "temporal")[0], Calendar(city.events)
    listed = city.venues.set_index("poi_id").assign(name="", address="", closed=False, private=False)
    for title, places in (("listed", listed), ("not listed", None)):
        print(f"Synthetic, with the venues {title}")
        splits = splits_with(rows, places, calendar)
        compare(trained(splits, RankerSettings()), splits, calendar, split, priors)


@app.command()
def aware(city: str, others: int = 3000) -> None:
    """Trains `aware` again with no evidence. The city must have been built with it, and with --events."""
    source = built(city)
    no_evidence = {"aware": {"hotspots": {"knowledge": "no_retrieval"}}}
    variant = with_changes(source, merged(source.release.choices, no_evidence), ["aware"])
    timeline, calendar = source.data.examples("test").timeline, Calendar(source.table("events"))
    queries = query_table(timeline.rows, timeline.protocol, source.data.history)
    for split in ("validation", "test"):
        methods = variant.recommender("aware"), source.recommender("aware")
        print_gains(split, timeline.examples(queries, split), calendar, methods, others)


def splits_with(rows: pd.DataFrame, listed: pd.DataFrame | None, calendar: Calendar) -> dict[str, Examples]:
    timeline = Timeline(rows, Catalog(catalog_table(rows, "temporal", listed)), "temporal", "all", calendar)
    queries = query_table(rows, "temporal", "all")
    return {split: timeline.examples(queries, split) for split in ("train", "validation", "test")}


def trained(splits: dict[str, Examples], settings: RankerSettings) -> Ranker:
    return fit_ranker([City(splits["train"], splits["validation"])], settings, 0)[0]


def compare(
    network: Ranker, splits: dict[str, Examples], calendar: Calendar, split: str, priors: bool
) -> None:
    weights = UNFITTED if priors else fit_event_weights(network, splits["train"], calendar, 0)[0]
    print_gains(split, splits[split], calendar, (network, network.with_events(weights)), MOST_OTHERS)


def print_gains(
    split: str, examples: Examples, calendar: Calendar, methods: Sequence[Recommender], most_others: int
) -> None:
    """`methods` are the one without events and the one with them."""
    others = np.flatnonzero(~event_slices(examples, calendar)[0])
    unscored = np.random.default_rng(0).permutation(others)[most_others:]
    scored = examples.take(np.delete(np.arange(len(examples)), unscored))
    for question in (Question.AT_TIME, Question.NEXT):
        asked = scored.asking(question)
        ranks = [true_ranks(rank_all(one, list(asked), question), asked) for one in methods]
        print(f"{split}, {question}\n{plain_text(gains(asked, calendar, *ranks))}\n", flush=True)


def gains(asked: Examples, calendar: Calendar, without: np.ndarray, with_events: np.ndarray) -> pd.DataFrame:
    at_event, on_day = event_slices(asked, calendar)
    slices = {"at_event": at_event, "event_day": on_day, "not at an event": ~at_event}
    users, table = asked.timeline.rows["user_id"].to_numpy()[asked.rows], []
    for name, rows in slices.items():
        for metric in ("hr@1", "hr@10") if rows.any() else ():
            before, after = METRICS[metric](without[rows]), METRICS[metric](with_events[rows])
            value, low, high = Bootstrap(users[rows]).mean(after - before)
            gain = f"{value:+.4f} ({interval_text(low, high, '+')})"
            table.append((name, rows.sum(), metric.upper(), before.mean(), after.mean(), gain))
    return pd.DataFrame(table, columns=["slice", "queries", "metric", "without", "with", "gain"])


if __name__ == "__main__":
    app()
