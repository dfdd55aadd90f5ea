"""What each rule for private places costs the question `new`: python -m benchmarks.privacy DATA RANKER CITY...

The arguments are as for benchmarks.newcomers. One ranker answers under every rule.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.newcomers import held_out, hit_rate
from poi_dagster.data.query import Query
from poi_dagster.data.questions import Question
from poi_dagster.methods.ranker.model import Ranker

MOST_QUERIES = 2000


def visits_by_person(query: Query, place: int) -> np.ndarray:
    groups = query.crowd.arrays.by_place
    rows = groups.rows[groups.starts[place] : groups.ends[place]]
    return np.unique(rows["user"][rows["time"] < query.crowd_until], return_counts=True)[1]


def hits(ranker: Ranker, query: Query, target: int) -> dict[str, bool]:
    """The loosest rule hides homes by category, and places where one person made 80% of the visits."""
    ((places, scores),) = ranker.propose([replace(query, filter=replace(query.filter, guarded=False))], 10)
    listed = []
    for place in places[np.argsort(-scores)]:
        if len(listed) < 10 and place not in query.history.place and not query.catalog.private[place]:
            visits = visits_by_person(query, place)
            listed += [place] if visits.max(initial=0) < 0.8 * visits.sum() else []
    people = len(visits_by_person(query, target)) if target in listed else 0
    return {"the loosest": people > 0} | {f"less those under {n} people": people >= n for n in (3, 5, 8)}


def main(data: Path, ranker_file: Path, cities: list[str], split: str = "test") -> None:
    ranker, table = Ranker.from_file(ranker_file), {}
    for city in cities:
        asked = held_out(data, city, split).sample(MOST_QUERIES, 0).asking(Question.NEW)
        others = pd.DataFrame(hits(ranker, *pair) for pair in zip(asked, asked.targets, strict=True)).mean()
        table[city] = {"queries": len(asked), "ours": hit_rate(ranker, asked), **others.to_dict()}
    print(pd.DataFrame(table).T.round(4).to_string())


if __name__ == "__main__":
    typer.run(main)
