"""Cells of any type as text."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

NULLS = frozenset(["NULL", "null", "Null", r"\N", "nan", "NaN", "NaT", "None", "<NA>", "N/A", "#N/A"])
"""What databases and libraries write for a missing value. `NA` is not among them, since it is a usual id."""
LABEL_KEYS = ("primary", "name", "freeform", "label", "text")
"""Where a nested record keeps its text."""
NOT_A_NAME = re.compile(r"(?i)true|false|[\d.,;:/\s\[\]+-]*")
"""A flag, or nothing but numbers."""
LISTS = (list, tuple, np.ndarray)
COORDINATE = re.compile(r"[+-]?\d{1,4}(?:\.\d+)?")


def per_value(cells: pd.Series, convert: Callable[[Any], object], dtype: type = object) -> pd.Series:
    """Ids, categories and positions repeat endlessly, so each distinct value is converted once."""
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    return pd.Series(np.array(list(map(convert, values.tolist())), dtype)[codes], cells.index)


def as_text(cells: pd.Series) -> pd.Series:
    """Without padding, and empty where a value is missing."""
    if cells.dtype == np.float32:
        # Past 24 bits such a number has lost digits, and the exponent lets the id check see that.
        cells = cells.astype(float).map(lambda number: f"{number:.7E}" if abs(number) > 2**24 else number)
    if pd.api.types.infer_dtype(cells).startswith(("mixed", "unknown")):
        return cells.map(cell_text)
    return per_value(cells, cell_text)


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip().strip("\ufeff\u200b")
        return "" if text in NULLS else text
    if isinstance(value, dict):
        if _is_geometry(value):
            return json.dumps(value, default=_plain)
        # `primary` holds the label in some formats, and is a flag beside it in others.
        labels = (value[key] for key in LABEL_KEYS if key in value and not _is_flag_or_number(value[key]))
        return next(filter(None, map(cell_text, labels)), "")
    if isinstance(value, LISTS):
        return next(iter(item_texts(value)), "")
    if pd.isna(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        # Past 15 digits a spreadsheet has already lost some; the exponent lets the id check see that.
        return str(int(value)) if abs(value) < 1e15 else f"{value:.15E}"
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)


def item_texts(value: Any) -> list[str]:
    """Of a list, with its primary item first. A position is one item, and so is a value that is no list."""
    if not isinstance(value, LISTS):
        return [cell_text(value)]
    if _is_point(value):
        return [json.dumps(list(map(float, value)))]
    return list(map(cell_text, sorted(value, key=_is_primary, reverse=True)))


def _is_point(items: Any) -> bool:
    if len(items) > 1 and isinstance(items[0], float):
        return all(isinstance(item, float | int) for item in items)
    # Whole degrees lose their point in JSON, and some programs write numbers as text.
    texts = [str(item).strip() for item in items[:4] if not isinstance(item, dict)]
    are_numbers = len(texts) == len(items) and all(map(COORDINATE.fullmatch, texts))
    return are_numbers and len(items) in (2, 3) and "." in "".join(texts)


def _is_geometry(record: dict[str, Any]) -> bool:
    return "coordinates" in record or "geometries" in record


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _is_flag_or_number(value: Any) -> bool:
    return pd.api.types.is_number(value) or str(value).lower() in ("true", "false")


def _is_primary(item: Any) -> bool:
    return isinstance(item, dict) and str(item.get("primary")).lower() in ("true", "1")


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """Nested records become columns with dotted names. A GeoJSON geometry stays whole."""
    columns = []
    for name, cells in frame.items():
        present = cells.dropna() if cells.dtype == object else cells.head(0)
        first = next(iter(present), None)
        if isinstance(first, dict) and first and not _is_geometry(first):
            inner = [value if isinstance(value, dict) else {} for value in cells]
            columns.append(flattened(pd.DataFrame(inner, frame.index, dtype=object)).add_prefix(f"{name}."))
        else:
            columns.append(cells.to_frame(str(name)))
    return pd.concat(columns, axis=1) if columns else frame
