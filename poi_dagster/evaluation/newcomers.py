"""Scores people's very first check-ins. They have no history, so they are no part of the other figures."""

from collections.abc import Mapping

import pandas as pd

from poi_dagster.data.newcomers import for_newcomers
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import QUERY_SEED, Examples
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import FIRST_CHECKIN, METRIC_COLUMNS, METRICS
from poi_dagster.evaluation.predictions import true_ranks

MOST_QUERIES = 1000


def with_first_checkins(metrics: pd.DataFrame, held_out: Mapping[str, Examples]) -> pd.DataFrame:
    """Adds the slice to one method's metrics. Only `at-time` has it: with no check-in, there is nothing to be after."""
    method, rows = metrics["method"].iloc[0], []
    for split, examples in held_out.items() if (metrics["question"] == Question.AT_TIME).any() else ():
        if examples.timeline.protocol == "temporal" and len(asked := examples.timeline.first_checkins(split)):
            asked = asked.sample(MOST_QUERIES, QUERY_SEED)
            ranks = true_ranks(for_newcomers(method).recommend(asked), asked)
            bootstrap = Bootstrap(asked.timeline.rows["user_id"].iloc[asked.rows])
            group = method, str(Question.AT_TIME), split, FIRST_CHECKIN
            rows += [(*group, name, *bootstrap.mean(of(ranks)), len(ranks)) for name, of in METRICS.items()]
    if not rows:
        return metrics
    # The method itself is not asked, so all of each figure is ours.
    added = pd.DataFrame(rows, columns=METRIC_COLUMNS).assign(answered=0, filled=lambda table: table["value"])
    return pd.concat([metrics, added], ignore_index=True)
