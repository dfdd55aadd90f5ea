"""A comparison as text, Markdown and LaTeX. Each says the same."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from poi_dagster.evaluation.comparison import BLOCK, MEAN, MODEL
from poi_dagster.evaluation.metrics import METRICS
from poi_dagster.evaluation.tables import interval_text, latex_text, markdown, plain_text


def as_text(table: pd.DataFrame, with_differences: bool = False) -> str:
    first, *others = legend(table, "A star", with_differences)
    return "\n".join([first, plain_text(wide_table(table, with_differences=with_differences)), *others])


def as_markdown(table: pd.DataFrame, with_differences: bool = False) -> str:
    text = re.sub(r"«(.*?)»", r"**\1**", markdown(wide_table(table, "«{}»", str, with_differences)))
    return "\n\n".join([text, *legend(table, "Bold", with_differences)])


def as_latex(table: pd.DataFrame, with_differences: bool = False) -> str:
    """A `tabular` for the package booktabs."""
    wide = wide_table(table, r"\textbf{{{}}}", latex_text, with_differences)
    lines = [rf"\begin{{tabular}}{{l{'r' * (wide.shape[1] - 3)}}}", r"\toprule"]
    lines.append(" & ".join(["Method", *wide.columns[3:]]) + r" \\")
    block = ["", ""]
    for row in wide.to_numpy().tolist():
        if row[:2] != block:
            title = latex_text(", ".join(block := row[:2]))
            lines += [r"\midrule", rf"\multicolumn{{{len(row) - 2}}}{{l}}{{\emph{{{title}}}}} \\"]
        lines.append(" & ".join(row[2:]) + r" \\")
    notes = [
        rf"\multicolumn{{{wide.shape[1] - 2}}}{{p{{0.9\linewidth}}}}{{\footnotesize {latex_text(line)}}} \\"
        for line in legend(table, "Bold", with_differences)
    ]
    return "\n".join([*lines, r"\bottomrule", *notes, r"\end{tabular}"]).replace("±", r"$\pm$")


def legend(table: pd.DataFrame, mark: str, with_differences: bool) -> list[str]:
    lines = [f"On the test split, with 95% intervals. {mark} marks all that cannot be told from the best."]
    if (table["seeds"] > 1).any():
        lines.append("A figure with ± is the mean and sample deviation over seeds.")
    if with_differences:
        lines.append(
            "Differences are paired, and p is corrected for all pairs in a column (Benjamini-Hochberg)."
        )
    if (table["short"] > 0).any():
        lines.append(
            "A short list has fewer places than the cut-off. Filled is the part of a figure that popular places added."
        )
    if table["answered"].isna().any():
        lines.append(
            "Some results are from before lists were counted; `poi run`, and then `poi score`, renew them."
        )
    return lines + list(dict.fromkeys(line for note in table["note"] for line in note.splitlines()))


def wide_table(
    table: pd.DataFrame,
    bold: str = "{} *",
    escape: Callable[[str], str] = str,
    with_differences: bool = False,
) -> pd.DataFrame:
    """A column per city, as text: the protocols and releases, and then each question's counts and figures."""
    columns = sorted(
        dict.fromkeys(zip(table["city"], table["protocol"], strict=True)), key=lambda c: c[0] == MEAN
    )
    cells: dict[tuple[str, ...], dict[tuple[str, str], str]] = {}

    def put(row: dict[Any, Any], label: tuple[str, ...], text: str) -> None:
        cells.setdefault(label, {})[row["city"], row["protocol"]] = text

    for row in table.to_dict("records"):
        put(row, ("", "", "protocol"), escape(row["protocol"]))
        put(row, ("", "", "release"), escape(row["release"]))
    for (question, metric), part in table.groupby(BLOCK, sort=False):
        block, rows = (str(question), str(metric).upper()), part.to_dict("records")
        for row in rows:
            put(row, (*block, "queries"), f"{row['queries']:,}")
        for row in rows:
            if row["ceiling"] < 1:
                put(row, (*block, "a perfect model"), f"{row['ceiling']:.4f}")
        for row in rows:
            put(row, (*block, escape(_name(row))), _figure(row, bold))
        for row in rows if with_differences else ():
            if pd.notna(row["difference"]):
                put(row, (*block, escape(f"{_name(row)} minus {row['against']}")), escape(_difference(row)))
    lines = [[*label, *(found.get(column, "-") for column in columns)] for label, found in cells.items()]
    return pd.DataFrame(lines, columns=[*BLOCK, "method", *(escape(city) for city, _ in columns)])


def _name(row: dict[Any, Any]) -> str:
    about = ", ".join(f"{name} {row[name]}" for name in MODEL[1:] if row[name])
    return row["method"] + f" ({about})" * bool(about)


def _figure(row: dict[Any, Any], bold: str) -> str:
    figure = f"{row['mean']:.4f}" + (f" ± {row['deviation']:.4f}" if row["seeds"] > 1 else "")
    text = (
        f"{(bold if row['best'] else '{}').format(figure)} ({interval_text(row['ci_low'], row['ci_high'])})"
    )
    if pd.notna(row["answered"]) and row["answered"] < row["queries"]:
        text += f", {row['answered']:,} answered"
    if row["metric"] in METRICS and pd.notna(row["short"]) and row["short"]:
        text += f", {row['short']:,} short" + f", {row['filled']:.4f} filled" * bool(row["filled"])
    return text


def _difference(row: dict[Any, Any]) -> str:
    text = f"{row['difference']:+.4f} ({interval_text(row['difference_low'], row['difference_high'], '+')})"
    if pd.isna(p := row["p_adjusted"]):
        return text
    return f"{text}, p < 0.001" if p < 0.001 else f"{text}, p = {p:.3f}"
