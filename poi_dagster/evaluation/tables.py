"""Results as tables that people read, and tables as Markdown, LaTeX and CSV. Text stays text in each."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
from tabulate import tabulate

from poi_dagster.evaluation.metrics import SLICE_NAMES, by_validation

HEADLINE = ("hr@1", "hr@5", "hr@10", "hr@20", "ndcg@10", "mrr@10")
TOO_FEW = "too few for an interval"
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
}
_LATEX |= {
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    **{c: f"\\{c}" for c in "&%$#_{}"},
}


def interval_text(low: float, high: float, sign: str = "") -> str:
    return TOO_FEW if pd.isna(low) else f"{low:{sign}.3f} to {high:{sign}.3f}"


def with_interval(rows: pd.DataFrame, column: str = "value", sign: str = "") -> pd.Series:
    estimates = zip(rows[column], rows["ci_low"], rows["ci_high"], strict=True)
    texts = [f"{value:{sign}.4f} ({interval_text(low, high, sign)})" for value, low, high in estimates]
    return pd.Series(texts, rows.index, object)


def leaderboard_table(
    metrics: pd.DataFrame, question: str, split: str = "test", intervals: tuple[str, ...] = ("hr@1",)
) -> pd.DataFrame:
    """One question: a row per method, the best on validation first."""
    rows = metrics[
        (metrics["question"] == question) & (metrics["split"] == split) & (metrics["slice"] == "all")
    ]
    cells = with_interval(rows).where(rows["metric"].isin(intervals), rows["value"].map("{:.4f}".format))
    wide = rows.assign(cell=cells).pivot(index="method", columns="metric", values="cell")
    methods = [method for method in by_validation(metrics, question) if method in wide.index]
    return (
        wide.reindex(methods, columns=HEADLINE)
        .rename(columns=str.upper)
        .rename_axis(columns=None)
        .reset_index()
    )


def questions_table(metrics: pd.DataFrame, questions: Sequence[str]) -> pd.DataFrame:
    """The questions side by side on the test split, each by the figure that matters most for it."""
    table = pd.DataFrame(index=pd.Index(by_validation(metrics, questions[0]), name="method"))
    whole = metrics[(metrics["split"] == "test") & (metrics["slice"] == "all")]
    for question in questions:
        metric = "hr@10" if question == "new" else "hr@1"
        rows = whole[(whole["question"] == question) & (whole["metric"] == metric)].set_index("method")
        table[f"{question} {metric.upper()}"] = with_interval(rows).reindex(
            table.index, fill_value="not scored"
        )
    return table.reset_index()


def slices_table(metrics: pd.DataFrame, question: str) -> pd.DataFrame:
    """The question's main figure on each slice of the test split, under a row that counts their queries."""
    metric = "hr@10" if question == "new" else "hr@1"
    rows = metrics[
        (metrics["question"] == question) & (metrics["split"] == "test") & (metrics["metric"] == metric)
    ]
    wide = rows.assign(cell=rows["value"].map("{:.4f}".format)).pivot(
        index="method", columns="slice", values="cell"
    )
    wide = wide.loc[[method for method in by_validation(metrics, question) if method in wide.index]]
    counts = rows.groupby("slice")["n"].max().map("{:,}".format).to_frame("(queries)").T
    slices = [name for name in SLICE_NAMES if name in wide]
    return pd.concat([counts, wide])[slices].fillna("").reset_index(names=f"{metric.upper()} by slice")


def calibration_line(metrics: pd.DataFrame, question: str) -> str:
    rows = metrics.query("split == 'test' and metric == 'calibration_error'")
    errors = rows[rows["question"] == question].set_index("method")["value"]
    listed = [
        f"{method} {errors[method]:.3f}" for method in by_validation(metrics, question) if method in errors
    ]
    return f"Calibration error of the first guess: {', '.join(listed)}." if listed else ""


def provenance_lines(metrics: pd.DataFrame) -> list[str]:
    return [
        f"{row['method']}: "
        + "; ".join(
            f"{name} {row[name]}" for name in ("backbone", "prompt", "writer", "repairs") if row[name]
        )
        for row in metrics[metrics["backbone"] != ""].drop_duplicates("method").to_dict("records")
    ]


def ablation_table(ablations: pd.DataFrame) -> pd.DataFrame:
    """The test split, with each variant's paired difference from the full method."""
    table = ablations.drop_duplicates("variant").set_index("variant")[["status"]]
    for metric in ("hr@1", "hr@10", "ndcg@10"):
        rows = ablations[(ablations["split"] == "test") & (ablations["metric"] == metric)].set_index(
            "variant"
        )
        table[metric.upper()] = rows["value"].map("{:.4f}".format)
        table[f"{metric.upper()} change"] = with_interval(rows, "difference", "+").drop(
            "full", errors="ignore"
        )
    return table.assign(note=table.pop("status").replace("run", "")).fillna("").reset_index()


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows, each cell on one line."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if value != value else f"{value:.4f}"
        return "" if value is None else printable(str(value))

    return [list(map(text, row)) for row in [tuple(table.columns), *table.itertuples(index=False)]]


def markdown(table: pd.DataFrame) -> str:
    header, *rows = ([_escaped(cell) for cell in row] for row in cells(table))
    return _laid_out(header, rows, "github")


def sample_texts(table: pd.DataFrame, count: int = 3) -> str:
    """A few whole texts as Markdown, with their writers and without their users."""
    longest = table.loc[table["text"].str.len().to_numpy() >= table["text"].str.len().median()]
    rows = longest.drop_duplicates("text").head(count).to_dict("records")
    return "\n\n".join(f"**By {row['writer']}:** {_escaped(printable(row['text']))}" for row in rows)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&!]|(?<=\w):(?=//))", r"\\\1", text)


def _laid_out(header: list[str], rows: list[list[str]], style: str, **options: Any) -> str:
    return tabulate(rows, header, style, disable_numparse=True, **options)


def latex_text(text: str) -> str:
    """Our own escapes, since the library's leave out brackets and bars, which LaTeX misreads."""
    return printable(text).translate(str.maketrans(_LATEX))


def latex(table: pd.DataFrame) -> str:
    header, *rows = ([latex_text(cell) for cell in row] for row in cells(table))
    return _laid_out(header, rows, "latex_raw", colglobalalign="right", colalign=("left",))


def plain_text(table: pd.DataFrame) -> str:
    header, *rows = cells(table)
    return _laid_out(header, rows, "plain")


def fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""

    def safe(value: object) -> object:
        runs = (
            isinstance(value, str)
            and re.match(r"\s*[=+\-@]", value)
            and not re.fullmatch(r"[+-]?[\d.]+", value)
        )
        return f"'{value}" if runs else value

    return table.assign(**{str(name): table[name].map(safe) for name in table.select_dtypes(object)})
