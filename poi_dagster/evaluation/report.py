"""The report: one HTML file with no script and nothing to fetch."""

import re
from collections.abc import Iterable

import jinja2
import numpy as np
import pandas as pd

from poi_dagster.data.questions import MEANINGS
from poi_dagster.data.reasons import reason
from poi_dagster.data.visits import moment
from poi_dagster.evaluation import charts, tables
from poi_dagster.evaluation.contents import Contents
from poi_dagster.evaluation.metrics import difference_table, figures
from poi_dagster.evaluation.published import published_results
from poi_dagster.evaluation.timing import timing_line

ANALYSIS_LABELS = {
    "hit_rate_initial": "Initial candidates hold the target",
    "hit_rate_long_term": "The set by profile holds it",
    "hit_rate_short_term": "The set by pattern holds it",
    "hit_rate_merged": "The merged set holds it",
    "posterior_global": "HR@10 with no candidate sets",
    "posterior_in_set": "HR@10 when the merged set holds it",
    "posterior_outside_set": "HR@10 when it does not",
    "eq17_bound": "Hit rate needed for the sets to help (Eq. 17)",
    "eq17_holds": "Eq. 17 holds",
}
PHONE_CHARACTERS = 41
"""How many digits of a table fit across a phone."""
_ESTIMATE = re.compile(r"([+-]?[\d.]+) (\(.*\))")


def render(contents: Contents) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "cells": tables.cells,
        "for_phone": _for_phone,
        "value_and_interval": _value_and_interval,
        "markdown": tables.markdown,
        "latex": tables.latex,
        "moment": moment,
    }
    metrics, settings, methods = contents.metrics, contents.settings, list(contents.outcomes)
    published = published_results(settings.source.data_set, settings.protocol)
    lead = "hr@10" if settings.protocol == "last30" else "hr@1"
    question, widths = contents.questions[0], (charts.WIDE, charts.NARROW)
    test = metrics[(metrics["split"] == "test") & (metrics["question"] == question)]
    headline = figures(test, metric=lead).set_index("method").loc[methods].reset_index()
    entries = metrics.head(0) if contents.entries is None else contents.entries
    return environment.get_template("report.html.j2").render(
        c=contents,
        best=headline.iloc[0],
        side_by_side=tables.questions_table(metrics, contents.questions),
        leaderboards=_leaderboards(metrics, contents.questions),
        entries=_leaderboards(entries, entries["question"].unique()),
        lists={asked: tables.lists_table(metrics, asked) for asked in contents.questions},
        entry_lists={asked: tables.lists_table(entries, asked) for asked in entries["question"].unique()},
        variety={asked: tables.variety_table(metrics, asked) for asked in contents.questions},
        entry_variety={asked: tables.variety_table(entries, asked) for asked in entries["question"].unique()},
        variety_line=tables.VARIETY_LINE,
        ceilings={asked: tables.lists_line(metrics, asked) for asked in contents.questions},
        validation=tables.leaderboard_table(metrics, question, "validation"),
        meanings=MEANINGS,
        timing=None if contents.timing is None else timing_line(contents.timing),
        calibration=tables.calibration_line(metrics, question),
        interval_text=tables.interval_text,
        provenance=tables.provenance_lines(metrics),
        published=published.rename(columns=str.upper)
        .rename(index="{} (published)".format)
        .reset_index(names="method"),
        counts=pd.DataFrame(
            [(n, contents.data[n], v) for n, v in contents.data["published"].items()],
            columns=["count", "ours", "published"],
        ),
        interval_chart=[
            charts.interval_chart(headline, dict(published.get(lead, {})), lead, width) for width in widths
        ],
        differences=_differences(contents),
        funnel=pd.DataFrame(contents.data["funnel"]).rename(columns=lambda name: name.replace("_", " ")),
        slices={metric.upper(): _slices(test, metric, methods) for metric in ("hr@1", "hr@10")},
        slice_meanings={
            name.replace("_", " "): meaning
            for name, meaning in tables.SLICE_MEANINGS.items()
            if name in set(test["slice"])
        },
        distances=_distances(test, methods),
        distance_curve=[charts.distance_curve(contents.outcomes, width) for width in widths],
        candidates=pd.DataFrame(contents.candidates)
        .rename(index=ANALYSIS_LABELS)
        .reset_index(names="measure"),
        gains=_gains(pd.DataFrame(contents.fusion.get("gains", []))),
        ablations={method: tables.ablation_table(table) for method, table in contents.ablations.items()},
        case_map=lambda case: [charts.case_map(case, width) for width in (charts.CASE_WIDE, charts.NARROW)],
        case_visits=charts.CASE_VISITS,
        reason=reason,
    )


def _value_and_interval(cell: str) -> tuple[str, str]:
    return (found[1], found[2]) if (found := _ESTIMATE.fullmatch(cell)) else (cell, "")


def _for_phone(rows: list[list[str]]) -> list[list[list[str]]]:
    """The table cut into narrow ones, each with its first column, so that the methods can still be compared."""

    def width(cell: str) -> float:
        """A text wraps between words, and an interval stands under its value in smaller type."""
        text, interval = _value_and_interval(cell)
        return 1 + max([0.7 * len(interval), *map(len, text.split())])

    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    for count in range(1, max(len(widths), 2)):
        parts = [[0, *columns] for columns in np.array_split(np.arange(1, len(widths)), count)]
        if all(sum(widths[at] for at in part) <= PHONE_CHARACTERS for part in parts):
            break
    return [[[row[at] for at in part] for row in rows] for part in parts]


def _leaderboards(metrics: pd.DataFrame, questions: Iterable[str]) -> dict[str, pd.DataFrame]:
    return {
        asked: tables.leaderboard_table(metrics, asked, "test", tables.MAIN_METRICS) for asked in questions
    }


def _differences(contents: Contents) -> pd.DataFrame:
    (best, outcomes), *others = contents.outcomes.items()
    parts = [difference_table(f"{best} − {method}", outcomes, theirs) for method, theirs in others]
    if not parts:
        return pd.DataFrame()
    rows = figures(pd.concat(parts, ignore_index=True))
    return _changes(rows[rows["metric"].isin(tables.MAIN_METRICS)], "method")


def _slices(test: pd.DataFrame, metric: str, methods: list[str]) -> pd.DataFrame:
    rows = test[(test["metric"] == metric) & (test["slice"] != "all")]
    names = (
        rows["slice"].replace(tables.SLICE_TITLES).str.replace("_", " ")
        + " (n="
        + rows["n"].astype(str)
        + ")"
    )
    return tables.pivoted(rows["value"], rows["method"], names, methods).reset_index()


def _distances(test: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    rows = figures(test[test["metric"].str.startswith("distance")])
    names = rows["metric"].str.removeprefix("distance_km_") + " (km)"
    return tables.pivoted(rows["value"].map("{:.2f}".format), rows["method"], names, methods).reset_index()


def _gains(rows: pd.DataFrame) -> pd.DataFrame:
    if rows.empty:
        return rows
    return _changes(rows.assign(part=rows["part"] + rows["used"].map({True: " (used)", False: ""})), "part")


def _changes(rows: pd.DataFrame, index: str) -> pd.DataFrame:
    names = rows["metric"].map(lambda name: name.upper() if "@" in name else name.replace("_", "-"))
    return tables.pivoted(tables.with_interval(rows, sign="+"), rows[index], names).reset_index()
