"""How much a source may hold."""

from poi_dagster.errors import PoiError

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 10_000_000
MAX_REPEATS = 100_000
"""Of the repeating events in one calendar."""
TOP_ROWS = 50
"""How far down a header may be."""
_SPLIT_IT = "split it by city or by period, and give one part"


def check_rows(rows: int, name: object) -> None:
    if rows > MAX_ROWS:
        raise PoiError(f"{name} has more than {MAX_ROWS:,} rows, the limit; {_SPLIT_IT}.")


def check_bytes(size: int, name: object) -> None:
    if size > MAX_BYTES:
        raise PoiError(f"{name} holds more than {MAX_BYTES >> 30} GiB, the limit; {_SPLIT_IT}.")
