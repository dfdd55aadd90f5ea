"""Each user's hit rate and click rate since a trial began."""

from functools import cache

import numpy as np
import pandas as pd

from poi_dagster.data.feedback import MICROSECONDS
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.evaluation.predictions import rank_all, true_ranks
from poi_dagster.evaluation.trials import Verdict, verdict
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.rescoring import later_examples
from poi_dagster.store.database import FEEDBACK
from poi_dagster.store.received.forgotten import Forgotten
from poi_dagster.store.releases import Releases
from poi_dagster.store.trials import Trial

HITS, CLICKS = "hr@10", "click_rate"
RATE_NAMES = {HITS: "hit rate", CLICKS: "click rate"}
QUERIES_IF_SLOW = 1000
"""For both sides together. A sample favours active users, so both must come from the same one."""


def user_rates(
    served: ServedCity, trial: Trial, checkins: pd.DataFrame, events: pd.DataFrame, question: Question
) -> pd.DataFrame:
    """By user id, and NaN where a user has only the other rate."""
    hits = _hit_rates(served, trial, checkins, events, question)
    return pd.DataFrame({HITS: hits, CLICKS: _click_rates(served, trial)}, dtype=float)


def judged(trial: Trial, rates: pd.DataFrame) -> Verdict:
    return verdict(rates, np.array(list(map(trial.side_of, rates.index)), bool))


def _hit_rates(
    served: ServedCity, trial: Trial, checkins: pd.DataFrame, events: pd.DataFrame, question: Question
) -> pd.Series:
    """No answer is stored, so each side is asked again just before each of its users' check-ins."""
    releases, home = Releases(served.home, served.city), served.home
    cities = {n: ServedCity(home, served.city, releases.require(n)).as_scored for n in trial.releases}
    recommenders = [
        cities[side.release].recommender(side.method or cities[side.release].best_methods(question)[0])
        for side in trial.sides
    ]
    most = (
        QUERIES_IF_SLOW if any(one.is_slow for one in recommenders) else served.settings.scoring.test_queries
    )
    since, parts = pd.Timestamp(trial.since, unit="s", tz="UTC"), []

    @cache
    def examples(release: int) -> Examples:
        city, rows = cities[release], checkins
        if city.settings.source != served.settings.source:  # Its users' pasts come from its own source.
            own = city.table("checkins")
            rows = pd.concat(
                [own, checkins[checkins["time"] > own["time"].max()]], join="inner", ignore_index=True
            )
        return later_examples(city, rows, events, since, most).asking(question)

    for index, (side, recommender) in enumerate(zip(trial.sides, recommenders, strict=True)):
        asked = examples(side.release)
        users = asked.timeline.rows["user_id"].to_numpy()[asked.rows]
        own = asked.take(is_own := np.array([trial.side_of(user_id) == index for user_id in users], bool))
        ranks = true_ranks(rank_all(recommender, own, f"the trial's {side}"), own)
        parts.append(pd.Series(METRICS[HITS](ranks), users[is_own]))
    return pd.concat(parts).groupby(level=0).mean()


def _click_rates(served: ServedCity, trial: Trial) -> pd.Series:
    """Clicks over showings. A place counts for no more clicks than it was shown to that user."""
    # One answer counts once, however often it was reported.
    occasion = "CASE WHEN request_id = '' THEN CAST(time AS TEXT) ELSE request_id END"
    counts = ", ".join(
        f"count(DISTINCT {occasion}) FILTER (WHERE kind = '{k}')" for k in ("shown", "clicked")
    )
    with served.home.record(served.city).reading() as session:
        # Feedback with no time of its own has the second in which it came.
        start, forgotten = int(trial.started) * MICROSECONDS, Forgotten.of(session)
        rows = session.sql.select(FEEDBACK, f"user_id, {counts}", "time >= ? GROUP BY user_id, poi_id", start)
    table = forgotten.left_out_of(pd.DataFrame(rows, columns=["user_id", "shown", "clicked"]))
    sums = table.assign(clicked=np.minimum(table["shown"], table["clicked"])).groupby("user_id").sum()
    sums = sums[sums["shown"] > 0]
    return sums["clicked"] / sums["shown"]
