"""Asks a method the held-out queries."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from poi_dagster.checkins.query import Query
from poi_dagster.checkins.questions import Question
from poi_dagster.checkins.recommender import RANKS, Ranking, Recommender
from poi_dagster.checkins.timeline import Examples
from poi_dagster.common.progress import tracked
from poi_dagster.evaluation.calibration import Calibration, fit_calibration, probabilities, user_traits

Calibrations = dict[str, Calibration]
"""By question. `new` has none of its own, since a filter changes no probability."""


def rank_all(recommender: Recommender, queries: Sequence[Query], what: str, k: int = RANKS) -> list[Ranking]:
    size = recommender.batch_size
    batches = (
        recommender.recommend(queries[start : start + size], k) for start in range(0, len(queries), size)
    )
    return list(tracked(chain.from_iterable(batches), len(queries), what))


def calibration_for(calibrations: Calibrations, question: Question) -> Calibration:
    """A slow method has only its own question's. Its shares already fall when it is told less, so that serves."""
    return calibrations.get(question) or calibrations.get(Question.NEXT) or next(iter(calibrations.values()))


def predict(
    method: str,
    recommender: Recommender,
    held_out: Mapping[str, Examples],
    questions: Sequence[Question],
    calibrations: Calibrations | None = None,
    validation_rankings: list[Ranking] | None = None,
) -> tuple[pd.DataFrame, Calibrations]:
    """The predictions, and the calibrations: those given, or else fitted here on validation.

    `validation_rankings` stand in for the first question's, for a method that was itself fitted on validation.
    """
    fitted, parts = dict(calibrations or {}), []
    for question in questions:
        for split in ("validation", "test"):
            examples = held_out[split].asking(question)
            queries = list(examples)
            given = validation_rankings if (question, split) == (questions[0], "validation") else None
            rankings = given or rank_all(recommender, queries, f"{method}, {question}, on {split}")
            if calibrations is None and split == "validation" and question != Question.NEW:
                fitted[question] = calibrate(examples, rankings)
            calibration = calibration_for(fitted, question)
            chances = [
                probabilities(calibration, q, r.shares) for q, r in zip(queries, rankings, strict=True)
            ]
            table = prediction_table(method, question, examples, rankings)
            parts.append(table.assign(probability=np.concatenate([[], *chances])))
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True), fitted


def calibrate(examples: Examples, rankings: Sequence[Ranking]) -> Calibration:
    table = prediction_table("", Question.NEXT, examples, rankings)
    traits = np.repeat([user_traits(query) for query in examples], [len(r.shares) for r in rankings], axis=0)
    shares = [share for ranking in rankings for share in ranking.shares]
    return fit_calibration(shares, traits, table["rank"] == 1, table["poi_id"] == table["true_poi_id"])


def prediction_table(
    method: str, question: Question, examples: Examples, rankings: Sequence[Ranking]
) -> pd.DataFrame:
    lengths = [len(ranking.poi_ids) for ranking in rankings]
    rows = np.repeat(examples.rows, np.array(lengths, int))
    targets = examples.timeline.rows[["split", "user_id", "time", "poi_id"]].iloc[rows].reset_index(drop=True)
    return pd.DataFrame(
        {
            "method": method,
            "question": str(question),
            "split": targets["split"],
            "query_id": examples.timeline.query_ids[rows],
            "user_id": targets["user_id"],
            "time": targets["time"],
            "true_poi_id": targets["poi_id"],
            "rank": np.fromiter((rank for length in lengths for rank in range(1, length + 1)), np.int64),
            "poi_id": pd.Series([poi_id for ranking in rankings for poi_id in ranking.poi_ids], dtype=object),
            "score": np.fromiter((score for ranking in rankings for score in ranking.scores), np.float64),
        }
    )
