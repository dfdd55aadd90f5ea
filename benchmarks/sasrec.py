"""The ranker against RecTools' SASRec on a city's queries: python -m benchmarks.sasrec CITY

RecTools needs NumPy 1, so it runs in an environment of its own, which the first run creates.
"""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import typer

from benchmarks.common import built, measured, timed
from poi_dagster.data.recommender import RANKS, ranking_of
from poi_dagster.evaluation.metrics import METRICS, outcome_table
from poi_dagster.evaluation.predictions import prediction_table
from poi_dagster.methods.ranker.fitting import fit_ranker
from poi_dagster.methods.ranker.training_lists import City
from poi_dagster.serving.release import ServedCity

ENVIRONMENT = Path(__file__).parents[1] / ".venv" / "rectools"


def rectools_python() -> Path:
    if not (ENVIRONMENT / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        wanted = ["rectools[torch]==0.19.0", f"torch=={version('torch').partition('+')[0]}"]
        subprocess.run([ENVIRONMENT / "bin" / "pip", "install", "--quiet", *wanted], check=True)
        (ENVIRONMENT / "installed").touch()
    return ENVIRONMENT / "bin" / "python"


def compare(source: ServedCity, trials: int) -> tuple[float, float, float]:
    """Seconds to fit and predict for the ranker and for SASRec, and those of SASRec's whole process."""
    python = rectools_python()
    train, validation, test = map(source.data.examples, ("train", "validation", "test"))
    rows = train.timeline.rows.query("split == 'train'")
    task = {
        "trials": trials,
        "train": [
            source.data.catalog.places_of(own).tolist() for _, own in rows.groupby("user_id")["poi_id"]
        ],
        "validation": [query.history.place.tolist() for query in validation],
        "validation_targets": validation.targets.tolist(),
        "test": [query.history.place.tolist() for query in test],
    }
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "task.json").write_text(json.dumps(task))
        whole = measured(python, "-I", Path(__file__).with_name("sasrec_peer.py"), cwd=folder)
        peer = json.loads((Path(folder) / "result.json").read_text())
    theirs = [
        ranking_of(query, (np.array(places, np.int32), -np.arange(len(places), dtype=float)), RANKS)
        for query, places in zip(test, peer["rankings"], strict=True)
    ]
    settings = source.settings
    ours, seconds = timed(
        lambda: fit_ranker([City(train, validation)], settings.ranker, settings.seed)[0].recommend(list(test))
    )
    print(
        f"SASRec's best on validation: {peer['settings']}; the whole search took {peer['search_seconds']:.0f} s"
    )
    for name, rankings, spent in (("ranker", ours, seconds), ("SASRec", theirs, peer["seconds"])):
        ranks = outcome_table(prediction_table(name, "next", test, rankings), {"test": test}, ["next"])[
            "rank"
        ].to_numpy()
        figures = ", ".join(
            f"{m.upper()} {np.mean(METRICS[m](ranks)):.4f}" for m in ("hr@1", "hr@10", "ndcg@10")
        )
        print(f"{name}: test {figures}; {spent:.0f} s to fit and predict")
    return seconds, peer["seconds"], whole.seconds


def main(city: str, trials: int = 3) -> None:
    """TRIALS is how many of SASRec's three configurations to try."""
    compare(built(city), trials)


if __name__ == "__main__":
    typer.run(main)
