"""What variety, the withheld kinds and the crowd's hours cost and give: python -m benchmarks.variety CITY...

Each row adds a step to the one above. `scored` are the leaderboard's queries for `new`. `waited` are those of them
whose gap is over a day, asked at a random moment of it. The next three ask the served release once for each user:
just after their latest check-in, at 18:00 on the day after the city's, and 30 days after that. `places` is how many
the lists of ten hold together, and `top` the largest share of them that one place is in.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

import numpy as np
import pandas as pd
import typer

from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.data.recommender import Ranking, Recommender, Scored, ranking_of
from poi_dagster.data.timeline import Examples
from poi_dagster.data.visits import DAY, HOUR, clock
from poi_dagster.serving.live import LiveCity
from poi_dagster.serving.queries import operator_queries
from poi_dagster.store.opening import open_home

MOST_QUERIES, K = 4000, 10


def steps(method: Recommender, query: Query, scored: Scored) -> dict[str, Ranking]:
    filtered = partial(replace, query.filter)
    every_kind = replace(query, filter=filtered(named=np.ones(len(query.catalog), bool)))
    return {
        "the likeliest": ranking_of(every_kind, scored, K, method.gives_log_probabilities),
        "less withheld kinds": ranking_of(query, scored, K, method.gives_log_probabilities),
        "the crowd's hours": method.ranking(replace(query, filter=filtered(variety=0)), scored, K),
        "variety": method.ranking(query, scored, K),
    }


def lists_of(method: Recommender, queries: Sequence[Query]) -> pd.DataFrame:
    """A row for each query, step and rank."""
    proposed = zip(queries, method.propose(list(queries), 2 * K), strict=True)
    return pd.DataFrame(
        [
            (number, step, rank, poi_id)
            for number, (query, scored) in enumerate(proposed)
            for step, ranking in steps(method, query, scored).items()
            for rank, poi_id in enumerate(ranking.poi_ids, 1)
        ],
        columns=["query", "step", "rank", "poi_id"],
    )


def spread(lists: pd.DataFrame) -> dict[str, pd.Series]:
    ids = lists.groupby("step", sort=False)["poi_id"]
    return {
        "places": ids.nunique(),
        "top": (ids.value_counts().groupby("step").max() / lists["query"].nunique()).round(2),
    }


def hit_rate(lists: pd.DataFrame, asked: Examples, k: int) -> pd.Series:
    true = asked.timeline.catalog.poi_ids[asked.targets][lists["query"]]
    return (
        ((lists["poi_id"] == true) & (lists["rank"] <= k)).groupby(lists["step"]).sum() / len(asked)
    ).round(4)


def main(cities: list[str], method: str = "ranker", split: str = "test") -> None:
    for city in cities:
        live, table = LiveCity(open_home(), city), {}
        recommender, examples = live.city.recommender(method), live.city.data.examples(split)
        new = examples.asking(Question.NEW).sample(MOST_QUERIES, 0)
        gaps = new.timeline.visits.time[new.rows] - new.timeline.previous_times[new.rows]
        waits = (gaps * np.random.default_rng(0).random(len(gaps))).astype(np.int64)
        for name, asked in {"scored": new, "waited": replace(new, waits=waits).take(gaps > DAY)}.items():
            lists = lists_of(recommender, asked)
            table[f"{name} ({len(asked):,})"] = {"HR@10": hit_rate(lists, asked, K)} | spread(lists)
        users = live.present.user_ids[:: -(-len(live.present.user_ids) // MOST_QUERIES)]
        evening = clock((live.present.last_clock // DAY + 1) * DAY + 18 * HOUR)
        for name, after in {
            "each user": None,
            "next evening": evening,
            "a month on": evening + timedelta(30),
        }.items():
            queries = operator_queries(live, users, None, after, {"new": True})
            table[f"{name} ({len(users):,})"] = spread(lists_of(recommender, queries))
        timed = examples.asking(Question.AT_TIME).sample(MOST_QUERIES, 0)
        lists = lists_of(recommender, timed)
        table[f"at-time ({len(timed):,})"] = {f"HR@{k}": hit_rate(lists, timed, k) for k in (1, K)}
        columns = {(name, figure): values for name, part in table.items() for figure, values in part.items()}
        print(f"{city}, {split}\n{pd.DataFrame(columns).loc[lists['step'].unique()].to_string()}\n")


if __name__ == "__main__":
    typer.run(main)
