"""Which places are closed or private, by their flags and the words of their status."""

import re

import pandas as pd

from poi_dagster.data.readers.layouts import WORDS, simplified
from poi_dagster.data.readers.table import NO, YES, Table, listed

MEANINGS = ("open", "closed", "private")


def closed_and_private(table: Table) -> pd.DataFrame:
    """Both flags for each row. One column that says so is enough."""
    if table.layout.closed and not re.search("(?i)^(is_?)?closed$", table.headers.get("closed", "")):
        table.cells["closed"] = table.column("closed").str.fullmatch(table.layout.closed, case=False)
    flags = pd.DataFrame({name: table.flag(name) for name in ("closed", "private")})
    for name in (name for name in ("open", "status") if name in table.cells):
        cells = table.column(name)
        meanings = {text: _meanings(text, is_flag=name == "open") for text in cells.unique()}
        for flag in ("closed", "private"):
            flags[flag] |= cells.isin([text for text, said in meanings.items() if flag in said])
        if unclear := [
            f"'{text}'" for text, said in meanings.items() if None in said and "closed" not in said
        ]:
            table.notes.append(
                f"values of {table.headers[name]} that are not understood count as open: {listed(unclear, 5)}; "
                "write 'closed' for a place that is"
            )
    return flags


def _meanings(text: str, is_flag: bool) -> set[str | None]:
    """A cell may list several words. A status of 0 or 1 is a code, which could mean either."""
    if text in ("", "NA"):
        return set()
    if (is_flag or not text[0].isdigit()) and text.casefold() in (*YES, *NO):
        return {"open" if text.casefold() in YES else "closed"}
    words = filter(None, map(simplified, re.split(r"""[,;|]|['"] ['"]""", text)))
    return {next((meaning for meaning in MEANINGS if WORDS[meaning].fullmatch(word)), None) for word in words}
