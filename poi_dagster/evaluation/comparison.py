"""One table of results over cities and seeds, with all that a reader needs to judge it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from poi_dagster.data.questions import QUESTIONS
from poi_dagster.evaluation.metrics import LIST_COLUMNS, METRICS, figures, main_metric
from poi_dagster.evaluation.significance import (
    LEVEL,
    Difference,
    Variance,
    adjusted,
    paired_variances,
    tested,
)

MEAN = "Mean"
"""Stands in for a city, whose names are in lower case."""
MODEL = ["method", "backbone", "prompt", "writer"]
BLOCK, COLUMN = ["question", "metric"], ["city", "protocol"]
_ROW = [*BLOCK, *MODEL]
_Row = dict[Any, Any]
_Ranks = Mapping[Any, pd.DataFrame]
"""By question, method and city: the true place's rank, with a row per query and user, and a column per seed."""


def comparison(
    metrics: pd.DataFrame,
    outcomes: pd.DataFrame,
    chosen: Sequence[str] = (),
    against: str | None = None,
    copies: Mapping[str, str] = {},
) -> pd.DataFrame:
    """A row per question, metric, model and city, with its mean and sample deviation over the seeds.

    `best` marks those that cannot be told from the best of their city.

    Args:
        metrics: Rows of metrics, with the further columns `city`, `protocol`, `release`, `seed`, `note`, and
            `settings`, which is the same only for the same model.
        outcomes: Their test queries' outcomes, with `city`, `method` and `seed`.
        chosen: Which metrics. By default HR@1, and HR@10 for `new`.
        against: The method that each difference is from. By default, the best of the city.
        copies: For a city that has another's check-ins, that one. It is left out of the means.
    """
    rows = figures(metrics).reindex(columns=metrics.columns.union(LIST_COLUMNS))
    usual = rows["metric"] == rows["question"].map(main_metric)
    rows = rows[rows["metric"].isin(chosen) if chosen else usual].reset_index(drop=True)
    if rows.empty:
        return rows
    is_counted = ~rows["city"].isin(copies)
    means, unlike = _means(rows[is_counted])
    copied = (
        "The means leave out "
        + rows["city"]
        + ", which has the check-ins of "
        + rows["city"].map(copies).astype(str)
        + "."
    )
    differs = rows["method"] + " has no mean, since its settings, code or seeds differ between the cities."
    notes = zip(
        rows["note"], copied.mask(is_counted, ""), differs.where(rows.index.isin(unlike), ""), strict=True
    )
    rows["note"] = ["\n".join(filter(None, lines)) for lines in notes]
    groups = pd.concat([rows, means] if len(means) else [rows]).groupby([*_ROW, *COLUMN], sort=False)
    table = groups.agg(
        release=("release", "first"),
        settings=("settings", "first"),
        mean=("value", "mean"),
        deviation=("value", "std"),
        seeds=("value", "size"),
        ci_low=("ci_low", "mean"),
        ci_high=("ci_high", "mean"),
        queries=("n", "max"),
        answered=("answered", "min"),
        short=("short", "max"),
        filled=("filled", "mean"),
        ceiling=("ceiling", "mean"),
        note=("note", "first"),
    ).reset_index()
    ranks = {
        key: part.pivot(index=["query_id", "user_id"], columns="seed", values="rank")
        for key, part in outcomes.groupby(["question", "method", "city"])
    }
    tests = []
    for (_, _, city, protocol), column in table.groupby([*BLOCK, *COLUMN]):
        among = (
            rows.loc[is_counted & (rows["protocol"] == protocol), "city"].unique() if city == MEAN else [city]
        )
        tests.append(_tests(column, against, ranks, list(map(str, among))))
    table = table.join(pd.concat(tests)).astype({"answered": "Int64", "short": "Int64"})
    order = np.lexsort((pd.factorize(table["metric"])[0], table["question"].map(QUESTIONS.index)))
    return table.iloc[order].reset_index(drop=True)


def _means(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index]:
    """A mean covers one model in all the cities of one protocol. The index is of the rows that only share a name."""
    cities = rows.groupby("protocol")["city"].transform("nunique")
    named = rows.groupby([*BLOCK, "method", "protocol"])["city"].transform("nunique")
    alike = rows.groupby([*_ROW, "protocol", "settings", "seed"])["city"].transform("nunique") == cities
    is_whole = alike.groupby([rows[name] for name in (*BLOCK, "method", "protocol")]).transform("all")
    whole = rows[(cities > 1) & is_whole]
    whole = whole.assign(margin=(whole["ci_high"] - whole["ci_low"]) / 2)
    by_seed = whole.groupby([*_ROW, "protocol", "settings", "seed"], sort=False)
    means = by_seed[["value", "filled", "ceiling"]].mean().join(by_seed[["n", "answered", "short"]].sum())
    # A count that one city lacks is not known for all of them together.
    means = means.where(by_seed.count()[means.columns].eq(by_seed.size(), axis=0))
    margins = by_seed["margin"].agg(lambda values: np.linalg.norm(values) / len(values))
    means = means.assign(ci_low=means["value"] - margins, ci_high=means["value"] + margins)
    return means.reset_index().assign(city=MEAN, release="", note=""), rows.index[
        (named == cities) & ~is_whole
    ]


def _tests(column: pd.DataFrame, against: str | None, ranks: _Ranks, cities: list[str]) -> pd.DataFrame:
    """Every pair is tested and corrected for, since which model is best is itself read from the test split."""
    rows = column.to_dict("records")
    pairs = {
        (a, b): tested(rows[a]["mean"] - rows[b]["mean"], list(_variances(rows[a], rows[b], ranks, cities)))
        for a, b in combinations(range(len(rows)), 2)
    }
    corrected = dict(zip(pairs, adjusted([pair.p_value for pair in pairs.values()]), strict=True))
    for (a, b), (gap, low, high, p_value) in list(pairs.items()):
        pairs[b, a], corrected[b, a] = Difference(0 - gap, 0 - high, 0 - low, p_value), corrected[a, b]
    best = int(
        np.argmax(column["mean"] * (1 if rows[0]["metric"] in (*METRICS, "coverage", "novelty") else -1))
    )
    # A method's name is followed by the setting that was chosen for it, if any was.
    named = (at for at, row in enumerate(rows) if row["method"].partition(" [")[0] == against)
    base, nothing = next(named, -1) if against else best, Difference(*[np.nan] * 4)
    tests = [
        {
            "best": not corrected.get((at, best), 1) < LEVEL,
            "against": "" if base < 0 else rows[base]["method"],
            **pairs.get((at, base), nothing)._asdict(),
            "p_adjusted": corrected.get((at, base), np.nan),
        }
        for at in range(len(rows))
    ]
    return pd.DataFrame(tests, column.index)


def _variances(one: _Row, other: _Row, ranks: _Ranks, cities: list[str]) -> Iterator[Variance]:
    """Paired by query for a ranking metric. Any other has only each model's own interval and spread."""
    if not (of := METRICS.get(one["metric"])):
        for row in (one, other):
            yield Variance(((row["ci_high"] - row["ci_low"]) / 2 / 1.96) ** 2, np.inf)
            if row["seeds"] > 1:
                yield Variance(row["deviation"] ** 2 / row["seeds"], row["seeds"] - 1)
        return
    for city in cities:
        ours, theirs = (ranks[row["question"], row["method"], city] for row in (one, other))
        ours, theirs = ours.align(theirs, "inner", axis=0)
        users = pd.factorize(ours.index.get_level_values("user_id"))[0]
        for value, freedom in paired_variances(of(ours.to_numpy()), of(theirs.to_numpy()), users):
            yield Variance(value / len(cities) ** 2, freedom)
