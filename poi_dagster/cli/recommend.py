"""Prints recommendations."""

import textwrap

import pandas as pd

from poi_dagster.cli.results import print_json
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import plain_text, printable


def position(text: str) -> tuple[float, float]:
    try:
        latitude, longitude = map(float, text.split(","))
    except ValueError:
        raise PoiError(f"--near '{text}' is not LAT,LON; write it like --near 40.758,-73.985.") from None
    return latitude, longitude


def print_recommendations(table: pd.DataFrame, as_json: bool) -> None:
    if as_json:
        return print_json(table)
    if table.empty:
        return print("No place that may be offered meets these filters.")
    print(
        f"Method: {', '.join(table['method'].unique())}{' (synthetic city)' if 'synthetic' in table else ''}"
    )
    for title, value in table["context"][0].items() if "context" in table else ():
        text = (
            f"[{value['writer']}] {value['text']}" if isinstance(value, dict) else "; ".join(value) or "none"
        )
        print(
            textwrap.fill(
                printable(f"{title.replace('_', ' ').capitalize()}: {text}"), 110, subsequent_indent="  "
            )
        )
    shown = table.assign(
        place=table["name"].where(table["name"] != "", table["category"]),
        probability=table["probability"].map("{:.1%}".format),
    )
    columns = ["user_id", "rank", "poi_id", "place", "probability", "reason"]
    if table["user_id"].nunique() > 1:
        if "expected_time" in table:
            shown["expected"], columns = (
                table["expected_time"].map(_clock),
                [*columns[:-1], "expected", "reason"],
            )
        return print(plain_text(shown[columns]))
    if pd.notna((first := table.iloc[0]).get("expected_time")):
        expected, earliest, latest = (_clock(first[name]) for name in ("expected_time", "earliest", "latest"))
        print(f"When: around {expected}; 80% between {earliest} and {latest}")
    print(plain_text(shown[columns]))
    return print(f"None of these: {1 - table['probability'].sum():.1%}")


def _clock(time: pd.Timestamp | None) -> str:
    return "" if pd.isna(time) else f"{time:%a %Y-%m-%d %H:%M}"
