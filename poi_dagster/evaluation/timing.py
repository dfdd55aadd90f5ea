"""Fits and scores the forecast of when the next check-in comes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from poi_dagster.checkins.timeline import Examples
from poi_dagster.checkins.timing import forecast
from poi_dagster.checkins.visits import DAY, HOUR
from poi_dagster.evaluation.bootstrap import MIN_QUERIES, Bootstrap

INTERVAL = (0.1, 0.9)
EXPECTED = 0.45
"""Gaps have a long tail, so on validation an estimate a little before the median was nearer more often."""
Levels = list[float]
"""Which quantiles of a forecast are its earliest, expected and latest time."""
UNFITTED: Levels = [INTERVAL[0], EXPECTED, INTERVAL[1]]


def fit_levels(validation: Examples) -> Levels:
    """The levels at which the interval holds 80% of the true times, and misses as often early as late."""
    asked = validation.asking("next")
    found = [forecast(q).level_of(time) for q, time in zip(asked, _true_times(asked), strict=True)]
    if len(found) < 3 * MIN_QUERIES:
        return UNFITTED
    early, late = np.quantile(found, INTERVAL)
    return [min(float(early), 0.35), EXPECTED, max(float(late), 0.55)]


def timing_table(held_out: Mapping[str, Examples], levels: Levels) -> pd.DataFrame:
    """The interval's coverage, and the estimate's error beside that of the user's median gap."""
    rows = []
    for split, examples in held_out.items():
        asked = examples.asking("next")
        queries, true = list(asked), _true_times(asked)
        earliest, expected, latest = np.array([forecast(query).quantiles(levels) for query in queries]).T
        usual = [
            q.as_of + (np.median(np.diff(q.history.time)) if len(q.history) > 1 else DAY) for q in queries
        ]
        error, usual_error = np.abs(expected - true) / HOUR, np.abs(usual - true) / HOUR
        bootstrap = Bootstrap([query.user_id for query in queries])
        estimates = {
            "coverage": bootstrap.mean((earliest <= true) & (true <= latest)),
            "error_hours_p50": bootstrap.quantiles(error, [0.5])[0],
            "error_hours_mean": bootstrap.mean(error),
            "median_gap_error_hours_p50": bootstrap.quantiles(usual_error, [0.5])[0],
            "median_gap_error_hours_mean": bootstrap.mean(usual_error),
        }
        rows += [(split, metric, *estimate, len(queries)) for metric, estimate in estimates.items()]
    return pd.DataFrame(rows, columns=["split", "metric", "value", "ci_low", "ci_high", "n"])


def timing_line(table: pd.DataFrame) -> str:
    value = table[table["split"] == "test"].set_index("metric")["value"]
    return (
        f"When: the 80% interval holds {value['coverage']:.1%} of true times. The estimate's median error is "
        f"{value['error_hours_p50']:.1f} h; the user's median gap has {value['median_gap_error_hours_p50']:.1f} h."
    )


def _true_times(examples: Examples) -> np.ndarray:
    return examples.timeline.visits.time[examples.ids]
