"""Results as tables that people read, and tables as Markdown, LaTeX and CSV. Text stays text in each."""

import re

import pandas as pd

from poi_dagster.evaluation.metrics import by_validation

HEADLINE = ("hr@1", "hr@5", "hr@10", "hr@20", "ndcg@10", "mrr@10")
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


def with_interval(rows: pd.DataFrame, column: str = "value", sign: str = "") -> pd.Series:
    template = f"{{:{sign}.4f}} ({{:{sign}.3f}} to {{:{sign}.3f}})"
    return pd.Series(
        list(map(template.format, rows[column], rows["ci_low"], rows["ci_high"])), rows.index, object
    )


def leaderboard_table(
    metrics: pd.DataFrame, split: str = "test", intervals: tuple[str, ...] = ("hr@1",)
) -> pd.DataFrame:
    """One row per method, the best on validation first."""
    rows = metrics[(metrics["split"] == split) & (metrics["slice"] == "all")]
    cells = with_interval(rows).where(rows["metric"].isin(intervals), rows["value"].map("{:.4f}".format))
    wide = rows.assign(cell=cells).pivot(index="method", columns="metric", values="cell")
    return (
        wide.loc[by_validation(metrics), list(HEADLINE)]
        .rename(columns=str.upper)
        .rename_axis(columns=None)
        .reset_index()
    )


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
        table[f"{metric.upper()} change"] = with_interval(rows, "difference", "+").drop("full")
    return table.assign(note=table.pop("status").replace("run", "")).fillna("").reset_index()


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows, each cell on one line."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if value != value else f"{value:.4f}"
        return printable(str(value))

    return [list(map(text, row)) for row in [tuple(table.columns), *table.itertuples(index=False)]]


def markdown(table: pd.DataFrame, most: int | None = None) -> str:
    header, *rows = (
        [re.sub(r"([\\`*_\[\]<>|~$&!]|(?<=\w):(?=//))", r"\\\1", c[:most]) for c in row]
        for row in cells(table)
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def latex(table: pd.DataFrame) -> str:
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in cells(table)
    )
    columns = "l" + "r" * (table.shape[1] - 1)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


def plain_text(table: pd.DataFrame) -> str:
    rows = cells(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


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
