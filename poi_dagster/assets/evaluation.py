"""Predictions and metrics for each method, and the leaderboard and report over them."""

from pathlib import Path

import dagster as dg

from poi_dagster.assets.building import Made
from poi_dagster.assets.ranking import CROSS_FITTED
from poi_dagster.assets.wiring import city_asset
from poi_dagster.built.city import BuiltCity
from poi_dagster.built.methods import load_method, provenance
from poi_dagster.built.results import OUTCOMES, REPORT_FILE, all_metrics, report_contents
from poi_dagster.checkins.questions import questions_of
from poi_dagster.checkins.recommender import Ranking
from poi_dagster.evaluation.leaks import leaking_queries
from poi_dagster.evaluation.metrics import METRICS, metric_table, outcome_table
from poi_dagster.evaluation.predictions import predict as predicted
from poi_dagster.evaluation.predictions import prediction_table, rank_all
from poi_dagster.evaluation.tables import markdown, questions_table
from poi_dagster.evaluation.timing import fit_levels, timing_table
from poi_dagster.planning.graph import METHODS

AUDITED_QUERIES = 3


def _predictions(method: str) -> dg.AssetsDefinition:
    def predict(city: BuiltCity, out: Path) -> Made:
        recommender, questions = load_method(city, method), questions_of(city.settings.protocol)
        asked, given = questions[:1] if recommender.is_slow else questions, None
        if method == "fused":
            # Its weights were fitted on these queries, so they are scored by cross-fitting.
            rows = city.table("fused_model", CROSS_FITTED).itertuples(index=False)
            given = [Ranking(*map(list, row)) for row in rows]
        table, calibrations = predicted(method, recommender, city.held_out, asked, validation_rankings=given)
        with city.tally.uncounted():
            leaks = leaking_queries(
                recommender, city.examples("test").sample(AUDITED_QUERIES, city.settings.seed)
            )
        facts = {"questions": list(asked), "calibrations": calibrations}
        return Made(table, facts, checks={"no_leak": [f"query {row}" for row in leaks]})

    description = f"One row per held-out query and rank: the 20 places that {method} puts first."
    return city_asset(
        "predictions", "parquet", key=f"predictions/{method}", checks=("no_leak",), description=description
    )(predict)


def _metrics(method: str) -> dg.AssetsDefinition:
    def score(city: BuiltCity, out: Path) -> Made:
        predictions = city.table(f"predictions/{method}")
        questions = city.facts(f"predictions/{method}")["questions"]
        outcomes = outcome_table(predictions, city.held_out, questions)
        outcomes.to_parquet(out / OUTCOMES, index=False)
        table = metric_table(method, outcomes).assign(**provenance(city, method))
        whole = table[
            (table["slice"] == "all") & table["metric"].isin(METRICS) & (table["question"] == questions[0])
        ]
        facts = {f"{row['split']} {row['metric']}": row["value"] for row in whole.to_dict("records")}
        if method == "aware" and city.trainer_city.settings.aware.prompt == "compact":
            facts["list_order"] = _list_order(city)
        return Made(table, facts, {"preview": markdown(questions_table(table, questions))})

    description = (
        f"One row per split, slice and metric for {method}, with a 95% interval from resampling users."
    )
    return city_asset("metrics", "pandas", key=f"metrics/{method}", description=description)(score)


def _list_order(city: BuiltCity) -> dict[str, float]:
    from poi_dagster.aware.prompt import ListOrder

    examples = city.examples("test")
    rankings = rank_all(ListOrder(city.trainer_city.settings.aware), examples, "list order")
    ranks = outcome_table(prediction_table("", "next", examples, rankings), {"test": examples}, ["next"])[
        "rank"
    ].to_numpy()
    return {metric: float(of(ranks).mean()) for metric, of in METRICS.items()}


@city_asset("metrics", "pandas")
def timing(city: BuiltCity, out: Path) -> Made:
    """How well the time of the next check-in is forecast, with the interval fitted on validation."""
    levels = fit_levels(city.examples("validation"))
    return Made(timing_table(city.held_out, levels), {"levels": levels})


predictions = [_predictions(method) for method in METHODS]
metrics = [_metrics(method) for method in METHODS]


@city_asset("results", "pandas")
def leaderboard(city: BuiltCity, out: Path) -> Made:
    """One row per current method, split and metric. A method that failed or was not asked for is left out."""
    table = all_metrics(city)
    return Made(
        table[table["slice"] == "all"],
        previews={"preview": markdown(questions_table(table, questions_of(city.settings.protocol)))},
    )


@city_asset("results", "html")
def report(city: BuiltCity, out: Path) -> Made:
    """One HTML file that opens offline. `poi report CITY` copies it out."""
    from poi_dagster.evaluation.report import render

    (out / REPORT_FILE).write_text(render(report_contents(city)), "utf-8")
    return Made(
        facts={"methods": ", ".join(city.plan.scored_methods), "bytes": (out / REPORT_FILE).stat().st_size}
    )
