"""Whether `position` helps, on a stand-in for it: python -m benchmarks.position CITY

No data set records where a phone was when it asked. So each query's last check-in is withheld, and only that
check-in's position and time are given, as for someone who is somewhere and has not checked in. The target is unused.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from poi_dagster.data.questions import Question


def main(city: str, method: str = "ranker", split: str = "test") -> None:
    served, table = built(city), {}
    for question in (Question.NEXT, Question.NEW):
        asked = served.data.examples(split).sample(1000, 0).asking(question)
        asked = asked.take(np.array([len(query.history) > 1 for query in asked]))
        true, whole = asked.timeline.catalog.poi_ids[asked.targets], list(asked)
        blind = [replace(query, history=query.history[:-1]) for query in whole]
        placed = [replace(one, position=query.origin) for one, query in zip(blind, whole, strict=True)]
        recommend = served.recommender(method).recommend
        table[f"{method}, {question} ({len(true):,})"] = {
            name: np.mean([t in r.poi_ids for t, r in zip(true, recommend(queries, 10), strict=True)])
            for name, queries in {"no position": blind, "position": placed, "the check-in": whole}.items()
        }
    print(f"HR@10\n{pd.DataFrame(table).T.round(3).to_string()}")


if __name__ == "__main__":
    typer.run(main)
