"""Ranking metrics, slices and paired differences."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poi_dagster.data.geo import distance_km, to_points
from poi_dagster.data.questions import Question
from poi_dagster.data.timeline import Examples
from poi_dagster.evaluation.bootstrap import Bootstrap, Estimate
from poi_dagster.evaluation.events import event_slices
from poi_dagster.evaluation.variety import surprises, variety_estimates, variety_parts

Ranks = NDArray[np.float64]
"""The true place's rank from 1; infinite for a miss."""
METRIC_COLUMNS = ["method", "question", "split", "slice", "metric", "value", "ci_low", "ci_high", "n"]
LIST_COLUMNS = ["answered", "short", "filled", "ceiling"]
"""Beside a figure: the queries for which the model named an allowed place, those for which it named fewer than the
cut-off, the part of the figure that we added, and what a perfect model scores. Earlier releases stored none."""
EASY_WINDOW, LONG_HISTORY, FIRST_FEW, CALIBRATION_BINS = 5, 50, 5, 10
SLICES: dict[str, tuple[str, str | None]] = {
    "is_easy": ("easy", "hard"),
    "is_revisit": ("revisit", "new_place"),
    "is_long": ("long_history", "short_history"),
    "is_newcomer": ("first_few", None),
    "is_at_event": ("at_event", None),
    "is_event_day": ("event_day", None),
}
"""For a column of the outcomes, the slices where it holds and where it does not."""
FIRST_CHECKIN = "first_checkin"
SLICE_NAMES = [*(name for pair in SLICES.values() for name in pair if name), FIRST_CHECKIN]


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


def outcome_table(
    predictions: pd.DataFrame, held_out: Mapping[str, Examples], questions: list[Question]
) -> pd.DataFrame:
    """One row per question and query: the true place's rank, facts of the list, and the query's slices."""
    parts, own = [], predictions.loc[~predictions["is_filled"], ["question", "query_id"]]
    telling = predictions[(predictions["rank"] == 1) | (predictions["poi_id"] == predictions["true_poi_id"])]
    for examples in held_out.values():
        slices, surprise = _slice_table(examples), surprises(examples.timeline)
        for question in questions:
            is_asked = ~slices["is_revisit"].to_numpy() | (question != Question.NEW)
            rows = _outcomes(telling[telling["question"] == question], slices[is_asked], examples)
            lists = predictions.loc[predictions["question"] == question, ["query_id", "rank", "poi_id"]]
            rows = rows.join(variety_parts(lists, rows["query_id"], surprise))
            counts = own.loc[own["question"] == question, "query_id"].value_counts()
            parts.append(
                rows.assign(
                    own_places=counts.reindex(rows["query_id"], fill_value=0).to_numpy(),
                    is_possible=_is_possible(examples.asking(question)),
                    question=str(question),
                )
            )
    return pd.concat(parts, ignore_index=True)


def _is_possible(examples: Examples) -> NDArray[np.bool_]:
    """Whether each query allows its own target, so that a perfect model would be right."""
    targets = examples.targets
    allowed = (
        targets[at] >= 0 and query.allows(targets[at : at + 1])[0] for at, query in enumerate(examples)
    )
    return np.fromiter(allowed, bool, len(targets))


def _slice_table(examples: Examples) -> pd.DataFrame:
    rows = (
        {
            "is_easy": target in places[-EASY_WINDOW:],
            "is_revisit": target in places,
            "is_long": len(places) >= LONG_HISTORY,
            "is_newcomer": len(places) < FIRST_FEW,
        }
        for target, places in zip(examples.targets.tolist(), examples.pasts(), strict=True)
    )
    table = pd.DataFrame(rows, columns=["is_easy", "is_revisit", "is_long", "is_newcomer"], dtype=bool)
    if calendar := examples.timeline.events:
        table["is_at_event"], table["is_event_day"] = event_slices(examples, calendar)
    return pd.DataFrame({"query_id": examples.ids}).join(table)


def _outcomes(predictions: pd.DataFrame, slices: pd.DataFrame, examples: Examples) -> pd.DataFrame:
    ids, catalog = slices["query_id"].to_numpy(), examples.timeline.catalog
    at = examples.timeline.rows_of(ids)
    rows, targets = examples.timeline.rows.iloc[at], examples.timeline.visits.place[at]
    right = predictions[predictions["poi_id"] == predictions["true_poi_id"]].set_index("query_id")
    first = predictions[predictions["rank"] == 1].set_index("query_id").reindex(ids)
    guesses = catalog.places_of(first["poi_id"])
    truth = np.where(
        targets[:, None] >= 0, catalog.points[targets], to_points(rows["latitude"], rows["longitude"])
    )
    return slices.assign(
        split=rows["split"].to_numpy(),
        user_id=rows["user_id"].to_numpy(),
        rank=right["rank"].reindex(ids).fillna(np.inf).to_numpy(float),
        is_filled=right["is_filled"].reindex(ids, fill_value=False).to_numpy(bool),
        distance_km=np.where(guesses >= 0, distance_km(catalog.points[guesses], truth), np.nan),
        probability=first["probability"].to_numpy(float) if "probability" in first else np.nan,
    )


def metric_table(method: str, outcomes: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (question, split, name), chosen in _slices(outcomes):
        bootstrap, ranks = Bootstrap(chosen["user_id"]), chosen["rank"].to_numpy()
        estimates = {metric: bootstrap.mean(of(ranks)) for metric, of in METRICS.items()}
        # A query may have had no place to offer, and so no first guess.
        if len(guessed := chosen.dropna(subset="distance_km")):
            bootstrap = bootstrap if len(guessed) == len(chosen) else Bootstrap(guessed["user_id"])
            estimates |= _distances(bootstrap, guessed["distance_km"].to_numpy())
            # Outcomes that an earlier release stored lack the columns.
            if name == "all" and "novelty" in guessed:
                estimates |= variety_estimates(bootstrap, guessed)
            # A slice, like `new`, is picked by the answer, which no probability could know.
            if name == "all" and question != Question.NEW and guessed["probability"].notna().all():
                estimates["calibration_error"] = calibration_error(bootstrap, guessed)
        rows += [
            (method, question, split, name, metric, *estimate, len(chosen), *_about_lists(metric, chosen))
            for metric, estimate in estimates.items()
        ]
    return pd.DataFrame(rows, columns=[*METRIC_COLUMNS, *LIST_COLUMNS])


def _about_lists(metric: str, outcomes: pd.DataFrame) -> tuple[int, float, float, float]:
    """The values of `LIST_COLUMNS`."""
    own = outcomes["own_places"].to_numpy()
    answered = int(np.count_nonzero(own))
    if metric not in METRICS:
        return answered, np.nan, np.nan, np.nan
    filled = METRICS[metric](outcomes["rank"].to_numpy()) * outcomes["is_filled"].to_numpy()
    short = int(np.count_nonzero(own < int(metric.partition("@")[2])))
    return answered, short, float(filled.mean()), float(outcomes["is_possible"].mean())


def calibration_error(bootstrap: Bootstrap, outcomes: pd.DataFrame) -> Estimate:
    """The gap between the first guess's probability and how often it is right, over ten equal bins."""
    chance = outcomes["probability"].to_numpy()
    bins = np.minimum(chance * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return bootstrap.mean_gap(chance - (outcomes["rank"].to_numpy() == 1), bins)


def _distances(bootstrap: Bootstrap, km: Ranks) -> dict[str, Estimate]:
    quantiles = zip((50, 75, 90), bootstrap.quantiles(km, [0.5, 0.75, 0.9]), strict=True)
    return {"distance_km_mean": bootstrap.mean(km)} | {f"distance_km_p{p}": found for p, found in quantiles}


def difference_table(label: str, outcomes: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """`outcomes` minus `others`, query by query, on the questions that both have."""
    key = ["question", "query_id"]
    paired = outcomes.merge(others[[*key, "rank"]], on=key, suffixes=("", "_other"), validate="1:1")
    rows = []
    for group, chosen in _slices(paired):
        bootstrap = Bootstrap(chosen["user_id"])
        for metric, of in METRICS.items():
            gap = of(chosen["rank"].to_numpy()) - of(chosen["rank_other"].to_numpy())
            rows.append((label, *group, metric, *bootstrap.mean(gap), len(chosen)))
    return pd.DataFrame(rows, columns=METRIC_COLUMNS)


def figures(metrics: pd.DataFrame, **wanted: str) -> pd.DataFrame:
    """The rows that have these values. Unless told otherwise, those of the whole test split."""
    values = {"split": "test", "slice": "all"} | wanted
    matches = [metrics[name].to_numpy() == value for name, value in values.items()]
    return metrics.iloc[np.flatnonzero(np.all(matches, axis=0))]


def main_metric(question: str) -> str:
    return "hr@10" if question == "new" else "hr@1"


def by_validation(metrics: pd.DataFrame, question: str) -> list[str]:
    """The methods, best NDCG@10 on the question's validation queries first. Those not scored on it come last."""
    chosen = figures(metrics, question=question, split="validation", metric="ndcg@10")
    best = chosen.sort_values("value", ascending=False, kind="stable")["method"]
    return list(dict.fromkeys([*best, *metrics["method"]]))


def _slices(outcomes: pd.DataFrame) -> Iterator[tuple[tuple[str, str, str], pd.DataFrame]]:
    """Each question, split and slice that has queries."""
    for (question, split), rows in outcomes.groupby(["question", "split"], sort=False):
        yield (str(question), str(split), "all"), rows
        # Outcomes that an earlier release stored lack the newer slices, and a city with no events lacks theirs.
        for column in filter(rows.__contains__, SLICES):
            yes, no = SLICES[column]
            for name, chosen in ((yes, rows[rows[column]]), (no, rows[~rows[column]])):
                if name and len(chosen):
                    yield (str(question), str(split), name), chosen
