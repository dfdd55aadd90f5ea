"""One table of results over cities and seeds."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from poi_dagster.checkins.questions import QUESTIONS
from poi_dagster.evaluation.tables import latex_text

MEAN = "Mean"
"""Stands in for a city, whose names are in lower case."""
_ROW = ["question", "metric", "method"]


def comparison(metrics: pd.DataFrame, chosen: Sequence[str] = ()) -> pd.DataFrame:
    """A row per question, metric, method and city, with its mean and sample deviation over the seeds.

    Args:
        metrics: Rows of metrics, with the further column `city`. Each city has its seeds in the same order.
        chosen: Which metrics. By default HR@1, and HR@10 for `new`.
    """
    rows = metrics[(metrics["split"] == "test") & (metrics["slice"] == "all")]
    usual = rows["metric"] == rows["question"].map(lambda question: "hr@10" if question == "new" else "hr@1")
    rows = rows[rows["metric"].isin(chosen) if chosen else usual]
    if (cities := metrics["city"].nunique()) > 1:
        # A mean over fewer cities could not be compared with the others.
        whole = rows[rows.groupby(_ROW)["city"].transform("nunique") == cities]
        by_seed = whole.assign(seed=whole.groupby([*_ROW, "city"]).cumcount())
        means = by_seed.groupby([*_ROW, "seed"], sort=False)["value"].mean().reset_index()
        rows = pd.concat([rows, means.assign(city=MEAN)])
    groups = rows.groupby([*_ROW, "city"], sort=False)
    table = groups.agg(
        mean=("value", "mean"), deviation=("value", "std"), seeds=("value", "size")
    ).reset_index()
    order = np.lexsort((pd.factorize(table["metric"])[0], table["question"].map(QUESTIONS.index)))
    return table.iloc[order].reset_index(drop=True)


def wide_table(table: pd.DataFrame) -> pd.DataFrame:
    """A column per city, as text."""
    return _wide(table, lambda row: _figure(row, " ± "))


def latex_table(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs, with each column's best in bold."""
    by_column = table.groupby(["question", "metric", "city"])["mean"]
    is_error = table["metric"].str.startswith(("distance", "calibration"))
    best = by_column.transform("min").where(is_error, by_column.transform("max"))

    def cell(row: pd.Series) -> str:
        figure = _figure(row, r" $\pm$ ")
        return rf"\textbf{{{figure}}}" if row["is_best"] else figure

    wide = _wide(table.assign(is_best=table["mean"].round(4) == best.round(4)), cell, missing="--")
    cities = list(wide.columns[len(_ROW) :])
    lines = [rf"\begin{{tabular}}{{l{'r' * len(cities)}}}", r"\toprule"]
    lines.append(" & ".join(map(latex_text, ["Method", *cities])) + r" \\")
    for (question, metric), rows in wide.groupby(["question", "metric"], sort=False):
        title = latex_text(f"{question}, {metric}")
        lines += [r"\midrule", rf"\multicolumn{{{len(cities) + 1}}}{{l}}{{\emph{{{title}}}}} \\"]
        for method, *cells in rows.iloc[:, len(_ROW) - 1 :].to_numpy():
            lines.append(" & ".join([latex_text(method), *cells]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _figure(row: pd.Series, plus_minus: str) -> str:
    return f"{row['mean']:.4f}" + (f"{plus_minus}{row['deviation']:.4f}" if row["seeds"] > 1 else "")


def _wide(table: pd.DataFrame, cell: Callable[[pd.Series], str], missing: str = "-") -> pd.DataFrame:
    cells = table.assign(cell=table.apply(cell, axis=1), metric=table["metric"].str.upper())
    cities = sorted(table["city"].unique(), key=lambda city: city == MEAN)
    wide = cells.pivot(index=_ROW, columns="city", values="cell")
    wide = wide.reindex(pd.MultiIndex.from_frame(cells[_ROW].drop_duplicates()), columns=cities).fillna(
        missing
    )
    # A city may be called `method`.
    return wide.rename_axis(columns=None).reset_index(allow_duplicates=True)
