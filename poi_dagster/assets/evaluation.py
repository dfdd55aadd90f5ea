"""Predictions and metrics, for each method."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd

from poi_dagster.assets.columns import ESTIMATE, METRIC, TARGET
from poi_dagster.assets.data import DATA
from poi_dagster.assets.inputs import Data
from poi_dagster.assets.method import Method
from poi_dagster.data.questions import Question, questions_of
from poi_dagster.data.recommender import Ranking, Recommender
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.leaks import leaking_queries
from poi_dagster.evaluation.metrics import METRICS, metric_table, outcome_table
from poi_dagster.evaluation.newcomers import with_first_checkins
from poi_dagster.evaluation.predictions import predict
from poi_dagster.evaluation.tables import markdown, questions_table
from poi_dagster.evaluation.timing import timing_line, timing_table
from poi_dagster.store.artifacts import Artifact, Manifest
from poi_dagster.store.declarations import Asset, AssetOutput, asset
from poi_dagster.store.needs import Counts, Input, Out, Setting, Uses

AUDITED_QUERIES, FEWEST_SURPRISES, MOST_SURPRISES_KNOWN = 3, 5, 0.75
OUTCOMES = "outcomes.parquet"
PREDICTION = {"method": "text", "question": "text", **TARGET, "rank": "integer", "poi_id": "text"}
TROUBLE = (
    *("ids_", "llm_bad_json", "llm_cut_off", "llm_empty", "llm_looping", "llm_refused", "llm_unparsed"),
    *("web_searches_failed", "web_pages_failed", "texts_left", "notes_left", "unfinished_notes"),
)
"""How the names of the counts begin that are shown beside a method's figures."""


@asset("metrics", "pandas", code_version=3, columns={"split": "split", "metric": "text", **ESTIMATE})
def timing(data: Data) -> AssetOutput:
    """How well the time of the next check-in is forecast: the interval's coverage, and each estimate's error."""
    table = timing_table(data.held_out)
    return AssetOutput(table, previews={"preview": markdown(table)})


def predictions_of(method: Method) -> Asset:
    @asset(
        "predictions",
        "parquet",
        code_version=f"3.{method.code_version}",
        key=f"predictions/{method.name}",
        description=f"One row per question, held-out query and rank: the 20 places that {method.name} puts first.",
        columns={**PREDICTION, "score": "number", "probability": "number"},
        checks=("no_leak",),
    )
    def predictions(
        data: Data,
        recommender: Annotated[Recommender, Uses(method.load)],
        cross_fitted: Annotated[list[Ranking] | None, _optional(method.validation_rankings)],
        counts: Counts,
    ) -> AssetOutput:
        questions = questions_of(data.protocol)
        asked = questions[:1] if recommender.is_slow else questions
        table, calibrations = predict(method.name, recommender, data.held_out, asked, None, cross_fitted)
        with counts.uncounted():
            leaks = leaking_queries(recommender, data.examples("test").sample(AUDITED_QUERIES, data.seed))
        faults = [f"query {query_id} reads later check-ins" for query_id in leaks]
        faults += known_answers(table[table["question"] == asked[0]], data.held_out)
        facts = {"questions": list(asked), "calibrations": calibrations}
        return AssetOutput(table, facts, checks={"no_leak": faults})

    return predictions


def metrics_of(method: Method) -> Asset:
    @asset(
        "metrics",
        "pandas",
        code_version=3,
        key=f"metrics/{method.name}",
        description=f"One row per question, split, slice and metric for {method.name}, with a 95% interval.",
        columns=METRIC,
        personal={OUTCOMES: "user_id"},
    )
    def metrics(
        data: Data,
        predictions: Annotated[Artifact, Input(f"predictions/{method.name}")],
        timing: pd.DataFrame,
        about: Annotated[dict[str, str] | None, _optional(method.about)],
        details: Annotated[dict[str, Any] | None, _optional(method.details)],
        synthetic: Annotated[bool, Setting("source.synthetic")],
        out: Out,
    ) -> AssetOutput:
        questions = predictions.facts["questions"]
        outcomes = outcome_table(predictions.table(), data.held_out, questions)
        outcomes.to_parquet(out / OUTCOMES, index=False)
        shared = {"received_checkins", "checkins", *DATA}
        stages = [found for ref, found in predictions.with_ancestors().items() if ref.key not in shared]
        provenance = {"writer": "", "backbone": "", "prompt": ""} | (about or {})
        table = with_first_checkins(metric_table(method.name, outcomes), data.held_out, data.seed).assign(
            **provenance, repairs=_repairs(stages) if about else "", synthetic=synthetic
        )
        facts = _headline(table, questions[0]) | {"cost": cost_of(stages)} | (details or {})
        preview = f"{markdown(questions_table(table, questions))}\n\n{timing_line(timing)}"
        figures = ", ".join(f"{m.upper()} {facts[f'test {m}']:.4f}" for m in ("hr@1", "hr@10", "ndcg@10"))
        return AssetOutput(
            table, facts, {"preview": preview}, [f"{method.name}: {questions[0]}, test {figures}"]
        )

    return metrics


def known_answers(predictions: pd.DataFrame, held_out: Mapping[str, Examples]) -> Iterator[str]:
    """Catches a model that was trained on a split's answers, however it came by them.

    It is right about targets that nothing pointed to: new to the user, and never before visited from their last place.
    """
    is_right = (predictions["rank"] == 1) & (predictions["poi_id"] == predictions["true_poi_id"])
    for split, whole in held_out.items():
        examples = whole.asking(Question.NEW).asking(questions_of(whole.timeline.protocol)[0])
        is_surprise = [
            len(past := query.history.place) > 0
            and target not in query.crowd.next_places(int(past[-1]), query.crowd_until)
            for query, target in zip(examples, examples.targets, strict=True)
        ]
        hits = np.isin(examples.ids[np.array(is_surprise, bool)], predictions.loc[is_right, "query_id"])
        if hits.sum() >= FEWEST_SURPRISES and hits.mean() > MOST_SURPRISES_KNOWN:
            yield f"it knows {hits.sum():,} of {len(hits):,} {split} answers that nothing points to"


def cost_of(stages: Sequence[Manifest]) -> dict[str, int]:
    """The first stage is the method's predictions, and the rest are what it needs beyond the shared data."""
    return {
        "seconds to fit": round(sum(stage.seconds for stage in stages[1:])),
        "seconds to predict": round(stages[0].seconds),
        "LLM calls": sum(stage.facts.get("llm_calls", 0) for stage in stages),
        "LLM tokens": sum(
            stage.facts.get(f"llm_{kind}_tokens", 0) for stage in stages for kind in ("prompt", "completion")
        ),
    }


def _optional(function: Callable[..., Any] | None) -> Uses:
    return Uses(function or (lambda: None))


def _headline(table: pd.DataFrame, question: str) -> dict[str, Any]:
    rows = table[(table["slice"] == "all") & table["metric"].isin(METRICS) & (table["question"] == question)]
    return {f"{row['split']} {row['metric']}": row["value"] for row in rows.to_dict("records")}


def _repairs(stages: Sequence[Manifest]) -> str:
    trouble = Counter[str]()
    for stage in stages:
        trouble.update({name: count for name, count in stage.facts.items() if name.startswith(TROUBLE)})
    return ", ".join(f"{name} {count}" for name, count in trouble.items())
