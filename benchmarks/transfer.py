"""A ranker trained on the other cities, against each city's own: python -m benchmarks.transfer CITY...

Each city must have its own ranker built. This is what `--trained-on` does, but each city's features are computed once.
"""

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.questions import QUESTIONS
from poi_dagster.data.recommender import Recommender
from poi_dagster.data.timeline import Examples, Timeline, query_table
from poi_dagster.evaluation.tables import plain_text
from poi_dagster.methods.baselines.counting import Frequent
from poi_dagster.methods.ranker.fitting import fine_tune, fit_lists, fit_ranker
from poi_dagster.methods.ranker.inputs import INPUTS
from poi_dagster.methods.ranker.settings import Ranker as Settings
from poi_dagster.methods.ranker.training_lists import City, CityLists, joined, lists_of
from poi_dagster.serving.release import ServedCity

SMALL_CITY, CHECKINS_PER_USER = 500, 50


def hit_rates(method: Recommender, test: Examples) -> dict[str, float]:
    """HR@1, and HR@10 for `new`."""
    rates = {}
    for question in QUESTIONS:
        asked = test.asking(question)
        rankings = method.recommend(asked, 10 if question == "new" else 1)
        true = asked.timeline.catalog.poi_ids[asked.targets]
        rates[question] = np.mean(
            [place in ranking.poi_ids for place, ranking in zip(true, rankings, strict=True)]
        )
    return rates


def stored_hit_rates(city: ServedCity, test: Examples) -> dict[str, float]:
    outcomes = city.require("metrics/ranker").table("outcomes.parquet")
    ranks = outcomes[outcomes["query_id"].isin(test.ids)].groupby("question")["rank"]
    return {
        question: (ranks.get_group(question) <= (10 if question == "new" else 1)).mean()
        for question in QUESTIONS
    }


def cut(checkins: pd.DataFrame) -> dict[str, Examples]:
    """A small city: users drawn at random, each with at most their last 50 check-ins, until there are 500."""
    latest = checkins.groupby("user_id").tail(CHECKINS_PER_USER)
    users = pd.Index(np.random.default_rng(0).permutation(latest["user_id"].unique()))
    kept = np.argsort(users.get_indexer(latest["user_id"]), kind="stable")[:SMALL_CITY]
    rows, _ = apply_protocol(latest.iloc[np.sort(kept)], "temporal")
    timeline = Timeline(rows, Catalog(catalog_table(rows, "temporal")), "temporal", "all")
    queries = query_table(rows, "temporal", "all")
    return {split: timeline.examples(queries, split) for split in ("train", "validation", "test")}


def main(
    cities: list[str],
    samples: int = 50_000,
    members: int = 1,
    queries: int = 20_000,
    fine_tune_below: int = 10**9,
) -> None:
    """SAMPLES and MEMBERS are the shared ranker's settings, and QUERIES is the most to score in a city."""
    served, settings = {name: built(name) for name in cities}, Settings(members=members)
    data = {name: City(*map(city.data.examples, ("train", "validation"))) for name, city in served.items()}
    share = Settings(samples=samples // (len(cities) - 1))
    lists = {
        name: lists_of(
            [City(city.train, city.validation.sample(1500 // (len(cities) - 1), 0))], INPUTS, share, 0
        )
        for name, city in data.items()
    }
    rows = []
    for name, city in served.items():
        others = [found for other, found in lists.items() if other != name]
        together = CityLists(
            joined([found.train for found in others]),
            joined([found.validation for found in others]),
            sum(found.validation_queries for found in others),
        )
        shared, test = fit_lists(together, settings, 0)[0], city.data.examples("test").sample(queries, 0)
        results = {"own": stored_hit_rates(city, test), "others": hit_rates(shared, test)}
        if len(data[name].train) < fine_tune_below:
            results["others, fine-tuned"] = hit_rates(fine_tune(shared, data[name], Settings(), 0)[0], test)
        small = cut(city.require("checkins").table())
        own = fit_ranker([City(small["train"], small["validation"])], settings, 0)[0]
        for label, method in (("frequent", Frequent()), ("own", own), ("others", shared)):
            results[f"cut to {SMALL_CITY}: {label}"] = hit_rates(method, small["test"])
        rows += [{"city": name, "ranker": label, **rates} for label, rates in results.items()]
        print(plain_text(pd.DataFrame(rows[-len(results) :])), flush=True)
    means = (
        pd.DataFrame(rows)
        .groupby("ranker", sort=False)
        .agg({"city": "size"} | dict.fromkeys(QUESTIONS, "mean"))
    )
    print(f"\nMeans over the cities\n{plain_text(means.reset_index())}")


if __name__ == "__main__":
    typer.run(main)
