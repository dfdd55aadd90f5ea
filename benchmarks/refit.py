"""What the ranker's refit gains: python -m benchmarks.refit CITY...

The refit that is served has seen the test split. So this one learns from the newest fifth of the train split, after
a ranker that was trained on the rest, and both are asked the validation queries.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import typer

from benchmarks.common import built
from poi_dagster.data.questions import QUESTIONS
from poi_dagster.evaluation.metrics import METRICS, main_metric, true_ranks
from poi_dagster.evaluation.predictions import rank_all
from poi_dagster.evaluation.tables import plain_text
from poi_dagster.methods.ranker.fitting import fit_ranker
from poi_dagster.methods.ranker.model import Ranker
from poi_dagster.methods.ranker.training_lists import City
from poi_dagster.serving.release import ServedCity


def gains(city: ServedCity) -> dict[str, float]:
    train, validation = map(city.data.examples, ("train", "validation"))
    cut = len(train) * 4 // 5
    older, newest = train.take(slice(cut)), train.take(slice(cut, None))
    scored, _ = fit_ranker([City(older, validation, [newest])], city.settings.ranker, city.settings.seed)
    refit, found = Ranker(scored.weights, replace(scored.description, refit_after=0)), {}
    for question in QUESTIONS:
        asked, metric = validation.asking(question), main_metric(question)
        ranks = (true_ranks(rank_all(ranker, asked, question), asked) for ranker in (scored, refit))
        before, after = (np.mean(METRICS[metric](some)) for some in ranks)
        found[f"{question} {metric.upper()} gain"] = float(after - before)
    return found


def main(cities: list[str]) -> None:
    table = pd.DataFrame([gains(built(city)) for city in cities], cities)
    table.loc["mean"] = table.mean()
    print(plain_text(table.reset_index(names="city")))


if __name__ == "__main__":
    typer.run(main)
