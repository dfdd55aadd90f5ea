"""`poi compare`: one table over cities, seeds and the values of a setting."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from poi_dagster.cli.comparing import Request, compared
from poi_dagster.cli.record import check_folder, write_record
from poi_dagster.cli.results import kind_of, print_json, replacing_output
from poi_dagster.common.progress import log
from poi_dagster.evaluation.comparison_text import as_latex, as_markdown, as_text
from poi_dagster.evaluation.tables import spreadsheet_safe

FORMATS: dict[str, Callable[[pd.DataFrame, bool], str]] = {
    ".csv": lambda table, _: spreadsheet_safe(table).to_csv(index=False).rstrip("\n"),
    ".md": as_markdown,
    ".tex": as_latex,
}


def compare_cities(request: Request, out: Path | None, record: Path | None, as_json: bool) -> None:
    kind = kind_of(out, FORMATS, "the table") if out else ""
    if record:
        check_folder(record)
    found, with_differences = compared(request), bool(request.against)
    if out:
        with replacing_output(list(found.cities.values()), out) as draft:
            draft.write_text(FORMATS[kind](found.table, with_differences) + "\n", "utf-8")
        log.info("Wrote %s", out)
    if record:
        write_record(record, request, found)
    print_json(found.table) if as_json else print(as_text(found.table, with_differences))
