"""Asks a method the held-out queries."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from poi_dagster.common.progress import tracked
from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.recommender import RANKS, Ranking, Recommender
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.calibration import Calibration, calibrate, probabilities, user_traits
from poi_dagster.evaluation.metrics import Ranks

Calibrations = dict[str, Calibration]
"""By question. `new` has none of its own, since a filter changes no probability."""


def rank_all(recommender: Recommender, queries: Sequence[Query], what: str, k: int = RANKS) -> list[Ranking]:
    """They are asked in the order of their moments, in which the crowd is quickest to read."""
    order, size = np.argsort([query.crowd_until for query in queries], kind="stable"), recommender.batch_size
    asked = [queries[index] for index in order]
    batches = (recommender.recommend(asked[start : start + size], k) for start in range(0, len(asked), size))
    rankings = list(tracked(chain.from_iterable(batches), len(queries), what))
    return [rankings[index] for index in order.argsort()]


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
            table = prediction_table(method, question, examples, rankings)
            shares = [ranking.shares for ranking in as_scored(rankings, examples)]
            traits = list(map(user_traits, queries))
            if calibrations is None and split == "validation" and question != Question.NEW:
                fitted[question] = calibrate(table, traits, shares)
            parts.append(
                table.assign(probability=probabilities(calibration_for(fitted, question), traits, shares))
            )
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True), fitted


def as_scored(rankings: Sequence[Ranking], examples: Examples) -> Sequence[Ranking]:
    """`temporal` scores what an app is served. The papers fill no short list, so their protocols do not."""
    return rankings if examples.timeline.protocol == "temporal" else [one.unfilled() for one in rankings]


def true_ranks(rankings: Sequence[Ranking], examples: Examples) -> Ranks:
    pairs = zip(
        as_scored(rankings, examples), examples.timeline.rows["poi_id"].iloc[examples.rows], strict=True
    )
    return np.array([one.poi_ids.index(true) + 1 if true in one.poi_ids else np.inf for one, true in pairs])


def prediction_table(
    method: str, question: Question, examples: Examples, rankings: Sequence[Ranking]
) -> pd.DataFrame:
    """A row for each place that is scored."""
    rankings = as_scored(rankings, examples)
    lengths = np.array([len(ranking.poi_ids) for ranking in rankings], np.int64)
    ranks = np.arange(1, lengths.sum() + 1) - (lengths.cumsum() - lengths).repeat(lengths)
    rows, table = examples.rows.repeat(lengths), examples.timeline.rows
    targets = {name: table[name].array.take(rows) for name in ("split", "user_id", "time", "poi_id")}
    return pd.DataFrame(
        {
            "method": method,
            "question": str(question),
            "split": targets["split"],
            "query_id": examples.timeline.query_ids[rows],
            "user_id": targets["user_id"],
            "time": targets["time"],
            "true_poi_id": targets["poi_id"],
            "rank": ranks,
            "poi_id": pd.Series(
                list(chain.from_iterable(ranking.poi_ids for ranking in rankings)), dtype=object
            ),
            "score": np.fromiter(chain.from_iterable(ranking.scores for ranking in rankings), np.float64),
            "is_filled": ranks > (lengths - [ranking.filled for ranking in rankings]).repeat(lengths),
        }
    )
