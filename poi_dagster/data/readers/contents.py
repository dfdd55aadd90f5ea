"""Columns that are known by their cells, whatever their header."""

import re
from collections.abc import Container, Mapping

import pandas as pd

from poi_dagster.data.readers.layouts import WORDS, simplified
from poi_dagster.data.readers.pairs import PAIR
from poi_dagster.data.readers.table import GEOMETRIES

MOST_EVENTS = 8
"""A log has few kinds of row."""


def columns_by_content(
    unused: Mapping[int, pd.Series], cells: pd.DataFrame, wanted: Container[str]
) -> dict[str, int]:
    """The position of each `wanted` column that `cells` lacks, if only one of the `unused` looks like it."""
    has_degrees = "latitude" in cells and (cells["latitude"].notna() & (cells["latitude"] != "")).mean() > 0.5
    tests = {"event": _holds_events}
    if not has_degrees and not any(name in cells for name in GEOMETRIES):
        tests["geometry"] = _holds_points
    fits = {
        name: [p for p, text in unused.items() if test(text)]
        for name, test in tests.items()
        if name in wanted
    }
    return {name: found[0] for name, found in fits.items() if len(found) == 1}


def _holds_points(text: pd.Series) -> bool:
    def is_point(cell: str) -> bool:
        is_pair = PAIR.fullmatch(cell.removeprefix("geo:")) and re.search(r"\.\d\d.*\.\d\d", cell)
        return bool(is_pair) or cell.upper().startswith(("POINT(", "POINT ("))

    return bool(text[text != ""].head(100).map(is_point).astype(bool).mean() > 0.5)


def _holds_events(text: pd.Series) -> bool:
    if len(kinds := text.unique()) > MOST_EVENTS:
        return False
    return all(
        any(WORDS[way].fullmatch(simplified(kind)) for kind in kinds) for way in ("entering", "leaving")
    )
