"""Results as tables that people read, and tables as Markdown, LaTeX and CSV. Text stays text in each."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from tabulate import tabulate

from poi_dagster.evaluation.metrics import (
    EASY_WINDOW,
    FIRST_CHECKIN,
    FIRST_FEW,
    LIST_COLUMNS,
    LONG_HISTORY,
    SLICE_NAMES,
    by_validation,
    figures,
    main_metric,
)
from poi_dagster.evaluation.variety import LENGTH, VARIETY

HEADLINE = ("hr@1", "hr@5", "hr@10", "hr@20", "ndcg@10", "mrr@10")
VARIETY_LINE = (
    f"Of the lists' first {LENGTH}: coverage counts the places that are in any, top share is the most that hold one "
    "place, and novelty is how few people had been to their places, in bits."
)
TOO_FEW = "too few for an interval"
MAIN_METRICS = ("hr@1", "hr@10", "ndcg@10")
SLICE_TITLES = {FIRST_CHECKIN: f"{FIRST_CHECKIN} (our answer for newcomers)"}
SLICE_MEANINGS = {
    "easy": f"The true place is among the user's last {EASY_WINDOW} visits",
    "hard": f"The true place is not among the last {EASY_WINDOW} visits",
    "revisit": "The true place is in the history that the query sees",
    "new_place": "The true place is not in the history that the query sees",
    "long_history": f"The query sees {LONG_HISTORY} check-ins of its user, or more",
    "short_history": f"The query sees fewer than {LONG_HISTORY} check-ins",
    "first_few": f"The query sees fewer than {FIRST_FEW} check-ins",
    "at_event": "The true place is an event's venue, from two hours before its start to its end",
    "event_day": "Any other query on the day of such an event",
    FIRST_CHECKIN: "A person's very first check-in, which is in no other figure",
}
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


def interval_text(low: float, high: float, sign: str = "") -> str:
    return TOO_FEW if pd.isna(low) else f"{low:{sign}.3f} to {high:{sign}.3f}"


def with_interval(rows: pd.DataFrame, column: str = "value", sign: str = "") -> pd.Series:
    estimates = zip(rows[column], rows["ci_low"], rows["ci_high"], strict=True)
    texts = [f"{value:{sign}.4f} ({interval_text(low, high, sign)})" for value, low, high in estimates]
    return pd.Series(texts, rows.index, object)


def pivoted(cells: pd.Series, rows: pd.Series, columns: pd.Series, order: Sequence[str] = ()) -> pd.DataFrame:
    """Each cell in its row and column. Both come as they first occur, unless `order` gives that of the rows."""
    wide = pd.Series(cells.to_numpy(), [rows, columns.rename(None)]).unstack()
    return wide.loc[[name for name in order or rows.unique() if name in wide.index], columns.unique()]


def leaderboard_table(
    metrics: pd.DataFrame, question: str, split: str = "test", intervals: tuple[str, ...] = ("hr@1",)
) -> pd.DataFrame:
    """One question: a row per method, the best on validation first."""
    rows = figures(metrics, question=question, split=split)
    cells = with_interval(rows).where(rows["metric"].isin(intervals), rows["value"].map("{:.4f}".format))
    wide = pivoted(cells, rows["method"], rows["metric"], by_validation(metrics, question))
    return wide.reindex(columns=HEADLINE).rename(columns=str.upper).reset_index()


def lists_table(metrics: pd.DataFrame, question: str) -> pd.DataFrame:
    """How whole each model's own lists are on the test split, and how much of its hit rates our filling gave."""
    rows = figures(metrics, question=question).reindex(columns=["method", "metric", "n", *LIST_COLUMNS])
    at = {k: rows[rows["metric"] == f"hr@{k}"].set_index("method") for k in (1, 10, 20)}
    counts = {"queries": at[1]["n"], "answered": at[1]["answered"]}
    counts |= {f"shorter than {k}": at[k]["short"] for k in (10, 20)}
    columns = {name: values.map("{:,.0f}".format, "ignore") for name, values in counts.items()}
    columns |= {f"filled HR@{k}": at[k]["filled"].map("{:.4f}".format, "ignore") for k in at}
    methods = [method for method in by_validation(metrics, question) if method in at[1].index]
    return pd.DataFrame(columns, dtype=object).loc[methods].reset_index()


def variety_table(metrics: pd.DataFrame, question: str) -> pd.DataFrame:
    """The hit rate on the test split, beside the variety of the lists that earn it. Earlier releases stored none."""
    rows, hits = figures(metrics, question=question), f"hr@{LENGTH}"
    rows = rows[rows["method"].isin(rows.loc[rows["metric"] == VARIETY[0], "method"])]
    wide = pivoted(rows["value"], rows["method"], rows["metric"], by_validation(metrics, question))
    forms = dict(zip([hits, *VARIETY], ["{:.4f}", "{:,.0f}", "{:.1%}", "{:.2f}"], strict=True))
    wide = wide.reindex(columns=list(forms)).apply(lambda values: values.map(forms[values.name].format))
    return wide.rename(columns={hits: f"{question} {hits.upper()}", "top_share": "top share"}).reset_index()


def lists_line(metrics: pd.DataFrame, question: str) -> str:
    ceilings = figures(metrics, question=question).reindex(columns=["method", "ceiling"])
    ceiling = ceilings["ceiling"].min()
    if pd.isna(ceiling):
        return "These results are from before lists were counted; `poi run` scores them again."
    line = f"A perfect model scores {ceiling:.4f}, since no list may hold the other targets." * bool(
        ceiling < 1
    )
    if freer := ", ".join(ceilings.loc[ceilings["ceiling"] > ceiling, "method"].unique()):
        line += f" More places were allowed when these were scored, so score them again: {freer}."
    return line


def questions_table(metrics: pd.DataFrame, questions: Sequence[str]) -> pd.DataFrame:
    """The questions side by side on the test split, each by the figure that matters most for it."""
    table = pd.DataFrame(index=pd.Index(by_validation(metrics, questions[0]), name="method"))
    for question in questions:
        metric = main_metric(question)
        cells = with_interval(figures(metrics, question=question, metric=metric).set_index("method"))
        table[f"{question} {metric.upper()}"] = cells.reindex(table.index, fill_value="not scored")
    return table.reset_index()


def slices_table(metrics: pd.DataFrame, question: str) -> pd.DataFrame:
    """The question's main figure on each slice of the test split, under a row that counts their queries."""
    metric = main_metric(question)
    rows = metrics.query("question == @question and split == 'test' and metric == @metric")
    cells = rows["value"].map("{:.4f}".format)
    wide = pivoted(cells, rows["method"], rows["slice"], by_validation(metrics, question))
    counts = rows.groupby("slice")["n"].max().map("{:,}".format).to_frame("(queries)").T
    slices = [name for name in SLICE_NAMES if name in wide]
    table = pd.concat([counts, wide])[slices].rename(columns=SLICE_TITLES)
    return table.fillna("").reset_index(names=f"{metric.upper()} by slice")


def calibration_line(metrics: pd.DataFrame, question: str) -> str:
    errors = figures(metrics, question=question, metric="calibration_error").set_index("method")["value"]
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
    test = ablations[ablations["split"] == "test"].set_index("variant")
    for metric in MAIN_METRICS:
        rows = test[test["metric"] == metric]
        table[metric.upper()] = rows["value"].map("{:.4f}".format)
        table[f"{metric.upper()} change"] = with_interval(rows[rows.index != "full"], "difference", "+")
    return table.assign(note=table.pop("status").replace("run", "")).fillna("").reset_index()


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def printable_lines(text: str) -> str:
    """Each line made `printable`, with its indent kept."""
    return "\n".join(" " * (len(line) - len(line.lstrip(" "))) + printable(line) for line in text.split("\n"))


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows, each cell on one line."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if value != value else f"{value:.4f}"
        return "" if value is None else printable(str(value))

    return [list(map(text, row)) for row in [tuple(table.columns), *table.itertuples(index=False)]]


def _laid_out(table: pd.DataFrame, style: str, escape: Callable[[str], str] = str, **options: Any) -> str:
    header, *rows = (list(map(escape, row)) for row in cells(table))
    return tabulate(rows, header, style, disable_numparse=True, **options)


def markdown(table: pd.DataFrame) -> str:
    return _laid_out(table, "github", _escaped)


def sample_texts(table: pd.DataFrame) -> str:
    """A few whole texts as Markdown, with their writers and without their users."""
    longest = table.loc[table["text"].str.len().to_numpy() >= table["text"].str.len().median()]
    rows = longest.drop_duplicates("text").head(3).to_dict("records")
    return "\n\n".join(f"**By {row['writer']}:** {_escaped(printable(row['text']))}" for row in rows)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&!]|(?<=\w):(?=//))", r"\\\1", text)


def latex_text(text: str) -> str:
    """Our own escapes, since the library's leave out brackets and bars, which LaTeX misreads."""
    return printable(text).translate(str.maketrans(_LATEX))


def latex(table: pd.DataFrame) -> str:
    return _laid_out(table, "latex_raw", latex_text, colglobalalign="right", colalign=("left",))


def plain_text(table: pd.DataFrame) -> str:
    return _laid_out(table, "plain")


def fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""

    def safe(value: object) -> object:
        runs = isinstance(value, str) and re.match(r"(?![+-]?[\d.]+\Z)\s*[=+\-@]", value)
        return f"'{value}" if runs else value

    return table.assign(**{str(name): table[name].map(safe) for name in table.select_dtypes(object)})
