"""`poi metrics --live`: how a release does on the check-ins that came after it, and how a trial stands."""

import pandas as pd

from poi_dagster.cli.results import print_json
from poi_dagster.cli.trial_text import print_verdict, verdict_table, ways_to_end
from poi_dagster.data.questions import Question
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import metric_table
from poi_dagster.evaluation.tables import plain_text, with_interval
from poi_dagster.serving.release import ServedCity
from poi_dagster.serving.rescoring import live_outcomes, present_tables
from poi_dagster.serving.trial_rates import judged, user_rates
from poi_dagster.store.releases import Releases

WEEKS = 8


def print_live_metrics(name: str, release: int | None, as_json: bool, asked: Question | None) -> None:
    """A running trial comes first, unless a release is named."""
    city = ServedCity.open(name, release=release)
    trial, question = None if release else Releases(city.home, name).trial(), asked or city.questions[0]
    checkins, events = present_tables(city)
    outcomes = live_outcomes(city, checkins, events, question)
    tables = [metric_table(method, rows) for method, rows in outcomes.items()]
    if trial:
        verdict = judged(trial, user_rates(city, trial, checkins, events, question))
        tables.append(verdict_table(trial, verdict, question))
        if not as_json:
            print_verdict(city, trial, verdict)
            print(ways_to_end(name, trial), end="\n\n" if outcomes else "\n")
    if not tables:
        raise PoiError(
            f"{name} has no check-in to score that is later than release {city.release.number}'s last."
        )
    if as_json:
        print_json(pd.concat(tables, ignore_index=True))
    elif outcomes:
        _print_release(city, outcomes, pd.concat(tables[: len(outcomes)]), question)


def _print_release(
    city: ServedCity, outcomes: dict[str, pd.DataFrame], metrics: pd.DataFrame, question: Question
) -> None:
    methods = list(outcomes)
    metric, k = ("hr@10", 10) if question == Question.NEW else ("hr@1", 1)
    rows = pd.concat([city.metrics, metrics], ignore_index=True)
    rows = rows[(rows["question"] == question) & (rows["slice"] == "all") & (rows["metric"] == metric)]
    table = rows.assign(cell=with_interval(rows)).pivot(index="method", columns="split", values="cell")
    table = table.reindex(methods, columns=["test", "live"]).fillna("not scored")
    # A slow method has answered only some.
    days = max((rows["day"] for rows in outcomes.values()), key=len)
    print(f"{city.title}: release {city.release.number}, {metric.upper()} on the question {question}")
    print(
        f"{len(days):,} later check-ins, {days.min():%Y-%m-%d} to {days.max():%Y-%m-%d}, with 95% intervals\n"
    )
    print(plain_text(table.set_axis(["on its test split", "since"], axis=1).reset_index()), end="\n\n")
    best = outcomes[methods[0]]
    weeks = pd.DataFrame(
        [
            (f"{week.start_time:%Y-%m-%d}", len(part), *Bootstrap(part["user_id"]).mean(part["rank"] <= k))
            for week, part in best.groupby(pd.DatetimeIndex(best["day"]).to_period("W"))
        ][-WEEKS:],
        columns=["week of", "queries", "value", "ci_low", "ci_high"],
    )
    print(plain_text(weeks[["week of", "queries"]].assign(**{methods[0]: with_interval(weeks)})))
