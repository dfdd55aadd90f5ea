"""Prints recommendations, or writes them to a file."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from poi_dagster.cli.results import kind_of, print_json, replacing_output
from poi_dagster.common.progress import log
from poi_dagster.errors import PoiError
from poi_dagster.evaluation.tables import plain_text, printable, spreadsheet_safe
from poi_dagster.serving.answers import TIME_FIELDS
from poi_dagster.serving.release import ServedCity

_TYPES = {
    **dict.fromkeys(["rank", "release"], pa.int64()),
    **dict.fromkeys(["score", "latitude", "longitude", "probability"], pa.float64()),
    **dict.fromkeys(TIME_FIELDS, pa.timestamp("s", "UTC")),
    "synthetic": pa.bool_(),
}
"""The other columns are text. A column of Parquet has one zone, and users' clocks may differ."""


def parse_position(text: str | None, option: str) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        latitude, longitude = map(float, text.split(","))
    except ValueError:
        raise PoiError(f"{option} '{text}' is not LAT,LON; write it like {option} 40.758,-73.985.") from None
    return latitude, longitude


def write_recommendations(batches: Iterable[pd.DataFrame], city: str, file: Path) -> None:
    """One batch is in memory at a time. The file is replaced only once it is whole."""
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".jsonl": _write_lines}
    write = writers[kind_of(file, writers, "an answer")]
    with replacing_output([ServedCity.open(city)], file) as draft:
        write(_with_rows(batches), draft)
    log.info("Wrote %s", file)


def _with_rows(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Those that have rows, or else one empty one, for its columns."""
    has_any, batch = False, pd.DataFrame()
    for batch in batches:
        if len(batch):
            has_any = True
            yield batch
    if not has_any:
        yield batch


def _write_csv(batches: Iterable[pd.DataFrame], file: Path) -> None:
    for index, batch in enumerate(batches):
        times = {name: batch[name].map(_stamp) for name in TIME_FIELDS if name in batch}
        flat = spreadsheet_safe(batch.assign(**times, reason_facts=batch["reason_facts"].map(_as_json)))
        flat.to_csv(file, mode="a", header=not index, index=False)


def _write_parquet(batches: Iterable[pd.DataFrame], file: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            times = {name: pd.to_datetime(batch[name], utc=True) for name in TIME_FIELDS if name in batch}
            flat = batch.assign(**times, reason_facts=batch["reason_facts"].map(_as_json))
            schema = pa.schema({name: _TYPES.get(name, pa.string()) for name in flat.columns})
            writer = writer or stack.enter_context(pq.ParquetWriter(file, schema))
            writer.write_table(pa.Table.from_pandas(flat, schema, preserve_index=False))


def _write_lines(batches: Iterable[pd.DataFrame], file: Path) -> None:
    with file.open("w", encoding="utf-8") as lines:
        for batch in batches:
            lines.writelines(_as_json(row) + "\n" for row in batch.to_dict("records"))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_stamp)


def _stamp(time: pd.Timestamp | None) -> str | None:
    return None if pd.isna(time) else time.isoformat()


def print_recommendations(table: pd.DataFrame, as_json: bool) -> None:
    if as_json:
        return print_json(table)
    if table.empty:
        return print("No place that may be offered meets these filters.")
    print(f"Method: {', '.join(table['method'].unique())}" + " (synthetic city)" * ("synthetic" in table))
    for title, value in table["context"][0].items() if "context" in table else ():
        text = f"[{value['writer']}] {value['text']}" if isinstance(value, dict) else "; ".join(value)
        line = printable(f"{title.replace('_', ' ').capitalize()}: {text or 'none'}")
        print(textwrap.fill(line, 110, subsequent_indent="  "))
    shown = table.assign(
        place=table["name"].where(table["name"] != "", table["category"]),
        probability=table["probability"].map("{:.1%}".format),
    )
    columns = ["user_id", "rank", "poi_id", "place", "probability", "reason"]
    if is_timed := "expected_time" in table and table["expected_time"].notna().any():
        shown["expected"], columns = table["expected_time"].map(_clock), [*columns[:-1], "expected", "reason"]
    if table["user_id"].nunique() > 1:
        return print(plain_text(shown[columns]))
    if is_timed:
        print(f"When: 80% between {_clock(table['earliest'][0])} and {_clock(table['latest'][0])}")
    print(plain_text(shown[columns]))
    return print(f"None of these: {1 - table['probability'].sum():.1%}")


def _clock(time: pd.Timestamp | None) -> str:
    return "" if pd.isna(time) else f"{time:%a %Y-%m-%d %H:%M}"
