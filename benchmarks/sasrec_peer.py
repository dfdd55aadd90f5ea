"""Tunes RecTools' SASRec on validation, from task.json to result.json. `sasrec.py` runs it."""

import json
import logging
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

GRID = [
    {"n_factors": 64, "session_max_len": 50, "dropout_rate": 0.2, "lr": 0.005},
    {"n_factors": 64, "session_max_len": 100, "dropout_rate": 0.4, "lr": 0.005},
    {"n_factors": 128, "session_max_len": 50, "dropout_rate": 0.4, "lr": 0.002},
]
MAX_EPOCHS, PATIENCE = 40, 3


def dataset(sequences: list[list[int]]) -> Dataset:
    rows = [(user, place, step) for user, places in enumerate(sequences) for step, place in enumerate(places)]
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "step"])
    return Dataset.construct(table.assign(datetime=pd.to_datetime(table["step"], unit="s"), weight=1.0))


def rankings(model: SASRecModel, histories: list[list[int]], popular: list[int]) -> list[list[int]]:
    """SASRec has no answer for a history with no place that it was trained on, so that gets the popular places.

    The lists are long, since the places that a query does not allow are struck from them.
    """
    asked, users = dataset([history[-100:] for history in histories]), np.arange(len(histories))
    found = model.recommend(users, asked, k=100, filter_viewed=False, on_unsupported_targets="ignore")
    answers = found.groupby("user_id")["item_id"].agg(list)
    return [answers.get(user, popular) for user in users]


def trainer() -> Trainer:
    return Trainer(
        logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False
    )


def trial(task: dict, settings: dict) -> dict:
    """The best epoch. Its time counts the training up to it and one prediction, and no validation."""
    seed_everything(0, verbose=False)
    # SASRec keeps only the end of a sequence, so long ones are cut up and it learns from every check-in.
    size = settings["session_max_len"]
    pieces = [own[max(end - size - 1, 0) : end] for own in task["train"] for end in range(len(own), 1, -size)]
    model = SASRecModel(n_heads=2, batch_size=32, get_trainer_func=trainer, **settings)
    train, best, spent = dataset(pieces), {"ndcg@10": -1.0}, 0.0
    popular = pd.Series(np.concatenate(task["train"])).value_counts().index[:20].tolist()
    for epoch in range(1, MAX_EPOCHS + 1):
        start = time.perf_counter()
        model.fit_partial(train, min_epochs=1, max_epochs=1)
        spent += time.perf_counter() - start
        pairs = zip(rankings(model, task["validation"], popular), task["validation_targets"], strict=True)
        score = np.mean([1 / np.log2(top.index(true) + 2) if true in top[:10] else 0 for top, true in pairs])
        if score > best["ndcg@10"]:
            start = time.perf_counter()
            best = {
                "ndcg@10": score,
                "settings": settings | {"epochs": epoch},
                "rankings": rankings(model, task["test"], popular),
            }
            best["seconds"] = spent + time.perf_counter() - start
        elif epoch >= best["settings"]["epochs"] + PATIENCE:
            break
    print(
        f"SASRec {best['settings']}: validation NDCG@10 {best['ndcg@10']:.4f}, {best['seconds']:.0f} s",
        flush=True,
    )
    return best


def main() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    task, start = json.loads(Path("task.json").read_text()), time.perf_counter()
    best = max(
        (trial(task, settings) for settings in GRID[: task["trials"]]), key=lambda result: result["ndcg@10"]
    )
    Path("result.json").write_text(json.dumps(best | {"search_seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
