"""Scores the times that an answer gives for the next check-in."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples
from poi_dagster.data.timing import times_of
from poi_dagster.data.visits import DAY, HOUR
from poi_dagster.evaluation.bootstrap import Bootstrap, Estimate

MOST_QUERIES = 3000
"""Of a split. They put the interval's coverage within about two points."""


def timing_table(held_out: Mapping[str, Examples]) -> pd.DataFrame:
    """The interval's coverage, and the error of the time that was given for the place where the user went.

    Beside it stand the errors of one time shared by all places, and of the user's median gap.
    """
    rows = []
    for split, examples in held_out.items():
        examples = examples.sample(MOST_QUERIES, seed=0)
        if len(timed := _timed(examples.asking(Question.NEXT))):
            rows += [(split, metric, *estimate, len(timed)) for metric, estimate in _estimates(timed).items()]
        # A live city is asked about now, which is some time after the last check-in.
        if len(timed := _timed(examples.after_waits(seed=0))):
            coverage = Bootstrap(timed["user_id"]).mean(timed["is_held"])
            rows.append((split, "coverage_after_wait", *coverage, len(timed)))
    return pd.DataFrame(rows, columns=["split", "metric", "value", "ci_low", "ci_high", "n"])


def timing_line(table: pd.DataFrame) -> str:
    value = table[table["split"] == "test"].set_index("metric")["value"]
    if value.empty:
        return "When: no test query has a history to time its check-in from."
    return (
        f"When: the 80% interval holds {value['coverage']:.1%} of true times. The estimate's median error is "
        f"{value['error_hours_p50']:.1f} h; the user's median gap has {value['median_gap_error_hours_p50']:.1f} h."
    )


def _timed(asked: Examples) -> pd.DataFrame:
    """A row for each query that has a history. Without one, an answer has no times."""
    rows, asked = [], asked.in_order_asked()
    for query, place, true in zip(asked, asked.targets, asked.timeline.visits.time[asked.rows], strict=True):
        if past := len(query.history):
            times = times_of(query, np.array([place] * bool(place >= 0), np.int32))
            own = times.expected[0] if times.expected else times.shared
            usual = query.as_of + (
                _median(query.history.time[1:] - query.history.time[:-1]) if past > 1 else DAY
            )
            is_held = times.earliest <= true <= times.latest
            rows.append((query.user_id, is_held, own - true, times.shared - true, usual - true))
    return pd.DataFrame(rows, columns=["user_id", "is_held", "own", "shared", "median_gap"])


def _median(values: np.ndarray) -> float:
    """NumPy's takes ten times as long on so few."""
    values.sort()
    return (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2


def _estimates(timed: pd.DataFrame) -> dict[str, Estimate]:
    bootstrap = Bootstrap(timed["user_id"])
    estimates = {"coverage": bootstrap.mean(timed["is_held"])}
    errors, clock_errors = {}, {}
    for name, prefix in (("own", ""), ("shared", "shared_"), ("median_gap", "median_gap_")):
        errors[name] = np.abs(timed[name].to_numpy(float)) / HOUR
        clock_errors[name] = np.abs((errors[name] + 12) % 24 - 12)
        estimates[f"{prefix}error_hours_p50"] = bootstrap.quantiles(errors[name], [0.5])[0]
        estimates[f"{prefix}error_hours_mean"] = bootstrap.mean(errors[name])
        estimates[f"{prefix}clock_error_hours_mean"] = bootstrap.mean(clock_errors[name])
    return estimates | {
        "hours_gained_over_shared": bootstrap.mean(errors["shared"] - errors["own"]),
        "clock_hours_gained_over_shared": bootstrap.mean(clock_errors["shared"] - clock_errors["own"]),
    }
