"""An agent's transcript is a column beside its text, so it is reused, exported and erased with that row."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

TRANSCRIPT = "transcript"


def with_transcripts(table: pd.DataFrame, transcripts: Iterable[str]) -> pd.DataFrame:
    """A table that no agent has worked on does not get the column."""
    column = list(transcripts)
    return table.assign(**{TRANSCRIPT: column}) if any(column) else table


def transcript_in(row: Mapping[Any, Any]) -> str:
    return found if isinstance(found := row.get(TRANSCRIPT), str) else ""
