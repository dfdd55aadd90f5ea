"""Ranking metrics, slices and paired differences."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.bootstrap import Bootstrap
from poi_dagster.checkins.geo import distance_km, to_points
from poi_dagster.checkins.timeline import Examples

Ranks = NDArray[np.float64]
"""The true place's rank from 1; infinite for a miss."""
METRIC_COLUMNS = ["method", "split", "slice", "metric", "value", "ci_low", "ci_high", "n"]
EASY_WINDOW, LONG_HISTORY = 5, 50
SLICES = {
    "is_easy": ("easy", "hard"),
    "is_revisit": ("revisit", "new_place"),
    "is_long": ("long_history", "short_history"),
}


def hit_rate(ranks: Ranks, k: int) -> Ranks:
    """1 if rank <= k.

    >>> hit_rate(np.array([1, 5, 6, np.inf]), 5).tolist()
    [1.0, 1.0, 0.0, 0.0]
    """
    return (ranks <= k).astype(float)


def ndcg(ranks: Ranks, k: int) -> Ranks:
    """1 / log2(rank + 1) if rank <= k. With one true place the ideal DCG is 1.

    >>> ndcg(np.array([1, 3, 6]), 5).tolist()
    [1.0, 0.5, 0.0]
    """
    return hit_rate(ranks, k) / np.log2(ranks + 1)


def reciprocal_rank(ranks: Ranks, k: int) -> Ranks:
    """1 / rank if rank <= k.

    >>> reciprocal_rank(np.array([1, 4, 11]), 10).tolist()
    [1.0, 0.25, 0.0]
    """
    return hit_rate(ranks, k) / ranks


METRICS: dict[str, Callable[[Ranks], Ranks]] = {
    **{f"hr@{k}": partial(hit_rate, k=k) for k in (1, 5, 10, 20)},
    **{f"ndcg@{k}": partial(ndcg, k=k) for k in (5, 10, 20)},
    "mrr@10": partial(reciprocal_rank, k=10),
}


def outcome_table(predictions: pd.DataFrame, examples: Examples) -> pd.DataFrame:
    """One row per query: the true place's rank, how far off the first guess was, and the query's slices."""
    catalog, rows = examples.timeline.catalog, examples.timeline.rows.iloc[examples.ids]
    right = predictions[predictions["poi_id"] == predictions["true_poi_id"]].set_index("query_id")["rank"]
    first = predictions[predictions["rank"] == 1].set_index("query_id")["poi_id"].loc[pd.Index(examples.ids)]
    targets, seen = examples.targets, [query.history.place for query in examples]
    truth = np.where(
        targets[:, None] >= 0, catalog.points[targets], to_points(rows["latitude"], rows["longitude"])
    )
    return pd.DataFrame(
        {
            "query_id": examples.ids,
            "split": rows["split"].to_numpy(),
            "user_id": rows["user_id"].to_numpy(),
            "rank": right.reindex(examples.ids).fillna(np.inf).to_numpy(float),
            "distance_km": distance_km(catalog.points[catalog.places_of(first)], truth),
            "is_easy": [
                target in places[-EASY_WINDOW:] for target, places in zip(targets, seen, strict=True)
            ],
            "is_revisit": [target in places for target, places in zip(targets, seen, strict=True)],
            "is_long": [len(places) >= LONG_HISTORY for places in seen],
        }
    )


def metric_table(method: str, outcomes: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for split, name, chosen in _slices(outcomes):
        bootstrap, ranks, km = (
            Bootstrap(chosen["user_id"]),
            chosen["rank"].to_numpy(),
            chosen["distance_km"].to_numpy(),
        )
        estimates = {metric: bootstrap.mean(of(ranks)) for metric, of in METRICS.items()}
        estimates["distance_km_mean"] = bootstrap.mean(km)
        quantiles = bootstrap.quantiles(km, [0.5, 0.75, 0.9])
        estimates |= {
            f"distance_km_p{share}": found for share, found in zip((50, 75, 90), quantiles, strict=True)
        }
        rows += [
            (method, split, name, metric, *estimate, len(chosen)) for metric, estimate in estimates.items()
        ]
    return pd.DataFrame(rows, columns=METRIC_COLUMNS)


def difference_table(label: str, outcomes: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """`outcomes` minus `others`, query by query."""
    paired = outcomes.merge(
        others[["query_id", "rank"]], on="query_id", suffixes=("", "_other"), validate="1:1"
    )
    rows = []
    for split, name, chosen in _slices(paired):
        bootstrap = Bootstrap(chosen["user_id"])
        for metric, of in METRICS.items():
            gap = of(chosen["rank"].to_numpy()) - of(chosen["rank_other"].to_numpy())
            rows.append((label, split, name, metric, *bootstrap.mean(gap), len(chosen)))
    return pd.DataFrame(rows, columns=METRIC_COLUMNS)


def by_validation(metrics: pd.DataFrame) -> list[str]:
    """The methods, best NDCG@10 on validation first. Ties keep their order."""
    chosen = metrics.query("split == 'validation' and slice == 'all' and metric == 'ndcg@10'")
    return chosen.sort_values("value", ascending=False, kind="stable")["method"].tolist()


def _slices(outcomes: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for split, rows in outcomes.groupby("split", sort=False):
        yield str(split), "all", rows
        for column, (yes, no) in SLICES.items():
            for name, chosen in ((yes, rows[rows[column]]), (no, rows[~rows[column]])):
                if len(chosen):
                    yield str(split), name, chosen
