"""The leaderboard, the report and the ablation tables, over the methods that have results."""

from collections.abc import Mapping, Sequence

import pandas as pd

from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.contents import Contents
from poi_dagster.evaluation.metrics import METRICS, by_validation, difference_table
from poi_dagster.evaluation.variants import Variant
from poi_dagster.methods.scoring import OUTCOMES
from poi_dagster.store.view import View

REPORT_FILE = "report.html"


def joined_metrics(view: View, methods: Sequence[str]) -> pd.DataFrame:
    if not methods:
        raise PoiError(f"{view.city} has no current results; build them with: poi run {view.city}")
    return pd.concat([view.table(f"metrics/{method}") for method in methods], ignore_index=True)


def report_contents(view: View, methods: Sequence[str], questions: tuple[Question, ...]) -> Contents:
    """With no ablations and no case studies."""
    table = joined_metrics(view, methods)
    outcomes = {m: view.table(f"metrics/{m}", OUTCOMES) for m in by_validation(table, questions[0])}
    details = {name: value for method in methods for name, value in view.facts(f"metrics/{method}").items()}
    return Contents(
        city=view.city,
        settings=view.settings,
        questions=questions,
        metrics=table,
        timing=view.table("timing"),
        outcomes={method: rows[rows["question"] == questions[0]] for method, rows in outcomes.items()},
        data=view.facts("trajectories"),
        notes=[note for key in ("checkins", "queries") for note in view.require(key).manifest.notes],
        costs=pd.DataFrame([{"method": m, **view.facts(f"metrics/{m}")["cost"]} for m in outcomes]),
        list_order=details.get("list_order", {}),
        candidates=details.get("candidates", {}),
        fusion=details.get("fusion", {}),
        ablations={},
        cases=[],
    )


def ablation_rows(
    variants: Sequence[Variant], outcomes: Mapping[str, pd.DataFrame], full: pd.DataFrame
) -> pd.DataFrame:
    """`outcomes` has those of each variant that applies, by its name, and `full` those of the whole method."""
    parts = []
    for variant in variants:
        if variant.why_not:
            rows = pd.DataFrame([{"status": f"not applicable: {variant.why_not}"}])
        else:
            rows = _compared(outcomes[variant.name], full)
        parts.append(rows.assign(variant=variant.name))
    return pd.concat(parts, ignore_index=True)


def _compared(outcomes: pd.DataFrame, full: pd.DataFrame) -> pd.DataFrame:
    rows = difference_table("", outcomes, full).query("slice == 'all'")
    ranks = {split: part["rank"].to_numpy() for split, part in outcomes.groupby("split")}
    values = [METRICS[metric](ranks[split]).mean() for split, metric in rows[["split", "metric"]].to_numpy()]
    rows = rows.drop(columns=["method", "question", "slice"]).rename(columns={"value": "difference"})
    return rows.assign(value=values, status="run")
