"""Time stamps, however they are spelled, as a wall clock and the offset that was written with it."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poi_dagster.data.readers.cells import as_text, per_value
from poi_dagster.data.readers.checks import ROUNDED
from poi_dagster.data.readers.dates import (
    TimeRules,
    extract,
    takes_order,
    with_fitting_format,
    with_numeric_date,
)
from poi_dagster.data.readers.months import in_english, iso_date, month_numbers
from poi_dagster.errors import PoiError

MAX_OFFSET_MINUTES = 14 * 60
DATE_AND_CLOCK = r"(?i)^(?P<date>.*?)(?:[ ,T:](?P<clock>\d\d?(?:[:.h]\d\d(?:\D.*?)??| ?[ap]m))(?: Uhr)?)?$"
TIDYING = (
    (r"[\s\x{00a0}\x{202f}]+", " "),
    (r"(?i)([ap])\. ?m\.?", r"\1m"),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?(\d|$)", r"\1-\2-\3 \4"),
    (r" $", ""),
    # Foursquare's format, and ISO 8601 with no separators.
    (r"^\w{3} (\w{3} \d+) (\d\d:\d\d:\d\d) ([+-]\d{4}) (\d{4})$", r"\1 \4 \2\3"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[T ]?(\d\d):?(\d\d):?(\d\d)($|[Z+-])", r"\1-\2-\3 \4:\5:\6\7"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[T ]?(\d\d)(\d\d)($|[Z+-])", r"\1-\2-\3 \4:\5\6"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)($| )", r"\1-\2-\3\4"),
)
ZONE = (
    r"(?i)^(?P<stamp>.*\d:\d\d(?:[.,]\d+)?(?: ?[ap]m)?) ?"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)(?: UTC)?$"
)
CLOCK_ONLY = r"(?i)\d\d?(?:[:.h]\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(?:[ap]\.? ?m\.?)? ?(?:Z|UTC|[+-]\d\d:?\d\d)?"
HAS_CLOCK = (
    r"(?i):|^-?\d{9}|^\d{5}[.,]\d*[1-9]|\d,?[T ]\d\d?(?:[.h]\d\d)?$|\d ?[ap]\.? ?m\b|\d \d{4}$|\dT\d{4}"
)
"""A clock, an epoch time, or a spreadsheet's day number with a fraction."""
MIDNIGHT = r"[T ]00:00(?::00(?:\.0+)?)?(?:Z|\+00:?00)?$"


def parse_stamps(cells: pd.Series, name: object) -> pd.DataFrame:
    """For a value that a caller gave as `name`. Columns `wall` (NaT if unusable) and `offset`."""
    rules = TimeRules(lambda _, cause: PoiError(f"{name}: {cause}"))
    return read_stamps(cells, rules, [])[["wall", "offset"]]


def read_stamps(cells: pd.Series, rules: TimeRules, notes: list[str]) -> pd.DataFrame:
    """Columns `wall` (NaT if unusable), `offset` (minutes; NaN with no zone) and `is_placeholder`."""
    has_effect = False
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        stamps = pd.DataFrame({"wall": cells.dt.tz_convert(None), "offset": 0.0})
    elif pd.api.types.is_datetime64_dtype(cells):
        stamps = pd.DataFrame({"wall": cells, "offset": np.nan})
    elif pd.api.types.is_numeric_dtype(cells) and not rules.time_format and _are_epoch_times(cells):
        stamps = _from_numbers(cells.astype(float))
    else:
        text = (cells if cells.dtype == object else as_text(cells)).astype("string[pyarrow]").fillna("")
        stamps, has_effect = _from_text(text, with_fitting_format(text, rules))
    if rules.time_format and not rules.is_borrowed and len(cells) and not has_effect:
        notes.append(f"{rules.option} has no effect: no time is written that way")
    wall = stamps["wall"].astype("datetime64[s]")
    is_usable = rules.is_plausible(wall) & ~(stamps["offset"].abs() > MAX_OFFSET_MINUTES)
    is_placeholder = wall.notna() & ~rules.is_plausible(wall)
    return stamps.assign(wall=wall.where(is_usable).astype("datetime64[ns]"), is_placeholder=is_placeholder)


def joined(day: pd.Series, clock: pd.Series) -> pd.Series:
    """Two columns as one stamp. Where either is a whole stamp already, it stands by itself."""
    # A spreadsheet's date comes with a midnight of its own, and its clock with a day zero.
    date = per_value(day, _bare_date)
    # Beside plain clocks, its day one holds those past 24:00.
    has_day_one = clock.str.match(r"\d\d?:|1899").any() and clock.str.startswith("1900-01-01").any()
    clock = per_value(clock, lambda text: _bare_clock(text, int(has_day_one)))
    is_clock = clock.str.fullmatch(CLOCK_ONLY) | (clock.str.len() < 8)
    both = (date + " " + clock).str.strip().where(~date.str.contains(":"), day)
    return both.where(is_clock, clock).where(clock != "", day)


def _bare_date(text: str) -> str:
    if number := re.fullmatch(r"([3-6]\d{4})(?:[.,]0+)?", text):
        return str(np.datetime64("1899-12-30") + int(number[1]))
    return re.sub(MIDNIGHT, "", text)


def _bare_clock(text: str, day_one: int) -> str:
    """A clock may have been saved with a day zero, or as a duration."""
    if match := re.match(r"(?:(1900-01-01)|1899-12-3[01]|1970-01-01|(\d) days?,?)[T ](\d\d?)", text):
        days = day_one if match[1] else int(match[2] or 0)
        return f"{24 * days + int(match[3]):02}{text[match.end() :]}"
    return text


def has_clock(text: pd.Series) -> pd.Series:
    return text.astype("string[pyarrow]").str.contains(HAS_CLOCK).astype(bool)


def offset_minutes(text: pd.Series) -> pd.Series:
    """`Z`, `UTC`, `+05:30`, `-0400` or `UTC+2` as minutes; anything else as NaN."""

    def minutes(zone: str) -> float:
        if zone.upper() in ("Z", "UTC", "GMT"):
            return 0.0
        match = re.fullmatch(r"(?i)(?:UTC|GMT)?([+-]?)(\d\d?)(?::?(\d\d))?(?::00)?", zone)
        return (-1 if match[1] == "-" else 1) * (int(match[2]) * 60 + int(match[3] or 0)) if match else np.nan

    return per_value(text, minutes, float)


def _are_epoch_times(numbers: pd.Series) -> bool:
    """In seconds or milliseconds. A number such as 202403131000 is a date and a clock."""
    return bool((numbers.between(1e8, 1e10) | numbers.between(3e11, 1e13)).all())


def _from_text(text: pd.Series, rules: TimeRules) -> tuple[pd.DataFrame, bool]:
    """And whether the format had a say. What it does not match is read as usual, since sources may differ."""
    array, found = pa.array(text), [_by_format(text, rules)] if rules.time_format else []
    for pattern, replacement in TIDYING:
        array = pc.replace_substring_regex(array, pattern, replacement)
    index, text = text.index, pd.Series(pd.arrays.ArrowStringArray(array), text.index)
    zoned = extract(text, ZONE)
    text = zoned["stamp"].reindex(index).fillna(text)
    offset = offset_minutes(zoned["zone"])
    has_effect = bool(found) and (len(found[0]) > 0 or takes_order(text, str(rules.time_format)))
    for parse in (with_numeric_date, _with_month_name, _from_number_text):
        text = text.drop(found[-1].index) if found else text
        if found and text.empty:  # A parser takes 10 ms even for no text.
            break
        stamps = parse(text, rules).dropna(subset="wall")
        found.append(stamps if "offset" in stamps else stamps.assign(offset=offset.reindex(stamps.index)))
    parts = [part.astype({"wall": "datetime64[s]", "offset": "float"}) for part in found]
    return pd.concat([part for part in parts if len(part)] or parts[-1:]).reindex(index), has_effect


def _by_format(text: pd.Series, rules: TimeRules) -> pd.DataFrame:
    time_format, text = str(rules.time_format), text.astype(object).str.replace(r"\s+", " ", regex=True)
    if "%b" in time_format.lower():
        months = month_numbers(text, rules)
        text = per_value(text, lambda stamp: in_english(stamp, months, time_format))
    try:
        instant = pd.to_datetime(text, format=time_format, errors="coerce", utc=True).dt.tz_localize(None)
    except (ValueError, re.error) as error:
        raise PoiError(
            f"The time format '{time_format}' is not valid ({error}); use strptime codes."
        ) from None
    if "%z" not in time_format.lower():
        return pd.DataFrame({"wall": instant.dropna(), "offset": np.nan})
    offset = offset_minutes(text.str.extract(r"([+-]\d\d:?\d\d)(?: |$)")[0].fillna("Z"))
    return pd.DataFrame({"wall": instant + pd.to_timedelta(offset, unit="m"), "offset": offset}).dropna()


def _with_month_name(text: pd.Series, rules: TimeRules) -> pd.DataFrame:
    parts = extract(text[text.str.contains(r"[^\W\d]|[^\0-\x7f]")], DATE_AND_CLOCK).astype(object)
    months = month_numbers(parts["date"], rules)
    dates = per_value(parts["date"], lambda date: iso_date(date, months))
    return with_numeric_date((dates + " " + parts["clock"]).str.rstrip()[dates != ""], rules)


def _from_number_text(text: pd.Series, rules: TimeRules) -> pd.DataFrame:
    if len(rounded := text[text.str.fullmatch(r"\d(?:[.,]\d{1,8})?[eE]\+?\d+")]):
        raise rules.error(rounded.index[0], f"time '{rounded.iloc[0]}' {ROUNDED}; export it as text.")
    numbers = text[text.str.fullmatch(r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?")]
    return _from_numbers(numbers.str.replace(",", ".", regex=False).astype(float))


def _from_numbers(number: pd.Series) -> pd.DataFrame:
    """Epoch times in any unit, and spreadsheet day numbers. Their ranges do not overlap."""
    epoch = number.where(number.isin([0, -1]))
    for per_second in (1, 1e3, 1e6, 1e9):
        epoch = epoch.fillna((number / per_second).where((number / per_second).between(1e8, 1e10)))
    sheet_seconds = ((number - 25569) * 86400).round().where(number.between(30_000, 73_100))
    wall = (epoch.fillna(sheet_seconds) // 1).to_numpy().astype("datetime64[s]")
    return pd.DataFrame({"wall": wall, "offset": epoch * 0}, number.index)
