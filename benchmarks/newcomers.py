"""HR@10 on people's first check-ins, in the eight cities: python -m benchmarks.newcomers DATA RANKER

DATA is as for benchmarks.cities. RANKER is a file from `poi export CITY ranker_model`, so nothing is trained here.
A built city has the same slices on its leaderboard.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.cities import CITIES
from poi_dagster.data.catalog import Catalog
from poi_dagster.data.catalog_table import catalog_table
from poi_dagster.data.newcomers import Newcomers, Popular
from poi_dagster.data.protocols import apply_protocol
from poi_dagster.data.readers.checkins import read_checkins
from poi_dagster.data.recommender import Recommender
from poi_dagster.data.timeline import Examples, Timeline, query_table
from poi_dagster.evaluation.metrics import FIRST_FEW
from poi_dagster.methods.ranker.model import Ranker
from poi_dagster.settings.source import Source

MOST_QUERIES = 500


def held_out(data: Path, city: str, split: str) -> Examples:
    file = data / ("nyc/checkins.tsv.gz" if city == "nyc-own" else f"cities/{city}.csv.gz")
    rows = apply_protocol(read_checkins(file, Source()).table, "temporal")[0]
    timeline = Timeline(rows, Catalog(catalog_table(rows, "temporal")), "temporal", "all")
    return timeline.examples(query_table(rows, "temporal", "all"), split)


def hit_rate(method: Recommender, asked: Examples) -> float:
    true = asked.timeline.catalog.poi_ids[asked.targets]
    return float(np.mean([t in r.poi_ids for t, r in zip(true, method.recommend(asked, 10), strict=True)]))


def main(data: Path, ranker_file: Path, split: str = "test") -> None:
    ranker, table = Ranker.from_file(ranker_file), {}
    for city in CITIES:
        examples = held_out(data, city, split)
        earlier = examples.timeline.rows.groupby("user_id").cumcount().to_numpy()[examples.rows]
        first = examples.timeline.first_checkins(split).sample(MOST_QUERIES, 0)
        few = examples.take(earlier < FIRST_FEW).sample(MOST_QUERIES, 0)
        table[city] = {
            "first_checkin": len(first),
            "newcomers": hit_rate(Newcomers(), first),
            "popular": hit_rate(Popular(), first),
            "first_few": len(few),
            "ranker": hit_rate(ranker, few),
            "popular ": hit_rate(Popular(), few),
        }
    figures = pd.DataFrame(table).T
    share = figures["first_checkin"] / (figures["first_checkin"] + figures["first_few"])
    figures["both: ours"] = share * figures["newcomers"] + (1 - share) * figures["ranker"]
    figures["both: popular"] = share * figures["popular"] + (1 - share) * figures["popular "]
    figures.loc["mean"] = figures.mean()
    print(figures.round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
