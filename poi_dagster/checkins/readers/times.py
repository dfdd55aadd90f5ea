"""Time stamps, however they are spelled, as a wall clock and the offset that was written with it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poi_dagster.errors import PoiError

MONTH_NAME = r"(?i)\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b"
FOURSQUARE = r"^\w{3} (\w{3} +\d+) (\d\d:\d\d:\d\d) ([+-]\d{4}) (\d{4})$"
ZONE_SUFFIX = (
    r"(?i)^(?P<stamp>.*\d:\d\d(?:[.,]\d+)?(?: ?[ap]m)?) ?"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)(?: UTC)?$"
)
CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[AaPp][Mm])?)?$"
)
YEAR_FIRST = r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)" + CLOCK
YEAR_LAST = r"^(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4}|\d\d)" + CLOCK
EARLIEST, LATEST = pd.Timestamp("1971-01-01"), pd.Timestamp("2100-01-01")


def parse_stamps(text: pd.Series, path: Path, time_format: str | None = None) -> pd.DataFrame:
    """Columns `wall` (NaT if unreadable) and `offset` (minutes; NaN if the stamp has no zone)."""
    text = _replace(text, r"[\s\x{00a0}\x{202f}]+", " ")
    wall = pd.Series(pd.NaT, text.index, dtype="datetime64[ns]")
    offset = pd.Series(np.nan, text.index)
    if time_format:
        wall, offset = _by_format(text, time_format)
    else:
        text = _replace(text, FOURSQUARE, r"\1 \4 \2\3")
        zoned = _extract(text, ZONE_SUFFIX)
        offset[zoned.index] = offset_minutes(zoned["zone"])
        text[zoned.index] = zoned["stamp"]
        for parse in (_year_first, _year_last, _with_month_name):
            found = parse(text[wall.isna()], path)
            wall[found.index] = found
        counted, is_epoch = _numeric(text[wall.isna()], path)
        wall[counted.index] = counted
        offset[is_epoch[is_epoch].index] = 0.0
    # Zeros and far-off dates are placeholders for "unknown".
    return pd.DataFrame({"wall": wall.where(wall.between(EARLIEST, LATEST)).dt.floor("s"), "offset": offset})


def joined(date: pd.Series, clock: pd.Series) -> pd.Series:
    """Two columns as one stamp. A spreadsheet's date cell comes with a midnight of its own."""
    return (date.str.replace(r"[T ]00:00(:00)?$", "", regex=True) + " " + clock).str.strip()


def offset_minutes(text: pd.Series) -> pd.Series:
    """`Z`, `UTC`, `+05:30`, `-0400` or `UTC+2` as minutes; anything else as NaN."""

    def minutes(zone: str) -> float:
        if zone.upper() in ("Z", "UTC", "GMT"):
            return 0.0
        match = re.fullmatch(r"(?i)(?:UTC|GMT)?([+-]?)(\d\d?)(?::?(\d\d))?(?::00)?", zone)
        return (-1 if match[1] == "-" else 1) * (int(match[2]) * 60 + int(match[3] or 0)) if match else np.nan

    return text.map({zone: minutes(zone) for zone in text.unique()}).astype(float)


def _replace(text: pd.Series, pattern: str, replacement: str) -> pd.Series:
    replaced = pc.replace_substring_regex(pa.array(text, pa.string()), pattern, replacement)
    return pd.Series(replaced.to_numpy(zero_copy_only=False), text.index)


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """The named groups of the rows that match. Arrow's engine is many times faster here than pandas'."""
    groups = pc.extract_regex(pa.array(text, pa.string()), pattern)
    matched = groups.is_valid()
    frame = pa.Table.from_struct_array(groups.filter(matched)).to_pandas()
    return frame.set_index(text.index[matched.to_numpy(zero_copy_only=False)])


def _by_format(text: pd.Series, time_format: str) -> tuple[pd.Series, pd.Series]:
    try:
        instant = pd.to_datetime(text, format=time_format, errors="coerce", utc=True).dt.tz_localize(None)
    except (ValueError, re.error) as error:
        raise PoiError(
            f"--time-format '{time_format}' is not valid ({error}); use strptime codes."
        ) from error
    if "%z" not in time_format.lower():
        return instant, pd.Series(np.nan, text.index)
    offset = offset_minutes(text.str.extract(r"([+-]\d\d:?\d\d)(?: |$)")[0].fillna("Z"))
    return instant + pd.to_timedelta(offset, unit="m"), offset


def _assemble(parts: pd.DataFrame) -> pd.Series:
    fields = parts.drop(columns="half").replace("", "0").astype("int64")
    half = parts["half"].str.lower()
    sane = (
        (fields["hour"] < np.where(half == "", 24, 13)) & (fields["minute"] < 60) & (fields["second"] <= 60)
    )
    fields["hour"] = fields["hour"].where(half == "", fields["hour"] % 12 + 12 * (half == "pm"))
    fields["year"] += np.select([fields["year"] < 70, fields["year"] < 100], [2000, 1900], 0)
    return pd.to_datetime(fields[sane], errors="coerce")


def _year_first(text: pd.Series, path: Path) -> pd.Series:
    return _assemble(
        _extract(
            _replace(text, r"^(\d{4})(\d\d)(\d\d)[T ]?(\d\d):?(\d\d):?(\d\d)$", r"\1-\2-\3 \4:\5:\6"),
            YEAR_FIRST,
        )
    )


def _year_last(text: pd.Series, path: Path) -> pd.Series:
    parts = _extract(text, YEAR_LAST)
    first, second = parts["month"].astype(int), parts["day"].astype(int)
    day_first, month_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    if day_first.any() and month_first.any():
        one, other = day_first.idxmax(), month_first.idxmax()
        raise PoiError(
            f"{path}: line {one} ('{text[one]}') puts the day first and line {other} ('{text[other]}') the "
            "month; write them one way, or say which with --time-format."
        )
    if not day_first.any() and not month_first.any() and (first != second).any():
        line = (first != second).idxmax()
        raise PoiError(
            f"{path}, line {line}: '{text[line]}' may be day-first or month-first; write dates as YYYY-MM-DD, "
            "or say which with --time-format, such as '%d/%m/%Y %H:%M'."
        )
    return _assemble(parts.rename(columns={"month": "day", "day": "month"}) if day_first.any() else parts)


def _with_month_name(text: pd.Series, path: Path) -> pd.Series:
    named = text[text.str.contains(MONTH_NAME)]
    wall = pd.to_datetime(named, format="%b %d %Y %H:%M:%S", errors="coerce")
    # The general parser guesses what is missing and ignores zones like EST, so it gets only whole dates.
    rest = named[wall.isna()]
    date = rest.str.replace(r"\d+:\d\d.*", "", regex=True)
    whole = date.str.contains(r"\b\d{4}\b") & (date.str.count(r"\d+") == 2)
    whole &= ~rest.str.contains(r"(?i):\d\d ?(?![ap]m$)[a-z]")
    wall[rest[whole].index] = pd.to_datetime(rest[whole], format="mixed", errors="coerce")
    return wall


def _numeric(text: pd.Series, path: Path) -> tuple[pd.Series, pd.Series]:
    """Epoch times in any unit, spreadsheet day numbers and YYYYMMDD. Their ranges do not overlap."""
    rounded = text[text.str.fullmatch(r"\d(?:[.,]\d{1,8})?[eE]\+?\d+")]
    if len(rounded):
        raise PoiError(
            f"{path}, line {rounded.index[0]}: time '{rounded.iloc[0]}' was rounded by a spreadsheet; "
            "export that column as text."
        )
    number = pd.to_numeric(text.str.replace(",", ".", regex=False), errors="coerce").dropna()
    epoch = pd.Series(np.nan, number.index)
    for per_second in (1, 1e3, 1e6, 1e9):
        epoch = epoch.fillna((number / per_second).where((number / per_second).between(1e8, 4.1e9)))
    sheet_seconds = ((number - 25569) * 86400).round().where(number.between(30_000, 73_000))
    wall = pd.to_datetime(epoch.fillna(sheet_seconds) // 1, unit="s")
    compact = text[text.str.fullmatch(r"(?:19|20)\d{6}")]
    wall[compact.index] = pd.to_datetime(compact, format="%Y%m%d", errors="coerce")
    return wall, epoch.notna()
