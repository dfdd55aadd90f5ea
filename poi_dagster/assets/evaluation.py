"""Predictions and metrics for each method, and the leaderboard and report over them."""

from pathlib import Path

import dagster as dg
import pandas as pd

from poi_dagster.assets.building import Made
from poi_dagster.assets.ranking import CROSS_FITTED
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import HELD_OUT, BuiltCity
from poi_dagster.built.methods import load_method, provenance
from poi_dagster.built.results import OUTCOMES, REPORT_FILE, all_metrics, report_contents
from poi_dagster.evaluation.metrics import METRICS, metric_table, outcome_table
from poi_dagster.evaluation.predictions import leaking_queries, prediction_table, rank_all
from poi_dagster.evaluation.tables import leaderboard_table, markdown
from poi_dagster.planning.graph import METHODS

AUDITED_QUERIES = 3


def _predictions(method: str) -> dg.AssetsDefinition:
    def predict(city: BuiltCity, out: Path) -> Made:
        recommender, parts = load_method(city, method), []
        for split in HELD_OUT:
            if method == "fused" and split == "validation":
                # Its weights were fitted on these queries, so they are scored by cross-fitting.
                parts.append(city.table("fused_model", CROSS_FITTED))
                continue
            examples = city.examples(split)
            parts.append(
                prediction_table(method, examples, rank_all(recommender, examples, f"{method} on {split}"))
            )
        with city.tally.uncounted():
            leaks = leaking_queries(
                recommender, city.examples("test").sample(AUDITED_QUERIES, city.settings.seed)
            )
        return Made(
            pd.concat(parts, ignore_index=True), checks={"no_leak": [f"query {row}" for row in leaks]}
        )

    description = f"One row per held-out query and rank: the 20 places that {method} puts first."
    return city_asset(
        "predictions", "parquet", key=f"predictions/{method}", checks=("no_leak",), description=description
    )(predict)


def _metrics(method: str) -> dg.AssetsDefinition:
    def score(city: BuiltCity, out: Path) -> Made:
        predictions = city.table(f"predictions/{method}")
        outcomes = pd.concat(outcome_table(predictions, city.examples(split)) for split in HELD_OUT)
        outcomes.to_parquet(out / OUTCOMES, index=False)
        table = metric_table(method, outcomes).assign(**provenance(city, method))
        whole = table[(table["slice"] == "all") & table["metric"].isin(METRICS)]
        facts = {f"{row['split']} {row['metric']}": row["value"] for row in whole.to_dict("records")}
        if method == "aware" and city.trainer_city.settings.aware.prompt == "compact":
            facts["list_order"] = _list_order(city)
        return Made(table, facts, {"preview": markdown(leaderboard_table(table))})

    description = (
        f"One row per split, slice and metric for {method}, with a 95% interval from resampling users."
    )
    return city_asset("metrics", "pandas", key=f"metrics/{method}", description=description)(score)


def _list_order(city: BuiltCity) -> dict[str, float]:
    from poi_dagster.aware.prompt import ListOrder

    examples = city.examples("test")
    rankings = rank_all(ListOrder(city.trainer_city.settings.aware), examples, "list order")
    ranks = outcome_table(prediction_table("", examples, rankings), examples)["rank"].to_numpy()
    return {metric: float(of(ranks).mean()) for metric, of in METRICS.items()}


predictions = [_predictions(method) for method in METHODS]
metrics = [_metrics(method) for method in METHODS]


@city_asset("results", "pandas")
def leaderboard(city: BuiltCity, out: Path) -> Made:
    """One row per current method, split and metric. A method that failed or was not asked for is left out."""
    table = all_metrics(city)
    return Made(table[table["slice"] == "all"], previews={"preview": markdown(leaderboard_table(table))})


@city_asset("results", "html")
def report(city: BuiltCity, out: Path) -> Made:
    """One HTML file that opens offline. `poi report CITY` copies it out."""
    from poi_dagster.evaluation.report import render

    (out / REPORT_FILE).write_text(render(report_contents(city)), "utf-8")
    return Made(
        facts={"methods": ", ".join(city.plan.scored_methods), "bytes": (out / REPORT_FILE).stat().st_size}
    )
