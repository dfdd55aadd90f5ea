"""A method's predictions and metrics, from its answers to the held-out queries."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.data.questions import Question, questions_of
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.events import event_slices
from poi_dagster.evaluation.leaks import leaking_queries
from poi_dagster.evaluation.metrics import METRICS, metric_table, outcome_table
from poi_dagster.evaluation.newcomers import with_first_checkins
from poi_dagster.evaluation.predictions import predict
from poi_dagster.evaluation.tables import markdown, questions_table
from poi_dagster.evaluation.timing import timing_line
from poi_dagster.methods.method import Method
from poi_dagster.store.artifacts import Artifact, Manifest
from poi_dagster.store.building import AssetOutput
from poi_dagster.store.splits import TABLES, Splits
from poi_dagster.store.view import View

AUDITED_QUERIES, FEWEST_SURPRISES, MOST_SURPRISES_KNOWN = 3, 5, 0.75
OUTCOMES = "outcomes.parquet"
SHARED = {"received_checkins", "checkins", "events", "splits", *TABLES}
TROUBLE = (
    *("ids_", "llm_bad_json", "llm_cut_off", "llm_empty", "llm_looping", "llm_refused", "llm_unparsed"),
    *("llm_bad_call", "llm_prompt_cut", "llm_without_tools"),
    *("web_searches_failed", "web_pages_failed", "texts_left", "notes_left", "unfinished_notes"),
)
"""How the names of the counts begin that are shown beside a method's figures."""


def predict_held_out(method: Method, view: View, data: Splits) -> AssetOutput:
    recommender, questions = method.load(view), questions_of(data.protocol)
    data = data.with_events(view.require("events")) if recommender.reads_events else data
    asked = questions[:1] if recommender.is_slow else questions
    cross_fitted = method.validation_rankings(view) if method.validation_rankings else None
    table, calibrations = predict(method.name, recommender, data.held_out, asked, None, cross_fitted)
    with view.tally.uncounted():
        leaks = leaking_queries(recommender, data.examples("test").sample(AUDITED_QUERIES, data.seed))
    faults = [f"query {query_id} reads later check-ins" for query_id in leaks]
    faults += known_answers(table[table["question"] == asked[0]], data.held_out)
    facts = {
        "questions": list(asked),
        "calibrations": calibrations,
        "about": method.about(view) if method.about else {},
        "details": method.details(view, data) if method.details else {},
    }
    return AssetOutput(table, facts, checks={"no_leak": faults})


def score(
    name: str, predictions: Artifact, data: Splits, timing: pd.DataFrame, synthetic: bool
) -> AssetOutput:
    questions, about = predictions.facts["questions"], predictions.facts["about"]
    outcomes = outcome_table(predictions.table(), data.held_out, questions).reset_index(drop=True)
    stages = [found for ref, found in predictions.with_ancestors().items() if ref.key not in SHARED]
    provenance = {"writer": "", "backbone": "", "prompt": ""} | about
    table = with_first_checkins(metric_table(name, outcomes), data.held_out).assign(
        **provenance, repairs=_repairs(stages) if about else "", synthetic=synthetic
    )
    facts = _headline(table, questions[0]) | {"cost": cost_of(stages)} | predictions.facts["details"]
    preview = f"{markdown(questions_table(table, questions))}\n\n{timing_line(timing)}"
    figures = ", ".join(f"{m.upper()} {facts[f'test {m}']:.4f}" for m in ("hr@1", "hr@10", "ndcg@10"))
    note = f"{name}: {questions[0]}, test {figures}"
    return AssetOutput(table, facts, {"preview": preview}, [note], tables={OUTCOMES: outcomes})


def known_answers(predictions: pd.DataFrame, held_out: Mapping[str, Examples]) -> Iterator[str]:
    """Catches a model that was trained on a split's answers, however it came by them.

    It is right about targets that nothing pointed to: new to the user, and never before visited from their last place.
    An event points to its venue.
    """
    is_right = (predictions["rank"] == 1) & (predictions["poi_id"] == predictions["true_poi_id"])
    for split, whole in held_out.items():
        examples = whole.asking(Question.NEW).asking(questions_of(whole.timeline.protocol)[0])
        if calendar := examples.timeline.events:
            examples = examples.take(~event_slices(examples, calendar)[0])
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


def _headline(table: pd.DataFrame, question: str) -> dict[str, Any]:
    rows = table[(table["slice"] == "all") & table["metric"].isin(METRICS) & (table["question"] == question)]
    return {f"{row['split']} {row['metric']}": row["value"] for row in rows.to_dict("records")}


def _repairs(stages: Sequence[Manifest]) -> str:
    trouble = Counter[str]()
    for stage in stages:
        trouble.update({name: count for name, count in stage.facts.items() if name.startswith(TROUBLE)})
    return ", ".join(f"{name} {count}" for name, count in trouble.items())
