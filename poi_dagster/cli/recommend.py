"""Prints recommendations."""

import textwrap

import pandas as pd

from poi_dagster.cli.results import print_json
from poi_dagster.evaluation.tables import plain_text, printable


def print_recommendations(table: pd.DataFrame, as_json: bool) -> None:
    if as_json:
        return print_json(table)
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
    shown = table.assign(place=table["name"].where(table["name"] != "", table["category"]))
    return print(plain_text(shown[["user_id", "rank", "poi_id", "place", "score", "reason"]]))
