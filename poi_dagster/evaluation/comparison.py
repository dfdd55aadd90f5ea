"""One table of results over cities and seeds, with all that a reader needs to judge it."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from poi_dagster.data.questions import QUESTIONS
from poi_dagster.evaluation.bootstrap import Bootstrap
from poi_dagster.evaluation.metrics import METRICS, figures, main_metric
from poi_dagster.evaluation.tables import interval_text, latex_text

MEAN = "Mean"
"""Stands in for a city, whose names are in lower case."""
_MODEL = ["method", "backbone", "prompt", "writer"]
_BLOCK, _COLUMN = ["question", "metric"], ["city", "protocol"]
_ROW = [*_BLOCK, *_MODEL]


def comparison(metrics: pd.DataFrame, outcomes: pd.DataFrame, chosen: Sequence[str] = ()) -> pd.DataFrame:
    """A row per question, metric, model and city, with its mean and sample deviation over the seeds.

    `best` marks those that cannot be told from the best of their city.

    Args:
        metrics: Rows of metrics, with the further columns `city`, `protocol` and `seed`.
        outcomes: Their test queries' outcomes, with `city`, `method` and `seed`.
        chosen: Which metrics. By default HR@1, and HR@10 for `new`.
    """
    rows = figures(metrics)
    usual = rows["metric"] == rows["question"].map(main_metric)
    rows = rows[rows["metric"].isin(chosen) if chosen else usual]
    # A mean covers one model in all the cities of one protocol, and in no others.
    cities = rows.groupby("protocol")["city"].transform("nunique")
    whole = rows[(cities > 1) & (rows.groupby([*_ROW, "protocol"])["city"].transform("nunique") == cities)]
    whole = whole.assign(margin=(whole["ci_high"] - whole["ci_low"]) / 2)
    by_seed = whole.groupby([*_ROW, "protocol", "seed"], sort=False)
    means = by_seed.agg(value=("value", "mean"), n=("n", "sum"), margin=("margin", _of_mean)).reset_index()
    means = means.assign(
        city=MEAN, ci_low=means["value"] - means["margin"], ci_high=means["value"] + means["margin"]
    )
    groups = pd.concat([rows, means] if len(means) else [rows]).groupby([*_ROW, *_COLUMN], sort=False)
    table = groups.agg(
        mean=("value", "mean"),
        deviation=("value", "std"),
        seeds=("value", "size"),
        ci_low=("ci_low", "mean"),
        ci_high=("ci_high", "mean"),
        queries=("n", "max"),
    ).reset_index()
    table["best"] = False
    for (_, metric, city, protocol), column in table.groupby([*_BLOCK, *_COLUMN]):
        best = column.sort_values("mean", ascending=metric not in METRICS).iloc[0]
        among = rows.loc[rows["protocol"] == protocol, "city"].unique() if city == MEAN else [city]
        for at, row in column.iterrows():
            margin = _margin_of_gap(row, best, outcomes[outcomes["city"].isin(among)])
            table.loc[at, "best"] = not abs(row["mean"] - best["mean"]) > margin
    order = np.lexsort((pd.factorize(table["metric"])[0], table["question"].map(QUESTIONS.index)))
    return table.iloc[order].reset_index(drop=True)


def _of_mean(margins: Sequence[float]) -> float:
    """The 95% margin of the mean of independent figures."""
    return float(np.sqrt(np.sum(np.square(np.asarray(margins, float)))) / len(margins))


def _margin_of_gap(one: pd.Series, other: pd.Series, outcomes: pd.DataFrame) -> float:
    """Paired by query where the metric allows, with the seeds' spread added. NaN if there are too few users."""
    margin = np.hypot(*((row["ci_high"] - row["ci_low"]) / 2 for row in (one, other)))
    outcomes = outcomes[outcomes["question"] == one["question"]]
    sides = [outcomes[outcomes["method"] == row["method"]] for row in (one, other)]
    paired = sides[0].merge(sides[1], on=["city", "seed", "query_id"])
    if (of := METRICS.get(one["metric"])) and len(paired):
        gaps = [
            Bootstrap(part["user_id_x"]).mean(of(part["rank_x"].to_numpy()) - of(part["rank_y"].to_numpy()))
            for _, part in paired.groupby("city")
        ]
        margin = _of_mean([(gap.ci_high - gap.ci_low) / 2 for gap in gaps])
    spread = np.nansum([row["deviation"] ** 2 / row["seeds"] for row in (one, other)])
    return float(np.hypot(margin, 1.96 * np.sqrt(spread)))


def wide_table(table: pd.DataFrame, bold: str = "{} *", escape: Callable[[str], str] = str) -> pd.DataFrame:
    """A column per city, as text: the protocols, and then each question's count of queries and figures."""

    def cell(row: dict) -> str:
        figure = f"{row['mean']:.4f}" + (f" ± {row['deviation']:.4f}" if row["seeds"] > 1 else "")
        return f"{(bold if row['best'] else '{}').format(figure)} ({interval_text(row['ci_low'], row['ci_high'])})"

    columns = sorted(
        dict.fromkeys(zip(table["city"], table["protocol"], strict=True)), key=lambda c: c[0] == MEAN
    )
    cells = {("", "", "protocol"): {column: escape(column[1]) for column in columns}}
    for row in table.to_dict("records"):
        block, column = (row["question"], row["metric"].upper()), (row["city"], row["protocol"])
        about = ", ".join(f"{name} {row[name]}" for name in _MODEL[1:] if row[name])
        cells.setdefault((*block, "queries"), {})[column] = f"{row['queries']:,}"
        model = escape(row["method"] + f" ({about})" * bool(about))
        cells.setdefault((*block, model), {})[column] = cell(row)
    lines = [[*label, *(found.get(column, "-") for column in columns)] for label, found in cells.items()]
    return pd.DataFrame(lines, columns=[*_BLOCK, "method", *(escape(city) for city, _ in columns)])


def latex_table(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs."""
    wide = wide_table(table, r"\textbf{{{}}}", latex_text)
    lines = [rf"\begin{{tabular}}{{l{'r' * (wide.shape[1] - 3)}}}", r"\toprule"]
    lines.append(" & ".join(["Method", *wide.columns[3:]]) + r" \\")
    block = ["", ""]
    for row in wide.to_numpy().tolist():
        if row[:2] != block:
            title = latex_text(", ".join(block := row[:2]))
            lines += [r"\midrule", rf"\multicolumn{{{len(row) - 2}}}{{l}}{{\emph{{{title}}}}} \\"]
        lines.append(" & ".join(row[2:]).replace("±", r"$\pm$") + r" \\")
    note = r"\footnotesize With 95\% intervals. Bold marks all that cannot be told from the best."
    note = rf"\multicolumn{{{wide.shape[1] - 2}}}{{l}}{{{note}}} \\"
    return "\n".join([*lines, r"\bottomrule", note, r"\end{tabular}"])
